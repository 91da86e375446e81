"""Raw columns held by Arrow.

Arrays cross to numpy through their buffers, because pyarrow's own conversions import pandas
wherever it is installed, which takes longer than reading a small file. Arrow's compute functions
take as long to load as a million rows take to read, so plain columns do without them.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats, Ints
from rocstream.decode.columns import FEW, Bytes, Codes, Instants, Texts
from rocstream.decode.list_columns import ListColumn
from rocstream.scores.containers import widen
from rocstream.scores.labels import MAX_CLASSES

# Integers this close together are their own codes, and need no hash table.
_MOST_IN_RANGE = 100
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ArrowColumn:
    """A `Column` and a `Node` of any Arrow array."""

    def __init__(self, array: Any) -> None:
        if isinstance(array, pa.ExtensionArray) and not isinstance(array, pa.UuidArray):
            array = array.storage
        kind = _without_views(array.type)
        self.array = array if kind == array.type else array.cast(kind)

    @property
    def whole_below(self) -> int:
        return 2**24 if pa.types.is_float32(self.array.type) else ListColumn.whole_below

    def with_values(self, values: list[Any]) -> ListColumn:
        return ListColumn(values)

    def objects(self) -> list[Any]:
        values: list[Any] = self.array.to_pylist(maps_as_pydicts="lossy")
        return values

    @cached_property
    def _parsed(self) -> ListColumn:
        """The way into text, which may hold JSON."""
        return ListColumn(self.objects())

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Ints) -> "ArrowColumn":
        if len(rows) <= FEW and rows.tolist() == [*range(len(rows))]:
            return ArrowColumn(self.array[: len(rows)])
        return ArrowColumn(self.array.take(from_numpy(rows, rows >= 0)))

    def distinct(self) -> tuple[Codes, list[Any]]:
        array = self.array
        if pa.types.is_nested(array.type) or isinstance(array, pa.ExtensionArray):
            return self._parsed.distinct()
        if pa.types.is_null(array.type):
            return np.zeros(len(array), np.int32), [None]
        if array.type == pa.string() and (characters := self._single_characters()):
            return characters
        if len(array) <= FEW and pa.types.is_integer(array.type):
            return self._parsed.distinct()
        if (integers := self.integers()) is not None:
            low, high = int(integers.min()), int(integers.max())
            if high - low < _MOST_IN_RANGE:
                return (integers - low).astype(np.int32), [*range(low, high + 1)]
        if pa.types.is_float16(array.type):
            array = array.cast(pa.float64())
        if not pa.types.is_dictionary(array.type):
            array = array.dictionary_encode()
        values = array.dictionary
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp("us"), safe=False)
        narrow = array.type.index_type == pa.int32()
        codes = (to_numpy if narrow else _widened)(array.indices, np.int32)
        if not array.null_count:
            return codes, values.to_pylist()
        return np.where(_valid(array), codes, np.int32(len(values))), [*values.to_pylist(), None]

    def _single_characters(self) -> tuple[Codes, list[Any]] | None:
        """Labels in CSV are nearly always 0 or 1, and those need no hash table."""
        _, offsets, data = self.array.buffers()
        edges = np.frombuffer(offsets, np.int32, len(self) + 1, self.array.offset * 4)
        if not 0 < len(self) == edges[-1] - edges[0] or self.array.null_count:
            return None
        if (edges[1:] == edges[:-1]).any():
            return None
        characters = np.frombuffer(data, np.uint8, len(self), edges[0])
        low, high = int(characters.min()), int(characters.max())
        if high - low > 1:
            return None
        return np.subtract(characters, low, dtype=np.int32), [*map(chr, range(low, high + 1))]

    def numbers(self) -> Floats:
        array, kind = self.array, self.array.type
        if pa.types.is_dictionary(kind):
            return ArrowColumn(array.dictionary_decode()).numbers()
        if is_text(kind) or pa.types.is_decimal(kind):
            from rocstream.decode.decimals import parse_numbers

            return parse_numbers(array if is_text(kind) else array.cast(pa.string()))
        if pa.types.is_float16(kind):
            return np.where(_valid(array), widen(to_numpy(array, np.float16)), np.nan)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            numbers = _widened(array, np.float64)
            return np.where(_valid(array), numbers, np.nan) if array.null_count else numbers
        return np.full(len(array), np.nan)

    def instants(self) -> Instants | None:
        array, kind = self.array, self.array.type
        if pa.types.is_dictionary(kind) and pa.types.is_temporal(kind.value_type):
            return ArrowColumn(array.dictionary_decode()).instants()
        if pa.types.is_date(kind):
            return ArrowColumn(array.cast(pa.timestamp("s"))).instants()
        if not pa.types.is_timestamp(kind):
            return None
        ticks = to_numpy(array, np.int64)
        seconds = ticks // 1000 / 1e6 if kind.unit == "ns" else ticks / _PER_SECOND[kind.unit]
        if array.null_count:
            seconds[~_valid(array)] = np.nan
        return Instants(seconds, local=kind.tz is None)

    def integers(self) -> Ints | None:
        kind = self.array.type
        if not pa.types.is_integer(kind) or self.array.null_count:
            return None
        integers = _widened(self.array, np.int64)
        return None if pa.types.is_uint64(kind) and integers.min(initial=0) < 0 else integers

    def bits(self) -> Bytes | None:
        array, kind = self.array, self.array.type
        if array.null_count:
            return None
        if pa.types.is_boolean(kind):
            return _unpacked(array.buffers()[1], array)
        if pa.types.is_floating(kind):
            numbers = to_numpy(array, f"f{kind.byte_width}")
            ones = numbers == 1
            return ones.view(np.uint8) if (ones | (numbers == 0)).all() else None
        if not pa.types.is_integer(kind):
            return None
        integers = to_numpy(array, f"u{kind.byte_width}")
        return integers.astype(np.uint8) if integers.max(initial=0) <= 1 else None

    def texts(self) -> Texts | None:
        array = self.array
        if pa.types.is_dictionary(array.type):
            return ArrowColumn(array.dictionary_decode()).texts()
        return self.slices() if is_text(array.type) else None

    def slices(self) -> Texts:
        array, width = self.array, 4 if self.array.type == pa.string() else 8
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, f"i{width}", len(array) + 1, array.offset * width)
        edges = edges.astype(np.int64, copy=False)
        lengths = np.diff(edges) * _valid(array) if array.null_count else np.diff(edges)
        return Texts(np.frombuffer(data or b"", np.uint8), edges[:-1], lengths)

    def members(self, keys: Sequence[str]) -> Floats:
        if pa.types.is_map(self.array.type):
            rows, places, items = self._map_entries(keys)
            numbers = np.full((len(self), len(keys) + 1), np.nan)
            numbers[rows, places] = ArrowColumn(items).numbers()
            return numbers[:, :-1]
        if is_spark_vector(self.array.type):
            return ArrowColumn(_dense(self.array)).members(keys)
        if pa.types.is_struct(self.array.type):
            children = (self.child(key) or ArrowColumn(pa.nulls(len(self))) for key in keys)
            return np.stack([child.numbers() for child in children], axis=1)
        if not is_list(self.array.type):
            return self._parsed.members(keys)
        rows = (self._list_lengths() == len(keys)).nonzero()[0]
        lists = self.array if len(rows) == len(self) else self.take(rows).array
        numbers = np.full((len(self), len(keys)), np.nan)
        numbers[rows] = ArrowColumn(lists.flatten()).numbers().reshape(-1, len(keys))
        return numbers

    def known_keys(self) -> Collection[str]:
        kind = self.array.type
        if pa.types.is_map(kind):
            return [*map(str, self.array.keys.unique().to_pylist())]
        if pa.types.is_struct(kind):
            return [*kind.names]
        return () if is_list(kind) else self._parsed.known_keys()

    def child(self, key: str) -> "ArrowColumn | ListColumn | None":
        array, kind = self.array, self.array.type
        if is_spark_vector(kind) and key.isdecimal():
            return ArrowColumn(_dense(array)).child(key)
        if pa.types.is_struct(kind):
            return (
                ArrowColumn(array.flatten()[kind.names.index(key)]) if key in kind.names else None
            )
        if pa.types.is_map(kind):
            rows, places, items = self._map_entries([key])
            entry = np.full(len(self), -1)
            entry[rows[places == 0]] = (places == 0).nonzero()[0]
            return ArrowColumn(items).take(entry)
        if is_list(kind) and key.isdecimal():
            lengths, index = self._list_lengths(), min(int(key), 2**31)
            places = np.where(lengths > index, lengths.cumsum() - lengths + index, -1)
            return ArrowColumn(array.flatten()).take(places)
        return self._parsed.child(key)

    def entries(self) -> "tuple[Ints, ArrowColumn | ListColumn]":
        if not is_list(self.array.type):
            return self._parsed.entries()
        counts = np.where(_valid(self.array), self._list_lengths(), -1)
        return counts, ArrowColumn(self.array.flatten())

    def unwrapped(self) -> "ArrowColumn | ListColumn":
        if not is_list(self.array.type) or not (single := self._list_lengths() == 1).any():
            return self
        return ArrowColumn(self.array.flatten()) if single.all() else self._parsed.unwrapped()

    def _map_entries(self, keys: Sequence[str]) -> tuple[Ints, Ints, Any]:
        """For each entry of the maps: its row, its key's place in `keys` or -1, and its value."""
        edges = to_numpy(self.array.offsets, np.int32)
        used = slice(int(edges[0]), int(edges[-1]))
        codes, found = ArrowColumn(self.array.keys[used]).distinct()
        places = np.array([keys.index(str(k)) if str(k) in keys else -1 for k in found], np.int64)
        return np.arange(len(self)).repeat(np.diff(edges)), places[codes], self.array.items[used]

    def _list_lengths(self) -> Ints:
        lengths = _widened(self.array.value_lengths(), np.int64)
        return np.where(_valid(self.array), lengths, 0)


