def seeds():
    yield bytes([9]) + bytes(3072)
    yield bytes([19, 99]) + bytes(3072)
