"""The results for a whole file, and their JSON form."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from rocstream.drift.results import Episode
from rocstream.eventtime.times import iso_time
from rocstream.join import JoinStats
from rocstream.metrics import COMPARISON, CORE, DETAIL, MULTICLASS, Reading
from rocstream.monitor.settings import WHOLE_STREAM
from rocstream.outputs.advice import advice
from rocstream.snapshot import ComparisonResult, MulticlassResult, SeriesResult, Snapshot

WHOLE = WHOLE_STREAM.name


@dataclass(frozen=True)
class Report:
    title: str
    snapshot: Snapshot
    """Its first window is the whole file."""
    join: JoinStats | None = None
    sorted_by_time: bool = False
    """Whether the events were put in order of time first, so that rows count in that order."""

    def json(self) -> str:
        """Values go by the names of the gauges. An undefined one is null."""
        snapshot = self.snapshot
        data = {
            "events": snapshot.events,
            "rejected": snapshot.rejected,
            "overflow": snapshot.overflow,
            "sorted_by_time": self.sorted_by_time,
            "series": [*map(_multiclass, snapshot.multiclass)] or [*map(_series, snapshot.series)],
            "comparisons": [*map(_comparison, snapshot.comparisons)],
            "join": self.join and asdict(self.join),
        }
        return json.dumps(_defined(data), indent=2, allow_nan=False)


def _values(windows: Mapping[str, Any], readings: dict[str, Reading]) -> dict[str, Any]:
    """The whole file's values, with those of the other windows under ``windows``."""
    values = {
        window: {name.removeprefix("window_"): own.read(result) for name, own in readings.items()}
        for window, result in windows.items()
    }
    return values.pop(WHOLE) | {"windows": values}


def _series(series: SeriesResult) -> dict[str, Any]:
    key, drift = series.key, series.drift
    return {
        "model": key.model,
        "segment": key.segment,
        **({} if key.class_name is None else {"class": key.class_name}),
        **_values(series.windows, CORE | DETAIL),
        "advice": advice(series.windows[WHOLE]),
        "drift": [_episode(episode) for episode in drift.episodes] if drift else [],
        "drift_state": {kind: own.state for kind, own in drift.kinds.items()} if drift else {},
    }


def _episode(episode: Episode) -> dict[str, Any]:
    times = {"start_time": episode.start_time, "end_time": episode.end_time}
    return asdict(episode) | {name: iso_time(at) for name, at in times.items() if at is not None}


def _multiclass(result: MulticlassResult) -> dict[str, Any]:
    classes = [*map(_series, result.classes)]
    return {
        "model": result.key.model,
        "segment": result.key.segment,
        **_values(result.windows, MULTICLASS),
        "positives": None,
        "left_out": result.windows[WHOLE].left_out,
        "drift": [episode | {"class": own["class"]} for own in classes for episode in own["drift"]],
        "classes": classes,
    }


def _comparison(result: ComparisonResult) -> dict[str, Any]:
    whole = result.windows[WHOLE]
    names = {"model": result.model, "champion": result.champion}
    return names | {"paired": whole.paired, "z": whole.z} | _values(result.windows, COMPARISON)


def _defined(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _defined(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_defined(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
