import gzip
import struct


def seeds():
    for shape, count in (((2, 2, 2), 8), ((1, 2, 1, 3), 6), ((3,), 3)):
        plain = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(count)
        yield plain
        yield gzip.compress(plain, mtime=0)
