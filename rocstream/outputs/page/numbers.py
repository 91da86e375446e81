"""The page's tiles and tables, as text. The page puts it in place without reading it as HTML."""

import math
from collections.abc import Iterable, Sequence

from rocstream.drift.results import KINDS
from rocstream.eventtime.times import iso_time
from rocstream.outputs.plots.curves import NO_EVENTS
from rocstream.outputs.plots.ranking import is_drifting
from rocstream.outputs.plots.style import Spec
from rocstream.outputs.plots.timeline import kind_name
from rocstream.outputs.wording import number_text, printable, range_text
from rocstream.scores.comparison import Comparison
from rocstream.scores.thresholds import Goal, OperatingPoint
from rocstream.snapshot import (
    ComparisonResult,
    MulticlassResult,
    SeriesResult,
    Snapshot,
    WindowResult,
)

MAX_EPISODES = 20

Row = dict[str, str]


def tiles(snapshot: Snapshot, series: SeriesResult, window: str, rare: bool) -> Spec:
    scores = series.windows[window]
    interval = f"95% interval {range_text(scores.interval)}"
    chance = f"prevalence {number_text(scores.prevalence())}, its chance level"
    if not scores.events:
        interval = chance = "no labelled events"
    elif math.isnan(scores.interval[0]):
        interval = "too few of one class for an interval"
    areas = [
        _tile("ROC AUC", number_text(scores.roc_auc()), interval),
        _tile("Average precision", number_text(scores.average_precision()), chance),
    ]
    found = [
        *(areas[::-1] if rare else areas),
        _tile("Labelled events", f"{scores.events:,}", f"{scores.positives:,} positive"),
        _drift_tile(snapshot, [series]),
    ]
    if estimate := scores.estimate:
        detail = (
            f"Not measured: from {estimate.predictions:,} scores, if calibration holds. "
            f"Estimated average precision {number_text(estimate.estimated_average_precision, 3)}."
        )
        value = f"≈ {number_text(estimate.estimated_roc_auc, 3)}"
        found.append(_tile("Estimated ROC AUC", value, detail, "estimate"))
    for result in snapshot.comparisons:
        own = result.windows[window]
        if result.model == series.key.model and not math.isnan(own.difference):
            found.append(_tile(_against(result.champion), f"{own.difference:+.4f}", _evidence(own)))
    return {"tiles": found}


def mean_tiles(snapshot: Snapshot, result: MulticlassResult, window: str) -> Spec:
    scores = result.windows[window]
    present = len(scores.classes) - len(scores.left_out)
    areas = ("ROC AUC", scores.roc_auc), ("average precision", scores.average_precision)
    means = [
        _tile(
            f"Macro {name}",
            number_text(read()),
            f"weighted by class {number_text(read('weighted'))}",
        )
        for name, read in areas
    ]
    counts = _tile(
        "Labelled events", f"{scores.events:,}", f"{present} of {len(scores.classes)} classes"
    )
    return {"tiles": [*means, counts, _drift_tile(snapshot, result.classes)]}


def series_table(
    series: Sequence[SeriesResult], window: str, comparisons: Sequence[ComparisonResult], rare: bool
) -> Spec:
    """A row for each model, or for each class of one model."""
    contests = {(result.model, result.champion): result for result in comparisons}
    champions = dict.fromkeys(result.champion for result in comparisons)
    part = "model" if series[0].key.class_name is None else "class"
    names = [own.key.model if own.key.class_name is None else own.key.class_name for own in series]
    rows = []
    for name, own in zip(names, series, strict=True):
        scores, estimate = own.windows[window], own.windows[window].estimate
        roc = {
            "ROC AUC": number_text(scores.roc_auc()),
            "95% interval": range_text(scores.interval),
        }
        pr = {
            "average precision": number_text(scores.average_precision()),
            "prevalence": number_text(scores.prevalence()),
        }
        rest = {
            "events": f"{scores.events:,}",
            "positives": f"{scores.positives:,}",
            "estimated ROC AUC": f"≈ {number_text(estimate.estimated_roc_auc, 3)}"
            if estimate
            else "",
            "drift": _drift_cell([own]),
        }
        for champion in champions:
            rest[_against(champion)] = _difference(contests.get((name, champion)), window)
        rows.append({part: printable(name)} | (pr | roc if rare else roc | pr) | rest)
    return {"tables": [_table(rows) | {"chooses": part, "choices": names}]}


