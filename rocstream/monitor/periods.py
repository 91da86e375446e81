"""Results by calendar period in UTC, for reports and for Spark alike."""

from typing import Literal, NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.scores.comparison import Comparison
from rocstream.scores.multiclass import ClassReads
from rocstream.snapshot import WindowResult

CalendarPeriod = Literal["minute", "hour", "day", "week", "month", "quarter", "year"]

# The length in seconds, and the start of any one period. Weeks start on Monday.
_EVEN = {"minute": (60, 0), "hour": (3600, 0), "day": (86_400, 0), "week": (604_800, 345_600)}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class PeriodResult(NamedTuple):
    """One period of one series."""

    start: float
    """In epoch seconds."""
    scores: WindowResult | ClassReads
    change: Comparison | None
    """This period less the last one with events. None for the first, and for a mean of classes."""


class ReferenceResult(NamedTuple):
    """What a series is in the reference."""

    scores: WindowResult | ClassReads
    change: Comparison | None
    """The series less its reference. None for a mean of classes."""


def period_starts(seconds: Floats, period: CalendarPeriod) -> Ints:
    """The start of the period that holds each time, in epoch seconds.

    >>> period_starts(np.array([1_714_557_600.5]), "quarter").astype("datetime64[s]")
    array(['2024-04-01T00:00:00'], dtype='datetime64[s]')
    """
    whole: Ints = np.floor(seconds).astype(np.int64)
    if period in _EVEN:
        length_s, origin_s = _EVEN[period]
        return (whole - origin_s) // length_s * length_s + origin_s
    months = whole.view("datetime64[s]").astype("datetime64[M]").view(np.int64)
    first = months // _MONTHS[period] * _MONTHS[period]
    return first.view("datetime64[M]").astype("datetime64[s]").view(np.int64)
