"""Raw columns held by Arrow.

Arrays cross to numpy through their buffers, because pyarrow's own conversions import pandas
wherever it is installed, which takes longer than reading a small file.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats, Ints
from rocstream.decode.columns import Codes, ListColumn, Texts

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ArrowColumn:
    def __init__(self, array: Any) -> None:
        if isinstance(array, pa.ExtensionArray) and not isinstance(array, pa.UuidArray):
            array = array.storage
        self.array = array.cast(pa.large_string()) if array.type == pa.string_view() else array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Ints) -> "ArrowColumn":
        return ArrowColumn(self.array.take(from_numpy(rows)))

    def distinct(self) -> tuple[Codes, list[Any]]:
        array = self.array
        if pa.types.is_nested(array.type) or isinstance(array, pa.ExtensionArray):
            return ListColumn(array.to_pylist(maps_as_pydicts="lossy")).distinct()
        if pa.types.is_null(array.type):
            return np.zeros(len(array), np.int32), [None]
        if array.type == pa.string() and (characters := self._single_characters()):
            return characters
        if pa.types.is_float16(array.type):
            array = array.cast(pa.float64())
        if not pa.types.is_dictionary(array.type):
            array = array.dictionary_encode()
        values = array.dictionary
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp("us"), safe=False)
        codes = to_numpy(array.indices.cast(pa.int32()), np.int32)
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
            return _parse_numbers(array if is_text(kind) else array.cast(pa.string()))
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return _floats(array.cast(pa.float64(), safe=False))
        return np.full(len(array), np.nan)

    def instants(self) -> Floats | None:
        if pa.types.is_date(self.array.type):
            return ArrowColumn(self.array.cast(pa.timestamp("s"))).instants()
        if not pa.types.is_timestamp(self.array.type):
            return None
        ticks, unit = to_numpy(self.array, np.int64), self.array.type.unit
        seconds = ticks // 1000 / 1e6 if unit == "ns" else ticks / _PER_SECOND[unit]
        return np.where(_valid(self.array), seconds, np.nan) if self.array.null_count else seconds

    def integers(self) -> Ints | None:
        kind = self.array.type
        if not pa.types.is_integer(kind) or self.array.null_count:
            return None
        integers = to_numpy(self.array.cast(pa.int64(), safe=False), np.int64)
        return None if pa.types.is_uint64(kind) and integers.min() < 0 else integers

    def texts(self) -> Texts | None:
        array = self.array
        if pa.types.is_dictionary(array.type):
            return ArrowColumn(array.dictionary_decode()).texts()
        return self.slices() if is_text(array.type) else None

    def slices(self) -> Texts:
        array = self.array.cast(pa.large_string())
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
        lengths = np.diff(edges) * _valid(array) if array.null_count else np.diff(edges)
        return Texts(np.frombuffer(data or b"", np.uint8), edges[:-1], lengths)

    def members(self, keys: Sequence[str]) -> Floats:
        if pa.types.is_map(self.array.type):
            rows, places, items = self._entries(keys)
            numbers = np.full((len(self), len(keys) + 1), np.nan)
            numbers[rows, places] = ArrowColumn(items).numbers()
            return numbers[:, :-1]
        if not is_list(self.array.type):
            return np.stack([self.child(key).numbers() for key in keys], axis=1)
        rows = (self._list_lengths() == len(keys)).nonzero()[0]
        lists = self.array if len(rows) == len(self) else self.take(rows).array
        numbers = np.full((len(self), len(keys)), np.nan)
        numbers[rows] = ArrowColumn(lists.flatten()).numbers().reshape(-1, len(keys))
        return numbers

    def child(self, key: str) -> "ArrowColumn":
        """What each struct or map holds under a key, or each list at an index."""
        array, kind = self.array, self.array.type
        if pa.types.is_struct(kind) and key in kind.names:
            return ArrowColumn(array.flatten()[kind.names.index(key)])
        if pa.types.is_map(kind):
            rows, places, items = self._entries([key])
            entry = np.full(len(self), -1)
            entry[rows[places == 0]] = (places == 0).nonzero()[0]
            return ArrowColumn(items.take(from_numpy(entry, entry >= 0)))
        if is_list(kind) and key.isdecimal():
            lengths = self._list_lengths()
            places = lengths.cumsum() - lengths + int(key)
            return ArrowColumn(array.flatten().take(from_numpy(places, lengths > int(key))))
        return ArrowColumn(pa.nulls(len(array)))

    def _entries(self, keys: Sequence[str]) -> tuple[Ints, Ints, Any]:
        """For each entry of the maps: its row, its key's place in `keys` or -1, and its value."""
        edges = to_numpy(self.array.offsets, np.int32)
        used = slice(int(edges[0]), int(edges[-1]))
        codes, found = ArrowColumn(self.array.keys[used]).distinct()
        places = np.array([keys.index(str(k)) if str(k) in keys else -1 for k in found], np.int64)
        return np.arange(len(self)).repeat(np.diff(edges)), places[codes], self.array.items[used]

    def _list_lengths(self) -> Ints:
        lengths = to_numpy(pc.list_value_length(self.array).cast(pa.int64()), np.int64)
        return np.where(_valid(self.array), lengths, 0)


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        pa.types.is_map(kind)
    )


def is_text(kind: Any) -> bool:
    return bool(kind in (pa.string(), pa.large_string()))


def _parse_numbers(texts: Any) -> Floats:
    """One bad value fails a whole cast, so ever slower tests are tried for leaving such out."""
    with suppress(pa.ArrowInvalid):
        return _floats(texts.cast(pa.float64()))
    texts = pc.ascii_trim_whitespace(texts)

    def parse_where(plain: Any) -> Floats:
        return _floats(
            pc.if_else(plain, texts, pa.nulls(len(texts), texts.type)).cast(pa.float64())
        )

    data, starts, lengths = ArrowColumn(texts).slices()
    last = np.append(data, np.uint8(0))[starts + lengths - 1]
    ends_in_digit = bitmap((lengths > 0) & (last - np.uint8(ord("0")) < 10))
    with suppress(pa.ArrowInvalid):
        return parse_where(pa.Array.from_buffers(pa.bool_(), len(texts), [None, ends_in_digit]))
    return parse_where(pc.match_substring_regex(texts, _NUMBER))


def _floats(array: Any) -> Floats:
    numbers = to_numpy(array, np.float64)
    return np.where(_valid(array), numbers, np.nan) if array.null_count else numbers.copy()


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
    return to_numpy(array.is_valid().cast(pa.uint8()), np.bool_)
