"""A report as text for a terminal."""

import math
import textwrap
from collections.abc import Iterable, Iterator

from rocstream.eventtime.times import iso_time
from rocstream.metrics import PARTIAL_MAX_FPR
from rocstream.outputs.advice import advice, positives_are_rare
from rocstream.outputs.report import Report
from rocstream.outputs.wording import UNDEFINED, number_text, printable, range_text, remarks
from rocstream.snapshot import SeriesKey, SeriesResult, Snapshot, WindowResult

Row = dict[str, str]
WHOLE = "all"

_LEFT = {
    "model",
    "segment",
    "class",
    "window",
    "champion",
    "test",
    "kind",
    "threshold is",
    "left out",
}


def report_text(report: Report) -> str:
    snapshot = report.snapshot
    unsegmented = [series for series in snapshot.series if series.key.segment is None]
    labelled = [series for series in unsegmented if series.windows[WHOLE].events]
    rare = not snapshot.multiclass and any(positives_are_rare(s.windows[WHOLE]) for s in labelled)
    sections = [
        "\n".join([f"{printable(report.title)}: {snapshot.events:,} events", *remarks(report)]),
        _table("Means over classes", _means(snapshot)),
        _table("Ranking", _rankings(snapshot.series, rare) if labelled else ()),
        "\n".join(_advice(unsegmented)),
        _table("Estimated without labels (assumes calibration holds)", _estimates(snapshot.series)),
        _table("Against the champion", _comparisons(snapshot)),
        _table("Thresholds", _thresholds(labelled)),
        _table("Separation and calibration", map(_summaries, labelled)),
        _table("Drift", _episodes(snapshot.series)) or _no_drift(unsegmented),
    ]
    return "\n\n".join(filter(None, sections))


def _names(key: SeriesKey, window: str = WHOLE) -> Row:
    names = {"model": key.model, "segment": key.segment, "class": key.class_name}
    row = {part: printable(name or "") for part, name in names.items()}
    return row | {"window": "" if window == WHOLE else window}


def _means(snapshot: Snapshot) -> Iterator[Row]:
    for result in snapshot.multiclass:
        for name, window in result.windows.items():
            yield _names(result.key, name) | {
                "events": f"{window.events:,}",
                "macro ROC AUC": number_text(window.roc_auc(), 5),
                "weighted ROC AUC": number_text(window.roc_auc("weighted"), 5),
                "macro avg precision": number_text(window.average_precision(), 5),
                "weighted avg precision": number_text(window.average_precision("weighted"), 5),
                "left out": printable(", ".join(window.left_out)),
            }


def _windows(series: Iterable[SeriesResult]) -> Iterator[tuple[Row, WindowResult]]:
    for own in series:
        for name, window in own.windows.items():
            yield _names(own.key, name), window


def _rankings(series: Iterable[SeriesResult], rare: bool) -> Iterator[Row]:
    for names, window in _windows(series):
        roc = {
            "ROC AUC": number_text(window.roc_auc(), 5),
            "95% interval": range_text(window.interval),
        }
        pr = {
            "avg precision": number_text(window.average_precision(), 5),
            "prevalence": number_text(window.prevalence(), 4),
        }
        counts = {"events": f"{window.events:,}", "positives": f"{window.positives:,}"}
        yield names | counts | (pr | roc if rare else roc | pr)


def _advice(series: Iterable[SeriesResult]) -> Iterator[str]:
    subjects: dict[str, list[str]] = {}
    for own in series:
        if own.key.class_name is None:
            for note in advice(own.windows[WHOLE]):
                subjects.setdefault(note, []).append(printable(own.key.model))
    for note, models in subjects.items():
        yield textwrap.fill(f"{', '.join(models)}: {note}", 100, break_on_hyphens=False)


def _estimates(series: Iterable[SeriesResult]) -> Iterator[Row]:
    for names, window in _windows(series):
        if estimate := window.estimate:
            yield names | {
                "predictions": f"{estimate.predictions:,}",
                "estimated ROC AUC": number_text(estimate.estimated_roc_auc),
                "estimated avg precision": number_text(estimate.estimated_average_precision),
            }


def _comparisons(snapshot: Snapshot) -> Iterator[Row]:
    for result in snapshot.comparisons:
        for name, own in result.windows.items():
            if not math.isnan(own.difference):
                yield _names(SeriesKey(result.model), name) | {
                    "champion": printable(result.champion),
                    "test": "paired" if own.paired else "unpaired",
                    "ROC AUC difference": f"{own.difference:+.4f}",
                    "95% interval": range_text(own.interval),
                    "p": UNDEFINED if math.isnan(own.p_value) else f"{own.p_value:.2g}",
                }


def _thresholds(series: Iterable[SeriesResult]) -> Iterator[Row]:
    for own in series:
        window = own.windows[WHOLE]
        best = f"best ({window.goal.criterion})"
        for role, point in (("in use", window.in_use), (best, window.suggested)):
            if not math.isnan(point.threshold):
                counts = {name: getattr(point, name.lower()) for name in ("TP", "FP", "FN", "TN")}
                rates = {"recall": point.recall, "FPR": point.fpr, "precision": point.precision}
                yield (
                    _names(own.key)
                    # In full, as a rounded threshold would not give these counts.
                    | {"threshold is": role, "threshold": repr(point.threshold)}
                    | {name: f"{count:,.2f}".removesuffix(".00") for name, count in counts.items()}
                    | {
                        name: number_text(rate, 3)
                        for name, rate in (rates | {"F1": point.f1}).items()
                    }
                )


def _summaries(series: SeriesResult) -> Row:
    window = series.windows[WHOLE]
    return _names(series.key) | {
        f"partial AUC to FPR {PARTIAL_MAX_FPR}": number_text(
            window.partial_roc_auc(PARTIAL_MAX_FPR)
        ),
        "Gini": number_text(window.gini()),
        "KS": number_text(window.ks_separation()),
        "Brier": number_text(window.brier_score()),
        "log loss": number_text(window.log_loss()),
        "calibration error": number_text(window.expected_calibration_error()),
    }


def _episodes(series: Iterable[SeriesResult]) -> Iterator[Row]:
    for own in series:
        for episode in own.drift.episodes if own.drift else ():
            start, end = episode.start_time, episode.end_time
            yield _names(own.key) | {
                "kind": episode.kind,
                "size": f"{episode.size:+.3f}",
                "from event": f"{episode.start_event:,}",
                "to event": "ongoing" if episode.end_event is None else f"{episode.end_event:,}",
                "from time": "" if start is None else iso_time(start),
                "to time": "" if end is None else iso_time(end),
            }


def _no_drift(series: Iterable[SeriesResult]) -> str:
    states = {kind.state for own in series if own.drift for kind in own.drift.kinds.values()}
    if states == {"warming_up"}:
        return "Drift: too few events to tell."
    return "Drift: none found." if states else ""


def _table(title: str, rows: Iterable[Row]) -> str:
    """Columns that are empty throughout are left out, and so is a table with no rows."""
    body = list(rows)
    if not body:
        return ""
    columns = [name for name in body[0] if any(row[name] for row in body)]
    lines = [{name: name for name in columns}, *body]
    widths = {name: max(len(line[name]) for line in lines) for name in columns}

    def text(line: Row) -> str:
        cells = (
            (str.ljust if name in _LEFT else str.rjust)(line[name], widths[name])
            for name in columns
        )
        return ("  " + "  ".join(cells)).rstrip()

    return "\n".join([title, *map(text, lines)])
