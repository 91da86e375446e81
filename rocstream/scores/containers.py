"""Plain values and numpy arrays from whatever holds them, with nothing that is missing hidden.

numpy alone would not do: it drops the mask of a masked array, reads the nulls of an Arrow
dictionary as some other entry, and refuses a tensor that needs gradients. No container's library
is imported here. Each is known by its methods.
"""

import math
import struct
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats, as_floats

PLAIN_TYPES = frozenset({bool, int, str, bytes, type(None)})
_NUMBER_TYPES = (float, int, np.number, np.bool_)
_SHORT_LIST = 100


def single(value: Any) -> Any:
    """The plain value of a numpy or Arrow scalar, an enum, or an array or tensor of one element.

    It is None for whatever marks a missing value. Any other value comes back as it is.

    >>> single(np.array([1])), single(np.ma.masked), single(math.nan), single(np.float32(0.7))
    (1, None, None, 0.7)
    """
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, np.float32 | np.float16):
        return single(widen_one(value) if value.itemsize == 4 else widen(np.array([value])).item())
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.generic):
        return single(value.item())
    if isinstance(value, Enum):
        return single(value.value)
    if hasattr(value, "as_py"):
        narrow = value.is_valid and str(value.type) in ("float", "halffloat")
        return single(value.type.to_pandas_dtype()(value.as_py()) if narrow else value.as_py())
    if hasattr(value, "__array__"):
        array = as_array(value)
        return single(array.flat[0]) if array.size == 1 and array.flat[0] is not value else array
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def as_array(values: Any) -> NDArray[Any]:
    """An array in which a missing value is None, NaN, NaT or pandas' NA. It may share memory.

    >>> as_array(np.ma.array([1, 0], mask=[False, True]))
    array([1, None], dtype=object)
    """
    if type(values) is np.ndarray:
        return values
    if isinstance(values, (list, tuple)):
        return _from_list(values)
    if hasattr(values, "mask") and isinstance(values, np.ndarray):
        hidden = np.ma.getmaskarray(values)
        data = np.asarray(values)
        if data.dtype.names or not hidden.any():
            return data
        if data.dtype.kind in "fM":
            return np.where(hidden, np.array(None, data.dtype), data)  # NaN or NaT
        return np.where(hidden, np.array(None), data)
    if _is_polars(values) and hasattr(values.dtype, "fields"):
        values = values.to_arrow()  # or a struct would lose its names
    if hasattr(values, "column_names") and values.num_columns:  # an Arrow table
        return np.column_stack([*map(as_array, values.columns)])
    if _is_arrow(values):
        values = _decoded(values)
        return _objects(values.to_pylist()) if values.null_count else np.asarray(values)
    if hasattr(values, "detach"):
        values = values.detach()
        values = values.cpu() if hasattr(values, "cpu") else values
    return np.asarray(values)


