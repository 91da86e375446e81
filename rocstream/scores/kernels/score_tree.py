"""A B+ tree of scores that keeps ROC AUC up to date, compiled by numba.

A leaf has an entry for each distinct score, with the weight of each class. An inner node has an
entry for each child, with the child's weight of each class and of the pairs that its positives
win. A change sums the nodes on its path afresh, so an event that has left leaves no rounding error
behind. Only events that tie are ever subtracted, and that is done exactly, in a ledger.

Node 0 is the head: its one entry describes the root, and it keeps the list of spare nodes.
A label travels as the sign of a weight, plus for a positive.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from rocstream.scores.kernels import NO_ROOM
from rocstream.scores.kernels.compiling import Array, kernel, step, step_in_any_order

WIDTH = 16
LOADED_ENTRIES = 12  # in each node of a new tree
# A node fills a whole number of cache lines.
NODE = np.dtype(
    [
        ("score", "f8", WIDTH),  # ascending; in an inner node, where each child begins, from -inf
        ("positive", "f8", WIDTH),
        ("negative", "f8", WIDTH),
        ("won", "f8", WIDTH),
        ("child", "u4", WIDTH),  # in a leaf, the entry's ledger or 0
        ("tp", "f8"),  # these four serve `precision`
        ("fp", "f8"),
        ("terms_start", "u4"),
        ("terms_stop", "u4"),  # 0 once the node has changed
        ("length", "u4"),
        ("height", "u4"),  # 0 for a leaf
        ("parent", "u4"),  # `parent` and `slot` hold only along the latest path from the root
        ("slot", "u4"),
        ("next_spare", "u4"),
        ("spares", "u4"),  # the rest are the head's
        ("terms_used", "u4"),
        ("ring_is_whole", "u4"),  # whether it has grown to the size of the window
        ("ring_row", "u4"),
        ("entries", "u4"),  # in all the leaves
    ]
)
# More than one event can need: a split at each level, a new root and two ledgers.
RESERVE = 24

# A ledger cuts weights into digits of 25 bits, which a float can add up without rounding. The
# units reach from the last bit of the least weight allowed to the greatest.
_UNITS = np.append(2.0 ** (25 * np.arange(WIDTH) - 220), 2.0**500)
_PER_UNIT = 1 / _UNITS

NodeRecord: TypeAlias = Array
Nodes: TypeAlias = Array


@step
def _clear(node: NodeRecord, at: int) -> None:
    """Unused entries weigh nothing and sort last, so that loops can run the whole width."""
    node.score[at] = math.inf
    node.positive[at] = node.negative[at] = node.won[at] = 0.0


@step
def _take_spare(nodes: Nodes) -> int:
    head = nodes[0]
    index: int = head.next_spare
    head.next_spare = nodes[index].next_spare
    head.spares -= 1
    nodes[index].length = nodes[index].height = 0
    for at in range(WIDTH):
        _clear(nodes[index], at)
    return index


@step
def _give_back(nodes: Nodes, index: int) -> None:
    head = nodes[0]
    nodes[index].next_spare = head.next_spare
    head.next_spare = index
    head.spares += 1


@step
def _copy(source: NodeRecord, source_slot: int, target: NodeRecord, target_slot: int) -> None:
    at, to = np.uint64(source_slot), np.uint64(target_slot)  # spares a check for negative indices
    target.score[to] = source.score[at]
    target.positive[to] = source.positive[at]
    target.negative[to] = source.negative[at]
    target.won[to] = source.won[at]
    target.child[to] = source.child[at]


@step
def _insert(node: NodeRecord, slot: int, score: float) -> None:
    for at in range(node.length, slot, -1):
        _copy(node, at - 1, node, at)
    node.score[slot], node.child[slot] = score, 0
    node.positive[slot] = node.negative[slot] = 0.0
    node.length += 1


@step
def _delete(node: NodeRecord, slot: int) -> None:
    for at in range(slot + 1, node.length):
        _copy(node, at, node, at - 1)
    node.length -= 1
    _clear(node, node.length)


@step_in_any_order
def _sum_into(parent: NodeRecord, slot: int, node: NodeRecord) -> None:
    positive = negative = won = 0.0
    for at in range(WIDTH):
        won += node.won[at] + node.positive[at] * negative
        positive += node.positive[at]
        negative += node.negative[at]
    parent.positive[slot], parent.negative[slot], parent.won[slot] = positive, negative, won
    node.terms_stop = 0


@step
def _count_up_to(node: NodeRecord, score: float) -> int:
    count = 0
    for at in range(WIDTH):
        count += node.score[at] <= score
    return count


@step
def _split(nodes: Nodes, parent: NodeRecord, slot: int) -> None:
    left = nodes[parent.child[slot]]
    index = _take_spare(nodes)
    right, half = nodes[index], WIDTH // 2
    for at in range(half):
        _copy(left, half + at, right, at)
        _clear(left, half + at)
    left.length = right.length = half
    _insert(parent, slot + 1, right.score[0])
    parent.child[slot + 1] = index
    right.height = left.height
    if right.height:
        right.score[0] = -math.inf
    _sum_into(parent, slot, left)
    _sum_into(parent, slot + 1, right)


@step
def _join(nodes: Nodes, parent: NodeRecord, slot: int) -> None:
    """Make one node of a child and the next, if it would have room to spare."""
    left, right = nodes[parent.child[slot]], nodes[parent.child[slot + 1]]
    if left.length + right.length > WIDTH - 3:
        return
    if right.height:
        right.score[0] = parent.score[slot + 1]
    for at in range(right.length):
        _copy(right, at, left, left.length + at)
    left.length += right.length
    _give_back(nodes, parent.child[slot + 1])
    _delete(parent, slot + 1)
    _sum_into(parent, slot, left)


@step
def _find_leaf(nodes: Nodes, score: float) -> NodeRecord:
    """Full nodes split on the way down, so that there is always room for an entry."""
    head = nodes[0]
    if nodes[head.child[0]].length == WIDTH:
        index = _take_spare(nodes)
        root = nodes[index]
        root.length, root.score[0], root.child[0] = 1, -math.inf, head.child[0]
        root.height = nodes[head.child[0]].height + 1
        head.child[0] = index
    index = head.child[0]
    node = nodes[index]
    node.parent = node.slot = 0
    while node.height:
        slot = _count_up_to(node, score) - 1
        if nodes[node.child[slot]].length == WIDTH:
            _split(nodes, node, slot)
            slot += score >= node.score[slot + 1]
        parent, index = index, node.child[slot]
        node = nodes[index]
        node.parent, node.slot = parent, slot
    return node


@step
def _sum_upwards(nodes: Nodes, node: NodeRecord) -> None:
    """Go back up the path, dropping empty nodes and joining thin ones."""
    while True:
        parent, slot = nodes[node.parent], node.slot
        _sum_into(parent, slot, node)
        if not node.parent:
            break
        if not node.length:
            _give_back(nodes, parent.child[slot])
            _delete(parent, slot)
            parent.score[0] = -math.inf
        elif node.length <= WIDTH // 4 and parent.length > 1:
            _join(nodes, parent, max(slot - 1, 0))
        node = parent
    head = nodes[0]
    while node.length == 1 and node.height:
        _give_back(nodes, head.child[0])
        head.child[0] = node.child[0]
        node = nodes[head.child[0]]


@step
def _post(digits: Array, weight: float) -> float:
    """Add to one class's side of a ledger, and return the total."""
    total = above = 0.0
    for at in range(WIDTH - 1, -1, -1):
        whole_units = np.trunc(weight * _PER_UNIT[at]) * _UNITS[at]
        digits[at] += whole_units - above
        above = whole_units
        total += digits[at]
    return total


