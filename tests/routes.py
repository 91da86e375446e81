"""The two ways in which a histogram or a window reads its areas."""

import math

from rocstream.scores.collector import TreeCosts


def take_route(patch, route):
    """Set the costs so that reads always go by the "tree", or always "sort"."""
    patch.setattr(TreeCosts, "price_ns", 1 if route == "tree" else math.inf)
    patch.setattr(TreeCosts, "follow_ns", lambda costs, events: 0)


def has_tree(scores):
    return (scores._eager_tree or scores._tree) is not None