def means_table(results: Iterable[MulticlassResult], window: str) -> Spec:
    rows, names = [], []
    for result in results:
        scores = result.windows[window]
        names.append(result.key.model)
        row = {
            "model": printable(result.key.model),
            "macro ROC AUC": number_text(scores.roc_auc()),
            "weighted ROC AUC": number_text(scores.roc_auc("weighted")),
            "macro average precision": number_text(scores.average_precision()),
            "events": f"{scores.events:,}",
            "classes left out": f"{len(scores.left_out):,}",
            "drift": _drift_cell(result.classes),
        }
        rows.append(row)
    return {"tables": [_table(rows) | {"chooses": "model", "choices": names}]}


def matrices(scores: WindowResult) -> Spec:
    """The confusion matrix and its rates, at the threshold in use and at the suggested one."""
    if not scores.events:
        return {"reason": NO_EVENTS}
    in_use, suggested = _rates(scores.in_use), _rates(scores.suggested)
    rows = [{"": name, "in use": in_use[name], "suggested": suggested[name]} for name in in_use]
    remarks = [f"A score at or above the threshold is flagged. {_aim(scores.goal)}"]
    if math.isnan(scores.in_use.threshold):
        remarks.append("These scores are not probabilities: name the one in use with --threshold.")
    if math.isnan(scores.suggested.threshold) and scores.bins().has_both_classes:
        remarks.append("No threshold meets that goal.")
    points = {"in use": scores.in_use, "suggested": scores.suggested}
    counts = [_matrix(role, own) for role, own in points.items() if not math.isnan(own.threshold)]
    return {"tables": [_table(rows), *counts], "footnote": " ".join(remarks)}


def calibration(name: str, scores: WindowResult) -> str:
    if math.isnan(brier := scores.brier_score()):
        return name
    return f"{name} · Brier {brier:.4f} · error {scores.expected_calibration_error():.4f}"


def episodes(snapshot: Snapshot, model: str) -> Spec:
    """Those of the model and its segments: open ones first, then the latest. Empty if none."""
    found = [
        (series.key, episode)
        for series in snapshot.series
        if series.key.model == model and series.drift
        for episode in series.drift.episodes
    ]
    found.sort(
        key=lambda own: (own[1].end_event is not None, -(own[1].start_time or own[1].start_event))
    )
    rows = [
        {
            "segment": "" if key.segment is None else printable(key.segment),
            "class": printable(key.class_name or ""),
            "kind": kind_name(episode.kind),
            "size": f"{episode.size:+.3f}",
            "from": _moment(episode.start_event, episode.start_time),
            "to": _moment(episode.end_event, episode.end_time),
        }
        for key, episode in found[:MAX_EPISODES]
    ]
    if any(row["segment"] for row in rows):
        rows = [row | {"segment": row["segment"] or "(whole model)"} for row in rows]
    shown = f" · {len(rows)} of {len(found):,} shown" * (len(rows) < len(found))
    return {"tables": [_table(rows)], "caption": printable(model) + shown} if rows else {}


def _tile(label: str, value: str, detail: str, tone: str = "") -> Spec:
    return {"label": label, "value": value, "detail": detail, "tone": tone}


