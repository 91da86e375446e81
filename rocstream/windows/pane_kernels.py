"""The compiled side of a time window's tree: it moves on, and takes back the panes that leave.

Each event in the tree has a row in a journal. The rows of one pane form a linked list, which begins
at one of the journal's first rows. The rows that are free again form another.

A census counts the rows in each cell of the next finer grid, since a full read changes to that grid
as soon as those cells fit the budget. It is a hash table, from which no cell is ever removed.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from rocstream.scores.kernels import ASK_CLOCK, NO_ROOM, OUTGROWN
from rocstream.scores.kernels.cells import CHANGES, LAST_CELL, LEVEL, MAX_BINS, cells_of
from rocstream.scores.kernels.compiling import Array, kernel, step
from rocstream.scores.kernels.score_tree import RESERVE, Nodes, change, roc_auc
from rocstream.windows.clock_ahead import OUTLOOK, follows, must_ask, see

JOURNAL_ROW = np.dtype([("score", "f8"), ("weight", "f8"), ("next", "u4")])
CENSUS_SLOT = np.dtype([("cell", "f8"), ("rows", "u4"), ("is_used", "?")], align=True)
WINDOW = np.dtype(
    [
        ("time", "f8"),  # of the event that `add` is about to get
        ("pane_s", "f8"),
        ("panes", "i8"),
        ("last", "i8"),  # the index of the window's last pane
        ("next_held", "f8"),  # the first later pane that has events, which the tree lacks
        ("coarse_until", "f8"),  # while `last` is below this, one pane alone needs the tree's level
        ("rows_used", "i8"),
        ("free_row", "i8"),  # or 0
        ("slots_used", "i8"),
        ("finer_cells", "i8"),  # that hold any row
        ("outlook", OUTLOOK),
    ],
    align=True,
)

Parts: TypeAlias = Any  # the layout of the grid, the journal, the census, and one `WINDOW`


@step
def _count_in_census(census: Array, window: Any, cell: float, rows: int) -> None:
    mixed = np.float64(cell).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    at = (mixed >> np.uint64(32)) * np.uint64(len(census)) >> np.uint64(32)
    while census[at].is_used and census[at].cell != cell:
        at = (at or np.uint64(len(census))) - np.uint64(1)
    slot = census[at]
    window.slots_used += not slot.is_used
    window.finer_cells += (slot.rows + rows > 0) - (slot.rows > 0)
    slot.cell, slot.rows, slot.is_used = cell, slot.rows + rows, True


@step
def _count(parts: Parts, score: float, rows: int) -> Any:
    """Count a row in or out of the census. Returns its key in the tree."""
    layout = parts[0]
    layout[LAST_CELL], finer_cell = cells_of(layout, score + 0.0)
    layout[CHANGES] += 1
    if layout[LEVEL]:
        _count_in_census(parts[2], parts[3][0], finer_cell, rows)
    return layout[LAST_CELL]


@kernel
def is_full(parts: Parts) -> bool:
    """Whether the journal or the census has no room for another event."""
    journal, census, window = parts[1], parts[2], parts[3][0]
    has_row = window.free_row or window.rows_used < len(journal)
    return not (has_row and 2 * window.slots_used < len(census))


@step
def _add(nodes: Nodes, parts: Parts, score: float, weight: float, pane: int, is_new: bool) -> bool:
    """Add an event if it lies in the window. Returns False, with nothing done, for lack of room."""
    journal, window = parts[1], parts[3][0]
    if pane > window.last:
        window.next_held = min(window.next_held, pane)
    elif pane > window.last - window.panes:
        if nodes[0].spares < RESERVE or is_full(parts):
            return False
        cell, index = _count(parts, score, 1), window.free_row or window.rows_used
        if is_new:
            change(nodes, cell, weight, 1.0)
        row, start = journal[index], journal[pane % window.panes]
        window.free_row, window.rows_used = row.next, max(window.rows_used, index + 1)
        row.score, row.weight, row.next, start.next = score, weight, start.next, index
    return True


@kernel
def move_to(nodes: Nodes, parts: Parts, last: int) -> bool:
    """End the window at a later pane. Returns False if it needs more nodes to go on."""
    journal, window = parts[1], parts[3][0]
    # Each pane that enters takes over the list of the one that leaves.
    for pane in range(window.last + 1, min(last, window.last + window.panes) + 1):
        start = journal[pane % window.panes]
        while start.next:
            if nodes[0].spares < RESERVE:
                return False
            index = start.next
            row = journal[index]
            change(nodes, _count(parts, row.score, -1), row.weight, -1.0)
            start.next, row.next, window.free_row = row.next, window.free_row, index
    window.last = last
    return True


@kernel
def add_many(
    nodes: Nodes, parts: Parts, scores: Array, weights: Array, panes: Array, are_new: bool
) -> int:
    """Returns how many events there was room for. Unless they `are_new`, the nodes have them."""
    for at in range(len(scores)):
        if not _add(nodes, parts, scores[at], weights[at], int(panes[at]), are_new):
            return at
    return len(scores)


@kernel
def result(nodes: Nodes, parts: Parts) -> Any:
    """ROC AUC, or `OUTGROWN` if a full read would have a coarser grid or a finer one."""
    layout, window = parts[0], parts[3][0]
    finer_fits = window.finer_cells <= layout[MAX_BINS] and window.last >= window.coarse_until
    if nodes[0].entries > layout[MAX_BINS] or (layout[LEVEL] and finer_fits):
        return OUTGROWN
    return roc_auc(nodes)


@kernel
def add(nodes: Nodes, parts: Parts, score: float, weight: float) -> Any:
    """Add the event of `window.time`. Returns `result`, `NO_ROOM` or `ASK_CLOCK`."""
    window = parts[3][0]
    time, pane = window.time, math.floor(window.time / window.pane_s)
    if must_ask(window.outlook, time):
        return ASK_CLOCK
    if pane > window.last:
        if pane >= window.next_held or not follows(window.outlook, time):
            return ASK_CLOCK
        if not move_to(nodes, parts, pane):
            return NO_ROOM
    if not _add(nodes, parts, score, weight, pane, True):
        return NO_ROOM
    see(window.outlook, time)
    return result(nodes, parts)
