"""Each challenger against the champion: paired where they scored the same events."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from operator import getitem
from typing import Any

import numpy as np

from rocstream.arrays import scramble
from rocstream.batch import NO_LABEL, Batch, Role, Rows, within
from rocstream.monitor.rivals import champions
from rocstream.monitor.settings import WHOLE_STREAM, MonitorSettings
from rocstream.scores.bins import merge
from rocstream.scores.comparison import Comparison, compare_unpaired
from rocstream.scores.inputs import Events
from rocstream.scores.reads import FrozenScores
from rocstream.snapshot import ComparisonResult, SeriesResult
from rocstream.windows.history import Period
from rocstream.windows.paired import PairedWindows


class Contests:
    """The champion is the configured model, or else the first of a group of rivals."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._pairs: dict[tuple[str, str], PairedWindows] = {}
        self._results: dict[tuple[SeriesResult, SeriesResult], ComparisonResult] = {}

    def add(self, batch: Batch, rows: Rows, models: Mapping[str, int], now: float) -> None:
        """Take in rows that may carry the scores of these models, each with its row of scores."""
        assert batch.time is not None and batch.row is not None
        # Scores may come in another order after a restart, so a reigning champion stays.
        reigning = {champion for _, champion in self._pairs}
        champion = min(models, key=lambda it: (it != self._settings.champion, it not in reigning))
        first = models[champion]
        usable = (batch.label[rows] != NO_LABEL) & ~np.isnan(batch.scores[first][rows])
        # A plain event counts here as a pair from the join does.
        roles = None if batch.role is None else np.maximum(batch.role[rows], Role.PAIR)
        for model, column in models.items():
            shared = usable & ~np.isnan(batch.scores[column][rows])
            for role in (Role.PAIR, Role.CORRECTION, Role.WITHDRAWAL)[: 1 if roles is None else 3]:
                both = within(
                    rows, (shared if roles is None else shared & (roles == role)).nonzero()[0]
                )
                if column == first or not len(times := batch.time[both]):
                    continue
                weight = None if batch.weight is None else batch.weight[both]
                a = Events(batch.label[both] == 1, batch.scores[column][both], weight)
                b = a._replace(y_score=batch.scores[first][both])
                pair = self._pair(model, champion)
                if role == Role.WITHDRAWAL:
                    pair.take_back(a, b, times, now)
                else:
                    keys = scramble(batch.row[both].view(np.uint64))
                    pair.add(a, b, keys, times, now, counted=role == Role.PAIR)

    def _pair(self, model: str, champion: str) -> PairedWindows:
        if (model, champion) not in self._pairs:
            # A pair from before the champion changed would never be fed again.
            self._pairs = {
                names: pair
                for names, pair in self._pairs.items()
                if names[0] not in (model, champion)
            }
            settings = self._settings
            windows = (*settings.windows, WHOLE_STREAM)  # for the verdict
            self._pairs[model, champion] = PairedWindows(
                windows, settings.budget, settings.max_bins
            )
        return self._pairs[model, champion]

    def drop(self, model: str) -> None:
        self._pairs = {names: pair for names, pair in self._pairs.items() if model not in names}

    def results(
        self, series: Sequence[SeriesResult], ends: Mapping[str, float]
    ) -> tuple[ComparisonResult, ...]:
        """`series` are in the order first seen, and `ends` says where each model's windows end."""
        models = {result.key.model: result for result in series if not any(result.key[1:])}
        if len(models) < 2:
            return ()
        chosen = self._settings.champion
        paired = {a: b for a, b in self._pairs if b in models and a != chosen}
        rivals = champions({it: models[it] for it in models if it not in paired}, chosen) | paired
        contests = [(models[model], models[rivals[model]]) for model in models if model in rivals]
        self._results = {
            contest: self._results.get(contest)
            or self._result(*contest, ends[contest[0].key.model])
            for contest in contests
        }
        return tuple(self._results.values())

    def _result(self, model: SeriesResult, champion: SeriesResult, now: float) -> ComparisonResult:
        pair = self._pairs.get((model.key.model, champion.key.model))
        windows = {
            window.name: pair.compare(window, now)
            if pair
            else compare_unpaired(model.windows[window.name], champion.windows[window.name])
            for window in self._settings.windows
        }
        # A window that slides makes new tests for ever, so no verdict can rest on one.
        if pair and WHOLE_STREAM.name not in windows:
            windows[WHOLE_STREAM.name] = pair.compare(WHOLE_STREAM, now)
        judge = partial(_while_both_served, model, champion)
        if WHOLE_STREAM.name in windows:
            judge = partial(getitem, windows, WHOLE_STREAM.name)
        shown = {window.name: windows[window.name] for window in self._settings.windows}
        return ComparisonResult(model.key.model, champion.key.model, shown, judge)

    def state(self) -> dict[str, Any]:
        return {json.dumps(names): pair.state() for names, pair in self._pairs.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for names, pair in state.items():
            self._pair(*json.loads(names)).restore(pair)


def _while_both_served(model: SeriesResult, champion: SeriesResult) -> Comparison:
    """Quality wanders, so a newcomer is not compared with the champion's earlier life.

    Models that never served together are compared over all that each has seen.
    """
    histories: list[Sequence[Period]] = [model.timeline, champion.timeline]
    if all(histories) and model.timed and champion.timed:
        start = max(periods[0].start for periods in histories)
        end = min(periods[-1].end for periods in histories)
        # One period can span a handover, so the histories may overlap though the events do not.
        pairs = (model, champion), (champion, model)
        if start < end and all(a.first_event_time < b.last_event_time for a, b in pairs):
            histories = [
                [it for it in past if it.end > start and it.start < end] for past in histories
            ]
    a, b = (FrozenScores(merge([period.bins for period in periods])) for periods in histories)
    return compare_unpaired(a, b)
