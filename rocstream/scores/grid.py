"""Which scores share a bin.

Every score has a 64-bit position that rises with it. At level L, scores share a cell when their
positions agree above the lowest L bits; level 0 keeps all scores apart. The cells are nested and do
not depend on the data, so histograms merge exactly, in any order, and need no score range.

Positions follow the bits of the float, which gives each power of two the same room, except that:

- scores in [0.5, 1) are placed by their distance from 1, so that probabilities crowded near 1
  resolve as well as those crowded near 0;
- far powers of two get less room, so that a thin tail cannot use up the bins.

Positions are part of the stored format.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints, Keys

COARSEST = 64
MIN_BINS = 16
# A cell's number is too wide for a float to hold. But from here on, the floats that have the same
# bits as the numbers are ordinary ones, and in the same order.
FIRST_CELL = 1 << 60

# Up to this many scores are placed faster all at once than a zone at a time.
_FEW_SCORES = 6000
_WIDEST = np.iinfo(np.uint64).max

# Magnitudes from 2 ** key upwards lose this many of their lowest bits.
_DROPPED_BITS = {
    -1074: 12, -513: 11, -257: 10, -129: 9, -97: 8, -65: 7, -49: 6, -33: 5, -25: 4,
    -17: 3, -9: 2, -5: 1, 0: 0, 16: 2, 32: 4, 48: 6, 64: 8, 128: 10,
}  # fmt: skip


class _Zone(NamedTuple):
    """Scores from `start` up to the next zone, whose positions follow the bits of a magnitude."""

    start: float
    dropped_bits: int
    origin: float | None = None
    """If set, the magnitude is the distance below this score, rather than the score itself."""
    offset: int = 0

    def place(self, scores: Floats, out: Ints) -> Ints:
        magnitude = scores if self.origin is None else self.origin - scores
        np.right_shift(magnitude.view(np.int64), self.dropped_bits, out=out)
        (np.add if self.origin is None else np.subtract)(self.offset, out, out=out)
        return out

    def position(self, score: float) -> int:
        return int(self.place(np.array([score]), np.empty(1, dtype=np.int64))[0])


def _zones() -> list[_Zone]:
    """In ascending order, each with the offset that makes it begin where the last one ends."""
    edges = [0.0, *(2.0**power for power in list(_DROPPED_BITS)[1:]), math.inf]
    spans = list(zip(edges, edges[1:], _DROPPED_BITS.values(), strict=False))
    small = [(low, min(high, 0.5), dropped) for low, high, dropped in spans if low < 1]
    zones = [
        *(_Zone(-high, dropped, origin=0.0) for _, high, dropped in spans[::-1]),
        *(_Zone(low, dropped) for low, _, dropped in small),
        *(_Zone(1 - high, dropped, origin=1.0) for _, high, dropped in small[::-1] if 1 - high < 1),
        *(_Zone(low, dropped) for low, _, dropped in spans if low >= 1),
    ]
    for index, zone in enumerate(zones):
        begins = zones[index - 1].position(zone.start) if index else 0
        zones[index] = zone._replace(offset=begins - zone.position(zone.start))
    return zones


_ZONES = _zones()
ZONE_EDGES = np.array([*(zone.start for zone in _ZONES), math.inf])
# The zones again, as columns: a position is offset + sign * (bits of |score - origin| >> shift).
ZONE_ORIGINS = np.array([zone.origin or 0.0 for zone in _ZONES])
ZONE_SHIFTS = np.array([zone.dropped_bits for zone in _ZONES])
ZONE_SIGNS = np.array([1 if zone.origin is None else -1 for zone in _ZONES])
ZONE_OFFSETS = np.array([zone.offset for zone in _ZONES])


def positions(scores: Floats, out: Ints | None = None) -> Keys:
    """The position of each score. Scores must ascend."""
    place = np.empty(len(scores), dtype=np.int64) if out is None else out
    edges = scores.searchsorted(ZONE_EDGES)
    sizes = edges[1:] - edges[:-1]
    if len(scores) <= _FEW_SCORES:
        magnitude = np.abs(scores - ZONE_ORIGINS.repeat(sizes)).view(np.int64)
        magnitude >>= ZONE_SHIFTS.repeat(sizes)
        magnitude *= ZONE_SIGNS.repeat(sizes)
        np.add(magnitude, ZONE_OFFSETS.repeat(sizes), out=place)
        return place.view(np.uint64)
    for index in sizes.nonzero()[0].tolist():
        rows = slice(edges[index], edges[index + 1])
        _ZONES[index].place(scores[rows], out=place[rows])
    return place.view(np.uint64)


def cells(scores: Floats, level: int, cuts: Floats) -> Floats:
    """A number for each score's bin, which rises with the score. Scores must ascend."""
    if not level:
        return scores
    numbers = (positions(scores) >> level).view(np.int64) + cuts.searchsorted(scores, side="right")
    return (numbers + FIRST_CELL).view(np.float64)