def _without_views(kind: Any) -> Any:
    """Polars holds text as views, for which Arrow lacks most functions."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if is_list(kind) and (entries := _without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(entries)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        pa.types.is_map(kind)
    )


def is_text(kind: Any) -> bool:
    return bool(kind in (pa.string(), pa.large_string()))


def is_spark_vector(kind: Any) -> bool:
    return bool(
        pa.types.is_struct(kind) and sorted(kind.names) == ["indices", "size", "type", "values"]
    )


def _dense(vectors: Any) -> Any:
    """MLlib's vectors as lists. A sparse one stores only the entries that are not zero."""
    members = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    indices, values = members["indices"], members["values"]
    if indices.null_count == len(vectors):
        return values

    def entries(vector: Any) -> Any:
        if vector is None or vector["type"] != 0:
            return vector and vector["values"]
        stored = dict(zip(vector["indices"] or (), vector["values"] or (), strict=False))
        return [stored.get(at, 0.0) for at in range(min(vector["size"] or 0, MAX_CLASSES + 1))]

    return pa.array([*map(entries, vectors.to_pylist())], values.type)


def cast_times(cells: Bytes, nanoseconds: bool, zoned: bool) -> Instants | None:
    """The times in rows of ISO 8601 text, or None if any is written otherwise."""
    offsets = np.arange(len(cells) + 1) * cells.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(cells)]
    texts = pa.Array.from_buffers(pa.large_string(), len(cells), buffers)
    try:
        times = texts.cast(pa.timestamp("ns" if nanoseconds else "us", "UTC" if zoned else None))
    except pa.ArrowInvalid:
        return None
    return ArrowColumn(times).instants()


