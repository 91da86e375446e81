"""Times and durations. Inside rocstream both are seconds, and a time counts from 1970 in UTC."""

import math
import re
import time as wall_clock
from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rocstream.arrays import Floats
from rocstream.scores.containers import as_array, single

# How far past the wall clock an event time may lie before the event is refused.
MAX_FUTURE_S = 300.0

_UNITS_S = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?)(ms|[wdhms])"
_NUMBER = re.compile(r"\s*-?[\d.]+([eE]\+?\d+)?\s*")
# Epoch numbers from these sizes on are ms, us and ns. 1e11 seconds is the year 5138.
_EPOCH_SIZES = (1e11, 1e14, 1e17)
_PER_SECOND = (1.0, 1e3, 1e6, 1e9)
_EPOCH, _EPOCH_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
LAST_S = 253_402_300_799.0  # the end of the year 9999
FIRST_S = -62_135_596_800.0


def duration_s(duration: str | float | timedelta) -> float:
    """Seconds from text such as ``"90s"``, ``"1h30m"`` or ``"28d"``, a timedelta or a number.

    >>> duration_s("1h30m")
    5400.0
    """
    if isinstance(duration, str):
        text = duration.strip()
        whole = re.fullmatch(f"(?:{_PART})+", text)
        parts = re.findall(_PART, text) if whole else []
        seconds = float(sum(float(size) * _UNITS_S[unit] for size, unit in parts))
    else:
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if not 0 < seconds < LAST_S:
        raise ValueError(f"{duration!r} is not a duration such as 90s, 15m, 1h or 28d")
    return seconds


def epoch_seconds(numbers: Floats) -> Floats:
    """Epoch seconds, ms, us or ns as seconds, told apart by size. NaN for what is no date."""
    # The usual column is all in one unit.
    low, high = numbers.min(initial=np.inf), numbers.max(initial=0)
    unit = bisect_right(_EPOCH_SIZES, high)
    if low >= 0 and unit == bisect_right(_EPOCH_SIZES, low) and high / _PER_SECOND[unit] <= LAST_S:
        return numbers / _PER_SECOND[unit]
    units = np.searchsorted(_EPOCH_SIZES, np.abs(numbers), side="right")
    seconds = numbers / np.take(_PER_SECOND, units)
    return np.where((seconds >= FIRST_S) & (seconds <= LAST_S), seconds, np.nan)


def time_s(time: Any) -> float:
    """One time: ISO 8601 text, an epoch number, a datetime or a date. No zone means UTC.

    >>> time_s("2024-05-01T12:00:00+02:00") == time_s(1_714_557_600_000)
    True
    """
    if type(time) is float and 0 <= time < _EPOCH_SIZES[0]:
        return time
    if type(time) is datetime:
        return (time - (_EPOCH if time.tzinfo is None else _EPOCH_UTC)).total_seconds()
    if type(time) in (float, int) and 0 <= time < _EPOCH_SIZES[-1]:
        return float(time / _PER_SECOND[bisect_right(_EPOCH_SIZES, time)])
    try:
        seconds = _seconds(time)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if math.isnan(seconds):
        raise ValueError(f"time {time!r:.60} is neither ISO 8601 nor epoch seconds, ms, us or ns")
    return seconds


def _seconds(time: Any) -> float:
    time = time if isinstance(time, np.datetime64 | bool) else single(time)
    if isinstance(time, str) and (time[4:5] == "-" or not _NUMBER.fullmatch(time)):
        time = datetime.fromisoformat(time.strip().upper())
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if isinstance(time, date):
        return datetime(time.year, time.month, time.day, tzinfo=UTC).timestamp()
    if isinstance(time, np.datetime64):
        return float((time - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return math.nan if isinstance(time, bool) else float(epoch_seconds(np.array([float(time)]))[0])


def times_s(times: ArrayLike | datetime, size: int) -> Floats:
    """A new array with a time for each of `size` events, from a column or from one time."""
    column = as_array(times)
    if column.ndim == 0:
        return np.full(size, time_s(times))
    if column.shape != (size,):
        raise ValueError(f"time has shape {column.shape}, but there are {size} scores")
    if column.dtype.kind == "M":
        seconds: Floats = (column - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif column.dtype.kind in "iuf":
        seconds = epoch_seconds(column.astype(np.float64))
    else:
        return np.fromiter(map(time_s, column.tolist()), np.float64, size)
    if np.isnan(seconds).any():
        time_s(column[np.isnan(seconds).argmax()])
    return seconds


def future_message(seconds: float, max_future_s: float) -> str:
    return (
        f"time {iso_time(seconds)} is over {max_future_s:g} s ahead of this machine's clock; "
        "a time with no zone is read as UTC, unless --time-zone names another"
    )


def check_not_future(seconds: float, max_future_s: float) -> None:
    if seconds > wall_clock.time() + max_future_s:
        raise ValueError(future_message(seconds, max_future_s))


def iso_time(seconds: float) -> str:
    """ISO 8601 in UTC, to the second."""
    return f"{np.datetime64(math.floor(seconds), 's')}Z"


def is_ascending(times: Floats) -> bool:
    return not (times[1:] < times[:-1]).any()