def cuts_for(max_bins: int | None, thresholds: Iterable[float] = ()) -> Floats:
    """Scores at which a bin always begins, whatever the level.

    Beside the user's thresholds, each of 0, 0.01, ... 1 gets a bin to itself if the budget has
    room: people choose these as thresholds, and models give them as defaults, in heavy ties.
    """
    given = list(thresholds)
    if not all(map(math.isfinite, given)):
        raise ValueError(f"thresholds must be finite numbers, not {given}")
    if max_bins is not None and len(given) > max_bins // 2:
        raise ValueError(f"{len(given)} thresholds do not fit in {max_bins} bins")
    usual = _ROUND_SCORES if max_bins is None or max_bins >= 1024 else _ROUND_SCORES[:0]
    return np.union1d(usual, given) if given else usual


_ROUND_SCORES = np.sort([edge for k in range(101) for edge in (k / 100, np.nextafter(k / 100, 2))])


def bin_edges(
    scores: Floats, level: int, max_bins: int | None, cuts: Floats, scratch: Ints | None = None
) -> tuple[Ints, int]:
    """Where each bin begins among ascending scores, and where the last ends.

    The level is the finest from `level` on that fits the budget. There must be a score.
    `scratch` has three rows to work in, each one longer than the scores.
    """
    size = len(scores)
    budget = max_bins or size
    edge = np.empty(size + 1, dtype=bool)
    edge[0] = edge[-1] = True
    apart = edge[1:-1]
    if level == 0:
        np.not_equal(scores[1:], scores[:-1], out=apart)
        if size <= budget or np.count_nonzero(apart) < budget:
            return edge.nonzero()[0], 0
    # Neighbours lie in different cells of level L if their positions differ at bit L or above.
    scratch = np.empty((3, size + 1), dtype=np.int64) if scratch is None else scratch
    place = positions(scores, out=scratch[0, :size])
    gaps, ranked = scratch[1].view(np.uint64), scratch[2].view(np.uint64)
    np.bitwise_xor(place[1:], place[:-1], out=gaps[1:-1])
    gaps[scores.searchsorted(cuts)] = gaps[0] = gaps[-1] = _WIDEST
    if level:
        np.greater_equal(gaps, 1 << level, out=edge)
    if not level or np.count_nonzero(edge) > budget + 1:
        ranked[:] = gaps
        ranked.partition(-budget - 2)
        widest_to_close = int(ranked[-budget - 2])
        level = max(widest_to_close.bit_length(), 1)
        np.greater_equal(gaps, 1 << level, out=edge)
    return edge.nonzero()[0], level


def share_bin(low: float, high: float, level: int, cuts: Floats) -> bool:
    """Whether two ascending scores fall in one bin at this level."""
    return len(bin_edges(np.array([low, high]), level, None, cuts)[0]) == 2