@step
def apply(
    nodes: Nodes, score: float, signed_weight: float, direction: float, ledgers: bool
) -> None:
    """`change`, if there is room. Without `ledgers`, only whole weights can be taken back."""
    is_positive, weight = signed_weight > 0, direction * abs(signed_weight)
    leaf = _find_leaf(nodes, score)
    slot = _count_up_to(leaf, score) - 1
    if slot < 0 or leaf.score[slot] != score:
        slot += 1
        _insert(leaf, slot, score)
        nodes[0].entries += 1
    weights = leaf.positive if is_positive else leaf.negative
    before = weights[slot]
    after = before + weight
    rounded = after - before != weight or after - weight != before
    if ledgers and rounded and not leaf.child[slot]:
        leaf.child[slot] = _take_spare(nodes)
        _post(nodes[leaf.child[slot]].positive, leaf.positive[slot])
        _post(nodes[leaf.child[slot]].negative, leaf.negative[slot])
    if leaf.child[slot]:
        ledger = nodes[leaf.child[slot]]
        after = _post(ledger.positive if is_positive else ledger.negative, weight)
    weights[slot] = after
    leaf.won[slot] = leaf.positive[slot] * leaf.negative[slot] / 2
    if not leaf.positive[slot] + leaf.negative[slot]:
        if leaf.child[slot]:
            _give_back(nodes, leaf.child[slot])
        _delete(leaf, slot)
        nodes[0].entries -= 1
    _sum_upwards(nodes, leaf)


