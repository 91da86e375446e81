"""Joining predictions to labels that arrive apart from them."""

from rocstream.join.matching import Joined, LabelJoin
from rocstream.join.stats import DELAY_BUCKETS_S, JoinStats

__all__ = ["DELAY_BUCKETS_S", "JoinStats", "Joined", "LabelJoin"]
