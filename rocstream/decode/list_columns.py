"""Raw columns of Python objects, as JSON, Avro and Protobuf are parsed into."""

import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, Ints
from rocstream.decode.columns import Bytes, Codes, Texts
from rocstream.decode.values import as_number, opened


class ListColumn:
    """A `Column` and a `Node` of Python objects."""

    whole_below = 2**53

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    @staticmethod
    def unless_empty(values: list[Any]) -> "ListColumn | None":
        present = values and (values[0] is not None or values.count(None) < len(values))
        return ListColumn(values) if present else None

    @staticmethod
    def first_present(first: Any, second: Any) -> "ListColumn":
        """The values of the first column, and the second's where those are missing."""
        pairs = zip(first.objects(), second.objects(), strict=True)
        return ListColumn([b if a is None else a for a, b in pairs])

    def with_values(self, values: list[Any]) -> "ListColumn":
        """A column of this kind for values that were made from its `objects`."""
        return ListColumn(values)

    def objects(self) -> list[Any]:
        return self.values

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints) -> "ListColumn":
        return ListColumn([None if row < 0 else self.values[row] for row in rows.tolist()])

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
            return self._packed("d", [v if type(v) is float else as_number(v) for v in self.values])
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
        lengths = ends.copy()
        lengths[1:] -= ends[:-1] + 1
        return Texts(data, ends - lengths, lengths)

    def bits(self) -> Bytes | None:
        """The values, if each is 0, 1 or a boolean."""
        try:
            bits = np.frombuffer(bytearray(self.values), np.uint8)
        except (TypeError, ValueError):
            return None
        return None if np.count_nonzero(bits > 1) else bits

    def members(self, keys: Sequence[str]) -> Floats:
        pick, blank = itemgetter(*keys), [math.nan] * len(keys)
        flat: list[Any] = []
        for value in self._opened:
            try:
                flat += value if type(value) is list and len(value) == len(keys) else pick(value)
            except (TypeError, KeyError):
                flat += blank
        return ListColumn(flat).numbers().reshape(len(self), len(keys))

    @cached_property
    def _kinds(self) -> set[type]:
        return {*map(type, self.values)}

    @cached_property
    def _opened(self) -> list[Any]:
        """The values, with each text as the object or list that it spells."""
        return [*map(opened, self.values)] if self._kinds & {str, bytes} else self.values

    @cached_property
    def _keys(self) -> set[str]:
        return set().union(*[value for value in self._opened if type(value) is dict])

    def known_keys(self) -> Collection[str]:
        return self._keys

    def child(self, key: str) -> "ListColumn | None":
        values, index = self._opened, int(key) if key.isdecimal() and len(key) < 10 else None
        kinds = self._kinds if values is self.values else {*map(type, values)}
        if kinds == {dict}:
            return self.unless_empty([value.get(key) for value in values])
        if kinds == {list} and index is not None:
            return self.unless_empty([v[index] if index < len(v) else None for v in values])
        return self.unless_empty([_member(value, key, index) for value in values])

    def entries(self) -> tuple[Ints, "ListColumn"]:
        """The length of each list or -1 for none, and all entries. A lone value is one entry."""
        lists = [v if type(v) is list or v is None else [v] for v in self._opened]
        counts = self._packed("q", [-1 if entries is None else len(entries) for entries in lists])
        return counts, ListColumn([*itertools.chain.from_iterable(filter(None, lists))])

    def unwrapped(self) -> "ListColumn":
        """With each list of one entry as that entry, as in the rows of an (n, 1) array."""
        if self._all_numbers is not None or list not in self._kinds:
            return self
        return ListColumn([v[0] if type(v) is list and len(v) == 1 else v for v in self.values])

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


def _member(value: Any, key: str, index: int | None) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    if not isinstance(value, list):
        # An error stands for a list that could not be read, and so for all within it.
        return value if isinstance(value, ValueError) else None
    if index is not None:
        return value[index] if index < len(value) else None
    return next((e for e in value if type(e) is dict and e.get("name") == key), None)
