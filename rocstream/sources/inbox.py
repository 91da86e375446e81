"""Posted events. Each is on disk before its request is answered, until a checkpoint covers it."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rocstream.batch import Decoded, Rejection, batch_from_state, batch_state
from rocstream.decode.fields import AssumedNegative
from rocstream.eventtime.streams import IDLE_S, Standing
from rocstream.metrics import Sample
from rocstream.packing import pack, unpack
from rocstream.pipeline.source import Delivery, Source
from rocstream.pipeline.store import StateError, damaged, explained, open_database
from rocstream.sources.receipts import Receipt, Receipts

ROUTES = ("/events", "/predictions", "/labels")

PATIENCE_S = 5.0
"""How long a post waits for room in the queue. Some senders never try again."""

# Each delivery has a fixed cost, so posts are gathered until a read times out or this many wait.
_GATHERED_EVENTS = 1000

_SCHEMA = "CREATE TABLE posts (number INTEGER PRIMARY KEY, record BLOB NOT NULL);"


class QueueFullError(Exception):
    """The pipeline is behind. The sender should try again."""


class Post(NamedTuple):
    route: str
    arrival_s: float
    decoded: Decoded
    negative: str | None
    """The label that had been taken for the negative one. A checkpoint may not have it yet."""

    def record(self) -> bytes:
        batch, read, rejections = self.decoded
        events = batch_state(batch), read, rejections
        return pack("post", (self.route, self.arrival_s, *events, self.negative))

    @classmethod
    def from_state(cls, state: list[Any]) -> "Post":
        route, arrival_s, batch, read, rejections, negative = state
        decoded = Decoded(batch_from_state(batch), read, [*map(Rejection._make, rejections)])
        return cls(route, arrival_s, decoded, negative)


class Inbox(Source):
    """Any thread may `put`. It has a database of its own, as it commits between checkpoints."""

    name = "http"
    keeps_deliveries = True

    def __init__(
        self, directory: Path | None, max_events: int, negative: AssumedNegative | None = None
    ) -> None:
        self._negative = negative or AssumedNegative()
        self._path = directory / "inbox.db" if directory else None
        self._db = open_database(self._path, _SCHEMA)
        self._max_events = max_events
        self._queue: list[Post] = []
        self._heard_at = dict.fromkeys(ROUTES, -math.inf)
        self._written = self._taken = self._saving = 0
        self._waiting_events = 0
        self._receipts = Receipts(self._db)
        self._unwritten: list[tuple[Post, Receipt | None, Future[Receipt | None]]] = []
        self._room, self._disk_lock = threading.Condition(), threading.Lock()

    def recover(self) -> int:
        """Queue the posts that were answered after the last checkpoint, and say how many."""
        self._written = self._taken
        with explained(self._path):
            rows = self._db.execute(
                "SELECT number, CAST(record AS BLOB) FROM posts WHERE number > ? ORDER BY number",
                (self._taken,),
            )
            for number, record in rows:
                if number != self._written + 1:
                    raise StateError(damaged(self._path, "it does not follow on from state.db"))
                post = unpack("post", record, Post.from_state)
                self._negative.label = self._negative.label or post.negative
                self._written += 1
                self._waiting_events += post.decoded.read
                self._queue.append(post)
        return self._written - self._taken

    def put(self, route: str, decoded: Decoded, receipt: Receipt | None = None) -> Receipt | None:
        """Return once the events are safe on disk. On an error none of them will be counted.

        If a receipt with this key was given before, that is returned, and nothing is taken.
        """
        outcome = Future[Receipt | None]()
        with self._room:
            if not self._room.wait_for(lambda: self._waiting_events < self._max_events, PATIENCE_S):
                raise QueueFullError
            self._waiting_events += decoded.read
            post = Post(route, time.time(), decoded, self._negative.label)
            self._unwritten.append((post, receipt, outcome))
        with self._disk_lock:
            if not outcome.done():
                self._write()
        return outcome.result()

    def _write(self) -> None:
        """One commit serves every request that came while the last one was being written."""
        with self._room:
            waiting, self._unwritten = self._unwritten, []
        posts, receipts, outcomes = zip(*waiting, strict=True)
        try:
            with explained(self._path), self._db:
                self._db.execute("BEGIN")
                earlier = [receipt and self._receipts.earlier(receipt) for receipt in receipts]
                new = [post for post, repeat in zip(posts, earlier, strict=True) if not repeat]
                rows = enumerate(map(Post.record, new), self._written + 1)
                self._db.executemany("INSERT INTO posts VALUES (?, ?)", rows)
        except Exception as error:  # raised in the thread of each request
            self._release(posts)
            for outcome in outcomes:
                outcome.set_exception(error)
            return
        self._written += len(new)
        with self._room:
            self._queue += new
            if self._has_gathered():
                self._room.notify_all()
        for post, repeat, outcome in zip(posts, earlier, outcomes, strict=True):
            if repeat:
                self._release([post])
            outcome.set_result(repeat)

    def _release(self, posts: Iterable[Post]) -> None:
        with self._room:
            self._waiting_events -= sum(post.decoded.read for post in posts)
            self._room.notify_all()

    def _has_gathered(self) -> bool:
        return bool(self._queue) and self._waiting_events >= min(_GATHERED_EVENTS, self._max_events)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        with self._room:
            self._room.wait_for(self._has_gathered, timeout_s)
            posts, self._queue = self._queue[:_GATHERED_EVENTS], self._queue[_GATHERED_EVENTS:]
        if not posts:
            return None
        now = time.monotonic()
        for route, *_ in posts:
            if route != "/events" and now - self._heard_at[route] > IDLE_S:
                # When one side of the join wakes, the other gets time to start sending too.
                self._heard_at["/labels" if route == "/predictions" else "/predictions"] = now
            self._heard_at[route] = now
        self._taken += len(posts)
        self._release(posts)
        return [_delivery([*alike]) for _, alike in groupby(posts, _kind)]

    def standings(self) -> list[Standing]:
        now = time.monotonic()
        return [Standing(route, now - at > IDLE_S) for route, at in self._heard_at.items()]

    def position(self) -> Any:
        self._saving = self._taken
        used = [route for route, at in self._heard_at.items() if at > -math.inf]
        return {"taken": self._taken, "streams": used}

    def resume(self, position: Any) -> None:
        self._taken = position["taken"]
        # The senders get time to come back before the others go on without them.
        self._heard_at |= dict.fromkeys(position["streams"], time.monotonic())

    def can_start_over(self) -> bool:
        return not self._taken

    def saved(self) -> None:
        with self._disk_lock, explained(self._path):
            self._db.execute("DELETE FROM posts WHERE number <= ?", (self._saving,))

    def health(self) -> Iterator[Sample]:
        yield Sample("input_queue_events", self._waiting_events)

    def close(self) -> None:
        with self._disk_lock:
            self._db.close()


def _kind(post: Post) -> object:
    """Posts of one kind mean the same together as apart. Some are of a kind of their own."""
    batch, read, rejections = post.decoded
    undated = read if batch.time is None else np.count_nonzero(np.isnan(batch.time))
    if rejections or 0 < undated < read or read >= _GATHERED_EVENTS:
        return object()
    return post.route, bool(undated)


def _delivery(posts: list[Post]) -> Delivery:
    decoded = Decoded.concatenate([post.decoded for post in posts])
    arrivals = np.repeat([it.arrival_s for it in posts], [len(it.decoded.batch) for it in posts])
    return Delivery(decoded, posts[0].route, arrivals, lambda row: f"event {row + 1} of a POST")
