"""How labels usually come, and whether they still do."""

from rocstream.join.feed.watch import LabelFeed

__all__ = ["LabelFeed"]
