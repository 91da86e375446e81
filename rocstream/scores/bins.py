"""How much of each class lies at each score: the immutable value behind every histogram."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Bools, Floats, Ints, in_order
from rocstream.scores import grid
from rocstream.scores.inputs import MIN_WEIGHT, Events

# Sorting and binning this many events at a time keeps them in the processor's cache.
_CHUNK_EVENTS = 1 << 17


@dataclass(frozen=True)
class Budget:
    """The most bins that a histogram may hold, and thresholds at which its counts stay exact."""

    max_bins: int | None = None
    thresholds: tuple[float, ...] = ()
    cuts: Floats = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.max_bins is not None and not (
            isinstance(self.max_bins, int | np.integer) and self.max_bins >= grid.MIN_BINS
        ):
            raise ValueError(
                f"max_bins must be None or a whole number from {grid.MIN_BINS}, "
                f"not {self.max_bins!r}"
            )
        object.__setattr__(self, "cuts", grid.cuts_for(self.max_bins, self.thresholds))


EXACT = Budget()


@dataclass(frozen=True, eq=False)
class Bins:
    """One entry for each distinct score or, past the budget, for each occupied cell of the grid."""

    score: Floats
    """The lowest score in each bin, ascending."""
    positive: Floats
    negative: Floats
    """The weight of each class."""
    stored_excess: Floats | Callable[[], Floats] | None = None
    """`excess`, or the way to work it out."""
    squares: Floats | None = None
    """Sums of squared weights, positives then negatives. None while every weight is 1."""
    events: int = 0
    positives: int = 0
    """Counts of events, whatever their weights."""
    highest: float = -math.inf
    level: int = 0
    """The level of the grid. At 0 the histogram is exact."""
    cuts: Floats = field(default_factory=lambda: EXACT.cuts)
    """Scores that no bin spans."""

    def __len__(self) -> int:
        return len(self.score)

    @property
    def excess(self) -> Floats | None:
        """The weighted sum of each score less the bin's lowest. Zero where a bin has one score."""
        if callable(excess := self.stored_excess):
            object.__setattr__(self, "stored_excess", excess := excess())
        return excess

    @cached_property
    def tp(self) -> Floats:
        """The positive weight at or above each bin, then a zero. Every read starts from here."""
        return _from_the_top(self.positive, whole=self.squares is None)

    @cached_property
    def fp(self) -> Floats:
        """The negative weight at or above each bin, then a zero."""
        return _from_the_top(self.negative, whole=self.squares is None)

    @property
    def positive_weight(self) -> float:
        return float(self.positives if self.squares is None else self.tp[0])

    @property
    def negative_weight(self) -> float:
        return float(self.events - self.positives if self.squares is None else self.fp[0])

    @property
    def has_both_classes(self) -> bool:
        return 0 < self.positives < self.events

    @property
    def mixed(self) -> Bools:
        """Which bins hold more than one distinct score."""
        return np.zeros(len(self), dtype=bool) if self.excess is None else self.excess > 0

    @property
    def mean_score(self) -> Floats:
        if self.excess is None:
            return self.score
        return np.minimum(self.score + self.excess / (self.positive + self.negative), self.highest)

    @property
    def squared_weights(self) -> tuple[Floats, Floats]:
        if self.squares is None:
            return self.positive, self.negative
        return self.squares[0], self.squares[1]

    def state(self) -> dict[str, Any]:
        """Plain data for `rocstream.packing`."""
        counted = self.squares is None
        usual_cuts = self.level == 0 or np.array_equal(self.cuts, EXACT.cuts)
        return {
            "score": self.score,
            "positive": _narrow(self.positive) if counted else self.positive,
            "negative": _narrow(self.negative) if counted else self.negative,
            "excess": self.excess,
            "squares": self.squares,
            "events": self.events,
            "positives": self.positives,
            "highest": self.highest,
            "level": self.level,
            "cuts": None if usual_cuts else self.cuts,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], check: bool = True) -> "Bins":
        """The reverse of `state`. With `check`, parts that do not fit together raise ValueError."""
        columns = {
            name: np.asarray(state[name], dtype=np.float64)
            for name in ("score", "positive", "negative", "excess", "squares", "cuts")
            if state[name] is not None
        }
        bins = cls(
            events=int(state["events"]),
            positives=int(state["positives"]),
            highest=float(state["highest"]),
            level=int(state["level"]),
            stored_excess=columns.pop("excess", None),
            **columns,
        )
        if check and not bins._is_sound():
            raise ValueError("its bins contradict each other")
        return bins

    def _is_sound(self) -> bool:
        sums = [self.positive, self.negative, *(() if self.squares is None else self.squares)]
        return bool(
            self.score.ndim == self.cuts.ndim == 1
            and len(sums) == (2 if self.squares is None else 4)
            and all(column.shape == self.score.shape for column in sums)
            and (self.excess is None or self.excess.shape == self.score.shape)
            and 0 <= self.level < grid.COARSEST
            and np.isfinite(self.score).all()
            and (self.score[1:] > self.score[:-1]).all()
            and 0 <= (table := np.array(sums)).min(initial=0) <= table.max(initial=0) < 1e150
            and (self.positive + self.negative).all()
            and self.positive.any() == (self.positives > 0)
            and self.negative.any() == (self.events > self.positives)
            and 0 <= self.positives <= self.events
        )


