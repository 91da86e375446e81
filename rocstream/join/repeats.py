"""Telling new rows from repeats and corrections.

A row is judged by the earlier rows of its side that share its id and lie within the wait. Few rows
have any, so those few are judged one at a time, each in a time that the others do not affect.
"""

import math
from bisect import bisect_left, insort
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Bools, Ints, Keys, run_starts, scramble
from rocstream.join.records import Shape
from rocstream.join.store.nearness import within
from rocstream.join.store.pages import Records, chain

# An id with more labels than these within one wait does not name one event. Without a limit, the
# work for such an id would grow with the square of its labels.
_MOST_REPEATS_KEPT = 4
_MOST_LABELS_KEPT = 16
_JUDGED_BY = "stamp", "time", "label"

_Row = tuple[float, float, int, int]
"""A stamp, a time, a place among the rows being judged, and a value."""


class _Kept:
    """The rows kept so far, by key."""

    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._timed: dict[int, list[_Row]] = {}
        self._untimed: dict[int, list[_Row]] = {}

    def add(self, key: int, row: _Row) -> None:
        if math.isnan(row[0]):
            self._untimed.setdefault(key, []).append(row)
        else:
            insort(self._timed.setdefault(key, []), row)

    def near(self, key: int, stamp: float, time: float) -> list[_Row]:
        """The rows that `within` accepts."""
        rows, wait_s = self._timed.get(key, []), self._wait_s
        if not math.isnan(stamp):
            first = bisect_left(rows, (stamp - wait_s,))
            rows = [
                row
                for row in rows[first : bisect_left(rows, (stamp + wait_s + 1,), first)]
                if not (stamp < row[0] - wait_s or time < row[1] - wait_s or row[1] < time - wait_s)
            ]
        return rows + self._untimed.get(key, [])


class Repeats(NamedTuple):
    repeated: Bools
    """Which predictions bring no new score."""
    altered: Bools
    """Which of those have other scores than the prediction that stands."""