def _widened(array: Any, dtype: Any) -> NDArray[Any]:
    """A new array of any of Arrow's integers or floats. What stands under a null is arbitrary."""
    kind = array.type
    letter = (
        "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    )
    with np.errstate(invalid="ignore"):
        return to_numpy(array, f"{letter}{kind.byte_width}").astype(dtype)


def to_numpy(array: Any, dtype: Any) -> NDArray[Any]:
    """A read-only view of an array of numbers. What stands under a null is arbitrary."""
    offset = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), offset)


def from_numpy(integers: Ints, valid: Bools | None = None) -> Any:
    mask = None if valid is None else bitmap(valid)
    data = pa.py_buffer(np.ascontiguousarray(integers, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(integers), [mask, data])


def bitmap(valid: Bools) -> Any:
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def _valid(array: Any) -> Bools:
    if not array.null_count:
        return np.ones(len(array), dtype=bool)
    return _unpacked(array.buffers()[0], array).view(np.bool_)


def _unpacked(bitmap: Any, array: Any) -> Bytes:
    """A byte for each of the bits that belong to an array."""
    bits = np.frombuffer(bitmap or b"", np.uint8)[array.offset // 8 :]
    start = array.offset % 8
    return np.unpackbits(bits, count=start + len(array), bitorder="little")[start:]
