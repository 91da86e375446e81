"""Saving windows, drift state, pending labels and source positions together, and resuming."""

import math
import time
from collections.abc import Iterator
from typing import Any, Protocol

from rocstream.logs import log
from rocstream.metrics import Sample
from rocstream.packing import FormatError, pack, unpack, upgraded_tree
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.store import StateError, Store, Tree, damaged, explained

_INTERVAL_S = 5.0
# Saving takes at most this share of the time, however large the state.
_SHARE = 0.005
# For news that should not be undone by a crash, it may take this share.
_HASTENED_SHARE = 0.1


class SavedSettings(Protocol):
    """The settings that are saved with the state, and what a change of them means for it."""

    def describe(self) -> dict[str, Any]:
        """As plain data."""

    def check(self, saved: dict[str, Any], decoded_events_wait: bool) -> None:
        """Raise StateError if the events counted under the saved ones would not mean the same."""

    def change_results(self, saved: dict[str, Any]) -> bool:
        """Whether an input that can be read again should be."""

    def take_up(self, saved: dict[str, Any]) -> set[str | None]:
        """Go on from the saved ones. Returns the fields whose segments cannot be kept."""


class Checkpoints:
    def __init__(self, store: Store, pipeline: Pipeline, settings: SavedSettings) -> None:
        self._store, self._pipeline, self._settings = store, pipeline, settings
        self._positions: dict[str, bytes] = {}
        self._due_at = self._rested_at = 0.0
        self._saved_at_s = self._duration_s = math.nan
        self._failures, self._failing = 0, False

    def restore(self) -> None:
        tree = self._store.load()
        try:
            if tree:
                self._resume(tree)
            else:
                for source in self._pipeline.sources:
                    source.recover()
        except (FormatError, KeyError) as error:
            raise StateError(damaged(self._store.path, error)) from error

    def _resume(self, tree: Tree) -> None:
        pipeline, saved = self._pipeline, unpack("settings", tree["settings"], dict)
        sources, self._positions = pipeline.sources, tree.get("sources", {})
        counted = not math.isnan(saved["last_read_s"])
        if counted:
            self._settings.check(saved, decoded_events_wait=False)
        else:
            # The settings may have been mended since, so whatever can be is read again.
            kept = {source.name for source in sources if source.keeps_deliveries}
            self._positions = {name: self._positions[name] for name in kept & {*self._positions}}
        for source in sources:
            if source.name in self._positions:
                source.resume(unpack("position", self._positions[source.name], lambda it: it))
        if sum(source.recover() for source in sources):
            self._settings.check(saved, decoded_events_wait=True)
        if not counted:
            return
        state = upgraded_tree(tree["monitor"])
        rereadable = not pipeline.joining and all(source.can_start_over() for source in sources)
        if rereadable and self._settings.change_results(saved):
            log.info("the settings have changed, so the input is read again")
            pipeline.repeat_resets(state)
            for source in sources:
                source.start_over()
            return
        pipeline.restore(state, without=self._settings.take_up(saved))
        pipeline.last_read_s = saved["last_read_s"]
        log.info("resumed from %s after %d events", self._store.path, pipeline.events)

    def hasten(self) -> None:
        """Have the next save come as soon as its cost allows."""
        if not self._failing:
            self._due_at = min(self._due_at, self._rested_at)

    def save_if_due(self, now: bool = False) -> None:
        """If saving fails, the service goes on and tries again, unless it joins labels.

        The join's rows are in the transaction that failed, so it must restart from the last save.
        """
        if time.monotonic() < self._due_at and not now:
            return
        try:
            self.save()
        except StateError as error:
            if self._pipeline.joining:
                raise
            if not self._failing:
                log.error("%s The last checkpoint is intact; trying again shortly.", error)
            self._failures, self._failing = self._failures + 1, True
            self._due_at = time.monotonic() + _INTERVAL_S

    def save(self) -> None:
        pipeline = self._pipeline
        # 1. The engine takes in every event that the sources have delivered.
        pipeline.catch_up()
        start, state = time.monotonic(), pipeline.state()
        # 2. The join's rows, the engine and the positions commit as one.
        if pipeline.joining:
            with explained(self._store.path):
                pipeline.joining.save()
        positions = {it.name: pack("position", it.position()) for it in pipeline.sources}
        settings = self._settings.describe() | {"last_read_s": pipeline.last_read_s}
        self._store.save(
            {
                "settings": pack("settings", settings),
                "monitor": state,
                "sources": self._positions | positions,
            }
        )
        # 3. Only then may the sources forget those events.
        for source in pipeline.sources:
            source.saved()
        if self._failing:
            log.info("state is being saved again")
        self._failing, self._saved_at_s = False, time.time()
        self._duration_s = time.monotonic() - start
        self._due_at = time.monotonic() + max(_INTERVAL_S, self._duration_s / _SHARE)
        self._rested_at = time.monotonic() + self._duration_s / _HASTENED_SHARE

    def health(self) -> Iterator[Sample]:
        yield Sample("checkpoint_timestamp_seconds", self._saved_at_s)
        yield Sample("checkpoint_duration_seconds", self._duration_s)
        yield Sample("checkpoint_failures_total", self._failures)
        yield Sample("checkpoint_failing", self._failing)
        yield Sample("state_bytes", self._store.size_bytes())
