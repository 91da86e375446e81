"""The results for a whole file, or for a service at one moment, and their JSON form."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from rocstream.eventtime.times import iso_time
from rocstream.join import JoinStats
from rocstream.metrics import COMPARISON, CORE, DETAIL, MULTICLASS, Reading
from rocstream.monitor.periods import PeriodResult, ReferenceResult
from rocstream.monitor.requirements import Outcome
from rocstream.outputs.advice import advice
from rocstream.outputs.subjects import Subject, models_of
from rocstream.scores.comparison import Comparison
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import ComparisonResult, SeriesKey, SeriesResult, Snapshot

Result = TypeVar("Result")


@dataclass(frozen=True)
class Report:
    title: str
    snapshot: Snapshot
    """Its first window is the main one. For a file, that is the whole of it."""
    join: JoinStats | None = None
    sorted_by_time: bool = False
    """Whether the events were put in order of time first, so that rows count in that order."""
    model_field: str = "model"
    """The field of the events that names their model."""
    period: str | None = None
    """The length of each of the `periods`, such as ``week``."""
    periods: Mapping[SeriesKey, Sequence[PeriodResult]] = field(default_factory=dict)
    against_reference: Mapping[SeriesKey, ReferenceResult] = field(default_factory=dict)
    requirements: Sequence[Outcome] = ()

    def json(self) -> str:
        return json.dumps(self.data(), indent=2, allow_nan=False)

    def data(self) -> dict[str, Any]:
        """The JSON as plain data. Values go by the gauges' names, and are None if undefined."""
        snapshot = self.snapshot
        data = {
            "incidents": [_with_iso_times(asdict(incident)) for incident in snapshot.incidents],
            "events": snapshot.events,
            "rejected": snapshot.rejected,
            "overflow": snapshot.overflow,
            "misdated": snapshot.misdated,
            "window": next(iter(snapshot.windows), None),
            "sorted_by_time": self.sorted_by_time,
            "series": [
                self._subject(subject, model.whole.series[0])
                for model in models_of(snapshot).values()
                for subject in (model.whole, *model.segments)
            ],
            "comparisons": [*map(_comparison, snapshot.comparisons)],
            "requirements": [outcome._asdict() for outcome in self.requirements],
            "join": self.join and asdict(self.join),
        }
        return {name: _defined(value) for name, value in data.items()}

    def _subject(self, subject: Subject, model: SeriesResult) -> dict[str, Any]:
        """`model` is the whole model's series."""
        scores = main_window(subject.windows)
        each = [self._series(series, model) for series in subject.series]
        if not isinstance(scores, ClassReads):
            return each[0]
        return self._results(subject.key, subject.windows, MULTICLASS) | {
            "positives": None,
            "left_out": scores.left_out,
            "advice": advice(scores, model),
            "drift": [
                episode | {"class": one["class"]} for one in each for episode in one["drift"]
            ],
            "classes": each,
        }

    def _series(self, series: SeriesResult, model: SeriesResult) -> dict[str, Any]:
        kinds, episodes = (series.drift.kinds, series.drift.episodes) if series.drift else ({}, ())
        is_class = series.key.class_name is not None
        return self._results(series.key, series.windows, CORE | DETAIL) | {
            "advice": [] if is_class else advice(main_window(series.windows), model),
            "drift": [_with_iso_times(asdict(episode)) for episode in episodes],
            "drift_state": {kind: status.state for kind, status in kinds.items()},
            "usual": {kind: status.usual for kind, status in kinds.items()},
        }

    def _results(
        self, key: SeriesKey, windows: Mapping[str, Any], readings: dict[str, Reading]
    ) -> dict[str, Any]:
        data: dict[str, Any] = {"model": key.model, "field": key.field, "segment": key.segment}
        if key.class_name is not None:
            data["class"] = key.class_name
        data |= _values(windows, readings)
        if self.period:
            data["periods"] = [
                {"start": iso_time(start)} | _read(scores, readings) | _change(change)
                for start, scores, change in self.periods.get(key, ())
            ]
        if reference := self.against_reference.get(key):
            data["reference"] = _read(reference.scores, readings) | _change(reference.change)
        return data


def main_window(windows: Mapping[str, Result]) -> Result:
    return next(iter(windows.values()))


def _with_iso_times(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: iso_time(value) if name.endswith("_time") and value is not None else value
        for name, value in fields.items()
    }


def _values(windows: Mapping[str, Any], readings: dict[str, Reading]) -> dict[str, Any]:
    """The main window's values, with those of the other windows under ``windows``."""
    values = {window: _read(result, readings) for window, result in windows.items()}
    return values.pop(next(iter(values))) | {"windows": values}


def _read(result: object, readings: dict[str, Reading]) -> dict[str, Any]:
    return {name.removeprefix("window_"): gauge.read(result) for name, gauge in readings.items()}


def _change(change: Comparison | None) -> dict[str, Any]:
    return dict.fromkeys(COMPARISON) if change is None else _read(change, COMPARISON)


def _comparison(result: ComparisonResult) -> dict[str, Any]:
    main, overall = main_window(result.windows), result.overall
    return {
        "model": result.model,
        "champion": result.champion,
        "verdict": overall.verdict if overall else "undecided",
        "sequential_interval": overall and overall.sequential_interval,
        "paired": main.paired,
        "z": main.z,
    } | _values(result.windows, COMPARISON)


def _defined(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _defined(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_defined(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
