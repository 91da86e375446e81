"""ROC AUC after each event of a recorded stream."""

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.scores import inputs
from rocstream.scores.inputs import NO_EVENTS, Events
from rocstream.scores.labels import BinaryLabels
from rocstream.windows.recent import check_size

# Short stretches keep a stretch's ranks and counts in the processor's cache.
_STRETCH_EVENTS = 1 << 14


def rolling_roc_auc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    window: int = 10_000,
    weight: ArrayLike | None = None,
    pos_label: object = None,
    *,
    neg_label: object = None,
) -> Floats:
    """What ``SlidingWindow(window).roc_auc()`` would give after each event.

    The first values cover fewer than `window` events. A value is NaN where its window lacks a
    class. An event of weight zero takes no slot, so it repeats the value before it. The cost is
    O(log window) an event, and the first call loads numba.

    >>> rolling_roc_auc([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.5], window=3)
    array([nan, 1. , 0.5, 0. ])
    """
    window = check_size(window, "window")
    events = inputs.check_columns(y_true, y_score, weight, BinaryLabels(pos_label, neg_label))
    if events.weight is None:
        return _by_ranks(events, window)
    aucs = _by_tree(inputs.without_zero_weights(events), window)
    return np.append(np.nan, aucs)[np.cumsum(events.weight > 0)]


def _by_ranks(events: Events, window: int) -> Floats:
    from rocstream.scores.kernels import rank_counts

    aucs = np.empty(events.size)
    start = 0
    while start < events.size:
        # Each stretch begins a window early, to fill up.
        first = max(start - window, 0)
        stop = first + window + max(3 * window, _STRETCH_EVENTS)
        y_true, y_score, _ = events.take(slice(first, stop))
        aucs[start:stop] = rank_counts.roc_aucs(y_true, y_score, window)[start - first :]
        start = stop
    return aucs


def _by_tree(events: Events, window: int) -> Floats:
    """Counts can be subtracted exactly, but weights need the tree."""
    from rocstream.windows.sliding_tree import SlidingTree

    return SlidingTree(NO_EVENTS, window).roc_aucs(events)
