import json
import math
import struct


def model(layers, shapes, **metadata):
    header, end = {"__metadata__": {"isotrain_format": "1", "layers": json.dumps(layers), **metadata}}, 0
    for name, shape in shapes.items():
        first, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [first, end]}
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + bytes(end)


def seeds():
    yield model(["flatten", {"dense": 2}], {"1.weight": [2, 4], "1.bias": [2]})
    yield model([{"conv": 1}], {"0.weight": [1, 1, 3, 3], "0.bias": [1]}, isotrain_fingerprint="0" * 16)
    yield model(
        ["batch_norm"], {f"0.{name}": [1] for name in ("weight", "bias", "running_mean", "running_var")}
    )
