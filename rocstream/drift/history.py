"""The running sums of a flow of blocks, kept ever more sparsely as they recede."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.drift.measures import PARTS

PLACE, EVENTS, WHEN, BEGAN = range(4)
"""The facts about a block:

- PLACE: its end on the clock that all of a model's series share, in seconds or else in events;
- EVENTS: the series' count of events at its end;
- WHEN: its end on the predictions' clock, or NaN;
- BEGAN: its start on that clock. A mark holds that of the block which follows it.
"""
# A mark whose number is a multiple of 2**k is kept for this many times 2**k blocks.
_REACH = 12
RECENT_BLOCKS = 32
"""All the marks of this many blocks are kept."""

_STRIDES = np.array([1] * 5 + [1 << octave for octave in range(28) for _ in range(2)])
_LENGTHS = np.array([1, 2, 3, 4, 6, *([8, 11] * 28)]) * _STRIDES
_PAGE_BLOCKS = 64


class Windows(NamedTuple):
    """Stretches of blocks to test, in order of their ends."""

    starts: Ints
    ends: Ints
    sums: Floats

    def take(self, rows: Ints | slice) -> "Windows":
        return Windows(self.starts[rows], self.ends[rows], self.sums[..., rows])


class RunningSums:
    """Mark n holds the sums of the first n blocks, so any two marks give a window between them.

    Six marks are kept for each doubling of age. A year of any traffic needs fewer than 200.
    """

    def __init__(self, measures: int) -> None:
        self.blocks = 0
        self.marks = np.zeros(1, dtype=np.int64)
        self.sums = np.zeros((PARTS, measures, 1))
        self.facts = np.array([[-np.inf], [0.0], [np.nan], [np.nan]])

    def extend(self, sums: Floats, facts: Floats) -> None:
        size = facts.shape[1]
        self.marks = np.concatenate(
            [self.marks, np.arange(self.blocks + 1, self.blocks + 1 + size)]
        )
        self.blocks += size
        self.sums = np.concatenate([self.sums, sums], axis=-1)
        # Adding one block at a time gives the same bits however blocks are batched.
        added = self.sums[..., -size - 1 :]
        np.add.accumulate(added, axis=-1, out=added)
        self.facts = np.concatenate([self.facts, facts], axis=-1)
        self.facts[BEGAN, -size - 1 : -1] = facts[BEGAN]

    def at(self, marks: Ints | int) -> Floats:
        """The running sums at these marks, which must be among those kept."""
        return self.sums.take(self.marks.searchsorted(marks), axis=-1)

    def pick(self, measures: Ints | int, marks: Ints | int) -> Floats:
        """The running sums of one measure at each of these marks."""
        return self.sums[:, measures, self.marks.searchsorted(marks)]

    def fact(self, which: int | slice, marks: Ints | int) -> Any:
        return self.facts[which, self.marks.searchsorted(marks)]

    def windows(self, first: int) -> Windows:
        """Those to test after each block from this one to the latest."""
        starts, ends = window_marks(first, self.blocks)
        sums = self.at(ends)
        sums -= self.at(starts)
        return Windows(starts, ends, sums)

    def last_by(self, place: float) -> int:
        """The number of blocks that had ended by this place, among those not yet thinned."""
        return int(self.marks[self.facts[PLACE].searchsorted(place, side="right") - 1])

    def lasting(self, block: int) -> Ints:
        """The marks up to this block that are sure to be held when it is the latest."""
        marks = self.marks[: self.marks.searchsorted(block, side="right")]
        return marks[_outlasts(marks, block)]

    def thin(self, block: int) -> None:
        """Drop the marks that no window needs which ends at this block or later."""
        kept = _outlasts(self.marks, min(block, self.blocks - RECENT_BLOCKS + _REACH)).nonzero()[0]
        self.marks, self.facts = self.marks[kept], self.facts[:, kept]
        self.sums = self.sums.take(kept, axis=-1)

    def state(self) -> list[Any]:
        return [self.marks, self.sums, self.facts]

    def restore(self, state: list[Any]) -> None:
        self.marks, self.sums, self.facts = state
        self.blocks = int(self.marks[-1])


def _outlasts(marks: Ints, block: int) -> Bools:
    kept: Bools = (marks + _REACH * (marks & -marks) >= block) | (marks == 0)
    return kept


def window_marks(first: int, last: int) -> tuple[Ints, Ints]:
    """The starts and ends of the windows to test after each of these blocks, in order of end.

    There are two lengths for each doubling. A long window is tested only when an eighth of it is
    new, so a block costs nine tests on average, however old the stream is.

    >>> [(int(start), int(end)) for start, end in zip(*window_marks(20, 20))]
    [(19, 20), (18, 20), (17, 20), (16, 20), (14, 20), (12, 20), (9, 20), (4, 20)]
    """
    page, row = divmod(first, _PAGE_BLOCKS)
    if row + last - first >= _PAGE_BLOCKS:
        return _list_windows(first, last)
    starts, ends, edges = _page_of_windows(page)
    rows = slice(edges[row], edges[row + last - first + 1])
    return starts[rows], ends[rows]


@lru_cache(256)
def _page_of_windows(page: int) -> tuple[Ints, Ints, list[int]]:
    """Listing one block's windows costs about as much as listing those of a page of blocks."""
    blocks = np.arange(page * _PAGE_BLOCKS, (page + 1) * _PAGE_BLOCKS + 1)
    starts, ends = _list_windows(blocks[0], blocks[-2])
    return starts, ends, ends.searchsorted(blocks).tolist()


def _list_windows(first: int, last: int) -> tuple[Ints, Ints]:
    ends = np.arange(first, last + 1)
    # Strides grow with length, so the lengths that are due at a block are the first so many.
    due = np.minimum(
        _STRIDES.searchsorted(ends & -ends, "right"), _LENGTHS.searchsorted(ends, "right")
    )
    row, length = (np.arange(due.max()) < due[:, None]).nonzero()
    ends = ends[row]
    return ends - _LENGTHS[length], ends


def lead_in(starts: Ints, ends: Ints, long: bool = False) -> Ints:
    """For each window, the start of a stretch before it that is about 3 or 12 times as long."""
    times = 4 if long else 1
    stride = 4 * times * _STRIDES[_LENGTHS.searchsorted(ends - starts)]
    marks: Ints = np.maximum(starts - 3 * times * (ends - starts), 0) // stride * stride
    return marks
