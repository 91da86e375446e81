"""Upgrades of histograms and windows."""

import math
from collections.abc import Callable
from typing import Any


def _histogram_2(state: dict[str, Any]) -> dict[str, Any]:
    """The rule for labels has more to it than the positive one."""
    labels: dict[str, Any] = {
        "pos_label": state.pop("pos_label"),
        "neg_label": [],
        "negative": None,
    }
    return state | {"labels": labels}


def _time_window_2(state: list[Any]) -> list[Any]:
    """The clock was its two newest times, of which a lone one far ahead did not count."""
    (newest, second), *rest = state
    return [{"trusted": second if newest - 60 * 86_400 > second > -math.inf else newest}, *rest]


STEPS: dict[str, list[Callable[[Any], Any]]] = {
    "histogram": [_histogram_2],
    "time window": [_time_window_2],
}
