"""A tree with an entry for each bin of a histogram, whose key is the bin's cell of the grid."""

from typing import Any

import numpy as np

from rocstream.scores.grid import (
    FIRST_CELL,
    ZONE_EDGES,
    ZONE_OFFSETS,
    ZONE_ORIGINS,
    ZONE_SHIFTS,
    ZONE_SIGNS,
)
from rocstream.scores.kernels import NO_ROOM, OUTGROWN
from rocstream.scores.kernels.compiling import Array, kernel, step
from rocstream.scores.kernels.score_tree import RESERVE, Nodes, apply, roc_auc

# The places in a layout, the array that describes a histogram's grid. The cuts take up the rest.
# Kernels note the cell that they changed last, and count their changes.
LEVEL, MAX_BINS, LAST_CELL, CHANGES, CUTS = range(5)

_ZONE_STARTS = ZONE_EDGES[:-1].copy()


@step
def _count_up_to(values: Array, start: int, score: float) -> int:
    """Of the ascending values from `start` on. It has no branch that depends on them."""
    low, size = start, len(values) - start
    while size > 1:
        half = size >> 1
        low += half * (values[np.uint64(low + half - 1)] <= score)
        size -= half
    count: int = low - start + (size > 0 and values[np.uint64(low)] <= score)
    return count


@step
def cells_of(layout: Array, score: float) -> Any:
    """`grid.cells` for one score: at the layout's level, and at the next finer one."""
    level = int(layout[LEVEL])
    if not level:
        return score, score
    zone = np.uint64(_count_up_to(_ZONE_STARTS, 0, score) - 1)
    magnitude = np.float64(abs(score - ZONE_ORIGINS[zone])).view(np.int64)
    position = ZONE_OFFSETS[zone] + ZONE_SIGNS[zone] * (magnitude >> ZONE_SHIFTS[zone])
    first = FIRST_CELL + _count_up_to(layout, CUTS, score)
    finer = np.int64(first + (position >> level - 1)).view(np.float64) if level > 1 else score
    return np.int64(first + (position >> level)).view(np.float64), finer


@kernel
def add(nodes: Nodes, layout: Array, score: float, weight: float) -> Any:
    """Add an event to its bin. Returns ROC AUC, `NO_ROOM` or `OUTGROWN`."""
    if nodes[0].spares < RESERVE:
        return NO_ROOM
    layout[LAST_CELL] = cells_of(layout, score)[0]
    layout[CHANGES] += 1
    apply(nodes, layout[LAST_CELL], weight, 1.0, False)
    return roc_auc(nodes) if nodes[0].entries <= layout[MAX_BINS] else OUTGROWN
