"""Pages in a temporary file, for a join that is never saved."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from rocstream.arrays import Ints, run_starts
from rocstream.errors import UserError
from rocstream.join.store.pages import PAGES_IN_A_SCAN, Records, page_layout

_REGION_BYTES = 32 << 20
_MAPPED_REGIONS = 10
_MANY_READS = 256


class ScratchPages:
    """As `Pages`, with no checksums and no transactions. The system's file cache serves reads.

    Only the first regions of the file stay mapped, once much read, which bounds the memory used.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.rows, self.disk_bytes_each = page_layout(dtype)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.drop = weakref.finalize(self, self._file.close)
        self._region_rows = self.rows * max(1, _REGION_BYTES // self.disk_bytes_each)
        self._regions = 0
        self._mapped: dict[int, Records] = {}

    def write(self, pages: list[int], records: Records) -> None:
        """Store whole pages, one after another in `records`."""
        numbers, size = np.array(pages), self.dtype.itemsize
        starts = run_starts(numbers - np.arange(len(pages)))  # of stretches of adjacent pages
        edges = [*(starts * self.rows).tolist(), len(records)]
        try:
            if (regions := max(pages) * self.rows // self._region_rows + 1) > self._regions:
                self._file.truncate(regions * self._region_rows * size)
                self._regions = regions
            for part, page in enumerate(numbers[starts].tolist()):
                self._file.seek(page * self.rows * size)
                data = records[edges[part] : edges[part + 1]].view(np.uint8).data
                while data:
                    data = data[self._file.write(data) :]
        except OSError as error:
            raise UserError(
                f"cannot write a temporary file in {tempfile.gettempdir()} ({error.strerror}); "
                "make room there, or set TMPDIR"
            ) from error

    def take(self, rows: Ints) -> Records:
        """Single records, by their numbers in ascending order."""
        records = np.empty(len(rows), self.dtype)
        edges = rows.searchsorted(np.arange(self._regions + 1) * self._region_rows).tolist()
        for region in np.flatnonzero(np.diff(edges)).tolist():
            part = slice(edges[region], edges[region + 1])
            places = rows[part] - region * self._region_rows
            self._region(region, len(places)).take(places, out=records[part], mode="clip")
        return records

    def scan(self, pages: Ints) -> Iterator[tuple[Ints, Records]]:
        """Some of the pages at a time, with their records in a row for each page."""
        for start in range(0, len(pages), PAGES_IN_A_SCAN):
            some = pages[start : start + PAGES_IN_A_SCAN]
            rows = some[:, None] * self.rows + np.arange(self.rows)
            yield some, self.take(rows.ravel()).reshape(-1, self.rows)

    def delete(self, pages: list[int]) -> None:
        """Their place in the file is the first to be used again, so there is nothing to do."""

    def _region(self, region: int, reads: int) -> Records:
        if region in self._mapped:
            return self._mapped[region]
        offset = region * self._region_rows * self.dtype.itemsize
        records = np.asarray(np.memmap(self._file, self.dtype, "r", offset, self._region_rows))
        if reads >= _MANY_READS and region < _MAPPED_REGIONS:
            self._mapped[region] = records
        return records
