"""A short cut for two inputs that are known whole, as those of a report can be.

Nearly every id names one prediction and one label, which leaves the rules nothing to decide. Such
a plain pair needs no remembering. All other rows are joined in the usual way.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.arrays import Bools, Floats, Ints
from rocstream.batch import Batch
from rocstream.join.counting import JoinCounts
from rocstream.join.pairing import Joined
from rocstream.join.partners import ALONE, TANGLED, Partners, times_of

_PAIRS_AT_ONCE = 250_000
Rules = Callable[[Batch], Joined]


class Foresight:
    """Each input must be in order of time, and must then be given to `take` in that order."""

    def __init__(
        self, predictions: Batch, labels: Batch, wait_s: float, counts: JoinCounts
    ) -> None:
        self._predictions, self._labels = replace(predictions, id=None), replace(labels, id=None)
        self._partners, self._counts = Partners(predictions, labels, wait_s), counts
        self._predictions_read = self._labels_read = 0
        self._early_labels: deque[tuple[Batch, Batch]] = deque()
        """Labels, each beside the prediction whose pair it completes, or else beside any."""
        self._labels_come = 0
        self._gatherer = ThreadPoolExecutor(1)
        self._gathering: Future[Batch] | None = None
        self._label_rows: Ints | None = None

    @property
    def lone(self) -> tuple[int, int]:
        """How many predictions and labels wait for a partner that will never come."""
        predictions = self._partners.of_predictions[: self._predictions_read]
        labels = self._partners.of_labels[: self._labels_read]
        return int(np.count_nonzero(predictions == ALONE)), int(np.count_nonzero(labels == ALONE))

    def take(self, batch: Batch, rules: Rules) -> list[Joined]:
        """The next rows of one of the inputs.

        Labels are held back until the predictions are as far, so no pair precedes its prediction.
        """
        joined = []
        if np.isnan(batch.scores[:, 0]).all():
            self._early_labels.append((batch, self._partners_of_next(len(batch))))
        else:
            joined.append(self._take_predictions(_numbered(batch), rules))
        while self._early_labels and (due := self._labels_due()):
            labels, scored = self._early_labels.popleft()
            now, later = slice(due), slice(due, None)
            if due < len(labels):
                self._early_labels.appendleft((labels.take(later), scored.take(later)))
            joined.append(self._take_labels(_numbered(labels.take(now)), scored.take(now), rules))
        return joined

    def _partners_of_next(self, count: int) -> Batch:
        """They lie all over memory, so another thread fetches as many again for the next batch."""

        def gather(start: int) -> Batch:
            return self._predictions.take(self._partners.of_labels[start:][:count].clip(0))

        scored = self._gathering.result() if self._gathering else None
        if scored is None or len(scored) != count:
            scored = gather(self._labels_come)
        self._labels_come += count
        self._gathering = self._gatherer.submit(gather, self._labels_come)
        return scored

    def _labels_due(self) -> int:
        """How many of the labels that are next in turn are no later than the next prediction."""
        predictions, labels = self._predictions, self._labels
        if labels.time is None or self._predictions_read == len(predictions):
            return len(labels) - self._labels_read
        next_s = -np.inf if predictions.time is None else predictions.time[self._predictions_read]
        return int(labels.time.searchsorted(next_s, "right")) - self._labels_read

    def _take_labels(self, batch: Batch, scored: Batch, rules: Rules) -> Joined:
        fates = self._partners.of_labels[self._labels_read :][: len(batch)]
        self._labels_read += len(batch)
        joined = rules(batch.take(fates == TANGLED))
        plain, last = _only(batch, fates != TANGLED), _only(batch, fates >= 0)
        self._counts.labels(_stamps(plain), _stamps(plain))
        scored = _only(scored, fates >= 0)
        self._count_pairs(scored.time, last.time, last.label)
        pairs = replace(
            scored,
            label=last.label,
            time=last.time,
            stamp=last.stamp,
            row=last.row,
            predicted=scored.time,
        )
        return joined._replace(pairs=_by_row(pairs, joined.pairs))

    def _take_predictions(self, batch: Batch, rules: Rules) -> Joined:
        fates = self._partners.of_predictions[self._predictions_read :][: len(batch)]
        self._predictions_read += len(batch)
        joined = rules(batch.take(fates == TANGLED))
        plain, last = _only(batch, fates != TANGLED), _only(batch, fates >= 0)
        self._counts.predictions(_stamps(plain))
        partners = fates[fates >= 0].astype(np.int64)
        pairs = replace(last, label=self._labels.label.take(partners), predicted=last.time)
        self._count_pairs(last.time, times_of(self._labels, partners), pairs.label)
        return joined._replace(
            predictions=_by_row(plain, joined.predictions), pairs=_by_row(pairs, joined.pairs)
        )

    def _count_pairs(self, predicted: Floats | None, labelled: Floats | None, labels: Any) -> None:
        if predicted is None or labelled is None:
            unknown = np.full(len(labels), np.nan)
            predicted, labelled = (unknown if it is None else it for it in (predicted, labelled))
        self._counts.pairs(labelled - predicted, predicted, labelled, labels)
        self._counts.leads(predicted - labelled)

    def paired_between(self, start: float, stop: float) -> Iterator[tuple[Batch, Floats]]:
        """The plain pairs predicted from one time up to another, and the times of their labels."""
        if self._label_rows is None:
            self._label_rows = self._partners.of_predictions.astype(np.int64)
            later = (self._partners.of_labels >= 0).nonzero()[0]
            self._label_rows[self._partners.of_labels[later]] = later
        times = self._predictions.time
        first, end = (0, 0) if times is None else times.searchsorted([start, stop])
        for at in range(first, end, _PAIRS_AT_ONCE):
            rows = at + (self._label_rows[at:end][:_PAIRS_AT_ONCE] >= 0).nonzero()[0]
            scored, labels = self._predictions.take(rows), self._label_rows[rows]
            pairs = replace(scored, label=self._labels.label[labels], predicted=scored.time)
            yield pairs, times_of(self._labels, labels)


def _numbered(batch: Batch) -> Batch:
    return replace(batch, row=np.arange(len(batch)))


def _only(batch: Batch, wanted: Bools) -> Batch:
    return batch if wanted.all() else batch.take(wanted)


def _stamps(batch: Batch) -> Floats:
    return np.full(len(batch), np.nan) if batch.stamp is None else batch.stamp


def _by_row(plain: Batch, tangled: Batch) -> Batch:
    """Both together, in the order of the rows that brought them about."""
    if not (len(plain) and len(tangled)):
        return plain if len(plain) else tangled
    both = Batch.concatenate([replace(part, id=None) for part in (plain, tangled)])
    assert both.row is not None
    return both.take(both.row.argsort(kind="stable"))
