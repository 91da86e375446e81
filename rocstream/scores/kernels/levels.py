"""One tree that gives ROC AUC at several levels of the grid, for events that come and go.

A window that holds about as many scores as its budget changes level many times in each pane. So its
tree has an entry for each bin of a finer level, and its key is any score that fell in that bin.
Beside the tree, each coarser level has a count of the bins that it joins, and of what that does to
the pairs won. An event changes those only through the few entries that lie next to it.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from rocstream.scores.grid import COARSEST, ZONE_EDGES
from rocstream.scores.kernels import OUTGROWN
from rocstream.scores.kernels.cells import (
    CHANGES,
    CUTS,
    LEVEL,
    MAX_BINS,
    count_up_to,
    position_of,
    zone_of,
)
from rocstream.scores.kernels.compiling import Array, kernel, step
from rocstream.scores.kernels.score_tree import Nodes, change, locate, next_entry

_NEVER = COARSEST + 1  # the level at which scores on two sides of a cut share a bin
LEVELS = np.dtype(
    [
        ("finest", "i8"),  # that of the entries
        ("coarsest", "i8"),
        ("joined", "i8", _NEVER + 1),  # how many fewer bins a level has than the one before
        ("won", "f8", _NEVER + 1),  # how much more weight of pairs it takes as won
        ("turnover", "f8"),  # all that has gone into `won` or out, which bounds its rounding error
    ],
    align=True,
)
Levels: TypeAlias = Any


@step
def _joining_level(score: float, zone: int, position: int, other: float) -> Any:
    """The finest level at which the other score shares a cell with this one."""
    if not ZONE_EDGES[zone] <= other < ZONE_EDGES[zone + 1]:
        zone = zone_of(other)
    gap = np.uint64(position ^ position_of(other, zone))
    # A float's exponent gives the length in bits. Without the second bit, it cannot round up.
    length = (np.float64(gap & ~(gap >> np.uint64(1))).view(np.int64) >> 52) - 1022
    return max(length, 1) if other != score else 0


@step
def _meet_neighbours(
    nodes: Nodes, layout: Array, levels: Levels, score: float, weight: float, direction: float
) -> Any:
    """Count the event's pairs that some level takes as ties.

    Returns the key of its entry, and the level at which that entry joins another.
    """
    cut, zone = CUTS + count_up_to(layout, CUTS, score), zone_of(score)
    low = layout[cut - 1] if cut > CUTS else -math.inf
    high = layout[cut] if cut < len(layout) else math.inf
    key, joins_at, position = score, _NEVER, position_of(score, zone)
    leaf, slot = locate(nodes, score)
    for side in range(-1, 2, 2):
        index, at = next_entry(nodes, leaf, slot + (side < 0), side)
        while index and low <= nodes[index].score[at] < high:
            node = nodes[index]
            level = _joining_level(score, zone, position, node.score[at])
            if level > levels.coarsest:
                break
            if level <= levels.finest:
                key = node.score[at]
            else:
                pairs = weight * (node.negative[at] if weight > 0 else node.positive[at])
                levels.won[level] += direction * side * pairs / 2
                levels.turnover += abs(pairs)
                joins_at = min(joins_at, level)
            index, at = next_entry(nodes, index, at, side)
    return key, joins_at


@kernel
def change_levels(
    nodes: Nodes, layout: Array, levels: Levels, score: float, weight: float, direction: float
) -> None:
    """`score_tree.change` for such a tree. It must have room."""
    key, joins_at, entries = score, _NEVER, np.int64(nodes[0].entries)
    if levels.coarsest:
        key, joins_at = _meet_neighbours(nodes, layout, levels, score, weight, direction)
    change(nodes, key, weight, direction)
    levels.joined[joins_at] += nodes[0].entries - entries
    layout[CHANGES] += 1


@step
def roc_auc_within_budget(nodes: Nodes, layout: Array, levels: Levels, least: int) -> Any:
    """Set the layout to the finest level from `least` on that fits, and return its ROC AUC.

    It is `OUTGROWN` if the tree may not cover that level, or if rounding errors could show.
    """
    head, level = nodes[0], levels.finest
    bins, won, pairs = np.int64(head.entries), head.won[0], head.positive[0] * head.negative[0]
    if (bins <= layout[MAX_BINS] and least < level) or levels.turnover > 100 * pairs:
        return OUTGROWN
    while bins > layout[MAX_BINS] or level < least:
        level += 1
        if level > levels.coarsest:
            return OUTGROWN
        bins -= levels.joined[level]
        won += levels.won[level]
    layout[CHANGES] += layout[LEVEL] != level
    layout[LEVEL] = level
    return min(max(won / pairs, 0.0), 1.0) if pairs else math.nan
