"""Upgrades of histograms and windows."""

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


STEPS: dict[str, list[Callable[[Any], Any]]] = {"histogram": [_histogram_2]}
