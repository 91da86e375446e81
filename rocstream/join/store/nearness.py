"""When two records lie within the wait of each other, and how to find such records quickly."""

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.join.store.pages import Records


def within(wait_s: float, these: Records, those: Records) -> Bools:
    """Whether records lie within the wait of each other. One with no time is near all others.

    Stamps must be that close as well as times. Otherwise a straggler would find its partner or
    not according to how far the watermark happened to be.
    """
    times = apart(wait_s, these["time"], those["time"])
    return ~(times | apart(wait_s, these["stamp"], those["stamp"]))


def apart(wait_s: float, one: Floats, other: Floats) -> Bools:
    return np.minimum(one, other) < np.maximum(one, other) - wait_s


def near_in_time(these: Records, those: Records, wait_s: float) -> tuple[Ints, Ints]:
    """Places in each, in order of the second, of records that share an id and may be `within`.

    The work grows with the number of such pairs, however often the ids recur.
    """
    _, codes = np.unique(np.concatenate([these["id"], those["id"]]), return_inverse=True)
    asking, offering = codes[: len(these)], codes[len(these) :]

    def keys(ids: Ints, stamps: Floats | float) -> np.ndarray:
        """numpy orders complex numbers by their real part first."""
        both = ids.astype(np.complex128)
        both.imag = stamps
        return both

    # Each id's rows with no time come after its others.
    offered = keys(offering, np.where(np.isnan(those["stamp"]), np.inf, those["stamp"]))
    ranked = offered.argsort()
    offered = offered[ranked]
    untimed = offered.searchsorted(keys(asking, np.inf))
    stamps, reach_s = these["stamp"], wait_s + 1e-3  # past any rounding, which `within` settles
    starts = offered.searchsorted(keys(asking, np.fmax(stamps - reach_s, -np.inf)))
    stops = offered.searchsorted(keys(asking, np.fmin(stamps + reach_s, np.inf)))
    ends = offered.searchsorted(keys(asking, np.inf), "right")
    places, found = ranges(np.concatenate([starts, untimed]), np.concatenate([stops, ends]))
    by_second = ranked[found].argsort()
    return places[by_second] % len(these), ranked[found[by_second]]


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number in each range, beside the place of its range.

    >>> ranges(np.array([5, 9, 2]), np.array([7, 9, 3]))
    (array([0, 0, 2]), array([5, 6, 2]))
    """
    lengths = stops - starts
    places = np.arange(len(starts)).repeat(lengths)
    return places, np.arange(len(places)) + (stops - lengths.cumsum())[places]
