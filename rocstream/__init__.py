"""Live ROC AUC, PR AUC and drift detection for classifiers in production."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rocstream.drift.detector import DriftDetector
from rocstream.drift.settings import DriftSettings
from rocstream.embedded.monitor import Monitor
from rocstream.monitor.reference import Reference
from rocstream.scores.comparison import compare, compare_unpaired
from rocstream.scores.estimate import Estimator
from rocstream.scores.histogram import ScoreHistogram
from rocstream.scores.multiclass import MulticlassHistogram
from rocstream.scores.thresholds import Goal
from rocstream.windows.rolling import rolling_roc_auc
from rocstream.windows.sliding import SlidingWindow
from rocstream.windows.time_window import TimeWindow

if TYPE_CHECKING:
    from rocstream.evaluation import evaluate
    from rocstream.outputs.prometheus import MonitorCollector

__version__ = "0.1.0"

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


# Importing rocstream loads neither the Prometheus client nor Arrow.
_LAZY = {"MonitorCollector": "rocstream.outputs.prometheus", "evaluate": "rocstream.evaluation"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'rocstream' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
