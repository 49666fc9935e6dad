from image_files import encode, oriented, pnm, random_samples, shallow_files, tiff
from PIL import Image


def seeds():
    yield from shallow_files().values()
    yield from (oriented(format, 6) for format in ("JPEG", "PNG", "WEBP", "TIFF"))
    yield encode(Image.fromarray(random_samples(3)), "JPEG", progressive=True)
    yield pnm(6, random_samples(3, 4095, (3, 2)), 4095)
    yield tiff(random_samples(4, 65535, (3, 2)), 5, bits=16)
    yield tiff(random_samples(1, 4095, (3, 2)), 1, bits=12)
