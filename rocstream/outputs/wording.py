"""Numbers, names and remarks as text. The report and the page word them alike."""

import math
from collections.abc import Iterator, Sequence

from rocstream.join import JoinStats
from rocstream.outputs.report import Report
from rocstream.snapshot import SeriesResult

UNDEFINED = "-"


def remarks(report: Report) -> Iterator[str]:
    """What became of the events, where that is not plain."""
    snapshot = report.snapshot
    if snapshot.rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in snapshot.rejected.items())
        yield f"Skipped: {reasons}."
    for level, count in snapshot.overflow.items():
        yield f"{count:,} events are in no {level}'s results: raise --max-series."
    if report.sorted_by_time:
        yield "The events were not in order of time. They were sorted, and count in that order."
    if any(map(_has_few_moments, snapshot.series)):
        yield (
            "The events share too few distinct times for drift to be tested well. "
            "If they are in order, --time '' tests by count instead."
        )
    if report.join:
        yield _join(report.join)


def _has_few_moments(series: SeriesResult) -> bool:
    events = sum(period.bins.events for period in series.timeline)
    return bool(series.drift and series.timed and len(series.timeline) < 12 and events > 10_000)


def _join(stats: JoinStats) -> str:
    others = {
        "predictions without a label": stats.pending_predictions + stats.expired,
        "labels without a prediction": stats.pending_labels + stats.unmatched_labels,
        "repeats": stats.repeated_predictions + stats.repeated_labels,
        "labels that contradict an earlier one": stats.conflicting_labels,
        "dropped at the disk limit": stats.dropped_for_space,
    }
    rest = "".join(f"; {count:,} {what}" for what, count in others.items() if count)
    return f"Joined {stats.matched:,} of {stats.predictions:,} predictions to a label{rest}."


def number_text(value: float, digits: int = 4) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{digits}f}"


def range_text(ends: Sequence[float]) -> str:
    return UNDEFINED if math.isnan(ends[0]) else f"{ends[0]:.4f} to {ends[1]:.4f}"


def printable(text: str) -> str:
    """A name from the data must not move the cursor or start a line of its own."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
