"""Labels that come after their prediction's wait has ended, and the wait that would serve them.

A sample of the predictions that expired without a label is kept, by a hash of their ids. The
chance of being in it falls with age, so it reaches back for ever in bounded memory. A late label
that finds its prediction there stands for all those that had the same chance.
"""

import math
from typing import Any

import numpy as np

from rocstream.arrays import Bools, Floats, Ints, Keys, scramble
from rocstream.join.feed.delays import BUCKET_BITS, buckets, longest_s, quantiles
from rocstream.join.store.pages import Records

_SAMPLE_SIZE = 16_384
_DAY_S = 86_400.0
_ENTRY = np.dtype([("id", "<u8"), ("stamp", "<f8")])
# A feed is broken once this share of its labels is late, past chance, and whole again at half.
_BROKEN_SHARE = 0.15
_LEAST_EVIDENCE = 15
_SERVED_SHARE = 0.99
_SAVED = ("reach_s", "delays", "recent", "broken", "wait_needed_s")


class LateLabels:
    def __init__(self, wait_s: float, saved: dict[str, Any]) -> None:
        self._wait_s = wait_s
        self._youngest_s = max(wait_s, _DAY_S)
        self.reach_s = math.inf
        """Predictions up to this age are all in the sample."""
        self.delays = np.zeros(2**BUCKET_BITS)
        self.recent = np.zeros(3)
        """Fading counts of matched labels, late labels, and late labels that were in the sample."""
        self.broken = False
        self.wait_needed_s: float | None = None
        self._expired, self._unmatched = (
            [np.frombuffer(saved.get(name, b""), _ENTRY)] for name in ("expired", "unmatched")
        )
        # What was late under another wait says nothing of this one.
        if saved.get("wait_s") == wait_s:
            vars(self).update({name: saved[name] for name in _SAVED})

    @property
    def total(self) -> float:
        return float(self.delays.sum())

    @property
    def share(self) -> float:
        matched, late, _ = self.recent
        return float(late / max(matched + late, 1))

    @property
    def any_expired(self) -> bool:
        return any(map(len, self._expired))

    def note_expired(self, predictions: Records, unlabelled: Bools) -> None:
        self._sample(predictions, unlabelled, self._expired)

    def note_unmatched(self, labels: Records, unmatched: Bools) -> None:
        self._sample(labels, unmatched, self._unmatched)

    def _sample(self, records: Records, wanted: Bools, parts: list[Records]) -> None:
        if self._wait_s < math.inf and wanted.any():
            sampled = records.compress(wanted & self._is_sampled(records["id"], self._youngest_s))
            if len(sampled):
                parts.append(sampled[["id", "stamp"]].astype(_ENTRY))
        if len(parts) > 256:
            parts[:] = [np.concatenate(parts)]

    def _is_sampled(self, ids: Keys, ages_s: Floats | float) -> Bools:
        draws = (scramble(ids) >> np.uint64(11)) / 2.0**53
        return draws * np.maximum(ages_s, self._youngest_s) <= self.reach_s

    def review(self, since_last_s: float, matched: int, all_matched: int) -> None:
        """Look up the labels that have matched nothing since the last review."""
        expired, labels = np.concatenate(self._expired), np.concatenate(self._unmatched)
        self._expired, self._unmatched = [expired], [labels[:0]]
        delays_s = np.empty(0)
        if len(expired) and len(labels):
            expired = expired[np.lexsort((expired["stamp"], expired["id"]))]
            found = expired[expired["id"].searchsorted(labels["id"], "right") - 1]
            delays_s = labels["stamp"] - found["stamp"]
            late = (found["id"] == labels["id"]) & (delays_s > self._wait_s)
            delays_s = delays_s[late & self._is_sampled(labels["id"], delays_s)]
        weights = np.maximum(np.maximum(delays_s, self._youngest_s) / self.reach_s, 1)
        self.delays = self.delays + np.bincount(buckets(delays_s), weights, len(self.delays))
        # A stream with few labels must remember longer to know anything.
        fading = math.exp(-since_last_s / self._youngest_s) if self.recent[:2].sum() > 100 else 1
        self.recent = self.recent * fading + [matched, weights.sum(), len(delays_s)]
        self._judge(all_matched)

    def _judge(self, all_matched: int) -> None:
        evidence = self.recent[2]
        if self.share < _BROKEN_SHARE / 2:
            self.broken = False
        elif evidence >= _LEAST_EVIDENCE:
            self.broken |= bool(self.share * (1 - 2 / math.sqrt(evidence)) >= _BROKEN_SHARE)
        served = _SERVED_SHARE * (all_matched + self.total) - all_matched
        self.wait_needed_s = None
        if served > 0:
            self.wait_needed_s = float(longest_s(quantiles(self.delays, served / self.total)))

    def thin(self, now_s: float, prediction_times_s: Ints, prediction_counts: Ints) -> None:
        """Keep the sample at its size, even if none of these predictions gets a label."""
        ages_s = np.maximum(now_s - prediction_times_s, self._youngest_s)
        if (crowding := float((prediction_counts / ages_s).sum())) > 0:
            self.reach_s = _SAMPLE_SIZE / crowding
        expired = np.concatenate(self._expired)
        self._expired = [expired[self._is_sampled(expired["id"], now_s - expired["stamp"])]]

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {
            "wait_s": self._wait_s,
            "expired": np.concatenate(self._expired).tobytes(),
            "unmatched": np.concatenate(self._unmatched).tobytes(),
        }
