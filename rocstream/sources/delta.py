"""Which files of a Delta table are its data. Replaced and deleted ones stay on disk for days."""

import functools
import re
from collections.abc import Iterable
from typing import Any, BinaryIO, Protocol
from urllib.parse import unquote

import msgspec

LOG_FOLDER = "_delta_log"
_ENTRY = re.compile(r"/(\d{20})\.(checkpoint\.(?:.+\.)?)?(json|parquet)$")
_ACTIONS = ("add", "remove", "sidecar")


class LogFile(Protocol):
    @property
    def name(self) -> str: ...
    def open(self) -> BinaryIO: ...
    def __hash__(self) -> int: ...


def current_files(log: Iterable[LogFile]) -> set[str]:
    """The paths, within a table, of the files that its log has added and not removed.

    Raises ValueError if those files alone are not the table.
    """
    entries = [(found, file) for file in log if (found := _ENTRY.search(file.name))]
    start = max((found[1] for found, _ in entries if found[2]), default="")
    added: dict[str, bool] = {}
    for found, file in sorted(entries, key=lambda entry: entry[0][0]):
        if found[1] > start or (found[1] == start and found[2]):
            removed, new = _changes(file)
            for name in removed:
                added.pop(name, None)
            added |= new
    if any(added.values()):
        raise ValueError("this Delta table marks single rows as deleted: export it to Parquet")
    return {*added}


@functools.lru_cache(maxsize=256)
def _changes(file: LogFile) -> tuple[list[str], dict[str, bool]]:
    """The files that an entry removes; and those that it adds, with whether they lack rows."""
    with file.open() as opened:
        if file.name.endswith(".json"):
            actions = msgspec.json.Decoder(dict[str, Any]).decode_lines(opened.read())
        else:
            from pyarrow.parquet import ParquetFile

            columns = [f"{action}.path" for action in _ACTIONS] + ["add.deletionVector"]
            actions = ParquetFile(opened).read(columns).to_pylist()
    adds, removes, sidecars = ([a[kind] for a in actions if a.get(kind)] for kind in _ACTIONS)
    if sidecars:
        raise ValueError("this Delta table's log has sidecar files: export it to Parquet")
    return [*map(_name, removes)], {_name(add): bool(add.get("deletionVector")) for add in adds}


def _name(action: dict[str, Any]) -> str:
    return unquote(action.get("path") or "")