def column(values: Any, name: str, ndim: int = 1) -> NDArray[Any]:
    """`as_array` for a column, which may have the shape (n, 1), or for a table of `ndim` 2."""
    try:
        array = as_array(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    if ndim == 1 and array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != ndim:
        expected = "one column" if ndim == 1 else "one column for each class"
        raise ValueError(f"{name} must be {expected}, but has shape {array.shape}")
    return array


def is_column(values: Any) -> bool:
    """Whether this holds a value for each event, rather than one value for all of them."""
    if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        return False
    return not (isinstance(values, (str, bytes, Enum)) or hasattr(values, "as_py"))


def distinct(values: Any, name: str) -> tuple[NDArray[np.int32], list[Any]]:
    """A column of labels or names, as codes into a list of plain values with None for missing.

    The list holds only values that occur, but may hold one twice.

    >>> distinct(["eu", math.nan, "eu"], "segment")
    (array([0, 1, 0], dtype=int32), ['eu', None])
    """
    if _is_polars(values):
        values = values.to_list() if values.dtype.is_object() else values.to_arrow()
    if _is_arrow(values) and not (values := _decoded(values)).type.num_fields:
        whole = values.combine_chunks() if hasattr(values, "chunks") else values
        encoded = whole.dictionary_encode(null_encoding="encode")
        return np.asarray(encoded.indices), [*map(single, encoded.dictionary)]
    try:
        if hasattr(values, "factorize"):  # pandas
            codes, found = values.factorize(use_na_sentinel=False)
            return codes.astype(np.int32), [*map(single, getattr(found, "array", found))]
        if not (isinstance(values, list) and {*map(type, values)} <= PLAIN_TYPES):
            array = column(values, name)
            if array.dtype.kind in "biufM":
                return _distinct_numbers(array)
            values = array.tolist()
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise ValueError(f"{name} must hold single values: {error}") from None
    codes = np.fromiter(map(places.__getitem__, values), np.int32, len(values))
    return codes, [*map(single, places)]


def _distinct_numbers(array: NDArray[Any]) -> tuple[NDArray[np.int32], list[Any]]:
    if array.dtype.kind in "biu" and len(array):
        low, high = int(array.min()), int(array.max())
        if high - low < 1 << 16 and high < 2**63:  # counting is much faster than sorting
            offsets = array.astype(np.int64) - low
            occurs = np.bincount(offsets) > 0
            found = (occurs.nonzero()[0] + low).astype(array.dtype)
            return (occurs.cumsum(dtype=np.int32) - 1).take(offsets), found.tolist()
    found, codes = np.unique(array, return_inverse=True)
    return codes.astype(np.int32), [*map(single, found)]


def _is_polars(values: Any) -> bool:
    return hasattr(values, "to_arrow") and hasattr(values, "dtype")


def _is_arrow(values: Any) -> bool:
    return hasattr(values, "null_count") and hasattr(values, "to_pylist")


def _decoded(values: Any) -> Any:
    """An Arrow column without its dictionary or its runs, either of which can hide a null."""
    if hasattr(values.type, "run_end_type"):
        import pyarrow.compute as pc

        values = pc.run_end_decode(values)
    if hasattr(values.type, "index_type"):
        import pyarrow as pa

        entries = values.type.value_type
        if pa.types.is_string_view(entries):  # Arrow cannot look these up
            entries = pa.large_string()
            values = values.cast(pa.dictionary(values.type.index_type, entries))
        values = values.cast(entries)
    return values


def _from_list(values: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    """numpy would turn a NaN among text into the text "nan", and look past masks within."""
    first = values[0] if values else 0.0
    if len(values) > _SHORT_LIST and (numbers := _from_usual_list(values)) is not None:
        return numbers
    if isinstance(first[0] if type(first) is list and first else first, _NUMBER_TYPES):
        try:
            if (numbers := np.asarray(values)).dtype.kind in "biuf":  # a masked one is NaN
                return numbers
        except ValueError:  # its rows differ in length
            pass
    types = {*map(type, values)}
    if types <= PLAIN_TYPES:
        return _objects(values)
    if types <= {list, tuple}:
        sizes = {*map(len, values)}
        if len(sizes) > 1:
            raise ValueError(f"its rows differ in length: {sorted(sizes)[:5]}")
        return _from_list([cell for row in values for cell in row]).reshape(len(values), *sizes)
    plain = [*map(single, values)]
    if all(isinstance(row, np.ndarray) for row in plain):
        return np.array(plain)
    return _objects(plain)


def _from_usual_list(values: list[Any] | tuple[Any, ...]) -> NDArray[Any] | None:
    """Python's floats, or small whole numbers such as labels, at several times numpy's speed."""
    with suppress(ArithmeticError, TypeError, ValueError, struct.error):
        if type(values[0]) is float and type(sum(values)) is float:  # so each is a Python number
            return as_floats(values)
        if type(values[0]) is int:
            return np.frombuffer(bytearray(values), np.uint8).astype(np.int64)
    return None


def _objects(values: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def _decimal_scales(dtype: type[np.floating[Any]]) -> Floats:
    """By a float's exponent bits, the greatest power of ten at which decimals still stay apart."""
    info = np.finfo(dtype)
    last_bits = np.maximum(np.arange(2**info.nexp), 1) + info.minexp - 1 - info.nmant
    decimals = np.clip(np.floor(-last_bits * math.log10(2)), 0, 22)  # 1e22 is the last exact one
    return np.tile([float(10 ** int(count)) for count in decimals], 2)  # for either sign


# For each width in bytes: the integer of that width, the bits of the fraction, and the scales.
_NARROW = {
    2: (np.uint16, 10, _decimal_scales(np.float16)),
    4: (np.uint32, 23, _decimal_scales(np.float32)),
}
_SCALES_BY_EXPONENT = {power: _NARROW[4][2].item(max(power + 126, 0)) for power in range(-148, 129)}
_BLOCK_NUMBERS = 8192  # so many stay in the processor's cache
_ROUNDING = 1.5 * 2**52  # adding it leaves no room for a fraction


def widen(numbers: NDArray[Any]) -> Floats:
    """As float64. A narrower float that stands for a short decimal becomes that decimal.

    The float32 nearest to 0.7 is 0.69999999, which would fall short of a threshold of 0.7. Short
    means up to 6 digits, or 3 for a float16. Order and ties stay as they were.

    >>> widen(np.array([0.7, 612.3], dtype=np.float32)).tolist()
    [0.7, 612.3]
    """
    wide = numbers.astype(np.float64, copy=False)
    if numbers.dtype not in (np.float32, np.float16):
        return wide
    bits, fraction_bits, scales = _NARROW[numbers.itemsize]
    rows = _BLOCK_NUMBERS // max(numbers[:1].size, 1) + 1
    for start in range(0, len(numbers), rows):
        narrow, block = numbers[start : start + rows], wide[start : start + rows]
        scale = scales.take(narrow.view(bits) >> fraction_bits, mode="clip")
        decimal = block * scale
        np.rint(decimal, out=decimal)
        decimal /= scale
        np.putmask(block, decimal.astype(numbers.dtype) == narrow, decimal)
    return wide


def widen_one(number: np.float32) -> float:
    """`widen` without the fixed cost of arrays."""
    wide = float(number)
    scale = _SCALES_BY_EXPONENT[math.frexp(wide)[1]]
    decimal = (wide * scale + _ROUNDING - _ROUNDING) / scale
    return decimal if number == decimal else wide  # numpy compares these as float32
