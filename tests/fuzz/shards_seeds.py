import io
import tarfile
from pathlib import Path

PACK = Path(__file__).parent.parent / "fixtures" / "pack-v1" / "train"


def tar(form, key):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as shard:
        for ending, content in (("png", b"image"), ("json", b'{"label": "cat"}')):
            member = tarfile.TarInfo(f"{key}.{ending}")
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
    return stream.getvalue()[:4096]


def seeds():
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        yield b"\0" + tar(form, "folder/" * 16 + "key")
    yield b"\0" + (PACK / "000001.tar").read_bytes()[:2048]
    yield b"\1" + (PACK / "pack.json").read_bytes()
    yield b"\2" + (PACK / "000000.idx").read_bytes()[48:96]
    yield b"\3" + (PACK / "000000.tar").read_bytes()[512:652]