def strike_repeated_scores(
    predictions: Records, known: Records, shape: Shape, wait_s: float
) -> Repeats:
    """Find the repeats, given the remembered rows that are near any of these predictions.

    A prediction that repeats only some of its scores has those blanked, in place.
    """
    repeated, altered = np.zeros((2, len(predictions)), bool)

    def keys(records: Records) -> Keys:
        ids: Keys = records["id"]
        return ids ^ shape.scorers(records)

    if not len(places := _sharing_a_key(keys(predictions), keys(known))):
        return Repeats(repeated, altered)
    rows = chain([known, predictions.take(places)])
    scores = rows["scores"]
    filled = [int.from_bytes(bits) for bits in np.packbits(~np.isnan(scores), axis=1)]
    kept, originals = _Kept(wait_s), [-1] * len(rows)
    columns = keys(rows).tolist(), rows["stamp"].tolist(), rows["time"].tolist(), filled
    for place, (key, stamp, time, fields) in enumerate(zip(*columns, strict=True)):
        if place >= len(known):
            for _, _, earlier, taken in kept.near(key, stamp, time):
                if fields & taken and (fields := fields & ~taken) == 0:
                    originals[place] = earlier
            if 0 < fields != filled[place]:
                bits = np.frombuffer(fields.to_bytes(-(-shape.score_rows // 8)), np.uint8)
                scores[place, np.unpackbits(bits, count=shape.score_rows) == 0] = np.nan
        if fields:
            kept.add(key, (stamp, time, place, fields))
    original, new_scores = np.array(originals[len(known) :]), scores[len(known) :]
    predictions["scores"][places] = new_scores
    repeated[places] = original >= 0
    differ = (new_scores != scores[original]) & ~np.isnan(new_scores)
    altered[places] = repeated[places] & differ.any(axis=1)
    return Repeats(repeated, altered)


class Verdicts(NamedTuple):
    repeated: Bools
    """Which labels agree with the one that stands at their time."""
    conflicting: Bools
    """Which labels say otherwise."""
    kept: Bools
    """A repeat is kept too: by its later time it outranks a correction that is delivered late."""


def sort_out_labels(labels: Records, original: Bools, known: Records, wait_s: float) -> Verdicts:
    """Judge labels, given the remembered rows that are near any of them.

    Those marked `original` came on a new prediction, and so are new themselves.
    """
    repeated, conflicting, dropped = np.zeros((3, len(labels)), bool)

    def keys(records: Records) -> Keys:
        ids: Keys = records["id"]
        return ids ^ scramble(records["addressee"].astype(np.uint64))

    if not len(places := _sharing_a_key(keys(labels), keys(known))):
        return Verdicts(repeated, conflicting, ~dropped)
    rows = chain([known, labels.take(places)])
    is_news = np.append(np.zeros(len(known), bool), ~original[places])
    at = np.append(np.full(len(known), -1), places)

    def judge(these: Ints, those: Ints, near: Ints) -> None:
        """Rows by the labels that stand at their times, each among so many that are near."""
        agrees = rows["label"][these] == rows["label"][those]
        moved = np.abs(rows["time"][these] - rows["time"][those]) > 0
        repeated[at[these]], conflicting[at[these]] = agrees, ~agrees
        dropped[at[these]] = ~_is_kept(agrees, moved, near)

    # Most such ids have just two labels, and then the second is judged by the first.
    first, second, crowded = _twos_and_others(keys(rows))
    judged = is_news[second] & within(wait_s, rows.take(first), rows.take(second))
    judge(second[judged], first[judged], np.ones(np.count_nonzero(judged), np.int64))
    kept, found = _Kept(wait_s), []
    columns = crowded, keys(rows)[crowded], *(rows[name][crowded] for name in _JUDGED_BY)
    for place, key, stamp, time, label in zip(*(it.tolist() for it in columns), strict=True):
        if is_news[place] and (near := kept.near(key, stamp, time)):
            _, said_at, standing, said = near[0] if len(near) == 1 else _standing_at(time, near)
            found.append((place, standing, len(near)))
            if not _is_kept(said == label, abs(time - said_at) > 0, len(near)):
                continue
        kept.add(key, (stamp, time, place, label))
    judge(*np.array(found, np.int64).reshape(-1, 3).T)
    return Verdicts(repeated, conflicting, ~dropped)


def _is_kept(agrees: Any, moved: Any, near: Any) -> Any:
    """For one label, or for arrays of them."""
    corrects = agrees ^ True
    return (moved & (near < _MOST_REPEATS_KEPT)) | (corrects & (near < _MOST_LABELS_KEPT))


def _twos_and_others(keys: Keys) -> tuple[Ints, Ints, Ints]:
    """The first and the second place of each key that occurs twice, and all other places."""
    order = keys.argsort()
    starts = run_starts(keys[order])
    sizes = np.diff(starts, append=len(keys))
    one, other = order[starts[sizes == 2]], order[starts[sizes == 2] + 1]
    return np.minimum(one, other), np.maximum(one, other), np.sort(order[sizes.repeat(sizes) != 2])


def _standing_at(time: float, labels: list[_Row]) -> _Row:
    """The latest label up to a time, or else the earliest. One with no time counts as latest."""
    ranked = [(math.inf if math.isnan(row[1]) else row[1], row[2], row) for row in labels]
    before = [entry for entry in ranked if not entry[0] > time]
    return (max(before) if before else min(ranked))[2]


def _sharing_a_key(keys: Keys, known: Keys) -> Ints:
    """The places of the keys that occur twice, or are known."""
    ranked = np.sort(np.concatenate([keys, known]))
    shared = ranked[1:][ranked[1:] == ranked[:-1]]
    if not len(shared):
        return np.empty(0, np.int64)
    return np.flatnonzero(shared.take(shared.searchsorted(keys), mode="clip") == keys)
