"""Finding, in two whole inputs, the ids that name just one prediction and one label."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rocstream.arrays import Bools, Floats, Ints, Keys
from rocstream.batch import NO_LABEL, Batch
from rocstream.join.store.nearness import apart

# The fate of a row that completes a plain pair is its partner's row. These are the other fates.
EARLY = -1
"""Its partner will complete the pair."""
ALONE = -2
"""It has no partner, and waits for ever."""
TANGLED = -3
"""Only the rules of the join can tell what becomes of it."""

# Pieces of this size stay in the processor's cache.
_PIECE_ROWS = 65_536


class Partners:
    """The fate of each row of either input. The later row of a pair completes it.

    >>> def rows(label, ids, times):
    ...     labels = np.full(len(ids), label, np.int16)
    ...     return Batch(np.empty((1, 0)), labels, np.array(times), id=np.uint64(ids) << 32)
    >>> predictions, labels = rows(NO_LABEL, [7, 8, 9], [0, 1, 2]), rows(1, [8, 9, 9], [3, 4, 5])
    >>> found = Partners(predictions, labels, math.inf)
    >>> found.of_predictions.tolist() == [ALONE, EARLY, TANGLED]
    True
    >>> found.of_labels.tolist() == [1, TANGLED, TANGLED]
    True
    """

    def __init__(self, predictions: Batch, labels: Batch, wait_s: float) -> None:
        self._predictions, self._labels, self._wait_s = predictions, labels, wait_s
        # The labels are numbered on from the predictions.
        self._fates = np.full(len(predictions) + len(labels), TANGLED, np.int32)
        self._row_mask = np.uint64(2 ** len(self._fates).bit_length() - 1)
        self.of_predictions, self.of_labels = np.split(self._fates, [len(predictions)])
        self._self_labelled = (predictions.label != NO_LABEL).nonzero()[0]
        with ThreadPoolExecutor(2) as threads:
            [*threads.map(self._propose, self._sorted_keys(threads))]
            [*threads.map(self._confirm, range(0, len(labels), _PIECE_ROWS))]
        self.of_predictions[self._self_labelled] = TANGLED

    def _sorted_keys(self, threads: ThreadPoolExecutor) -> list[Keys]:
        """The high bits of each id above its row's number, in pieces that share no id."""
        keys = np.empty(len(self._fates), np.uint64)

        def fill(batch: Batch, first_row: int) -> None:
            for start in range(0, len(batch), _PIECE_ROWS):
                bits, row = _ids(batch)[start : start + _PIECE_ROWS], first_row + start
                rows = np.arange(row, row + len(bits), dtype=np.uint64)
                keys[row : row + len(bits)] = bits & ~self._row_mask | rows

        [*threads.map(fill, (self._predictions, self._labels), (0, len(self._predictions)))]
        keys.partition(middle := len(keys) // 2)
        [*threads.map(np.ndarray.sort, np.split(keys, [middle]))]
        return np.split(keys, keys.searchsorted(keys[::_PIECE_ROWS] & ~self._row_mask))

    def _propose(self, keys: Keys) -> None:
        """Pair rows by those bits, and the few that are left by their whole ids."""
        rows, first_label = (keys & self._row_mask).view(np.int64), len(self._predictions)
        if len(rows := self._pair_up(rows, keys[1:] ^ keys[:-1] > self._row_mask)):
            ids = np.where(
                rows < first_label,
                _ids(self._predictions).take(rows, mode="clip"),
                _ids(self._labels).take(rows - first_label, mode="clip"),
            )
            order = ids.argsort(kind="stable")
            self._pair_up(rows[order], np.diff(ids[order]) != 0)

    def _pair_up(self, rows: Ints, differs: Bools) -> Ints:
        """Give a label the prediction that alone shares its id, and return the rows in doubt.

        Rows of one id stand together, ascending. `differs` is true between two ids.
        """
        is_new = np.ones(len(rows) + 2, bool)
        is_new[1:-2] = differs
        settled = is_new[:-2] & is_new[1:-1]
        if self._wait_s == math.inf:  # otherwise they expire, by the rules
            self._fates[rows[settled]] = ALONE
        is_label = rows >= len(self._predictions)
        twos = (is_new[:-2] & ~is_new[1:-1] & is_new[2:])[:-1] & ~is_label[:-1] & is_label[1:]
        firsts = twos.nonzero()[0]
        self._fates[rows.take(firsts + 1)] = rows.take(firsts)
        settled[:-1] |= twos
        settled[1:] |= twos
        return rows[~settled]

    def _confirm(self, start: int) -> None:
        """A pair is plain if it has one id, lies within the wait, and has one known label."""
        predictions, labels = self._predictions, self._labels
        rows = start + (self.of_labels[start : start + _PIECE_ROWS] >= 0).nonzero()[0]
        partners = self.of_labels.take(rows).astype(np.int64)
        plain = _ids(predictions).take(partners) == _ids(labels).take(rows)
        plain &= labels.label.take(rows) > NO_LABEL
        if len(self._self_labelled):
            plain &= predictions.label.take(partners) == NO_LABEL
        # An input with no times is read before the other, and the labels are if neither has any.
        later = np.zeros(len(rows), bool)
        if labels.time is not None:
            predicted, labelled = times_of(predictions, partners), times_of(labels, rows)
            plain &= ~apart(self._wait_s, predicted, labelled)
            later = ~(labelled <= predicted)
        self.of_labels[rows] = np.where(plain, np.where(later, partners, EARLY), TANGLED)
        self.of_predictions[partners] = np.where(plain, np.where(later, EARLY, rows), TANGLED)


def times_of(batch: Batch, rows: Ints) -> Floats:
    """NaN if the batch has no times."""
    return np.full(len(rows), np.nan) if batch.time is None else batch.time.take(rows)


def _ids(batch: Batch) -> Keys:
    assert batch.id is not None
    return batch.id
