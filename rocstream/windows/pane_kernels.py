"""The compiled side of a time window's tree: it moves on, and takes back the panes that leave.

Each event in the tree has a row in a journal. The rows of one pane form a linked list, which begins
at one of the journal's first rows. That row has the level of the pane, if it came as bins. The rows
that are free again form another list.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from rocstream.scores.kernels import ASK_CLOCK, NO_ROOM
from rocstream.scores.kernels.compiling import Array, kernel, step
from rocstream.scores.kernels.levels import LEVELS, change_levels, roc_auc_within_budget
from rocstream.scores.kernels.score_tree import RESERVE, Nodes
from rocstream.windows.clock_ahead import OUTLOOK, follows, must_ask, see

JOURNAL_ROW = np.dtype([("score", "f8"), ("weight", "f8"), ("next", "u4"), ("level", "u1")])
WINDOW = np.dtype(
    [
        ("time", "f8"),  # of the event that `add` is about to get
        ("pane_s", "f8"),
        ("panes", "i8"),
        ("last", "i8"),  # the index of the window's last pane
        ("next_held", "f8"),  # the first later pane that has events, which the tree lacks
        ("least_level", "i8"),  # the highest of any pane that came as bins
        ("rows_used", "i8"),
        ("free_row", "i8"),  # or 0
        ("levels", LEVELS),
        ("outlook", OUTLOOK),
    ],
    align=True,
)

Parts: TypeAlias = Any  # the layout of the grid, the journal, and one `WINDOW`


@kernel
def is_full(parts: Parts) -> bool:
    """Whether the journal has no room for another event."""
    journal, window = parts[1], parts[2][0]
    return not window.free_row and window.rows_used == len(journal)


@step
def _add(nodes: Nodes, parts: Parts, score: float, weight: float, pane: int) -> bool:
    """Add an event if it lies in the window. Returns False, with nothing done, for lack of room."""
    layout, journal, window = parts[0], parts[1], parts[2][0]
    if pane > window.last:
        window.next_held = min(window.next_held, pane)
    elif pane > window.last - window.panes:
        if nodes[0].spares < RESERVE or is_full(parts):
            return False
        change_levels(nodes, layout, window.levels, score, weight, 1.0)
        index = window.free_row or window.rows_used
        row, start = journal[index], journal[pane % window.panes]
        window.free_row, window.rows_used = row.next, max(window.rows_used, index + 1)
        row.score, row.weight, row.next, start.next = score, weight, start.next, index
    return True


@kernel
def move_to(nodes: Nodes, parts: Parts, last: int) -> bool:
    """End the window at a later pane. Returns False if it needs more nodes to go on."""
    layout, journal, window = parts[0], parts[1], parts[2][0]
    # Each pane that enters takes over the list of the one that leaves.
    for pane in range(window.last + 1, min(last, window.last + window.panes) + 1):
        start = journal[pane % window.panes]
        while start.next:
            if nodes[0].spares < RESERVE:
                return False
            index = start.next
            row = journal[index]
            change_levels(nodes, layout, window.levels, row.score, row.weight, -1.0)
            start.next, row.next, window.free_row = row.next, window.free_row, index
        if start.level:
            start.level = window.least_level = 0
            for other in range(window.panes):
                window.least_level = max(window.least_level, journal[other].level)
    window.last = last
    return True


@kernel
def add_many(nodes: Nodes, parts: Parts, scores: Array, weights: Array, panes: Array) -> int:
    """Add the events that lie in the window. Returns how many there was room for."""
    for at in range(len(scores)):
        if not _add(nodes, parts, scores[at], weights[at], int(panes[at])):
            return at
    return len(scores)


@kernel
def result(nodes: Nodes, parts: Parts) -> Any:
    """ROC AUC at the level that a full read would have, or `OUTGROWN`."""
    window = parts[2][0]
    return roc_auc_within_budget(nodes, parts[0], window.levels, window.least_level)


@kernel
def add(nodes: Nodes, parts: Parts, score: float, weight: float) -> Any:
    """Add the event of `window.time`. Returns `result`, `NO_ROOM` or `ASK_CLOCK`."""
    window = parts[2][0]
    time, pane = window.time, math.floor(window.time / window.pane_s)
    if must_ask(window.outlook, time):
        return ASK_CLOCK
    if pane > window.last:
        if pane >= window.next_held or not follows(window.outlook, time):
            return ASK_CLOCK
        if not move_to(nodes, parts, pane):
            return NO_ROOM
    if not _add(nodes, parts, score, weight, pane):
        return NO_ROOM
    see(window.outlook, time)
    return result(nodes, parts)
