"""The rows that one side of the join remembers: predictions, or labels."""

import math
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Ints, Keys, run_starts
from rocstream.join.store.cache import Cache
from rocstream.join.store.index import Index
from rocstream.join.store.nearness import near_in_time, within
from rocstream.join.store.pages import Pages, Records, chain
from rocstream.join.store.scratch import ScratchPages
from rocstream.packing import FormatError

States = NDArray[np.uint8]

GONE = 0
"""Expired, or a place that is not in use."""
WAITING = 1
"""The states above this one are for the join to define."""

_MATCHES_EACH = 4


class Side:
    """Records on disk that never change, and for each a byte of state and an index entry.

    Records have the fields `id`, `stamp` and `order` at least. A page is used again once all its
    rows are gone and the index has been swept of them, so nothing grows in a steady state.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        table: str,
        dtype: np.dtype[Any],
        saved: dict[str, int],
        durable: bool,
    ) -> None:
        """A side that is not `durable` is much faster, and cannot be restored."""
        self._pages = Pages(db, table, dtype) if durable else ScratchPages(dtype)
        self._cache = Cache(dtype, self._pages.rows)
        if not durable:
            self._cache.rows = 0
        self._state_pages = Pages(db, f"{table}_states", np.dtype(np.uint8))
        self._index = Index()
        self._last_page = np.zeros(self._pages.rows, dtype)
        """The page that is being filled. It is stored when full, or when something needs it."""
        self._last_page_is_stored = True
        self._changed = np.zeros(0, bool)
        """For each page of states, whether it differs from the stored one."""
        self.states: States = np.zeros(0, np.uint8)
        """By row number. Change it through `mark`."""
        self._oldest = np.zeros(0)
        """For each page, the earliest stamp of a row that is not gone."""
        self._newest = np.zeros(0)
        """For each page, a time that no such stamp exceeds."""
        self._used = np.zeros(0, bool)
        self._used_pages = self._unswept = self.waiting = 0
        self.oldest_stamp = math.inf
        self._next_row = saved.get("next_row", 0)
        self._grow(saved.get("pages", 0))
        if saved:
            self._load(saved["waiting"])
        elif durable and db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
            raise FormatError("the label join is damaged: its rows are there, but not its progress")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._pages.dtype

    @property
    def disk_bytes(self) -> int:
        return self._used_pages * self._page_cost

    @property
    def _page_cost(self) -> int:
        return self._pages.disk_bytes_each + self._pages.rows

    def room(self, free_bytes: int) -> int:
        """How many more rows fit."""
        per_page = self._pages.rows
        # The index has 32 bits for a row number, and `_grow` allots up to a quarter too many.
        pages = min(free_bytes // self._page_cost, 2**31 // per_page - self._used_pages)
        return -self._next_row % per_page + max(pages, 0) * per_page

    def add(self, records: Records, states: States) -> None:
        """Keep records, for which there must be `room`."""
        if not len(records):
            return
        per_page = self._pages.rows
        last, filled = divmod(self._next_row, per_page)
        opened = [last] if filled else []
        pages = opened + self._claim(-(-(filled + len(records)) // per_page) - len(opened))
        page_rows = self._rows(np.array(pages)).ravel()
        rows, left = page_rows[filled : filled + len(records)], records
        if whole := (filled + len(records)) // per_page * per_page:
            done, left = (
                chain([self._last_page[:filled], records[: whole - filled]]),
                records[whole - filled :],
            )
            self._pages.write(pages[: whole // per_page], done)
            self._cache.put(page_rows[:whole], done)
        start = 0 if whole else filled
        self._last_page[start : start + len(left)] = left
        self._last_page_is_stored = False
        self._next_row = int(rows[-1]) + 1
        self._index.add(records["id"], rows)
        self.mark(rows, states)
        edges = np.maximum(np.arange(-filled, len(records), per_page), 0)
        oldest = np.fmin(self._oldest[pages], np.fmin.reduceat(records["stamp"], edges))
        self._oldest[pages] = oldest
        self._newest[pages] = np.fmax(
            self._newest[pages], np.fmax.reduceat(records["stamp"], edges)
        )
        self.oldest_stamp = min(self.oldest_stamp, float(oldest.min()))

    def near(self, records: Records, wait_s: float) -> tuple[Ints, Ints, Records]:
        """The remembered rows with the id of one of these records and within the wait of it.

        Each comes as the place of that record, its own number and its own record, by number.
        """
        if not (len(records) and len(self._index)):
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, self.dtype)
        ids = records["id"]
        if (matches := self._with_ids(ids, most=_MATCHES_EACH * len(ids))) is not None:
            places, rows, found = matches
        else:
            # Ids recur, so each is looked up once, and its rows are then searched by their stamps.
            distinct = np.sort(ids)
            matches = self._with_ids(distinct[run_starts(distinct)])
            assert matches is not None
            _, rows, found = matches
            places, chosen = near_in_time(records, found, wait_s)
            rows, found = rows[chosen], found.take(chosen)
        if wait_s < math.inf and not (near := within(wait_s, records.take(places), found)).all():
            return places[near], rows[near], found.compress(near)
        return places, rows, found

    def _with_ids(self, ids: Keys, most: float = math.inf) -> tuple[Ints, Ints, Records] | None:
        if (matches := self._index.find(ids, most)) is None:
            return None
        places, rows = matches
        if not len(rows):
            return places, rows, np.empty(0, self.dtype)
        by_row = np.sort((rows << 32 | places)[self.states[rows] != GONE])
        places, rows = by_row & (2**32 - 1), by_row >> 32
        wanted, found = ids.take(places), self._fetch(rows)
        # The index has vouched for the other 32 bits, which the cache does not keep.
        same = (found["id"] ^ wanted).astype(np.uint32) == 0
        found["id"] = wanted
        if same.all():
            return places, rows, found
        return places[same], rows[same], found.compress(same)

    def between(self, start: float, stop: float) -> Iterator[tuple[States, Records]]:
        """The rows stamped from one time up to another, some at a time, with their states."""
        pages = ((self._oldest < stop) & (self._newest >= start)).nonzero()[0]
        for some, records in self._scan(pages):
            states, stamps = self.states[self._rows(some)], records["stamp"]
            wanted = (states != GONE) & (stamps >= start) & (stamps < stop)
            yield states[wanted], records.ravel().compress(wanted.ravel())

    def move_to(self, other: "Side", convert: Callable[[Records], Records]) -> None:
        """Give every row to another side, and delete this one's tables."""
        for some, records in self._scan(self._used.nonzero()[0]):
            states = self.states[self._rows(some)].ravel()
            other.add(convert(records.ravel().compress(states != GONE)), states[states != GONE])
        self._pages.drop()
        self._state_pages.drop()

    def read(self, rows: Ints) -> Records:
        self._store_last_page()
        by_row = rows.argsort()
        return self._pages.take(rows[by_row]).take(by_row.argsort())

    def mark(self, rows: Ints, states: States | int) -> None:
        """Change the states of distinct rows."""
        self.waiting -= int(np.count_nonzero(self.states[rows] == WAITING))
        self.states[rows] = states
        self.waiting += int(np.count_nonzero(self.states[rows] == WAITING))
        self._changed[rows // self._state_pages.rows] = True

    def expire(self, before: float | None) -> Iterator[tuple[Ints, States, Records]]:
        """Forget the rows stamped before a time, or all rows, and give them with their last states.

        They can still be read until the next `sweep`.
        """
        pages = (self._used if before is None else self._oldest < before).nonzero()[0]
        for some, records in self._scan(pages):
            rows, stamps = self._rows(some), records["stamp"]
            live = self.states[rows] != GONE
            due = live if before is None else live & (stamps < before)
            self._oldest[some] = np.fmin.reduce(stamps, 1, initial=np.inf, where=live & ~due)
            rows = rows[due]
            states = self.states[rows]
            self.mark(rows, GONE)
            self._unswept += len(rows)
            yield rows, states, records.ravel().compress(due.ravel())
        self.oldest_stamp = float(self._oldest.min(initial=np.inf))

    def milestones(self, rows: int) -> list[float]:
        """Times up to infinity, about this many rows apart if the rows came in order of time."""
        pages = max(1, rows // self._pages.rows)
        return [*np.sort(self._oldest[self._oldest < np.inf])[pages::pages].tolist(), math.inf]

    def sweep(self) -> bool:
        """Free the pages of rows that are gone, if there are enough to pay for the work."""
        if 8 * self._unswept <= len(self._index):
            return False
        self._index.keep(lambda rows: self.states[rows] != GONE)
        self._unswept = 0
        self._free_empty_pages()
        return True

    def save(self) -> dict[str, int]:
        """Write the states that changed, and give what the constructor needs as `saved`."""
        self._store_last_page()
        if self._changed.any():
            states = self.states.reshape(len(self._changed), -1)[self._changed]
            self._state_pages.write(self._changed.nonzero()[0].tolist(), states)
            self._changed[:] = False
        return {"next_row": self._next_row, "pages": len(self._used), "waiting": self.waiting}

    def _store_last_page(self) -> None:
        page, filled = divmod(self._next_row, self._pages.rows)
        if filled and not self._last_page_is_stored:
            self._pages.write([page], self._last_page)
        self._last_page_is_stored = True

    def _scan(self, pages: Ints) -> Iterator[tuple[Ints, Records]]:
        if self._next_row // self._pages.rows in pages:
            self._store_last_page()
        return self._pages.scan(pages)

    def _fetch(self, rows: Ints) -> Records:
        """By their numbers in ascending order."""
        first = self._next_row - self._next_row % self._pages.rows
        start, stop = rows.searchsorted([first, self._next_row])
        if start == stop:
            return self._fetch_stored(rows)
        newest = self._last_page.take(rows[start:stop] - first)
        return chain([self._fetch_stored(rows[:start]), newest, self._fetch_stored(rows[stop:])])

    def _fetch_stored(self, rows: Ints) -> Records:
        if not len(rows):
            return np.empty(0, self.dtype)
        if not (held := rows.searchsorted(self._cache.rows)):
            return self._pages.take(rows)
        found = self._cache.take(rows[:held])
        return found if held == len(rows) else chain([found, self._pages.take(rows[held:])])

    def _load(self, waiting: int) -> None:
        assert isinstance(self._pages, Pages)
        for some, states in self._state_pages.scan(np.arange(len(self._changed))):
            self.states.reshape(len(self._changed), -1)[some] = states
        self._changed[:] = False
        self.waiting = int(np.count_nonzero(self.states == WAITING))
        if self.waiting != waiting:
            raise FormatError("the label join is damaged: its tables do not agree")
        self._used[:] = True
        self._free_empty_pages()
        if self._next_row % self._pages.rows:
            self._last_page[:] = self._pages.read([self._next_row // self._pages.rows])
        for some, records in self._pages.scan(self._used.nonzero()[0]):
            rows = self._rows(some)
            live = self.states[rows] != GONE
            self._index.add(records["id"][live], rows[live])
            self._cache.put(rows[live], records.ravel().compress(live.ravel()))
            self._oldest[some] = np.fmin.reduce(records["stamp"], 1, initial=np.inf, where=live)
            self._newest[some] = np.fmax.reduce(records["stamp"], 1, initial=-np.inf, where=live)
        self.oldest_stamp = float(self._oldest.min(initial=np.inf))

    def _rows(self, pages: Ints) -> Ints:
        return pages[:, None] * self._pages.rows + np.arange(self._pages.rows)

    def _free_empty_pages(self) -> None:
        per_page, pages = self._pages.rows, self._used.nonzero()[0]
        states = self.states[: len(self._used) * per_page].reshape(-1, per_page)
        empty = pages[states[pages].max(axis=1) == GONE]
        self._pages.delete(empty.tolist())
        self._used[empty], self._used_pages = False, len(pages) - len(empty)
        if self._next_row % per_page and not self._used[self._next_row // per_page]:
            self._next_row = 0

    def _claim(self, count: int) -> list[int]:
        if not count:
            return []
        self._used_pages += count
        if self._used_pages > len(self._used):
            self._grow(self._used_pages + self._used_pages // 4)
        first = int(self._used.argmin())
        pages = first + (~self._used[first:]).nonzero()[0][:count]
        self._used[pages] = True
        return [*pages.tolist()]

    def _grow(self, pages: int) -> None:
        def padded(array: NDArray[Any], size: int, value: float) -> NDArray[Any]:
            return np.pad(array, (0, size - len(array)), constant_values=value)

        state_pages = -(-pages * self._pages.rows // self._state_pages.rows)
        self.states = padded(self.states, state_pages * self._state_pages.rows, GONE)
        self._changed = padded(self._changed, state_pages, True)
        self._oldest = padded(self._oldest, pages, np.inf)
        self._newest = padded(self._newest, pages, -np.inf)
        self._used = padded(self._used, pages, False)
