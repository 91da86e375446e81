"""Remembering which posts were taken, by their ``Idempotency-Key``, so that a retry counts once."""

import sqlite3
from typing import NamedTuple

MAX_RECEIPTS = 1_000_000
"""The latest so many are kept, in about 100 MB of disk."""

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS receipts (
        number INTEGER PRIMARY KEY,
        key BLOB UNIQUE, content BLOB, accepted INTEGER, rejected INTEGER
    )
"""


class Receipt(NamedTuple):
    key: bytes
    content: bytes
    """Hashes of the key and of what was posted."""
    accepted: int
    rejected: int


class Receipts:
    """A table in the inbox's database. A receipt commits in the same transaction as its post."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def earlier(self, receipt: Receipt) -> Receipt | None:
        """The receipt that was given for this key. If there is none, this one is kept."""
        self._db.execute(_SCHEMA)
        columns = "key, content, accepted, rejected"
        found = self._db.execute(f"SELECT {columns} FROM receipts WHERE key = ?", receipt[:1])
        if row := found.fetchone():
            return Receipt(*row)
        added = self._db.execute(f"INSERT INTO receipts ({columns}) VALUES (?, ?, ?, ?)", receipt)
        self._db.execute(
            "DELETE FROM receipts WHERE number <= ? - ?", (added.lastrowid, MAX_RECEIPTS)
        )
        return None
