"""A report as text for a terminal."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from rocstream.metrics import PARTIAL_MAX_FPR
from rocstream.outputs import rows
from rocstream.outputs.advice import advice, positives_are_rare
from rocstream.outputs.remarks import remarks
from rocstream.outputs.report import Report, main_window
from rocstream.outputs.rows import TextRow
from rocstream.outputs.subjects import ModelResults, WindowScores, models_of
from rocstream.outputs.wording import count_text, number_text, printable
from rocstream.snapshot import MulticlassResult, SeriesKey, SeriesResult, Snapshot, WindowResult

_WIDTH = 100
_DIGITS = 5
_MAX_SEGMENT_EPISODES = 20


def report_text(report: Report) -> str:
    snapshot = report.snapshot
    models = models_of(snapshot)
    wholes = [series for series in snapshot.series if series.key.segment is None]
    labelled = [series for series in wholes if main_window(series.windows).events]
    rare = any(positives_are_rare(main_window(model.whole.windows)) for model in models.values())
    title = f"{printable(report.title)}: {count_text(snapshot.events, 'event')}"
    sections = [
        "\n".join([title, *remarks(report)]),
        _incidents(snapshot) or _no_incident(models),
        _table("Requirements", map(rows.requirement_row, report.requirements)),
        _table("Means over classes", _rankings(snapshot.multiclass, rare)),
        _table("Ranking", _rankings(snapshot.series, rare) if labelled else ()),
        "\n".join(_advice(models)),
        _table("Estimated without labels (assumes calibration holds)", _estimates(snapshot.series)),
        _table(f"By {report.period}, with the change in ROC AUC", _periods(report, rare)),
        _table("Against the reference", _references(report)),
        _table("Against the champion", _comparisons(snapshot)),
        "\n".join(_wrapped(rows.verdict_sentence(result)) for result in snapshot.comparisons),
        _table("Thresholds", _thresholds(labelled)),
        _table("Separation and calibration", map(_summaries, labelled)),
        _episodes(snapshot.series),
    ]
    return "\n\n".join(filter(None, sections))


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _incidents(snapshot: Snapshot) -> str:
    lines: list[str] = []
    for incident in rows.latest_first(snapshot.incidents):
        facts = rows.incident_row(incident).items()
        sentence = f"{printable(incident.model)}: {rows.incident_sentence(incident)}"
        lines.append(_wrapped(sentence, "  "))
        lines += (f"    {name:5}  {text}" for name, text in facts if text)
    return "\n".join(["Incidents", *lines]) if lines else ""


def _no_incident(models: Mapping[str, ModelResults]) -> str:
    wholes = [model.whole for model in models.values()]
    if any(whole.kinds("fine") or whole.kinds("drifting") for whole in wholes):
        return "Incidents: none found."
    warming_up = any(whole.kinds("warming_up") for whole in wholes)
    return "Incidents: too few events to tell." if warming_up else ""


def _names(key: SeriesKey, window: str, windows: Iterable[str]) -> TextRow:
    """The main window goes unnamed."""
    return rows.names_row(key) | {"window": "" if window == next(iter(windows)) else window}


def _rankings(results: Iterable[SeriesResult | MulticlassResult], rare: bool) -> Iterator[TextRow]:
    for result in results:
        windows: Mapping[str, WindowScores] = result.windows
        for window, scores in windows.items():
            names = _names(result.key, window, windows)
            yield names | rows.counts_row(scores) | rows.ranking_row(scores, rare, _DIGITS)


def _advice(models: Mapping[str, ModelResults]) -> Iterator[str]:
    concerned: dict[str, list[str]] = {}
    for name, model in models.items():
        for note in advice(main_window(model.whole.windows), model.whole.series[0]):
            concerned.setdefault(note, []).append(printable(name))
    for note, names in concerned.items():
        yield _wrapped(f"{', '.join(names)}: {note}")


def _estimates(results: Iterable[SeriesResult]) -> Iterator[TextRow]:
    for series in results:
        for window, scores in series.windows.items():
            if scores.estimate:
                yield _names(series.key, window, series.windows) | rows.estimate_row(
                    scores.estimate
                )


def _periods(report: Report, rare: bool) -> Iterator[TextRow]:
    for key, periods in report.periods.items():
        for row in rows.period_rows(periods, report.period, rare):
            yield rows.names_row(key) | row


def _references(report: Report) -> Iterator[TextRow]:
    for key, result in report.against_reference.items():
        yield rows.names_row(key) | rows.reference_row(result)


def _comparisons(snapshot: Snapshot) -> Iterator[TextRow]:
    for result in snapshot.comparisons:
        for window, comparison in result.windows.items():
            if not math.isnan(comparison.difference):
                names = _names(SeriesKey(result.model), window, result.windows)
                yield names | rows.comparison_row(result.champion, comparison)


def _thresholds(results: Iterable[SeriesResult]) -> Iterator[TextRow]:
    for series in results:
        scores = main_window(series.windows)
        best = f"best ({scores.goal.criterion})"
        for role, point in (("in use", scores.in_use), (best, scores.suggested)):
            if math.isnan(point.threshold):
                continue
            counts = {"TP": point.tp, "FP": point.fp, "FN": point.fn, "TN": point.tn}
            rates = {"recall": point.recall, "FPR": point.fpr, "precision": point.precision}
            yield (
                rows.names_row(series.key)
                # In full, as a rounded threshold would not give these counts.
                | {"threshold is": role, "threshold": repr(point.threshold)}
                | {name: f"{count:,.2f}".removesuffix(".00") for name, count in counts.items()}
                | {name: number_text(rate, 3) for name, rate in (rates | {"F1": point.f1}).items()}
            )


def _summaries(series: SeriesResult) -> TextRow:
    scores: WindowResult = main_window(series.windows)
    values = {
        f"partial AUC to FPR {PARTIAL_MAX_FPR}": scores.partial_roc_auc(PARTIAL_MAX_FPR),
        "Gini": scores.gini(),
        "KS": scores.ks_separation(),
        "Brier": scores.brier_score(),
        "log loss": scores.log_loss(),
        "calibration error": scores.expected_calibration_error(),
    }
    return rows.names_row(series.key) | {name: number_text(value) for name, value in values.items()}


def _episodes(results: Iterable[SeriesResult]) -> str:
    """All of the models', and the first few of the segments', which can number thousands."""
    found = [
        rows.names_row(series.key) | rows.episode_row(episode)
        for series in results
        for episode in (series.drift.episodes if series.drift else ())
    ]
    of_segments = [row for row in found if row["segment"]]
    shown = [row for row in found if not row["segment"]] + of_segments[:_MAX_SEGMENT_EPISODES]
    rest = len(found) - len(shown)
    return _table("Drift episodes", shown) + f"\n  and {rest:,} more, which --json lists" * bool(
        rest
    )


def _table(title: str, body: Iterable[TextRow]) -> str:
    """A table with no rows is left out."""
    lines = list(body)
    if not lines:
        return ""
    columns = rows.columns(lines)
    lines.insert(0, {name: name for name in columns})
    widths = {name: max(len(line.get(name, "")) for line in lines) for name in columns}

    def text(line: TextRow) -> str:
        cells = (
            (str.ljust if name in rows.WORD_COLUMNS else str.rjust)(line.get(name, ""), width)
            for name, width in widths.items()
        )
        return ("  " + "  ".join(cells)).rstrip()

    return "\n".join([title, *map(text, lines)])
