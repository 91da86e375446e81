"""Each challenger against the champion: paired where they scored the same events."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rocstream.arrays import scramble
from rocstream.batch import NO_LABEL, Batch, Role, Rows, within
from rocstream.monitor.settings import MonitorSettings
from rocstream.scores.comparison import compare_unpaired
from rocstream.scores.inputs import Events
from rocstream.snapshot import ComparisonResult, SeriesResult
from rocstream.windows.paired import PairedWindows


class Contests:
    """The champion is the configured model; else the first score of an event, or the first name."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._pairs: dict[tuple[str, str], PairedWindows] = {}
        self._results: dict[tuple[SeriesResult, SeriesResult], ComparisonResult] = {}

    def add(self, batch: Batch, rows: Rows, models: Mapping[str, int], now: float) -> None:
        """Take in rows that may carry the scores of these models, each with its row of scores."""
        if len(models) < 2:
            return
        assert batch.time is not None and batch.row is not None
        champion = min(models, key=lambda model: model != self._settings.champion)
        first = models[champion]
        usable = (batch.label[rows] != NO_LABEL) & ~np.isnan(batch.scores[first][rows])
        if batch.role is not None:
            usable &= batch.role[rows] <= Role.PAIR
        for model, column in models.items():
            shared = (usable & ~np.isnan(batch.scores[column][rows])).nonzero()[0]
            if column == first or not len(shared):
                continue
            both = within(rows, shared)
            weight = None if batch.weight is None else batch.weight[both]
            own = Events(batch.label[both] == 1, batch.scores[column][both], weight)
            rival = own._replace(y_score=batch.scores[first][both])
            keys = scramble(batch.row[both].view(np.uint64))
            self._pair(model, champion).add(own, rival, keys, batch.time[both], now)

    def _pair(self, model: str, champion: str) -> PairedWindows:
        if (model, champion) not in self._pairs:
            # A pair from before the champion changed would never be fed again.
            self._pairs = {
                own: p for own, p in self._pairs.items() if own[0] not in (model, champion)
            }
            settings = self._settings
            pair = PairedWindows(settings.windows, settings.budget, settings.max_bins)
            self._pairs[model, champion] = pair
        return self._pairs[model, champion]

    def drop(self, model: str) -> None:
        self._pairs = {names: pair for names, pair in self._pairs.items() if model not in names}

    def results(
        self, series: Sequence[SeriesResult], ends: Mapping[str, float]
    ) -> tuple[ComparisonResult, ...]:
        models = {result.key.model: result for result in series if not any(result.key[1:])}
        if len(models) < 2:
            return ()
        overall = self._settings.champion or next(iter(models))
        rivals = dict.fromkeys(models, overall) | dict(self._pairs.keys())
        contests = [
            (models[model], models[rival])
            for model, rival in rivals.items()
            if rival in models and model not in (rival, self._settings.champion)
        ]
        self._results = {
            contest: self._results.get(contest)
            or self._result(*contest, ends[contest[0].key.model])
            for contest in contests
        }
        return tuple(self._results.values())

    def _result(self, own: SeriesResult, rival: SeriesResult, now: float) -> ComparisonResult:
        pair = self._pairs.get((own.key.model, rival.key.model))
        windows = {
            window.name: pair.compare(window, now)
            if pair
            else compare_unpaired(own.windows[window.name], rival.windows[window.name])
            for window in self._settings.windows
        }
        return ComparisonResult(own.key.model, rival.key.model, windows)

    def state(self) -> dict[str, Any]:
        return {json.dumps(names): pair.state() for names, pair in self._pairs.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for names, pair in state.items():
            self._pair(*json.loads(names)).restore(pair)
