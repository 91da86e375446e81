"""What a reader should be told about the events behind a report."""

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping

from rocstream.join import JoinStats
from rocstream.join.feed.sentences import duration_text
from rocstream.outputs.report import Report
from rocstream.outputs.wording import count_text, list_text, printable
from rocstream.snapshot import SeriesResult

_MISDATED = {"missing": "missing", "ahead": "far ahead", "behind": "far behind"}


def remarks(report: Report) -> Iterator[str]:
    """What became of the events, where that is not plain."""
    snapshot = report.snapshot
    models = {one.key.model: one for one in snapshot.series if one.key.segment is None}
    if rejected := [f"{count:,} {why}" for why, count in snapshot.rejected.items() if count]:
        yield f"Skipped: {', '.join(rejected)}."
    if misdated := [
        f"{count:,} {_MISDATED[how]}" for how, count in snapshot.misdated.items() if count
    ]:
        yield f"Stray times: {', '.join(misdated)}. Those events count, but move no clock."
    for level, count in snapshot.overflow.items():
        if count:
            yield f"{count:,} events are in no {level}'s results: raise --max-series."
    if report.sorted_by_time:
        yield "The events were not in order of time. They were sorted, and count in that order."
    if any(map(_is_weighted, models.values())):
        yield "The events are weighted. Every figure uses the weights, but for counts of events."
    if report.join:
        yield from _about_join(report.join)
    if names := _successive(models):
        yield (
            f"{list_text(names)} follow one another in time. Each learns its own usual range, so a "
            "worse successor raises no alarm. To judge them as versions of one model, pass "
            f"--model-version {printable(shlex.quote(report.model_field))} --model ''."
        )


def _is_weighted(series: SeriesResult) -> bool:
    return any(window.bins().squares is not None for window in series.windows.values())


def _about_join(stats: JoinStats) -> Iterator[str]:
    others = {
        "{} with no label yet": (stats.pending_predictions, "prediction"),
        "{} with no label in time": (stats.expired, "prediction"),
        "{} without a prediction": (stats.pending_labels + stats.unmatched_labels, "label"),
        "{}": (stats.repeated_predictions + stats.repeated_labels, "repeat"),
        "{}, of which the latest stands": (stats.conflicting_labels, "corrected label"),
        "{} left out": (stats.unknown_outcomes, "unknown outcome"),
        "{} dropped at the disk limit": (stats.dropped_for_space, "event"),
    }
    rest = "".join(f"; {form.format(count_text(*of))}" for form, of in others.items() if of[0])
    yield f"Joined {stats.matched:,} of {stats.predictions:,} predictions to a label{rest}."
    if stats.wait_needed_s is not None:
        yield (
            f"About {count_text(stats.late_labels, 'label')} came too late. "
            f"--label-wait {duration_text(stats.wait_needed_s, math.ceil)} would serve 99% of all."
        )
    elif stats.predictions and stats.labels and not stats.matched:
        yield (
            "No label has matched a prediction. Check that both spell their ids alike (--id, "
            "--label-id), and that labels come within --label-wait."
        )


def _successive(models: Mapping[str, SeriesResult]) -> list[str]:
    """The models that took over from another, or handed over to one, in order of time.

    A successor starts in the second half of the other's life, and spends most of its own alone.
    """
    spans = sorted(
        (series.first_event_time, series.last_event_time, name)
        for name, series in models.items()
        if series.timed
    )
    pairs = (
        (old, new)
        for (old_start, old_end, old), (new_start, new_end, new) in itertools.pairwise(spans)
        if new_start > (old_start + old_end) / 2 and (new_start + new_end) / 2 > old_end
    )
    return list(dict.fromkeys(itertools.chain(*pairs)))
