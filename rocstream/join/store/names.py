"""The names of models and segments, kept on disk for as long as some prediction needs them."""

import sqlite3

import numpy as np
from xxhash import xxh3_64_intdigest

from rocstream.arrays import Ints, run_starts
from rocstream.batch import NO_NAME, Names
from rocstream.packing import FormatError

_ROW_BYTES = 32
_SLOTS = 4_096


class NameTable:
    """Records hold a name's digest, which also serves as its checksum. No name has digest 0."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            "CREATE TABLE IF NOT EXISTS join_names (digest INTEGER PRIMARY KEY, name, newest_stamp)"
        )
        self._measure()

    def keep(self, column: Names, newest_stamp: float) -> None:
        """Store the names in use, for rows stamped up to the given time."""
        for code in np.bincount(column.codes).nonzero()[0].tolist():
            if name := _encode(column.names[code]):
                values = (_digest(name), name, newest_stamp)
                update = (
                    "UPDATE join_names SET newest_stamp = max(newest_stamp, ?) WHERE digest = ?"
                )
                if not self._db.execute(update, (newest_stamp, values[0])).rowcount:
                    self._db.execute("INSERT INTO join_names VALUES (?, ?, ?)", values)
                    self.disk_bytes += _ROW_BYTES + len(name)

    def look_up(self, digests: Ints) -> Names | None:
        if not digests.any():
            return None
        distinct, codes = distinct_values(digests)
        return Names(codes.astype(np.int32), [self._name(digest) for digest in distinct.tolist()])

    def forget(self, before: float) -> None:
        self._db.execute("DELETE FROM join_names WHERE newest_stamp < ?", (before,))
        self._measure()

    def _name(self, digest: int) -> str:
        if not digest:
            return NO_NAME
        query = "SELECT CAST(name AS BLOB) FROM join_names WHERE digest = ?"
        (name,) = self._db.execute(query, (digest,)).fetchone() or (None,)
        if name is None or _digest(name) != digest:
            raise FormatError("the label join is damaged: join_names has a bad or missing name")
        return str(name, errors="surrogatepass")

    def _measure(self) -> None:
        query = "SELECT total(length(name) + ?) FROM join_names"
        self.disk_bytes = int(self._db.execute(query, (_ROW_BYTES,)).fetchone()[0])


def digests(column: Names) -> Ints:
    return np.array([_digest(_encode(name)) for name in column.names], np.int64)[column.codes]


def distinct_values(digests: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with its inverse, and much faster when a few digests fill a long column."""
    # Digests are random, so a few of them rarely share their low bits.
    if len(digests) > _SLOTS:
        slots = digests & (_SLOTS - 1)
        table, taken = np.zeros(_SLOTS, np.int64), np.zeros(_SLOTS, bool)
        table[slots], taken[slots] = digests, True
        if (table.take(slots) == digests).all():
            return table[taken], (taken.cumsum() - 1).take(slots)
    ranked = np.sort(digests)
    distinct = ranked[run_starts(ranked)]
    return distinct, distinct.searchsorted(digests)


def _encode(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _digest(name: bytes) -> int:
    return xxh3_64_intdigest(name) - 2**63 if name else 0
