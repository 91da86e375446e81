"""The checkpoint: one SQLite database, changed in one transaction at a time.

State is a tree of dicts whose leaves are records from `rocstream.packing`. Each leaf is a row, and
a checkpoint writes only the leaves that differ from those it wrote last time. It does not
even make a `Deferred` part that has not changed. The label join keeps its own tables in the same
database and the same transaction.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from rocstream.errors import UserError
from rocstream.packing import Deferred, NewerFormatError

FORMAT = 1

_PRIVATE = 0o600
_CHECKSUM_BITS = 32
_APPLICATION_ID = int.from_bytes(b"ROCS")
_SCHEMA = """
    CREATE TABLE records (path TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE manifest (checksum INTEGER NOT NULL);
    INSERT INTO manifest VALUES (0);
"""

Tree = dict[str, Any]
RecordPath = tuple[str, ...]


class StateError(UserError):
    """The saved state cannot be used or written. It is left as it was."""


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    """Turn SQLite's errors into ones that say what to do."""
    try:
        yield
    except sqlite3.Error as error:
        where = path or "a temporary file"
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            message = f"{where} is in use by another process; give each its own --state-dir"
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            message = f"cannot write {where} ({error}); is the disk full, or read-only?"
        else:
            message = damaged(where, error)
        raise StateError(message) from error


def newer(where: object, cause: object) -> str:
    return (
        f"the saved state in {where} is from a newer release ({cause}) and was left as it is; "
        "run that release, or use another --state-dir"
    )


def damaged(where: object, cause: object) -> str:
    """What to tell the user of state that cannot be read. A newer release's is not damaged."""
    if isinstance(cause, NewerFormatError):
        return newer(where, cause)
    return (
        f"the saved state in {where} is damaged ({cause}) and was left as it is; "
        "restore the directory from a copy, or move it away to start afresh"
    )


def open_database(path: Path | None, schema: str) -> sqlite3.Connection:
    """Open a database for this process alone. With no path it is temporary."""
    header = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
    with explained(path):
        if path is None:
            db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            db.executescript(schema)
            return db
        if not path.exists():
            # Built aside, so that a database without our header is damaged and never half-made.
            draft = path.with_suffix(".new")
            draft.touch(_PRIVATE)
            with closing(sqlite3.connect(draft, timeout=0)) as db:
                if not db.execute("PRAGMA application_id").fetchone()[0]:
                    db.executescript(f"BEGIN; {header} {schema} COMMIT;")
            draft.rename(path)
        _make_private(path)
        db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            _claim(db, path)
        except BaseException:
            db.close()
            raise
        return db


def _make_private(path: Path) -> None:
    """State holds ids and names of segments. SQLite gives a new journal its database's mode."""
    for file in path.parent.glob(f"{path.name}*"):
        # A file of another user's, as on a shared volume, cannot be changed but can be used.
        with suppress(PermissionError, FileNotFoundError):
            file.chmod(_PRIVATE)


def _claim(db: sqlite3.Connection, path: Path) -> None:
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StateError(damaged(path, "it is not a rocstream database"))
    if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise StateError(
            newer(path, f"it has format {found}, and this release reads format {FORMAT}")
        )
    if found != FORMAT:
        raise StateError(damaged(path, f"there is no format {found}"))
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT"
    )


class Store:
    """A transaction is always open on `db`. `save` commits it and begins the next."""

    def __init__(self, directory: Path | None) -> None:
        if directory:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory = directory
        self.path = directory / "state.db" if directory else None
        self.db = open_database(self.path, _SCHEMA)
        # The stored tree, with a `_digest` for each record. The records would take too much memory.
        self._saved: Tree = {}
        self._marks: dict[RecordPath, object] = {}
        self.db.execute("BEGIN")

    def load(self) -> Tree:
        """The last checkpoint, checked whole. Empty if there has been none."""
        with explained(self.path):
            rows = self.db.execute("SELECT CAST(path AS BLOB), CAST(record AS BLOB) FROM records")
            records = [(path or b"", record or b"") for path, record in rows]
            checksums = [_checksum(path, record) for path, record in records]
            if self.db.execute("SELECT checksum FROM manifest").fetchall() != [(sum(checksums),)]:
                raise StateError(damaged(self.path, "its checksum does not match"))
            if (verdict := self.db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise StateError(damaged(self.path, " ".join(verdict.split())))
        tree: Tree = {}
        for (path, record), checksum in zip(records, checksums, strict=True):
            (*branches, leaf), node, saved = json.loads(path), tree, self._saved
            for branch in branches:
                node, saved = node.setdefault(branch, {}), saved.setdefault(branch, {})
            node[leaf], saved[leaf] = record, _digest(record, checksum)
        return tree

    def save(self, tree: Tree) -> None:
        """Replace the checkpoint, all or nothing."""
        with explained(self.path):
            try:
                marks: dict[RecordPath, object] = {}
                saving = self._update((), tree, self._saved, marks)
                self.db.execute("UPDATE manifest SET checksum = ?", (_total_checksum(saving),))
                self.db.execute("COMMIT")
                self._saved, self._marks = saving, marks
                self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.db.rollback()
                self.db.execute("BEGIN")

    def _update(
        self, place: RecordPath, node: Any, saved: Any, marks: dict[RecordPath, object]
    ) -> Any:
        """Store a node in place of the one that has these digests, and return its own."""
        if isinstance(node, Deferred):
            marks[place] = node.mark
            if self._marks.get(place) is node.mark:
                return saved
            node = node.make()
        if saved is not None and isinstance(saved, dict) != isinstance(node, dict):
            self._delete(place, saved)
            saved = None
        if not isinstance(node, dict):
            return self._write(place, node, saved)
        saved = saved or {}
        # Deleting comes first, so that new records reuse the space.
        for key in saved.keys() - node.keys():
            self._delete((*place, key), saved[key])
        return {
            key: self._update((*place, key), child, saved.get(key), marks)
            for key, child in node.items()
        }

    def _write(self, place: RecordPath, record: bytes, saved: int | None) -> int:
        if saved is not None and saved >> _CHECKSUM_BITS == hash(record):
            return saved
        path = json.dumps(place)
        self.db.execute("REPLACE INTO records VALUES (?, ?)", (path, record))
        return _digest(record, _checksum(path.encode(), record))

    def _delete(self, place: RecordPath, saved: Any) -> None:
        if isinstance(saved, dict):
            for key, child in saved.items():
                self._delete((*place, key), child)
        else:
            self.db.execute("DELETE FROM records WHERE path = ?", (json.dumps(place),))

    def size_bytes(self) -> int:
        files = self.directory.glob("*.db*") if self.directory else ()
        return sum(file.stat().st_size for file in files)

    def close(self) -> None:
        """Whatever was not saved is rolled back."""
        self.db.close()


def _checksum(path: bytes, record: bytes) -> int:
    return zlib.crc32(record, zlib.crc32(path))


def _digest(record: bytes, checksum: int) -> int:
    """A record's 64-bit hash, which Python works out once for an object, and then its checksum."""
    return hash(record) << _CHECKSUM_BITS | checksum


def _total_checksum(saved: Tree | int) -> int:
    if isinstance(saved, dict):
        return sum(map(_total_checksum, saved.values()))
    return saved % (1 << _CHECKSUM_BITS)
