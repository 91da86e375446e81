"""Saving windows, drift state, pending labels and source positions together, and resuming."""

import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from rocstream.commands.fields import event_fields
from rocstream.commands.options import OPTIONS, Settings, flag
from rocstream.metrics import Sample
from rocstream.packing import FormatError, pack, unpack
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.store import StateError, Store, Tree, damaged, explained
from rocstream.sources.inbox import Inbox

log = logging.getLogger("rocstream")

_INTERVAL_S = 5.0
# Saving takes at most this share of the time, however large the state.
_SHARE = 0.05
# Events counted under other values of these would not mean the same.
_FIXED = ("label", "pos_label", "classes", "time", "model", "weight", "id", "no_label_is_negative")
# These change results too, and a file is read again under them. A stream can only go on.
_RECOUNTED = (
    *("time_format", "decimal", "max_future", "threshold", "champion", "max_series", "max_bins"),
    *("reference", "unlabelled", "no_drift", *(name for name in OPTIONS if "drift_" in name)),
)


class Checkpoints:
    def __init__(self, store: Store, pipeline: Pipeline, settings: Settings) -> None:
        self._store, self._pipeline, self._settings = store, pipeline, settings
        self._sources: dict[str, bytes] = {}
        self._due_at = 0.0
        self._saved_at_s = self._duration_s = math.nan
        self._failures, self._failing = 0, False

    def restore(self, inbox: Inbox | None) -> None:
        tree = self._store.load()
        try:
            if tree:
                self._resume(tree, inbox)
            elif inbox:
                inbox.recover()
        except (FormatError, KeyError) as error:
            raise StateError(damaged(self._store.path, error)) from error

    def _resume(self, tree: Tree, inbox: Inbox | None) -> None:
        saved = unpack("settings", tree["settings"], dict)
        now = unpack("settings", pack("settings", self._describe()), dict)
        sources, self._sources = self._pipeline.sources, tree.get("sources", {})
        counted = not math.isnan(saved["last_read_s"])
        if counted:
            self._check(saved, now)
        else:  # the settings may have been mended since, so whatever can be is read again
            self._sources = {name: own for name, own in self._sources.items() if name == Inbox.name}
        for source in sources:
            if source.name in self._sources:
                source.resume(unpack("position", self._sources[source.name], lambda own: own))
        reshaped = [name for name in ("score", "by") if saved[name] != now[name]]
        if queued := inbox and inbox.recover():
            self._check(saved, now)
        if queued and reshaped:
            raise StateError(
                f"{self._store.directory} holds posted events that were read with another "
                f"{flag(reshaped[0])}; run once with {saved[reshaped[0]]}, so that they are counted"
            )
        if not counted:
            return
        was, wanted = ({key: name for name, key in own["windows"]} for own in (saved, now))
        rereadable = not self._settings.id and all(own.can_start_over() for own in sources)
        if rereadable and (reshaped or wanted.keys() - was.keys() or saved["rest"] != now["rest"]):
            log.info("the settings have changed, so the input is read again")
            for source in sources:
                source.start_over()
            return
        self._pipeline.engine.restore(tree["monitor"], segments="by" not in reshaped)
        self._pipeline.last_read_s = saved["last_read_s"]
        if "by" in reshaped:
            log.warning("--by has changed, so segments start afresh; models keep their windows")
        for key in was.keys() - wanted.keys():
            log.warning("the window %s is no longer asked for, and is dropped", was[key])
        log.info("resumed from %s after %d events", self._store.path, self._pipeline.engine.events)

    def _describe(self) -> dict[str, Any]:
        settings = self._settings
        return {name: getattr(settings, name) for name in (*_FIXED, "by")} | {
            "score": event_fields(settings).scores,
            "input": _input(settings),
            "windows": [(window.name, window.key) for window in settings.monitor().windows],
            "rest": {name: str(getattr(settings, name)) for name in _RECOUNTED},
            "last_read_s": self._pipeline.last_read_s,
        }

    def _check(self, saved: dict[str, Any], now: dict[str, Any]) -> None:
        changed = [name for name in (*_FIXED, "input") if saved[name] != now[name]]
        # Models may come and go, unless the join or the classes rely on each score's place.
        in_place = self._settings.id or self._settings.classes
        if saved["score"] != now["score"] if in_place else not {*saved["score"]} & {*now["score"]}:
            changed.append("score")
        if changed:
            differences = "; ".join(
                f"{'the input' if name == 'input' else flag(name)} was {saved[name]!r} "
                f"and is now {now[name]!r}"
                for name in changed
            )
            raise StateError(
                f"the settings contradict the state saved in {self._store.directory}: "
                f"{differences}. Go back to those settings, or use another --state-dir"
            )

    def save_if_due(self, now: bool = False) -> None:
        """If saving fails, the service goes on and tries again, unless it joins labels.

        The join's rows are in the transaction that failed, so it must restart from the last save.
        """
        if time.monotonic() < self._due_at and not now:
            return
        try:
            self.save()
        except StateError as error:
            if self._settings.id:
                raise
            if not self._failing:
                log.error("%s The last checkpoint is intact; trying again shortly.", error)
            self._failures, self._failing = self._failures + 1, True
            self._due_at = time.monotonic() + _INTERVAL_S

    def save(self) -> None:
        pipeline = self._pipeline
        # 1. The monitor takes in every event that the sources have handed over.
        pipeline.engine.flush()
        start = time.monotonic()
        # 2. The join's rows, the monitor and the positions commit as one.
        with explained(self._store.path):
            pipeline.save_join()
        positions = {own.name: pack("position", own.position()) for own in pipeline.sources}
        self._store.save(
            {
                "settings": pack("settings", self._describe()),
                "monitor": pipeline.engine.state(),
                "sources": self._sources | positions,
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

    def health(self) -> Iterator[Sample]:
        yield Sample("checkpoint_timestamp_seconds", self._saved_at_s)
        yield Sample("checkpoint_duration_seconds", self._duration_s)
        yield Sample("checkpoint_failures_total", self._failures)
        yield Sample("checkpoint_failing", self._failing)
        yield Sample("state_bytes", self._store.size_bytes())


def _input(settings: Settings) -> str:
    """Summaries hold the events of a topic over again, and a file may too."""
    return "summaries" if settings.summary_topic else "Kafka" if settings.kafka else "local"
