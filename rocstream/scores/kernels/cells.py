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
# Kernels count each event that enters or leaves, and each change of level, in `CHANGES`.
LEVEL, MAX_BINS, CHANGES, CUTS = range(4)


@step
def count_up_to(values: Array, start: int, score: float) -> int:
    """Of the ascending values from `start` on. It has no branch that depends on them."""
    low, size = start, len(values) - start
    while size > 1:
        half = size >> 1
        low += half * (values[np.uint64(low + half - 1)] <= score)
        size -= half
    count: int = low - start + (size > 0 and values[np.uint64(low)] <= score)
    return count


@step
def zone_of(score: float) -> int:
    zone: int = count_up_to(ZONE_EDGES, 0, score) - 1
    return zone


@step
def position_of(score: float, zone: int) -> Any:
    """`grid.positions` for one score."""
    magnitude = np.float64(abs(score - ZONE_ORIGINS[zone])).view(np.int64)
    return ZONE_OFFSETS[zone] + ZONE_SIGNS[zone] * (magnitude >> ZONE_SHIFTS[zone])


@step
def cell_of(layout: Array, score: float) -> Any:
    """`grid.cells` for one score."""
    if not layout[LEVEL]:
        return score
    number = position_of(score, zone_of(score)) >> int(layout[LEVEL])
    return np.int64(FIRST_CELL + number + count_up_to(layout, CUTS, score)).view(np.float64)


@kernel
def add(nodes: Nodes, layout: Array, score: float, weight: float) -> Any:
    """Add an event to its bin. Returns ROC AUC, `NO_ROOM` or `OUTGROWN`."""
    if nodes[0].spares < RESERVE:
        return NO_ROOM
    layout[CHANGES] += 1
    apply(nodes, cell_of(layout, score), weight, 1.0, False)
    return roc_auc(nodes) if nodes[0].entries <= layout[MAX_BINS] else OUTGROWN
