"""Upgrades of the label join's records.

The rows in its pages need none. A prediction of version 1 is one with no `by_each` fields, and a
label of version 1, whose upper 32 bits are zero, is one that is addressed to every model.
"""

from collections.abc import Callable
from typing import Any


def _with_a_label_feed(progress: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept each class's mean delay. What it concluded from those still holds."""
    pairs, sums_s = progress.pop("delays_by_label")
    means_s = sums_s[pairs >= 20] / pairs[pairs >= 20]
    uneven = bool(len(means_s) and means_s.max() > max(means_s.min() + 60, 1.25 * means_s.min()))
    return progress | {
        "totals": progress["totals"] | {"unknown_outcomes": 0},
        "feed": {"delays": {"uneven": uneven}},
    }


STEPS: dict[str, list[Callable[[Any], Any]]] = {"label join": [_with_a_label_feed]}
