"""When ``serve`` takes a snapshot, and what requests are answered from.

A model's own results are cheap, and are taken at least once a second. Those of its segments cost
a millisecond or so each. They come with every snapshot for as long as that takes little of the
time, and otherwise just before the next scrape is expected.
"""

import math
import threading
import time
from dataclasses import replace

from rocstream.commands.running import BUILD_INFO
from rocstream.outputs.exposition import Exposition, exposition
from rocstream.outputs.report import Report
from rocstream.pipeline.checkpoints import Checkpoints
from rocstream.pipeline.loop import Pipeline
from rocstream.snapshot import Snapshot

_SOONEST_S, _LATEST_S = 0.25, 1.0
# Snapshots that nobody has asked for take this share of a core, of which so much can be saved up.
_UNASKED_SHARE, _SAVED_UP_S = 0.005, 3.0
# While the page is open, they take this share.
_WATCHED_SHARE, _WATCHED_S = 0.02, 5.0
# Segments take at most this share, however often they are asked for or a backlog changes them.
_MOST_SHARE = 0.15
# With no scrapes, segments and drift are still brought up to date this often.
_UNSCRAPED_S = 30.0
_BACKLOG_EVENTS_PER_S = 50_000


class Publisher:
    """The pipeline's thread calls `publish` and `publish_if_due`. Any thread calls the rest."""

    def __init__(self, pipeline: Pipeline, checkpoints: Checkpoints, blank: Report) -> None:
        self.report = blank
        self.not_ready: str | None = None
        self._pipeline, self._checkpoints = pipeline, checkpoints
        self._gauges = self.report.snapshot, b""
        self._renderer, self._rendering = Exposition(), threading.Lock()
        self._rendered: tuple[Snapshot | None, tuple[bytes, ...]] = None, ()
        self._rendering_whole = False
        self._credit_s = _SAVED_UP_S
        self._published_at = self._changed_at = time.monotonic()
        self._cost_s = 0.0
        # When segments were last computed, and what that cost.
        self._whole_at, self._whole_cost_s = -math.inf, 0.0
        self._scrapes = -math.inf, -math.inf
        self._watched_at = -math.inf
        self._wanted, self._served = threading.Event(), threading.Condition()
        self.publish()

    def scrape(self) -> bytes:
        if (now := time.monotonic()) - self._scrapes[1] > _LATEST_S:
            self._scrapes = self._scrapes[1], now
        else:
            self._wanted.set()
        with self._rendering:
            snapshot, health = self._gauges
            # A scrape does not wait for the next snapshot's segments.
            parts = self._rendered[1] if self._rendering_whole else self._render(snapshot)
        return b"".join((*parts, health))

    def watched_report(self) -> Report:
        self._watched_at = time.monotonic()
        return self.report

    def fresh_report(self) -> Report:
        """It waits a little for the segments to be brought up to date."""
        with self._served:
            self._wanted.set()
            self._served.wait(timeout=5)
        return self.report

    def _render(self, snapshot: Snapshot) -> tuple[bytes, ...]:
        if self._rendered[0] is not snapshot:
            self._rendered = snapshot, self._renderer.parts(snapshot)
        return self._rendered[1]

    def publish_if_due(self, busy: bool) -> None:
        now, pipeline = time.monotonic(), self._pipeline
        since_s, events = now - self._published_at, pipeline.events - self.report.snapshot.events
        self._changed_at = now if busy else self._changed_at
        if since_s < min(max(_SOONEST_S, self._cost_s / _UNASKED_SHARE), _LATEST_S):
            return
        # A pipe or a client does not say that it has a backlog, but its rate does.
        flooded = events > _BACKLOG_EVENTS_PER_S * since_s
        behind = flooded or any(source.behind for source in pipeline.sources)
        rested = now - self._whole_at >= self._whole_cost_s / _MOST_SHARE
        if behind and now - self._changed_at < _SOONEST_S:
            self.publish(segments=rested and self._segments_are_asked_for(now))
        else:
            self.publish(self._credit_s > 0 or (rested and self._segments_are_asked_for(now)))

    def _segments_are_asked_for(self, now: float) -> bool:
        before, last = self._scrapes
        interval_s = min(last - before, _UNSCRAPED_S) if before > -math.inf else 0.0
        scrape_is_near = now >= last + interval_s - 2 * self._whole_cost_s - 2 * _LATEST_S
        has_ended = now - self._changed_at > 2 + 10 * self._whole_cost_s
        return (
            self._wanted.is_set()
            or (self._whole_at < last and scrape_is_near)
            or (self._whole_at < self._changed_at and has_ended)
            or now - self._whole_at > _UNSCRAPED_S
        )

    def publish(self, segments: bool = True) -> None:
        pipeline, start_s = self._pipeline, time.thread_time()
        problems = (source.not_ready() for source in pipeline.sources)
        not_ready = next(filter(None, problems), None)
        # Whoever sees the service turn ready must find all of its results.
        if segments := segments or (not not_ready and bool(self.not_ready)):
            self._wanted.clear()
        snapshot = pipeline.snapshot(segments)
        if snapshot == self.report.snapshot:
            snapshot = self.report.snapshot
        health = exposition((BUILD_INFO, *pipeline.health(), *self._checkpoints.health()))
        if _open_slots(snapshot) != _open_slots(self.report.snapshot):
            # After a crash the alert would otherwise end and come again, and so page twice.
            self._checkpoints.hasten()
        if segments:
            with self._rendering:
                self._render(self.report.snapshot)
                self._rendering_whole = True
            parts = self._renderer.parts(snapshot)
        # A scrape must get the results and the health of one moment.
        with self._rendering:
            self._gauges, self._rendering_whole = (snapshot, health), False
            if segments:
                self._rendered = snapshot, parts
        self.report = replace(self.report, snapshot=snapshot, join=pipeline.join_stats())
        self.not_ready = not_ready
        now, cost_s = time.monotonic(), time.thread_time() - start_s
        share = _WATCHED_SHARE if now - self._watched_at < _WATCHED_S else _UNASKED_SHARE
        earned_s = (now - self._published_at) * share
        self._credit_s = min(
            max(self._credit_s + earned_s - cost_s, -self._whole_cost_s), _SAVED_UP_S
        )
        self._published_at = now
        if not segments:
            self._cost_s = cost_s
            return
        self._whole_at, self._whole_cost_s = now, cost_s
        with self._served:
            self._served.notify_all()


def _open_slots(snapshot: Snapshot) -> set[tuple[str, int]]:
    return {(it.model, it.slot) for it in snapshot.incidents if it.ended is None}
