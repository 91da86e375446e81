"""Tensors as model servers write them: a flat list, with its shape beside it."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from operator import mul
from typing import Any

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.decode.errors import MAX_ROWS
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.values import opened, show

_TENSOR_KEYS = ("data", "values")
"""Under these keys a list must fill its shape. Any other may just stand beside a tensor."""


def shaped_column(lists: list[Any], shapes: list[Any], key: str) -> ListColumn:
    """`shaped`, for each message."""
    if width := _shared_width(lists, shapes):
        return _Matrices(lists, width)
    return ListColumn([shaped(*tensor, key) for tensor in zip(lists, shapes, strict=True)])


def _shared_width(lists: list[Any], shapes: list[Any]) -> int | None:
    """The width of all, if each list is flat and fills a shape of (rows, width), or is missing."""
    widths = set()
    for data, shape in zip(lists, shapes, strict=True):
        if data is None:
            continue
        if type(data) is not list or type(shape) is not list or len(shape) != 2:
            return None
        rows, width = shape
        fits = type(rows) is type(width) is int and 0 < rows <= MAX_ROWS
        if not fits or rows * width != len(data) or not data or type(data[0]) is list:
            return None
        widths.add(width)
    return widths.pop() if len(widths) == 1 else None


class _Matrices(ListColumn):
    """The usual tensors. Making a list of each row would take longer than parsing them."""

    def __init__(self, lists: list[Any], width: int) -> None:
        self._lists, self._width = lists, width

    @cached_property
    def values(self) -> list[Any]:  # type: ignore[override]
        return [data and _in_rows(data, self._width) for data in self._lists]

    def entries(self) -> tuple[Ints, ListColumn]:
        counts = np.array([len(data) // self._width if data else -1 for data in self._lists])
        return counts, _MatrixRows([*chain.from_iterable(filter(None, self._lists))], self._width)


class _MatrixRows(ListColumn):
    def __init__(self, flat: list[Any], width: int) -> None:
        self._flat, self._width = flat, width

    @cached_property
    def values(self) -> list[Any]:  # type: ignore[override]
        return _in_rows(self._flat, self._width)

    def __len__(self) -> int:
        return len(self._flat) // self._width

    def child(self, key: str) -> ListColumn | None:
        if key.isdecimal() and len(key) < 10 and int(key) < self._width:
            return self.unless_empty(self._flat[int(key) :: self._width])
        return super().child(key)

    def unwrapped(self) -> ListColumn:
        return ListColumn(self._flat) if self._width == 1 else self

    def members(self, keys: Sequence[str]) -> Floats:
        if len(keys) != self._width:
            return super().members(keys)
        return ListColumn(self._flat).numbers().reshape(-1, self._width)


def _in_rows(flat: list[Any], width: int) -> list[Any]:
    return [flat[start : start + width] for start in range(0, len(flat), width)]


def shaped(data: Any, shape: Any, key: str) -> Any:
    """A tensor's flat list as nested lists, or a ValueError if it is not of the stated shape."""
    if type(data) is not list or type(shape) is not list:
        data, shape = opened(data), opened(shape)
        if type(data) is not list or type(shape) is not list:
            return data
    plain = 0 < len(shape) <= 8 and {*map(type, shape)} <= {int, str}
    if not plain or (data and type(data[0]) is list) or not (found := _dimensions(*shape)):
        return data
    size, rows, widths = found
    if size != len(data):
        misfit = ValueError(f"{len(data)} values do not fill the shape {show(shape)}")
        return misfit if key in _TENSOR_KEYS else data
    if data and rows > MAX_ROWS:
        return ValueError(f"the shape {show(shape)} has over {MAX_ROWS:,} rows in all")
    for width in widths if data else ():
        data = _in_rows(data, width)
    return data


@lru_cache(maxsize=256)
def _dimensions(*shape: int | str) -> tuple[int, int, list[int]] | None:
    """How many values and inner lists a shape has, and their widths from the innermost on."""
    # Protobuf's JSON writes sizes as text.
    if not all(str(size).isdecimal() and len(str(size)) < 19 for size in shape):
        return None
    sizes = [*map(int, shape)]
    return math.prod(sizes), sum(accumulate(sizes[:-1], mul)), sizes[:0:-1]
