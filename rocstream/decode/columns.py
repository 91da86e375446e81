"""Raw columns: what every format offers to the checks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, Ints, groups
from rocstream.batch import Rejection
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields

Codes = NDArray[np.int32]
Bytes = NDArray[np.uint8]
RowErrors = dict[int, ValueError]

FEW = 48
"""Under this many values, a Python loop beats the fixed cost of array operations."""


class Texts(NamedTuple):
    """A column of UTF-8 text as slices of one buffer."""

    data: Bytes
    starts: Ints
    lengths: Ints

    def by_length(self, longest: int) -> Iterator[tuple[Ints, Bytes]]:
        """For each length from 1 to `longest`: the rows, and their text with a byte to a cell."""
        every_row = np.arange(len(self.starts))
        for length, rows in groups(np.minimum(self.lengths, longest + 1)):
            if 0 < length <= longest:
                size = len(self.data) - length + 1
                slices = np.ndarray(size, f"V{length}", self.data, strides=(1,))
                yield every_row[rows], slices[self.starts[rows]].view(np.uint8).reshape(-1, length)


class Instants(NamedTuple):
    """Seconds since 1970, with NaN for a missing time."""

    seconds: Floats
    local: bool
    """Whether they name no zone, and so were counted as if they were UTC."""


class Node(Protocol):
    """A value for each of some messages, which a dotted name can reach into."""

    def __len__(self) -> int: ...

    def known_keys(self) -> Collection[str]:
        """The keys that any of the values has."""

    def child(self, key: str) -> Any:
        """The node of what each value holds under a key or at an index, or None if none has it."""


class Column(Protocol):
    """Unchecked values, with quick routes for the plain ones. `distinct` serves for the rest."""

    @property
    def whole_below(self) -> int:
        """The size from which its floats cannot hold every integer."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> "Column":
        """The values at these rows, and a missing value for each -1."""

    def distinct(self) -> tuple[Codes, list[Any]]:
        """Codes into a list of Python values, which may repeat. A missing value is None."""

    def numbers(self) -> Floats:
        """A new array, with NaN wherever the value is not plainly a number."""

    def instants(self) -> Instants | None:
        """The times, if the column has a type of its own for times."""

    def integers(self) -> Ints | None:
        """The values, if all are integers."""

    def bits(self) -> Bytes | None:
        """The values, if each is 0, 1 or a boolean."""

    def texts(self) -> Texts | None:
        """The values, if they are text; any other, and perhaps an unusual one, has length 0."""

    def members(self, keys: Sequence[str]) -> Floats:
        """`numbers`, a row for each event, of objects with these keys or lists of this length."""


class RawEvents(NamedTuple):
    """Events of any format, split into fields and not yet checked."""

    size: int
    columns: dict[str, Column]
    """By the names in `Fields`."""
    unreadable: Sequence[Rejection] = ()
    """Events that could not be split. They keep their place, whatever the columns hold there."""
    source: Callable[[int], Any] | None = None
    """The whole message that holds the event at a row, for explaining what is wrong with it."""
    origins: Ints | None = None
    """Where messages may hold several events or none: the place of each event's message."""
    positions: Ints | None = None
    """Each event's place within its message, where ``*`` has made several."""


def batch_events(fields: Fields) -> int:
    """How many events of a file to hold at once."""
    # With ``*`` each row of a table may be many events.
    most = 10_000 if any("*" in name for name in fields.names) else 200_000
    return min(most, 4_000_000 // fields.score_rows)


class RepeatedColumn:
    """A value of each message, for each of that message's events. No value is copied."""

    def __init__(self, column: Column, origins: Ints) -> None:
        self._column, self._origins = column, origins
        self.whole_below = column.whole_below

    def __len__(self) -> int:
        return len(self._origins)

    def take(self, rows: Ints) -> "RepeatedColumn":
        used, origins = np.unique(np.append(self._origins, -1)[rows], return_inverse=True)
        return RepeatedColumn(self._column.take(used), origins)

    def distinct(self) -> tuple[Codes, list[Any]]:
        codes, values = self._column.distinct()
        return codes[self._origins], values

    def numbers(self) -> Floats:
        return self._column.numbers()[self._origins]

    def instants(self) -> Instants | None:
        found = self._column.instants()
        return found and found._replace(seconds=found.seconds[self._origins])

    def integers(self) -> Ints | None:
        integers = self._column.integers()
        return None if integers is None else integers[self._origins]

    def bits(self) -> Bytes | None:
        bits = self._column.bits()
        return None if bits is None else bits[self._origins]

    def texts(self) -> Texts | None:
        texts = self._column.texts()
        return texts and Texts(
            texts.data, texts.starts[self._origins], texts.lengths[self._origins]
        )

    def members(self, keys: Sequence[str]) -> Floats:
        return self._column.members(keys)[self._origins]


def each_distinct(
    column: Column, rule: Callable[[Any], Any], fill: Any
) -> tuple[Codes, list[Any], RowErrors]:
    """Apply a rule once to each distinct value: codes, results, and the error of each bad row.

    A value that the rule refuses with ValueError has the result `fill`.
    """
    codes, values = column.distinct()
    results, errors = [], {}
    for code, value in enumerate(values):
        try:
            results.append(rule(value))
        except InputError:
            raise
        except ValueError as error:
            results.append(fill)
            # A traceback would keep the whole batch alive.
            error.__context__ = None
            errors[code] = error.with_traceback(None)
    return codes, results, errors_by_row(codes, errors)


def errors_by_row(codes: Codes, errors: dict[int, ValueError]) -> RowErrors:
    """From the error of each refused code to that of each row."""
    if not errors:
        return {}
    refused = np.zeros(max(errors) + 2, dtype=bool)
    refused[[*errors]] = True
    rows = refused.take(codes, mode="clip").nonzero()[0]
    return dict(zip(rows.tolist(), map(errors.__getitem__, codes[rows].tolist()), strict=True))


def fill_in(
    results: NDArray[Any], rows: Ints, column: Column, rule: Callable[[Any], Any], fill: Any
) -> RowErrors:
    """Apply a rule at the rows that a quick route left, and return the error of each bad row."""
    if not len(rows):
        return {}
    rest = column if len(rows) == len(column) else column.take(rows)
    codes, values, errors = each_distinct(rest, rule, fill)
    results[rows] = np.array(values, results.dtype)[codes]
    return dict(zip(rows[[*errors]].tolist(), errors.values(), strict=True)) if errors else {}
