"""What is said of a broken feed."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from rocstream.join.feed.minutes import MINUTE_S
from rocstream.join.feed.pulse import Stop

STOPPED, UNMATCHED = "labels_stopped", "labels_unmatched"
_UNITS_S = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_CHECK_IDS = "Check that predictions still come, and that both sides write ids alike."


def duration_text(seconds: float, rounding: Callable[[float], int] = round) -> str:
    """As the options take it.

    >>> duration_text(7 * 86_400), duration_text(90_000), duration_text(1_000, math.ceil)
    ('7d', '25h', '17m')
    """
    unit = next((unit for unit, size in _UNITS_S.items() if seconds >= 2 * size), "s")
    return f"{rounding(seconds / _UNITS_S[unit])}{unit}"


def of_a_stop(stop: Stop, unmatched: int, usual_delay_s: float) -> tuple[str, str]:
    """The kind of trouble and its summary, given how many labels matched nothing meanwhile."""
    since, now = (
        f"{datetime.fromtimestamp(minute * MINUTE_S, UTC):%Y-%m-%d %H:%M} UTC"
        for minute in (stop.since, stop.minute)
    )
    if unmatched >= stop.due / 2:
        return UNMATCHED, (
            f"Labels match nothing, from about {since}: {unmatched:,} had found no prediction by "
            f"{now}. {_CHECK_IDS}"
        )
    return STOPPED, (
        f"Labels stopped, at about {since}: some {stop.due:,.0f} were due by {now}, "
        f"going by the predictions and a usual delay of {duration_text(usual_delay_s)}."
    )


def of_late_labels(share: float, wait_s: float, wait_needed_s: float) -> str:
    needed = duration_text(wait_needed_s, math.ceil)
    return (
        f"Labels match nothing: {share:.0%} come after the wait of {duration_text(wait_s)} has "
        f"ended. --label-wait {needed} would have served 99% so far."
    )


def of_no_match(labels: int, pairs: int) -> str:
    return f"Labels match nothing: {pairs:,} of {labels:,} found a prediction. {_CHECK_IDS}"
