"""Average precision from the tree of scores.

Each event moves the precision at every positive below it, so a read must visit every positive.
To make that quick, each node just above the leaves keeps its positives packed in blocks of terms,
with sums that count from the top of the node. Only nodes that have changed are packed again.
"""

import math

import numpy as np

from rocstream.scores.kernels.compiling import Array, kernel, step, step_in_any_order
from rocstream.scores.kernels.score_tree import WIDTH, NodeRecord, Nodes

_LANES = 8
_BLOCK = np.dtype([("weight", "f8", _LANES), ("tp", "f8", _LANES), ("flagged", "f8", _LANES)])
# Packing the whole tree takes no more blocks than this for each node.
_BLOCKS_PER_NODE = WIDTH // _LANES


def new_blocks(nodes: Nodes) -> Array:
    """Room for the terms of a tree, until its array of nodes is replaced."""
    nodes["terms_stop"] = nodes["terms_used"] = 0
    return np.empty(2 * _BLOCKS_PER_NODE * len(nodes), _BLOCK)


@step
def _put(blocks: Array, place: int, weight: float, tp: float, flagged: float) -> None:
    block, lane = blocks[np.uint64(place) // _LANES], np.uint64(place) % _LANES
    block.weight[lane], block.tp[lane], block.flagged[lane] = weight, tp, flagged


@step
def _pack(nodes: Nodes, node: NodeRecord, blocks: Array) -> None:
    head = nodes[0]
    place = np.int64(head.terms_used) * _LANES
    tp = fp = 0.0
    for slot in range(node.length - 1, -1, -1):
        leaf = nodes[node.child[slot]]
        for at in range(WIDTH - 1, -1, -1):
            tp += leaf.positive[at]
            fp += leaf.negative[at]
            # Writing every entry and keeping some avoids a branch that cannot be predicted.
            _put(blocks, place, leaf.positive[at], tp, tp + fp)
            place += leaf.positive[at] > 0
    while place % _LANES:
        _put(blocks, place, 0.0, 0.0, 1.0)
        place += 1
    node.terms_start = head.terms_used
    node.terms_stop = head.terms_used = place // _LANES


@step_in_any_order
def _sum_precisions(node: NodeRecord, blocks: Array) -> float:
    total, tp, flagged = 0.0, node.tp, node.tp + node.fp
    for index in range(node.terms_start, node.terms_stop):
        block = blocks[index]
        for at in range(_LANES):
            total += block.weight[at] * (tp + block.tp[at]) / (flagged + block.flagged[at])
    return total


@kernel
def average_precision(nodes: Nodes, blocks: Array) -> float:
    head = nodes[0]
    if not head.positive[0]:
        return math.nan
    if head.terms_used > _BLOCKS_PER_NODE * len(nodes):
        head.terms_used = 0
        for index in range(len(nodes)):
            nodes[index].terms_stop = 0
    # The walk starts at the head, as the root may be a leaf. The nodes still to visit form a
    # stack, linked through `parent`, and `tp` and `fp` are the weights above each.
    head.height = nodes[head.child[0]].height + 1
    head.parent, head.terms_stop = len(nodes), 0
    total, index = 0.0, 0
    while index < len(nodes):
        node = nodes[index]
        index, tp, fp = node.parent, node.tp, node.fp
        if node.height == 1:
            if not node.terms_stop:
                _pack(nodes, node, blocks)
            total += _sum_precisions(node, blocks)
            continue
        for at in range(node.length - 1, -1, -1):
            if node.positive[at]:
                child = nodes[node.child[at]]
                child.parent, child.tp, child.fp = index, tp, fp
                index = node.child[at]
            tp += node.positive[at]
            fp += node.negative[at]
    precision: float = total / head.positive[0]
    return min(precision, 1.0)
