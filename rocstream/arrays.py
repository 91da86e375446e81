"""Array types, and the few array idioms that every layer uses."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Keys = NDArray[np.uint64]


def keep_freed_memory() -> None:
    """Tune the allocator for the commands. A library must leave its host's alone.

    glibc gives freed memory back to the system until it has seen one large block freed. So every
    temporary array would be paged in anew, at three times the cost of the arithmetic.
    """
    np.empty(30 << 20, dtype=np.uint8)


def as_floats(numbers: Sequence[float]) -> Floats:
    """An array of Python numbers, at several times numpy's speed."""
    return np.frombuffer(bytearray(struct.Struct(f"{len(numbers)}d").pack(*numbers)))


def in_order(values: Floats) -> tuple[Floats, Ints]:
    """Finite values in ascending order, and the index of each, at twice the speed of `argsort`.

    >>> in_order(np.array([0.5, -2.0, 0.1]))
    (array([-2. ,  0.1,  0.5]), array([1, 2, 0]))
    """
    if len(values) < 1000:
        order = values.argsort()
        return values.take(order), order
    # Sorting values is much faster than sorting indices, so each index rides in the lowest bits.
    index_bits = (1 << len(values).bit_length()) - 1
    bits = values.view(np.int64)
    order = bits >> 63
    order &= 2**63 - 1
    order ^= bits  # whole numbers in the order of the floats, whatever their sign
    order &= ~index_bits
    order |= np.arange(len(values))
    order.sort()
    order &= index_bits
    ascending = values.take(order)
    if np.count_nonzero(ascending[1:] < ascending[:-1]):  # some differ in those bits alone
        mended = ascending.argsort(kind="stable")
        return ascending.take(mended), order.take(mended)
    return ascending, order


def run_starts(values: NDArray[Any]) -> Ints:
    """The index at which each run of equal values begins.

    >>> run_starts(np.array([5, 5, 7, 9, 9]))
    array([0, 2, 3])
    """
    first = np.empty(len(values), dtype=bool)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first.nonzero()[0]


def groups(codes: NDArray[Any]) -> Iterator[tuple[int, Ints | slice]]:
    """Each distinct whole number in ascending order, with the rows that hold it, in order.

    >>> [(code, rows.tolist()) for code, rows in groups(np.array([7, 3, 7]))]
    [(3, [1]), (7, [0, 2])]
    """
    if not len(codes):
        return
    low, high = int(codes.min()), int(codes.max())
    if low == high:
        yield low, slice(None)
        return
    # numpy sorts integers of up to 16 bits by radix, in linear time.
    narrow = (codes - low).astype(np.min_scalar_type(high - low))
    order = narrow.argsort(kind="stable")
    starts = run_starts(narrow[order])
    edges = [*starts.tolist(), len(order)]
    for index, code in enumerate(codes[order[starts]].tolist()):
        yield int(code), order[edges[index] : edges[index + 1]]


def between(edges: Floats, values: Floats) -> Iterator[tuple[int, Ints | slice]]:
    """`groups` by how many of the ascending edges a value has reached.

    >>> [*between(np.array([0.0, 5.0, 6.0]), np.array([1.0, 2.0, 6.0]))]
    [(1, slice(0, 2, None)), (3, slice(2, 3, None))]
    """
    if np.count_nonzero(values[1:] < values[:-1]):
        return groups(edges.searchsorted(values, side="right"))
    spans = pairwise([0, *values.searchsorted(edges).tolist(), len(values)])
    return (
        (place, slice(start, stop)) for place, (start, stop) in enumerate(spans) if start < stop
    )


def scramble(values: Keys) -> Keys:
    """A one-to-one mix of 64-bit integers whose output looks uniform (SplitMix64's finaliser)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