NO_BINS = Bins(np.empty(0), np.empty(0), np.empty(0))


def count(
    events: Events, budget: Budget = EXACT, onto: Bins = NO_BINS, deferring: bool = False
) -> Bins:
    """The bins of these events, added to `onto`. Costs one sort.

    When `deferring`, the result may keep the sorted scores until a read needs `Bins.excess`, which
    ROC AUC does not.
    """
    step = max(events.size, 1) if budget.max_bins is None else max(_CHUNK_EVENTS, budget.max_bins)
    if 0 < events.size <= step and not onto.events:
        return _count_chunk(events, budget, 0, deferring)
    parts, level = [onto], onto.level
    for start in range(0, events.size, step):
        parts.append(
            _count_chunk(events.take(slice(start, start + step)), budget, level, deferring)
        )
        level = parts[-1].level
        if len(parts) > 8:
            parts = [merge(parts, budget)]
    return merge(parts, budget)


def merge(parts: Sequence[Bins], budget: Budget = EXACT) -> Bins:
    """The bins that counting all the parts' events together would give."""
    parts = [part for part in parts if part.events]
    if not parts:
        return NO_BINS
    if len(parts) == 1 and (budget.max_bins is None or len(parts[0]) <= budget.max_bins):
        return parts[0]
    cuts = budget.cuts
    for part in parts:
        if part.level and part.cuts is not cuts:
            cuts = np.intersect1d(cuts, part.cuts, assume_unique=True)
    score = np.concatenate([part.score for part in parts])
    order = score.argsort(kind="stable")  # merges the sorted runs
    ordered = score.take(order)
    edges, level = grid.bin_edges(ordered, max(part.level for part in parts), budget.max_bins, cuts)
    bin_of = np.empty(len(score), dtype=np.int64)
    bin_of[order] = _bin_numbers(edges)
    gather = partial(_sums, bin_of)

    positive = np.concatenate([part.positive for part in parts])
    negative = np.concatenate([part.negative for part in parts])
    lowest, excess, squares = ordered.take(edges[:-1]), None, None
    if any(part.squares is not None for part in parts):
        squares = np.array([*map(gather, np.hstack([part.squared_weights for part in parts]))])
    if level:
        within = [np.zeros(len(part)) if part.excess is None else part.excess for part in parts]
        spread = score - lowest.take(bin_of)
        with np.errstate(over="ignore"):
            excess = gather(
                np.concatenate(within) + _excess(spread * (positive + negative), spread)
            )
    return Bins(
        score=lowest,
        positive=gather(positive),
        negative=gather(negative),
        stored_excess=excess,
        squares=squares,
        events=sum(part.events for part in parts),
        positives=sum(part.positives for part in parts),
        highest=max(part.highest for part in parts),
        level=level,
        cuts=cuts,
    )


def take_back(bins: Bins, events: Events) -> Bins:
    """The bins without these events. One whose bin has none of its class is passed over.

    Counts come out exact, though bins that were joined stay joined.

    >>> events = Events(np.array([False, True, True]), np.array([0.1, 0.5, 0.9]))
    >>> take_back(count(events), events.take(slice(1, 2))).score
    array([0.1, 0.9])
    """
    if not bins.events:
        return bins
    at = np.maximum(bins.score.searchsorted(events.y_score, side="right") - 1, 0)
    above = events.y_score - bins.score[at]
    held = np.array([bins.positive, bins.negative])
    side = (~events.y_true).astype(np.int64)
    found = ((above == 0) | ((above > 0) & bins.mixed[at])) & (held[side, at] > 0)
    at, side, above, weight = at[found], side[found], above[found], events.weights()[found]

    def less(sums: Floats, amounts: Floats) -> Floats:
        left: Floats = sums - np.bincount(side * len(bins) + at, amounts, sums.size).reshape(2, -1)
        return left

    left, squares = less(held, weight), None
    left[left <= held * 1e-12] = 0  # all that rounding can have left behind
    if bins.squares is None:
        counts = left.sum(axis=1)
    else:
        squares = np.clip(less(bins.squares, weight**2), MIN_WEIGHT**2, None)
        squares = np.minimum(squares, left**2)
        counts = [bins.positives, bins.events - bins.positives] - np.bincount(side, minlength=2)
        counts = np.maximum(counts, 1) * left.any(axis=1)
    if not (kept := left.any(axis=0)).any():
        return NO_BINS
    excess = bins.excess
    if excess is not None:
        excess = _excess(excess - np.bincount(at, above * weight, len(bins)), excess)[kept]
    score = bins.score[kept]
    return replace(
        bins,
        score=score,
        positive=left[0, kept],
        negative=left[1, kept],
        stored_excess=excess,
        squares=None if squares is None else squares[:, kept],
        events=int(counts.sum()),
        positives=int(counts[0]),
        highest=bins.highest if excess is not None and excess[-1] else float(score[-1]),
    )


