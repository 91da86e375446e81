"""The results for a whole file, or for a service at one moment, and their JSON form."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from rocstream.drift.results import Episode, Incident
from rocstream.eventtime.times import iso_time
from rocstream.join import JoinStats
from rocstream.metrics import COMPARISON, CORE, DETAIL, MULTICLASS, Reading
from rocstream.outputs.advice import advice
from rocstream.snapshot import ComparisonResult, MulticlassResult, SeriesResult, Snapshot

Result = TypeVar("Result")


@dataclass(frozen=True)
class Report:
    title: str
    snapshot: Snapshot
    """Its first window is the main one. For a file, that is the whole of it."""
    join: JoinStats | None = None
    sorted_by_time: bool = False
    """Whether the events were put in order of time first, so that rows count in that order."""

    def json(self) -> str:
        return json.dumps(self.data(), indent=2, allow_nan=False)

    def data(self) -> dict[str, Any]:
        """The JSON as plain data. Values go by the gauges' names, and are None if undefined."""
        snapshot = self.snapshot
        data = {
            "incidents": [*map(_incident, snapshot.incidents)],
            "events": snapshot.events,
            "rejected": snapshot.rejected,
            "overflow": snapshot.overflow,
            "misdated": snapshot.misdated,
            "window": next(iter(snapshot.windows), None),
            "sorted_by_time": self.sorted_by_time,
            "series": [*map(_multiclass, snapshot.multiclass)] or [*map(_series, snapshot.series)],
            "comparisons": [*map(_comparison, snapshot.comparisons)],
            "join": self.join and asdict(self.join),
        }
        return {name: _defined(value) for name, value in data.items()}


def main_window(windows: Mapping[str, Result]) -> Result:
    return next(iter(windows.values()))


def _incident(incident: Incident) -> dict[str, Any]:
    return _with_iso_times(asdict(incident))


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


def _series(series: SeriesResult) -> dict[str, Any]:
    key, drift = series.key, series.drift
    kinds = drift.kinds if drift else {}
    return {
        "model": key.model,
        "field": key.field,
        "segment": key.segment,
        **({} if key.class_name is None else {"class": key.class_name}),
        **_values(series.windows, CORE | DETAIL),
        "advice": advice(main_window(series.windows)),
        "drift": [_episode(episode) for episode in drift.episodes] if drift else [],
        "drift_state": {kind: status.state for kind, status in kinds.items()},
        "usual": {kind: status.usual for kind, status in kinds.items()},
    }


def _episode(episode: Episode) -> dict[str, Any]:
    return _with_iso_times(asdict(episode))


def _multiclass(result: MulticlassResult) -> dict[str, Any]:
    classes = [*map(_series, result.classes)]
    return {
        "model": result.key.model,
        "field": result.key.field,
        "segment": result.key.segment,
        **_values(result.windows, MULTICLASS),
        "positives": None,
        "left_out": main_window(result.windows).left_out,
        "drift": [episode | {"class": one["class"]} for one in classes for episode in one["drift"]],
        "classes": classes,
    }


def _comparison(result: ComparisonResult) -> dict[str, Any]:
    whole = main_window(result.windows)
    names = {"model": result.model, "champion": result.champion}
    return names | {"paired": whole.paired, "z": whole.z} | _values(result.windows, COMPARISON)


def _defined(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _defined(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_defined(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
