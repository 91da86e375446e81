"""The one form in which events travel: columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats, Ints, Keys, groups

NO_LABEL = -1
UNKNOWN_LABEL = -2
"""An outcome that can never be seen. Only the label join is given such labels."""
NO_NAME = ""
"""The model or segment of an event that names none."""
NO_SEGMENT = "(none)"
"""The segment of an event that lacks the field by which events are segmented."""
VERSION_FIELD = "model_version"
"""The key of `Batch.by_each` that holds versions, whatever the events call that field."""

Reason = Literal[
    "malformed",
    "too_large",
    "bad_score",
    "missing_label",
    "bad_label",
    "bad_weight",
    "bad_time",
    "future_time",
    "bad_name",
    "bad_id",
]


Rows = Ints | slice
"""Some rows of a batch, in ascending order. A slice always means all of them."""


class Role(IntEnum):
    """Why a row is given to the engine. All but the first come from the label join."""

    EVENT = 0
    PAIR = 1
    """A prediction that was given before, now with its label."""
    CORRECTION = 2
    """A pair with a corrected label, for the time windows and the history only."""
    WITHDRAWAL = 3
    """A pair or a correction, exactly as it was given, to be taken out of those again."""
    MATURED = 4
    """A pair once more, for drift only, now that the labels of its time have had time to come."""


class Names(NamedTuple):
    """A column of text as codes into a list of distinct names. A name may go unused."""

    codes: NDArray[np.int32]
    names: Sequence[str]

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        places = {name: place for place, name in enumerate(dict.fromkeys(values))}
        return cls(np.fromiter(map(places.__getitem__, values), np.int32, len(values)), [*places])

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """The rows are given by their numbers."""
        codes = self.codes[rows] if isinstance(rows, slice) else self.codes.take(rows)
        return type(self)(codes, self.names)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        places: dict[str, int] = {}

        def recoded(part: Self) -> NDArray[np.int32]:
            new = [places.setdefault(name, len(places)) for name in part.names]
            return (
                part.codes
                if new == [*range(len(new))]
                else np.array(new, np.int32).take(part.codes)
            )

        return cls(np.concatenate([*map(recoded, parts)], dtype=np.int32), [*places])


@dataclass(frozen=True, slots=True)
class Batch:
    """Checked events. A column is None when no event of the batch has that field.

    Columns never change. One array may serve as several, such as times that are their own stamps,
    and `take` and `concatenate` keep it so.
    """

    scores: Floats
    """One row for each score field, or for each class; one column for each event.

    NaN where an event lacks that score. All NaN for a label that arrives apart from its prediction.
    """
    label: NDArray[np.int16]
    """1 or 0, or the class's place among the classes, or `NO_LABEL`."""
    time: Floats | None = None
    """Event time in epoch seconds; NaN where an event has none."""
    weight: Floats | None = None
    model: Names | None = None
    segment: Names | None = None
    """The value of the ``--by`` field, or the combination of several."""
    id: Keys | None = None
    """A 64-bit digest of the id that joins a prediction to its label."""
    row: Ints | None = None
    """The event's place in what was decoded, from 0. A source may renumber it to be unique."""
    stamp: Floats | None = None
    """The event's place in event time, from `Clock.stamp`. NaN if the events have no times."""
    by_each: Mapping[str, Names] = field(default_factory=dict)
    """The value of each field that makes segments by itself. `NO_NAME` makes none."""
    predicted: Floats | None = None
    """For a pair from the label join, whose `time` is its completion, the prediction's time."""
    role: NDArray[np.int8] | None = None
    """A `Role` for each row. None if each is an event."""

    def __len__(self) -> int:
        return len(self.label)

    @property
    def size_bytes(self) -> int:
        """Of its columns, but for `row` and the text of names."""
        columns = [getattr(self, name) for name in _COLUMNS if name != "row"]
        arrays: Any = (getattr(it, "codes", it) for it in (*columns, *self.by_each.values()))
        return sum(array.nbytes for array in arrays if array is not None)

    def take(self, rows: Ints | Bools | slice) -> "Batch":
        places = rows if isinstance(rows, slice) or rows.dtype != bool else rows.nonzero()[0]

        def part(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column[..., places] if isinstance(places, slice) else column.take(places, -1)
            return None if column is None else column.take(places)

        columns = {name: getattr(self, name) for name in _COLUMNS}
        taken = {key: part(it) for key, it in {id(it): it for it in columns.values()}.items()}
        by_each = {name: column.take(places) for name, column in self.by_each.items()}
        return Batch(**{name: taken[id(it)] for name, it in columns.items()}, by_each=by_each)

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]

        done: dict[tuple[int, ...], Any] = {}

        def joined(name: str, columns: list[Any]) -> Any:
            if all(column is None for column in columns):
                return None
            if any(column is None for column in columns):
                pairs = zip(parts, columns, strict=True)
                return _joined(
                    [_absent(name, len(part)) if it is None else it for part, it in pairs]
                )
            if (key := tuple(map(id, columns))) not in done:
                done[key] = _joined(columns)
            return done[key]

        by_each = {
            name: joined("segment", [part.by_each.get(name) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.by_each)
        }
        columns = {name: joined(name, [getattr(part, name) for part in parts]) for name in _COLUMNS}
        return Batch(**columns, by_each=by_each)


_COLUMNS = [column.name for column in fields(Batch) if column.name != "by_each"]


def _joined(columns: list[Any]) -> Any:
    if isinstance(columns[0], Names):
        return Names.concatenate(columns)
    return np.concatenate(columns, axis=-1)


def _absent(name: str, size: int) -> Any:
    """What a column holds for the events of a batch that lacks it."""
    if name in ("model", "segment"):
        return Names(np.zeros(size, dtype=np.int32), [NO_NAME])
    return np.full(size, {"weight": 1.0, "row": 0, "role": np.int8(Role.EVENT)}.get(name, np.nan))


def within(rows: Rows, part: Rows) -> Rows:
    """The batch's rows for a part of `rows`."""
    return part if isinstance(rows, slice) else rows[part]


def by_name(column: Names | None) -> Iterator[tuple[str, Rows]]:
    """Each name with its rows, in the order in which the names first appear."""
    if column is None:
        yield NO_NAME, slice(None)
        return
    found = [*groups(column.codes)]
    found.sort(key=lambda group: 0 if isinstance(group[1], slice) else group[1][0])
    for code, rows in found:
        yield column.names[code], rows


class Rejection(NamedTuple):
    """Why an event was skipped, or why one of its several scores was."""

    row: int
    reason: Reason
    message: str


class Decoded(NamedTuple):
    """What became of some input."""

    batch: Batch
    read: int
    """How many events were read, good and bad."""
    rejections: Sequence[Rejection] = ()
    """At most one for each event, in the order of rows."""

    def shifted(self, by: int) -> "Decoded":
        """With its rows numbered from `by`."""
        batch, read, rejections = self
        assert batch.row is not None
        moved = [rejection._replace(row=rejection.row + by) for rejection in rejections]
        return Decoded(replace(batch, row=batch.row + by), read, moved)

    def split(self, count: int) -> tuple["Decoded", "Decoded"]:
        """The first `count` events, good and bad, and the rest."""
        batch, read, rejections = self
        assert batch.row is not None
        before = [rejection for rejection in rejections if rejection.row < count]
        rest = Decoded(batch.take(batch.row >= count), read - count, rejections[len(before) :])
        return Decoded(batch.take(batch.row < count), count, before), rest.shifted(-count)

    @staticmethod
    def concatenate(parts: Sequence["Decoded"]) -> "Decoded":
        if len(parts) == 1:
            return parts[0]
        starts = [0, *accumulate(part.read for part in parts)]
        moved = [*map(Decoded.shifted, parts, starts)]
        rejections = [rejection for part in moved for rejection in part.rejections]
        return Decoded(Batch.concatenate([part.batch for part in moved]), starts[-1], rejections)


def batch_state(batch: Batch) -> dict[str, Any]:
    """Plain data for `rocstream.packing`, without the names that no event uses."""

    def plain(column: Any) -> Any:
        if not isinstance(column, Names):
            return column
        used, codes = np.unique(column.codes, return_inverse=True)
        return [codes.astype(np.int32), [column.names[code] for code in used.tolist()]]

    state = {name: plain(getattr(batch, name)) for name in _COLUMNS}
    state["by_each"] = {name: plain(column) for name, column in batch.by_each.items()} or None
    return {name: column for name, column in state.items() if column is not None}


def batch_from_state(state: dict[str, Any]) -> Batch:
    def column(plain: Any) -> Any:
        if isinstance(plain, dict):
            return {name: Names(*names) for name, names in plain.items()}
        return Names(*plain) if isinstance(plain, list) else plain

    return Batch(**{name: column(plain) for name, plain in state.items()})