def _table(rows: list[Row]) -> Spec:
    """A column that is empty throughout is left out."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return {"columns": columns, "rows": [[row[name] for name in columns] for row in rows]}


def _kinds(family: Iterable[SeriesResult], state: str) -> str:
    statuses = (own.drift.kinds for own in family if own.drift)
    found = {kind for kinds in statuses for kind, own in kinds.items() if own.state == state}
    return ", ".join(kind_name(kind) for kind in KINDS if kind in found)


def _drift_tile(snapshot: Snapshot, family: Sequence[SeriesResult]) -> Spec:
    """The state of a model as a whole must not hide that of its segments."""
    tile, model = _drift(family), family[0].key.model
    keys = (own.key for own in snapshot.series if own.key.model == model and is_drifting(own))
    if count := len({key.segment for key in keys} - {None}):
        segments = f"{count:,} segment{'s' * (count > 1)}"
        if tile["tone"] != "alarm":
            return _tile("Drift", "In segments", f"{segments}, but not the whole model", "alarm")
        tile["detail"] += f"; also in {segments}"
    return tile


def _drift(family: Sequence[SeriesResult]) -> Spec:
    if drifting := _kinds(family, "drifting"):
        return _tile("Drift", "Drifting", f"in {drifting}", "alarm")
    fine, waiting = _kinds(family, "fine"), _kinds(family, "warming_up")
    if not fine:
        state = (
            ("Warming up", "too few events to tell") if waiting else ("Off", "nothing is tested")
        )
        return _tile("Drift", *state)
    if waiting:
        return _tile("Drift", "None so far", f"still warming up: {waiting}")
    past = sum(kind.episodes for own in family if own.drift for kind in own.drift.kinds.values())
    if past:
        return _tile("Drift", "Recovered", f"after {past:,} episode{'s' * (past > 1)}", "fine")
    return _tile("Drift", "None", f"in {fine}", "fine")


def _drift_cell(family: Sequence[SeriesResult]) -> str:
    state: str = _drift(family)["value"].lower()
    return f"{state}: {_kinds(family, 'drifting')}" if state == "drifting" else state


def _against(champion: str) -> str:
    return f"ROC AUC against {printable(champion)}"


def _evidence(own: Comparison) -> str:
    test = "paired" if own.paired else "unpaired"
    if math.isnan(own.p_value):
        return test
    low, high = own.interval
    p_value = "p < 0.001" if own.p_value < 0.001 else f"p = {own.p_value:.2g}"
    return f"{low:+.4f} to {high:+.4f}, {p_value}, {test}"


def _difference(result: ComparisonResult | None, window: str) -> str:
    if result is None or math.isnan((own := result.windows[window]).difference):
        return ""
    return f"{own.difference:+.4f} ({_evidence(own)})"


def _rates(point: OperatingPoint) -> Row:
    rates = {
        "recall": point.recall,
        "precision": point.precision,
        "false positive rate": point.fpr,
        "F1": point.f1,
    }
    # The threshold stands in full, as a rounded one would not give these counts.
    threshold = number_text(math.nan) if math.isnan(point.threshold) else repr(point.threshold)
    return {"threshold": threshold} | {name: number_text(rate) for name, rate in rates.items()}


def _matrix(role: str, point: OperatingPoint) -> Spec:
    def row(name: str, *weights: float) -> Row:
        flagged, passed = (f"{weight:,.2f}".removesuffix(".00") for weight in weights)
        return {role: name, "flagged": flagged, "passed": passed}

    return _table([row("positive", point.tp, point.fn), row("negative", point.fp, point.tn)])


def _aim(goal: Goal) -> str:
    aims = {
        "youden": "the most recall less false positive rate (Youden)",
        "closest": "the least distance to the ROC curve's top left corner",
        "f1": "the highest F1",
        "fbeta": f"the highest F-score with beta {goal.beta:g}",
        "cost": f"the least cost, at {goal.fp_cost:g} a false positive and {goal.fn_cost:g} a miss",
        "precision": f"the most recall at a precision of {goal.min_precision} or more",
        "fpr": f"the most recall at a false positive rate of {goal.max_fpr} or less",
    }
    return f"The suggestion has {aims[goal.criterion]}."


def _moment(event: int | None, time: float | None) -> str:
    if event is None:
        return "still going"
    return f"event {event:,}" if time is None else iso_time(time)