def _count_chunk(events: Events, budget: Budget, level: int, deferring: bool) -> Bins:
    # An allocator gives several small blocks back to the system when they are freed, but keeps one
    # large one. Paging them in again would cost more than the sort.
    scratch = np.empty((5, events.size + 1), dtype=np.int64)
    score, y_true, weight = _in_score_order(events, labels=scratch[0, 1:])
    edges, level = grid.bin_edges(score, level, budget.max_bins, budget.cuts, scratch[1:4])
    all_apart = len(edges) > len(score)
    lowest, squares = score if all_apart else score.take(edges[:-1]), None

    if weight is not None:
        sums = weight, weight * weight
        if all_apart:
            sides = np.array([y_true, 1 - y_true], dtype=np.float64)
            (positive, negative), squares = (sides * column for column in sums)
        else:
            places = _bin_numbers(edges)
            places += (1 - y_true) * len(lowest)
            (positive, negative), squares = (
                _sums(places, it, 2 * len(lowest)).reshape(2, -1) for it in sums
            )
    elif all_apart:
        positive = y_true.astype(np.float64)
        negative = 1 - positive
    else:
        below = scratch[4]
        below[0] = 0
        np.add.accumulate(y_true, out=below[1:])
        positives = _steps(below.take(edges))
        positive, negative = (
            positives.astype(np.float64),
            (_steps(edges) - positives).astype(np.float64),
        )

    def excess() -> Floats:
        spread = score.take(edges[1:] - 1) - lowest
        with np.errstate(over="ignore", invalid="ignore"):
            total = np.add.reduceat(score if weight is None else score * weight, edges[:-1])
            return _excess(total - lowest * (positive + negative), spread)

    return Bins(
        score=lowest,
        positive=positive,
        negative=negative,
        stored_excess=(excess if deferring else excess()) if level else None,
        squares=squares,
        events=events.size,
        positives=int(np.count_nonzero(events.y_true)),
        highest=float(score[-1]),
        level=level,
        cuts=budget.cuts,
    )


def _in_score_order(events: Events, labels: Ints) -> tuple[Floats, Ints, Floats | None]:
    """Ascending scores, with their labels as 0 or 1 in `labels`, and their weights."""
    y_true, score, weight = events
    if weight is not None:
        ordered, order = in_order(score)
        ordered += 0.0  # minus zero becomes zero
        labels[:] = y_true.take(order)
        return ordered, labels, weight.take(order)
    # Sorting values is several times faster than sorting indices. So the label rides in the
    # lowest bit, in the room left by the sign, and each sign is sorted apart.
    keys = score.view(np.uint64) << 1
    keys |= y_true
    below_zero, lowest = 0, score[score.argmin()]  # `min` has four times the fixed cost
    if lowest < 0:
        is_below = score < 0
        below = keys.compress(is_below)
        below.sort()
        keys, below_zero = np.concatenate([below[::-1], keys.compress(~is_below)]), len(below)
    # Floats sort faster still, and the keys of such scores are ordinary floats in the same order.
    are_ordinary = lowest > 1e-300 and score[score.argmax()] <= 1
    (keys.view(np.float64) if are_ordinary else keys[below_zero:]).sort()
    np.bitwise_and(keys.view(np.int64), 1, out=labels)
    keys >>= 1
    ordered = keys.view(np.float64)
    if below_zero:
        ordered[:below_zero] *= -1
    return ordered, labels, None


def _excess(computed: Floats, spread: Floats) -> Floats:
    """Make it finite, and above zero just where scores are spread, whatever rounding has done."""
    np.fmin(np.fmax(computed, 1e-300, out=computed), 1e250, out=computed)
    computed *= (spread > 0).astype(np.float64)
    return computed


def _bin_numbers(edges: Ints) -> Ints:
    numbers = np.zeros(edges[-1], dtype=np.int64)
    numbers[edges[1:-1]] = 1
    return np.add.accumulate(numbers, out=numbers)


def _sums(places: Ints, column: Floats, size: int = 0) -> Floats:
    return np.bincount(places, column, size).astype(np.float64, copy=False)


def _steps(totals: Ints) -> Ints:
    return totals[1:] - totals[:-1]


def _from_the_top(weights: Floats, whole: bool) -> Floats:
    """Whole numbers add up several times faster than floats, and faster forwards than backwards."""
    table = np.empty(len(weights) + 1, dtype=np.int64 if whole else np.float64)
    table[0], table[1:] = 0, weights[::-1]
    return np.add.accumulate(table, out=table)[::-1].astype(np.float64)


def _narrow(counts: Floats) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))
