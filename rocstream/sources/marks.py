"""How much of a part has been counted, with checksums that know those bytes again."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple

from rocstream.decode.compression import codec_of, unpacked
from rocstream.decode.files import naming
from rocstream.sources.lines import OPENING_BYTES
from rocstream.sources.parts import Part
from rocstream.sources.spans import Span

_BLOCK_BYTES = 1 << 20


class Mark(NamedTuple):
    size: int = 0
    checksum: int = 0
    """Of all those bytes."""
    opening: int = 0
    """Of the first few, by which a part is found again under another name."""
    ends: int = 0
    """Of the first and the last block. This is quick enough to check whenever a file grows."""
    stamp: str | None = None
    """The part's, if it has not changed since all of those bytes were last read."""
    open_ended: bool = False
    """Whether its writer has been seen to leave a whole row with no line end."""
    runs: Sequence[int] = ()
    """Hashes of some of the events that were read with it. See `overlap`."""

    def extended(self, span: Span) -> "Mark":
        part, end = span.part, span.end
        with part.open() as file:
            opening = _checksum(file, 0, min(end, OPENING_BYTES))
            checksum = _checksum(file, self.size, end, self.checksum)
            ends = checksum_of_ends(file, end)
            file.seek(end - 1)
            open_ended = file.read(1) not in b"\r\n" or (
                self.open_ended and span.start == self.size
            )
        stamp = self.stamp if self.size else part.stamp
        return Mark(end, checksum, opening, ends, stamp, open_ended, self.runs)

    def fits(self, part: Part, quickly: bool = False) -> bool:
        """Whether the part begins with the bytes that were counted."""
        if part.size < self.size or part.stamp == self.stamp:
            return part.size >= self.size
        with part.open() as file:
            if checksum_of_ends(file, self.size) != self.ends:
                return False
            return quickly or _checksum(file, 0, self.size) == self.checksum


class LostMarks:
    """Marks whose parts are no longer under their names. They may have been renamed."""

    def __init__(self, marks: Mapping[str, Mark]) -> None:
        self.left = dict(marks)
        self._by_opening = defaultdict(list)
        for name, mark in marks.items():
            self._by_opening[min(mark.size, OPENING_BYTES), mark.opening].append(name)
        self._lengths = sorted({length for length, _ in self._by_opening}, reverse=True)

    def claim(self, part: Part) -> tuple[str, Mark] | None:
        """The old name of this part, and its mark now. Old logs are often compressed as well."""
        with part.open() as file:
            opening = file.read(OPENING_BYTES)
        for length in self._lengths:
            for name in self._by_opening.get((length, zlib.crc32(opening[:length])), ()):
                if name in self.left and self.left[name].fits(part):
                    return name, self.left.pop(name)
        if codec_of(opening):
            content = _unpacked_content(part)
            for name, mark in self.left.items():
                if (mark.size, mark.checksum) == content:
                    del self.left[name]
                    return name, Mark().extended(Span.whole(part))
        return None


def _unpacked_content(part: Part) -> tuple[int, int]:
    checksum = size = 0
    with naming(part.name), part.open() as file, unpacked(file) as data:
        while block := data.read(_BLOCK_BYTES):
            checksum, size = zlib.crc32(block, checksum), size + len(block)
    return size, checksum


def checksum_of_ends(file: BinaryIO, size: int) -> int:
    block = min(size, _BLOCK_BYTES)
    return _checksum(file, size - block, size, _checksum(file, 0, block))


def _checksum(file: BinaryIO, start: int, end: int, checksum: int = 0) -> int:
    file.seek(start)
    for at in range(start, end, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(end - at, _BLOCK_BYTES)), checksum)
    return checksum
