import io

import numpy as np


def seeds():
    for shape, dtype, order in (
        ((2, 2, 2, 3), "u1", "C"),
        ((2, 1, 2, 2), ">u2", "F"),
        ((2, 5), "f4", "C"),
        (3, "i8", "C"),
    ):
        file = io.BytesIO()
        np.save(file, np.ones(shape, dtype, order))
        yield file.getvalue()
