"""Joining predictions to labels that arrive apart from them."""

from rocstream.join.matching import LabelJoin, Matured, Passed, Released
from rocstream.join.pairing import Joined
from rocstream.join.stats import DELAY_BUCKETS_S, JoinStats

__all__ = ["DELAY_BUCKETS_S", "JoinStats", "Joined", "LabelJoin", "Matured", "Passed", "Released"]
