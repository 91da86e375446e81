"""Live ROC AUC, PR AUC and drift detection for classifiers in production."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rocstream.drift.detector import DriftDetector
    from rocstream.drift.settings import DriftSettings
    from rocstream.embedded.monitor import Monitor
    from rocstream.evaluation import evaluate
    from rocstream.monitor.reference import Reference
    from rocstream.outputs.prometheus import MonitorCollector
    from rocstream.scores.comparison import compare, compare_unpaired
    from rocstream.scores.estimate import Estimator
    from rocstream.scores.histogram import ScoreHistogram
    from rocstream.scores.multiclass import MulticlassHistogram
    from rocstream.scores.thresholds import Goal
    from rocstream.windows.rolling import rolling_roc_auc
    from rocstream.windows.sliding import SlidingWindow
    from rocstream.windows.time_window import TimeWindow

__version__ = "0.2.0"

__all__ = [
    "DriftDetector",
    "DriftSettings",
    "Estimator",
    "Goal",
    "Monitor",
    "MonitorCollector",
    "MulticlassHistogram",
    "Reference",
    "ScoreHistogram",
    "SlidingWindow",
    "TimeWindow",
    "compare",
    "compare_unpaired",
    "evaluate",
    "rolling_roc_auc",
]

# Each name is imported when it is first used, so that a program loads only what it needs.
_MODULES = {
    "DriftDetector": "drift.detector",
    "DriftSettings": "drift.settings",
    "Estimator": "scores.estimate",
    "Goal": "scores.thresholds",
    "Monitor": "embedded.monitor",
    "MonitorCollector": "outputs.prometheus",
    "MulticlassHistogram": "scores.multiclass",
    "Reference": "monitor.reference",
    "ScoreHistogram": "scores.histogram",
    "SlidingWindow": "windows.sliding",
    "TimeWindow": "windows.time_window",
    "compare": "scores.comparison",
    "compare_unpaired": "scores.comparison",
    "evaluate": "evaluation",
    "rolling_roc_auc": "windows.rolling",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rocstream' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"rocstream.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
