"""Compressed files, told by their first bytes."""

import gzip
import io
import lzma
import re
import zlib
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError)
"""What reading raises if the data is damaged or cut short."""

_MARKS = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<xz>\xfd7zXZ)|(?P<lz4>\x04\x22\x4d\x18)|(?P<bz2>BZh[1-9])"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def codec_of(opening: bytes) -> str | None:
    return mark.lastgroup if (mark := _MARKS.match(opening)) else None


def unpacked(file: Any) -> AbstractContextManager[Any]:
    """The content of a buffered file, which is the file itself if it is not compressed."""
    # Python's codecs come first, since they give a pipe's data as soon as it has arrived.
    match codec_of(file.peek(8)):
        case None:
            return nullcontext(file)
        case "gzip":
            return gzip.GzipFile(fileobj=file, mode="rb")
        case "xz":
            return lzma.LZMAFile(file)
        case codec:
            return io.BufferedReader(_ArrowUnpacked(file, codec))


class _ArrowUnpacked(io.RawIOBase):
    """A file through one of Arrow's codecs. Like Python's, it leaves the file open."""

    def __init__(self, file: Any, codec: str) -> None:
        import pyarrow as pa

        kept_open = SimpleNamespace(read=file.read, closed=False, close=lambda: None)
        self._stream = pa.CompressedInputStream(pa.PythonFile(kept_open, "r"), codec)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except OSError as error:
            raise (error if error.errno else EOFError(error)) from None