@kernel
def load(nodes: Nodes, bins: Array) -> None:
    """Build a tree from the leaves up, in nodes that are all spare and listed in order.

    The rows of `bins` are the ascending scores, and the weights of positives and of negatives.
    """
    head, start = nodes[0], np.int64(nodes[0].next_spare)
    node = nodes[_take_spare(nodes)]
    for at in range(bins.shape[1]):
        if node.length == LOADED_ENTRIES:
            node = nodes[_take_spare(nodes)]
        slot, positive, negative = node.length, bins[1, at], bins[2, at]
        _insert(node, slot, bins[0, at])
        node.positive[slot], node.negative[slot] = positive, negative
        node.won[slot] = positive * negative / 2
    while start:
        stop = np.int64(head.next_spare)
        for index in range(start, stop):
            child, slot = nodes[index], (index - start) % LOADED_ENTRIES
            if not slot:
                node = head if stop == start + 1 else nodes[_take_spare(nodes)]
                node.height = child.height + 1
            _insert(node, slot, child.score[0])
            node.child[slot] = index
            _sum_into(node, slot, child)
            if child.height:
                child.score[0] = -math.inf
        start = np.int64(0) if head.length else stop
    head.entries = bins.shape[1]


@kernel
def roc_auc(nodes: Nodes) -> float:
    head = nodes[0]
    pairs = head.positive[0] * head.negative[0]
    return min(head.won[0] / pairs, 1.0) if pairs else math.nan


@step
def locate(nodes: Nodes, score: float) -> Any:
    """The leaf that a score belongs in, and the slot of its last entry up to that score, or -1."""
    index = slot = 0
    while not index or nodes[index].height:
        child = nodes[index].child[slot]
        nodes[child].parent, nodes[child].slot = index, slot
        index, slot = child, _count_up_to(nodes[child], score) - 1
    return index, slot


@step
def next_entry(nodes: Nodes, index: int, slot: int, side: int) -> Any:
    """From a leaf just located, the entry below (-1) or above (1). Past the end its leaf is 0."""
    slot += side
    while index and not 0 <= slot < nodes[index].length:
        index, slot = nodes[index].parent, nodes[index].slot + side
    while index and nodes[index].height:
        child = nodes[index].child[slot]
        nodes[child].parent, nodes[child].slot = index, slot
        index, slot = child, 0 if side > 0 else nodes[child].length - 1
    return index, slot


@kernel
def has_class_at(nodes: Nodes, score: float, signed_weight: float) -> bool:
    """Whether any event of this weight's class has this score."""
    index, slot = locate(nodes, score)
    weights = nodes[index].positive if signed_weight > 0 else nodes[index].negative
    return bool(slot >= 0 and nodes[index].score[slot] == score and weights[slot] > 0)


@kernel
def change(nodes: Nodes, score: float, weight: float, direction: float) -> Any:
    """Add an event (1) or take one back (-1). Returns ROC AUC, or `NO_ROOM` with nothing done."""
    if nodes[0].spares < RESERVE:
        return NO_ROOM
    apply(nodes, score, weight, direction, True)
    return roc_auc(nodes)


@kernel
def change_many(
    nodes: Nodes, scores: Array, weights: Array, directions: Array, ledgers: bool
) -> int:
    """`change` for columns. Returns how many events there was room for."""
    for at in range(len(scores)):
        if nodes[0].spares < RESERVE:
            return at
        apply(nodes, scores[at], weights[at], directions[at], ledgers)
    return len(scores)


@kernel
def slide(nodes: Nodes, ring: Array, score: float, weight: float) -> Any:
    """Like `change`, but the event takes the place of the oldest in a ring of such pairs."""
    head = nodes[0]
    if head.ring_is_whole and head.ring_row == len(ring):
        head.ring_row = 0
    row = head.ring_row
    if head.spares < RESERVE or row == len(ring):
        return NO_ROOM
    apply(nodes, score, weight, 1.0, True)
    if ring[row, 1]:
        apply(nodes, ring[row, 0], ring[row, 1], -1.0, True)
    ring[row, 0], ring[row, 1] = score, weight
    head.ring_row += 1
    return roc_auc(nodes)


@kernel
def slide_many(nodes: Nodes, ring: Array, rows: Array, aucs: Array) -> int:
    """`slide` for rows of score and weight. Returns how many there was room for."""
    for at in range(len(rows)):
        aucs[at] = slide(nodes, ring, rows[at, 0], rows[at, 1])
        if aucs[at] == NO_ROOM:
            return at
    return len(rows)
