"""A stretch of a part's bytes, read as if it were a file."""

import io
import os
from typing import Any, NamedTuple

from rocstream.decode.files import PARQUET_MARK
from rocstream.sources.parts import Part


class Span(NamedTuple):
    part: Part
    start: int
    end: int
    head: int = 0
    """So many of the part's first bytes, which hold its header, are read before the rest."""

    @classmethod
    def whole(cls, part: Part) -> "Span":
        return cls(part, 0, part.size)

    @property
    def name(self) -> str:
        return self.part.name

    @property
    def size(self) -> int:
        return self.head + self.end - self.start

    def open(self) -> Any:
        """Whatever is added to the part meanwhile stays out of it."""
        file: Any = self.part.open()
        if not self.start and file.peek(4).startswith(PARQUET_MARK):
            return file  # It cannot be added to, and Arrow reads a real file faster.
        return io.BufferedReader(_Window(self, file))

    def read(self) -> bytes:
        with self.open() if self.start else self.part.open() as file:
            return file.read(self.size)


class _Window(io.RawIOBase):
    def __init__(self, span: Span, file: Any) -> None:
        self._span, self._file, self._at = span, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._span.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        span, at = self._span, self._at
        if at < span.head:
            first, last = at, span.head
        else:
            first, last = at - span.head + span.start, span.end
        self._file.seek(first)
        size: int = self._file.readinto(memoryview(buffer)[: max(last - first, 0)])
        self._at += size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
