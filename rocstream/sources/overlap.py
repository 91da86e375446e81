"""Telling parts that hold events which were counted already, as after a compaction.

A few runs of events from each reading are remembered by their hashes. Such a run is known again in
any format and at any place in a new part, if the part keeps the events' order or has their times.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rocstream.arrays import Keys, scramble
from rocstream.batch import Batch, Decoded
from rocstream.eventtime.times import is_ascending
from rocstream.pipeline.store import StateError
from rocstream.sources.marks import Mark
from rocstream.sources.spans import Span

# So many different events do not come again in one order by chance.
_RUN_EVENTS = 12
_RUNS_FOR_A_PART = 8
# A writer that sends a few rows twice is no reason to stop.
_TELLING_RUNS = 3
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Overlap:
    """Watches one reading of some spans."""

    def __init__(self, marks: Mapping[str, Mark], spans: Sequence[Span]) -> None:
        new_parts = any(not span.start for span in spans)
        self._parts = {run: name for name, mark in marks.items() if new_parts for run in mark.runs}
        self._known = np.sort(np.fromiter(self._parts, np.uint64))
        self._needy = [span.name for span in spans if not marks.get(span.name, Mark()).runs]
        self._found: set[int] = set()
        self._sample = np.empty(0, np.uint64)

    def watch(self, events: Iterator[Decoded]) -> Iterator[Decoded]:
        """Raises StateError at events that have been counted."""
        for decoded in events:
            batch = decoded.batch
            if len(batch) >= _RUN_EVENTS and (self._needy or self._parts):
                self._see(hashes := _hashes(batch))
                if batch.time is not None and not is_ascending(batch.time):
                    self._see(hashes[batch.time.argsort()])
            yield decoded

    def _see(self, events: Keys) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(events, _RUN_EVENTS)
        runs = windows[:, 0].copy()
        for place in range(1, _RUN_EVENTS):
            runs *= _MIXER
            runs += windows[:, place]
        # The sample is the runs with the lowest hashes, so no higher one need be looked up.
        low = runs[runs <= self._known[-1]] if self._parts else runs[:0]
        self._found.update(low[np.isin(low, self._known)].tolist())
        if len(self._found) >= _TELLING_RUNS:
            raise StateError(
                "new parts hold events that were counted already, with "
                f"{self._parts[min(self._found)]}, as happens when parts are compacted or written "
                "again. Move the new parts away, or use another --state-dir, or --no-state"
            )
        wanted = _RUNS_FOR_A_PART * len(self._needy)
        chosen = runs.argpartition(min(wanted, len(runs) - 1))[:wanted]
        varied = np.diff(np.sort(windows[chosen])).all(axis=1)
        self._sample = np.union1d(self._sample, runs[chosen[varied]])[:wanted]

    def remembered(self, marks: dict[str, Mark]) -> dict[str, Mark]:
        """The marks, among which the sample has been shared out."""
        shares = np.array_split(self._sample, len(self._needy)) if self._needy else []
        return marks | {
            name: marks[name]._replace(runs=share.tolist())
            for name, share in zip(self._needy, shares, strict=True)
        }


def _hashes(batch: Batch) -> Keys:
    """A label counts only where it comes apart from its score, and may correct an earlier one."""
    hashes: Keys = (batch.label * np.isnan(batch.scores[0])).astype(np.uint64)
    for column in *batch.scores[:4], batch.time, batch.id:
        if column is not None:
            hashes = scramble(hashes ^ column.view(np.uint64))
    return hashes
