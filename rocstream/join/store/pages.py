"""Numbered pages of fixed-width records in an SQLite table."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from rocstream.arrays import Ints, run_starts
from rocstream.packing import FormatError

Records = NDArray[Any]

# What SQLite fits on one of its 4,096-byte pages, so that fetching a record is one read.
_PAGE_BYTES = 4_040
_PAGES_AT_ONCE = 128
PAGES_IN_A_SCAN = 1_024


def page_layout(dtype: np.dtype[Any]) -> tuple[int, int]:
    """How many records a page holds, and the bytes of disk that it takes."""
    return max(1, _PAGE_BYTES // dtype.itemsize), max(4_096, dtype.itemsize + 64)


def chain(parts: Sequence[Records]) -> Records:
    """Concatenate records as plain bytes. numpy would copy them field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


class Pages:
    """Each page holds `rows` records and has a checksum.

    A page is raw bytes and not a `packing` record because a label that comes in random order
    costs one page, and unpacking it would take longer than reading it.
    """

    def __init__(self, db: sqlite3.Connection, table: str, dtype: np.dtype[Any]) -> None:
        self._db, self._table, self.dtype = db, table, dtype
        self.rows, self.disk_bytes_each = page_layout(dtype)
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} (page INTEGER PRIMARY KEY, sum, data)")

    def write(self, pages: list[int], records: Records) -> None:
        """Store whole pages, one after another in `records`."""
        data = [page.data for page in records.view(np.uint8).reshape(len(pages), -1)]
        self._db.executemany(
            f"INSERT INTO {self._table} VALUES (?, ?, ?) "
            "ON CONFLICT (page) DO UPDATE SET sum = excluded.sum, data = excluded.data",
            zip(pages, map(xxh3_64_digest, data, pages), data, strict=True),
        )

    def read(self, pages: list[int]) -> Records:
        """The records of whole pages, read-only."""
        found = self._db.execute(
            "SELECT CAST(sum AS BLOB), CAST(data AS BLOB) FROM json_each(?) "
            f"CROSS JOIN {self._table} ON page = value WHERE data NOT NULL",
            (msgspec.json.encode(pages).decode(),),
        ).fetchall()
        sums, data = zip(*found, strict=True) if found else ((), ())
        if len(data) != len(pages) or tuple(map(xxh3_64_digest, data, pages)) != sums:
            raise FormatError(f"the label join is damaged: {self._table} has a bad or missing page")
        return np.frombuffer(b"".join(data), self.dtype)

    def scan(self, pages: Ints) -> Iterator[tuple[Ints, Records]]:
        """Some of the pages at a time, with their records in a row for each page."""
        for start in range(0, len(pages), PAGES_IN_A_SCAN):
            some = pages[start : start + PAGES_IN_A_SCAN]
            yield some, self.read(some.tolist()).reshape(-1, self.rows)

    def take(self, rows: Ints) -> Records:
        """Single records, by their numbers in ascending order. No page is read twice."""
        records = np.empty(len(rows), self.dtype)
        pages, places = np.divmod(rows, self.rows)
        starts = run_starts(pages)
        wanted = pages[starts]
        edges = [*starts[::_PAGES_AT_ONCE].tolist(), len(rows)]
        for step in range(len(edges) - 1):
            some = wanted[step * _PAGES_AT_ONCE : (step + 1) * _PAGES_AT_ONCE]
            part = slice(edges[step], edges[step + 1])
            at = some.searchsorted(pages[part]) * self.rows + places[part]
            self.read(some.tolist()).take(at, out=records[part], mode="clip")
        return records

    def delete(self, pages: list[int]) -> None:
        self._db.executemany(f"DELETE FROM {self._table} WHERE page = ?", zip(pages))

    def drop(self) -> None:
        self._db.execute(f"DROP TABLE {self._table}")
