"""A squeezed copy of one side's records in memory, as many as fit in a fixed budget."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Ints, run_starts
from rocstream.join.store.names import distinct_values
from rocstream.join.store.pages import Records

PREDICTIONS_BUDGET_BYTES, LABELS_BUDGET_BYTES = 160_000_000, 64_000_000
_MOST_NAMES = 2**16
_ROWS_AT_ONCE = 8_192  # few enough to stay in the processor's cache
# A record seen as 64-bit words.
_ID, _TIME, _STAMP, _FIRST_NAME = 0, 2, 3, 5


class Cache:
    """Spares a row that comes in random order the read of a page, which is most of its cost.

    Neighbouring records are much alike. So each page keeps one record whole, and each word of the
    others is kept as its difference from that one, in the narrowest type that has sufficed so far.
    Nothing is rounded. A record with one score, a time and a segment takes 19 bytes, not 64.

    Of an id only the low 32 bits are kept. With the bits in the index they settle all 64.
    """

    def __init__(self, dtype: np.dtype[Any], page_rows: int) -> None:
        self._dtype, self._page_rows = dtype, page_rows
        self._words = dtype.itemsize // 8
        # The digests of names lie between a prediction's weight and its scores.
        score_rows = dtype["scores"].shape[0] if "scores" in (dtype.names or ()) else 0
        self._named = range(_FIRST_NAME, self._words - score_rows)
        self._budget_bytes = PREDICTIONS_BUDGET_BYTES if self._named else LABELS_BUDGET_BYTES
        self.rows = self._budget_bytes
        """Rows with numbers below this are held. Low numbers are the first to be used again."""
        self._written = 0
        self._firsts = np.zeros((0, self._words), np.int64)
        self._differences: dict[int, NDArray[Any]] = {}
        self._codes = {0: 0}
        self._digests = np.zeros(_MOST_NAMES, np.int64)

    def put(self, rows: Ints, records: Records) -> None:
        """Take in all that is wanted of some pages, by row number and page after page."""
        if not self.rows:
            return
        page_starts = run_starts(rows // self._page_rows)
        edges = page_starts[:: max(_ROWS_AT_ONCE // self._page_rows, 1)].tolist()
        for start, stop in pairwise([*edges, len(rows)]):
            self._put(rows[start:stop], records[start:stop])

    def _put(self, rows: Ints, records: Records) -> None:
        if not (fits := rows < self.rows).all():
            rows, records = rows[fits], records.compress(fits)
        if not len(rows):
            return
        words = records.view(np.int64).reshape(len(rows), -1).T.copy()
        words[_ID] = words[_ID].astype(np.int32)
        words[_STAMP] -= words[_TIME]
        for word in self._named:
            if words[word].any():
                words[word] = self._encode(words[word])
        pages = rows // self._page_rows
        self._written = max(self._written, int(rows.max()) + 1)
        if self._written > len(self._firsts) * self._page_rows:
            size = 1 + 5 * self._written // (4 * self._page_rows)
            self._firsts.resize((size, self._words), refcheck=False)
        opening = run_starts(pages)
        self._firsts[pages[opening], 1:] = words[1:, opening].T
        words -= self._firsts.take(pages, axis=0).T
        reach = np.maximum(words.max(axis=1), ~words.min(axis=1)).tolist()
        self._widen({word: reach[word] for word in np.flatnonzero(words.any(axis=1)).tolist()})
        if self._written > self.rows:
            rows, words = rows[rows < self.rows], words.compress(rows < self.rows, axis=1)
            self._written = self.rows
        for word, column in self._differences.items():
            column[rows] = words[word]

    def take(self, rows: Ints) -> Records:
        words = self._firsts.take(rows // self._page_rows, axis=0)
        for word, column in self._differences.items():
            words[:, word] += column.take(rows)
        words[:, _STAMP] += words[:, _TIME]
        if len(self._codes) > 1:
            for word in self._named:
                words[:, word] = self._digests.take(words[:, word])
        return words.view(self._dtype).ravel()

    def _encode(self, digests: Ints) -> Ints | int:
        distinct, places = distinct_values(digests)
        if len(self._codes) + len(distinct) > _MOST_NAMES:
            self.rows = 0  # Names that churn this much would fill memory. The disk still serves.
            return 0
        codes = [self._codes.setdefault(digest, len(self._codes)) for digest in distinct.tolist()]
        self._digests[codes] = distinct
        return np.array(codes).take(places)

    def _widen(self, reaches: dict[int, int]) -> None:
        """Make room for differences of these sizes, holding fewer rows to stay in the budget."""
        widths = {word: column.itemsize for word, column in self._differences.items()}
        for word, reach in reaches.items():
            widths[word] = max(widths.get(word, 0), np.min_scalar_type(~reach).itemsize)
        page_bytes = self._dtype.itemsize + self._page_rows * sum(widths.values())
        self.rows = min(self.rows, self._budget_bytes // page_bytes * self._page_rows)
        for column in self._differences.values():
            if len(column) > self.rows:
                column.resize(self.rows, refcheck=False)
        for word, width in widths.items():
            old = self._differences.get(word, np.zeros(0, np.int8))
            if word not in self._differences or old.itemsize < width:
                # Zeros take no memory until they are written to.
                self._differences[word] = np.zeros(self.rows, f"i{width}")
                self._differences[word][: len(old[: self._written])] = old[: self._written]
