"""Raw columns: what every format offers to the checks, and the form that parsed objects take."""

import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, Ints, groups
from rocstream.batch import Rejection
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields

Codes = NDArray[np.int32]
Bytes = NDArray[np.uint8]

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


class Column(Protocol):
    """Unchecked values, with quick routes for the plain ones. `distinct` serves for the rest."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> "Column": ...

    def distinct(self) -> tuple[Codes, list[Any]]:
        """Codes into a list of Python values, which may repeat. A missing value is None."""

    def numbers(self) -> Floats:
        """A new array, with NaN wherever the value is not plainly a number."""

    def instants(self) -> Floats | None:
        """Epoch seconds, if the column has a type of its own for times."""

    def integers(self) -> Ints | None:
        """The values, if all are integers."""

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
    """Events that could not be split. They keep their place, with every value missing."""
    source: Callable[[int], Any] | None = None
    """The whole event at a row, where events may differ in their fields."""


def batch_events(fields: Fields) -> int:
    """How many events of a file to hold at once."""
    return min(100_000, 4_000_000 // fields.score_rows)


class ListColumn:
    """A column of Python objects."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints) -> "ListColumn":
        return ListColumn([self.values[row] for row in rows.tolist()])

    def distinct(self) -> tuple[Codes, list[Any]]:
        values = self.values
        if len(values) < 2:
            return np.zeros(len(values), np.int32), values
        first = values[0]
        alike = type(first) is str and first == values[1] == values[-1]
        if alike and values.count(first) == len(values):
            return np.zeros(len(values), np.int32), [first]
        try:
            codes, found = _code(values)
        except TypeError:
            codes, _ = _code([id(v) if isinstance(v, list | dict) else repr(v) for v in values])
        else:
            # True equals 1 in Python, but is another name.
            if not {0, 1} & {*found} or not _mixes_booleans(values):
                return codes, found
            codes, _ = _code([repr(value) for value in values])
        return codes, [values[row] for row in np.unique(codes, return_index=True)[1].tolist()]

    def numbers(self) -> Floats:
        if self._all_numbers is None:
            return self._packed("d", [v if type(v) is float else _float(v) for v in self.values])
        return self._all_numbers.copy()

    @cached_property
    def _all_numbers(self) -> Floats | None:
        try:
            return self._packed("d", self.values)
        except (struct.error, OverflowError):
            return None

    def instants(self) -> None:
        return None

    def integers(self) -> Ints | None:
        try:
            integers = self._packed("q", self.values)
        except (struct.error, OverflowError):
            return None
        return None if bool in map(type, self.values) else integers

    def texts(self) -> Texts | None:
        try:
            joined = "\0".join(self.values)
        except TypeError:
            if self._all_numbers is not None or str not in map(type, self.values):
                return None
            joined = "\0".join([value if type(value) is str else "" for value in self.values])
        data = np.frombuffer(joined.encode(errors="surrogatepass") + b"\0", np.uint8)
        ends = (data == 0).nonzero()[0]
        if len(ends) != len(self):
            return ListColumn([v if "\0" not in str(v) else "" for v in self.values]).texts()
        lengths = np.diff(ends, prepend=-1) - 1
        return Texts(data, ends - lengths, lengths)

    def bits(self) -> Bytes | None:
        """The values, if each is 0, 1 or a boolean."""
        try:
            bits = np.frombuffer(bytearray(self.values), np.uint8)
        except (TypeError, ValueError):
            return None
        return bits if bits.max(initial=0) <= 1 else None

    def members(self, keys: Sequence[str]) -> Floats:
        pick, blank = itemgetter(*keys), [math.nan] * len(keys)
        flat: list[Any] = []
        for value in self.values:
            try:
                flat += value if type(value) is list and len(value) == len(keys) else pick(value)
            except (TypeError, KeyError):
                flat += blank
        return ListColumn(flat).numbers().reshape(len(self), len(keys))

    def child(self, key: str) -> "ListColumn":
        """What each object holds under a key, or each list at an index."""
        index = int(key) if key.isdecimal() else None
        for kind, place in ((dict, key), (list, index)):
            if place is not None and {*map(type, self.values)} == {kind}:
                try:
                    return ListColumn([value[place] for value in self.values])
                except LookupError:
                    break
        return ListColumn([_member(value, key, index) for value in self.values])

    @staticmethod
    def _packed(kind: str, values: list[Any]) -> NDArray[Any]:
        """Packing is three times as fast as numpy's own conversion of a list."""
        return np.frombuffer(struct.Struct(f"{len(values)}{kind}").pack(*values), kind).copy()


def _code(keys: Sequence[Hashable]) -> tuple[Codes, list[Any]]:
    places: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    codes = itemgetter(*keys)(places)
    if len(places) <= 256:
        return np.frombuffer(bytearray(codes), np.uint8).astype(np.int32), [*places]
    return np.frombuffer(struct.pack(f"{len(codes)}i", *codes), np.int32), [*places]


def _mixes_booleans(values: list[Any]) -> bool:
    kinds = {*map(type, values)}
    return bool in kinds and len(kinds - {str, type(None)}) > 1


def _float(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _member(value: Any, key: str, index: int | None) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, list) and index is not None and index < len(value):
        return value[index]
    return None


def each_distinct(
    column: Column, rule: Callable[[Any], Any], fill: Any
) -> tuple[Codes, list[Any], dict[int, ValueError]]:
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
            errors[code] = error.with_traceback(None)
    if not errors:
        return codes, results, errors
    refused = np.zeros(len(values), dtype=bool)
    refused[[*errors]] = True
    rows = refused[codes].nonzero()[0]
    found = map(errors.__getitem__, codes[rows].tolist())
    return codes, results, dict(zip(rows.tolist(), found, strict=True))


def fill_in(
    results: NDArray[Any], rows: Ints, column: Column, rule: Callable[[Any], Any], fill: Any
) -> dict[int, ValueError]:
    """Apply a rule at the rows that a quick route left, and return the error of each bad row."""
    if not len(rows):
        return {}
    rest = column if len(rows) == len(column) else column.take(rows)
    codes, values, errors = each_distinct(rest, rule, fill)
    results[rows] = np.array(values, results.dtype)[codes]
    return dict(zip(rows[[*errors]].tolist(), errors.values(), strict=True)) if errors else {}
