"""Finding rows by id, in nine or ten bytes of memory for each row."""

import math
from collections.abc import Callable

import numpy as np

from rocstream.arrays import Bools, Ints, Keys, run_starts
from rocstream.join.store.nearness import ranges

_ROW = np.uint64(2**32 - 1)
_HASH = ~_ROW
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Each run is at least this many times as long as the next. More means fewer runs to search, and
# more merging.
_TIER_RATIO = 8
_SHORTEST_RUN = 4096
_FEW_SEARCHES = 256
_PIECE_ENTRIES = 65_536
_BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)
_PATTERNS = np.bitwise_or.outer(_BITS, _BITS).ravel()


class Index:
    """Sorted runs of entries, each holding 32 bits of an id's hash above a row number.

    Two ids may share those bits, but then their own low 32 bits differ. The caller checks those.

    >>> index = Index()
    >>> index.add(np.array([7, 8, 7], dtype=np.uint64), np.array([10, 11, 12]))
    >>> index.find(np.array([5, 7], dtype=np.uint64))
    (array([1, 1]), array([10, 12]))
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._sieve = _Sieve(0)

    def __len__(self) -> int:
        return sum(len(run.entries) for run in self._runs)

    def add(self, ids: Keys, rows: Ints) -> None:
        if not len(ids):
            return
        runs, entries = self._runs, _entries(ids * _GOLDEN, rows)
        if len(self) + len(entries) > self._sieve.capacity:
            self._renew_sieve(len(self) + len(entries))
        self._sieve.add(entries)
        while runs and len(runs[-1].entries) < max(_TIER_RATIO * len(entries), _SHORTEST_RUN):
            # In place, so that the longest run never exists twice.
            newer, entries = entries, runs.pop().entries
            entries.resize(len(entries) + len(newer), refcheck=False)
            entries[-len(newer) :] = newer
            entries.sort(kind="stable")  # finds the two sorted parts and merges them
        runs.append(_Run(entries))

    def find(self, ids: Keys, most: float = math.inf) -> tuple[Ints, Ints] | None:
        """Places in `ids`, each beside a row that may hold that id. None if over `most` do."""
        places, rows, count = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)], 0
        hashes = ids * _GOLDEN
        if not len(possible := self._sieve.may_hold(hashes).nonzero()[0]):
            return possible, possible
        # In sorted order, one search warms the processor's cache for the next.
        wanted = _entries(hashes.take(possible), possible)
        hashes = wanted & _HASH
        for run in self._runs:
            entries, at = run.entries, run.search(hashes)
            hits = ((entries.take(at, mode="clip") ^ wanted) <= _ROW).nonzero()[0]
            if not len(hits):
                continue
            at, asking = at[hits], wanted[hits]
            places.append(asking)
            rows.append(entries[at])
            at += 1
            several = ((entries.take(at, mode="clip") ^ asking) <= _ROW).nonzero()[0]
            if len(several):
                at, asking = at[several], asking[several]
                ends = entries.searchsorted(asking | _ROW, "right")
                if (count := count + int((ends - at).sum())) > most:
                    return None
                which, further = ranges(at, ends)
                places.append(asking[which])
                rows.append(entries[further])
        return _row_numbers(np.concatenate(places)), _row_numbers(np.concatenate(rows))

    def keep(self, wanted: Callable[[Ints], Bools]) -> None:
        """Forget the rows that `wanted` turns down."""
        for run in self._runs:
            entries, size = run.entries, 0
            for start in range(0, len(entries), _PIECE_ENTRIES):
                piece = entries[start : start + _PIECE_ENTRIES]
                piece = piece.compress(wanted(_row_numbers(piece)))
                entries[size : size + len(piece)] = piece
                size += len(piece)
            entries.resize(size, refcheck=False)
        self._runs = [_Run(run.entries) for run in self._runs if len(run.entries)]
        self._renew_sieve(len(self))

    def _renew_sieve(self, size: int) -> None:
        self._sieve = _Sieve(size)
        for run in self._runs:
            for start in range(0, len(run.entries), _PIECE_ENTRIES):
                self._sieve.add(run.entries[start : start + _PIECE_ENTRIES])


class _Sieve:
    """A Bloom filter that sets two bits of one word for each hash.

    Most ids that are looked up are new. It turns away over 90% of those with one read each.
    """

    def __init__(self, size: int) -> None:
        bits = max(size // 8, 512).bit_length()
        self._words = np.zeros(2**bits, np.uint64)
        self._shift = np.uint64(64 - bits)
        self.capacity = 8 * len(self._words)

    def add(self, entries: Keys) -> None:
        """They must be in order."""
        words, masks = self._locate(entries)
        starts = run_starts(words)
        self._words[words[starts]] |= np.bitwise_or.reduceat(masks, starts)

    def may_hold(self, hashes: Keys) -> Bools:
        words, masks = self._locate(hashes)
        held: Bools = self._words.take(words) & masks == masks
        return held

    def _locate(self, hashes: Keys) -> tuple[Ints, Keys]:
        patterns = (hashes >> np.uint64(32)).view(np.int64) & (len(_PATTERNS) - 1)
        return (hashes >> self._shift).view(np.int64), _PATTERNS.take(patterns)


class _Run:
    def __init__(self, entries: Keys) -> None:
        self.entries = entries
        self._starts: Ints | None = None
        """For each value of the top bits, where its entries begin."""
        self._shift = np.uint64(64 - max(1, len(entries).bit_length() - 5))
        self._steps = 0

    def search(self, hashes: Keys) -> Ints:
        """Like `searchsorted`, but all searches step together, so their cache misses overlap."""
        if len(hashes) < _FEW_SEARCHES:
            return self.entries.searchsorted(hashes)
        if self._starts is None:
            tops = np.arange(2 ** (64 - int(self._shift)), dtype=np.uint64) << self._shift
            self._starts = self.entries.searchsorted(tops)
            self._steps = int(np.diff(self._starts, append=len(self.entries)).max()).bit_length()
        at: Ints = self._starts.take((hashes >> self._shift).view(np.int64))
        for step in reversed(range(self._steps)):
            at += (self.entries.take(at + (2**step - 1), mode="clip") < hashes) * 2**step
        return at


def _entries(hashes: Keys, rows: Ints) -> Keys:
    entries = hashes & _HASH
    entries |= rows.view(np.uint64)
    entries.sort()
    return entries


def _row_numbers(entries: Keys) -> Ints:
    return (entries & _ROW).view(np.int64)
