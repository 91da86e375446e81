"""Finding a header amid the rows of CSV, where files have been put end to end."""

import csv
import re
from collections.abc import Iterator, Sequence

import numpy as np

from rocstream.decode.values import fold

# With this bit set, the two cases of a letter are one byte.
_CASE_BIT = 0x20
_NUMBER = re.compile(r"[-+.]*\d[-+\d.,e %]*")


class LaterHeaders:
    """A header names one of the first two `wanted` columns, and two of the present `names`.

    >>> LaterHeaders(["a", "b"], ["a"], ",").partition(b"1,2\\na,b\\n3,4\\nB,A\\n6,5\\n")
    (b'1,2\\na,b\\n3,4\\n', ['B', 'A'], b'6,5\\n')
    """

    def __init__(self, names: Sequence[str], wanted: Sequence[str], delimiter: str) -> None:
        self._names, self._delimiter = [*map(fold, names)], delimiter
        self._wanted = [name.encode() for name in wanted[:2]]

    def partition(self, block: bytes) -> tuple[bytes, list[str], bytes]:
        """The rows before the first header that differs, its names, and the rows after it."""
        for start in self._lines_to_read(block):
            end = block.find(b"\n", start) + 1 or len(block)
            line = block[start:end].decode("utf-8-sig", errors="replace").rstrip("\r\n")
            names = cells_of(line, self._delimiter)
            folded = [*map(fold, names)]
            differs = folded != self._names[: len(folded)] or any(self._names[len(folded) :])
            if self._are_names(folded) and differs and not block.count(b'"', 0, start) % 2:
                return block[:start], names, block[end:]
        return block, [], b""

    def _are_names(self, cells: list[str]) -> bool:
        """Where columns are named after classes, a row may hold such names too, beside numbers."""
        shared, numbers = {*cells} & {*self._names} - {""}, {*filter(_NUMBER.fullmatch, cells)}
        return len(shared) >= 2 and numbers < shared

    def _lines_to_read(self, block: bytes) -> list[int]:
        """Where the lines start in which a wanted name ends a cell. Most blocks have none."""
        data = np.frombuffer(block + b"\n", np.uint8) | _CASE_BIT
        places = (place for name in self._wanted for place in self._places(name, data))
        return sorted({block.rfind(b"\n", 0, place) + 1 for place in places})

    def _places(self, name: bytes, data: np.ndarray) -> Iterator[int]:
        letters, starts = [byte | _CASE_BIT for byte in name], max(len(data) - len(name), 0)
        ends = data[len(name) - 1 :][:starts] == letters[-1]
        places = ((data[:starts] == letters[0]) & ends).nonzero()[0]
        for offset, letter in enumerate(letters):
            places = places[data[places + offset] == letter]
        closers = [byte | _CASE_BIT for byte in f'{self._delimiter}" \r\n'.encode()]
        yield from places[np.isin(data[places + len(name)], closers)].tolist()


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
