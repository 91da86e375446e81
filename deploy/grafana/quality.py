"""The dashboard of model quality, for one model and one window at a time."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana import panels
from deploy.grafana.panels import Panel, band, curve, dashed, lines, listing, number, with_diagonal

_JOB = 'job="$job", instance=~"$instance"'
_MODEL = _JOB + ', model="$model"'
_WINDOW = _MODEL + ', window="$window"'
_MIN_SEGMENT_EVENTS = 100
_DRIFT_STATES = {-1: ("warming up", "gray"), 0: ("fine", "green"), 1: ("drifting", "red")}


def _gauge(name: str, by: str = "", where: str = _WINDOW) -> str:
    """Replicas each hold the whole answer, so `max` only folds equal values into one."""
    return f"max{f' by ({by}) ' if by else ''}(rocstream_{name}{{{where}}})"


def quality() -> Dashboard:
    source = "rocstream_window_events"
    return panels.dashboard(
        "rocstream-quality",
        "rocstream: model quality",
        [
            panels.variable("job", source),
            panels.variable("instance", f'{source}{{job="$job"}}', many=True),
            panels.variable("model", f"{source}{{{_JOB}}}"),
            panels.variable("window", f"{source}{{{_MODEL}}}"),
        ],
        rows={
            "Incidents": _incidents(),
            "Measured on labelled events": _measured(),
            "Curves of a binary model, as the window stands": _curves(),
            "Drift": _drift(),
            "Segments and versions (--by, --by-each, --model-version)": _segments(),
            "Thresholds of a binary model": _thresholds(),
        },
        folded={
            "Champion and challengers": _challengers(),
            "Estimates without labels, not measurements (--reference)": _estimates(),
            "Classes of a multiclass model (--classes)": _classes(),
        },
    )


def _incidents() -> list[Panel]:
    def drift(name: str) -> str:
        return _gauge(f"drift_{name}", where=_MODEL + ', kind="roc_auc"')

    began = _gauge("incident_began_timestamp_seconds", where=_MODEL)
    return [
        panels.states(
            "Incidents of every model",
            "One incident is one thing gone wrong, whichever kinds and segments it touches.",
            {"{{model}}": _gauge("incident", "model", _JOB)},
            {0: ("none", "green"), 1: ("open", "red")},
        ).span(6),
        band(
            "ROC AUC in its usual range",
            "The recent value, and where it usually lies at this hour and weekday.",
            "Recent",
            f"{drift('reference')} + {drift('change')}",
            drift("usual_lower"),
            drift("usual_upper"),
            of="Usual",
        ),
        number(
            "The open incident began",
            "Its estimated start, on the predictions' clock.",
            f"1000 * {began}",
            "dateTimeAsIso",
        ).height(8),
        listing(
            "The open incident's causes",
            "The segments or versions that explain it. None means that it is everywhere.",
            {"Change": _gauge("incident_cause", "field, segment", _MODEL)},
            sort_by="Change",
        ).span(6),
    ]


def _measured() -> list[Panel]:
    auc, precision, prevalence = map(_gauge, ("roc_auc", "average_precision", "prevalence"))
    events, positives = _gauge("window_events"), _gauge("window_positives")
    newest = _gauge("last_event_timestamp_seconds", where=_MODEL)
    macro = "For a multiclass model, the macro mean."
    return [
        number("ROC AUC", f"Undefined unless both classes are there. {macro}", auc).decimals(3),
        number("Average precision", f"PR AUC. {macro}", precision).decimals(3),
        number("Prevalence", "The share of positives.", prevalence, "percentunit"),
        number("Events", "Labelled events in the window.", events, "short"),
        number("Positives", "The rarer class sets the interval's width.", positives, "short"),
        number("Newest event's age", "Windows end at the newest event.", f"time() - {newest}", "s"),
        band(
            "ROC AUC with its 95% interval",
            "A multiclass model has intervals for each class only.",
            "ROC AUC",
            auc,
            _gauge("roc_auc_lower"),
            _gauge("roc_auc_upper"),
        ).span(12),
        dashed(
            lines(
                "Average precision beside prevalence",
                "A random scorer's average precision equals the prevalence, so judge by the gap.",
                {"Average precision": precision, "Prevalence": prevalence},
            ),
            "Prevalence",
        )
        .min(0)
        .span(12),
    ]


def _curves() -> list[Panel]:
    precision = _gauge("pr_curve_precision", "recall")
    shares = {
        f"{outcome.title()}s": _gauge("score_band_share", "band", f'{_WINDOW}, outcome="{outcome}"')
        for outcome in ("positive", "negative")
    }
    roc = curve(
        "ROC curve",
        "True positive rate against false positive rate.",
        {"True positive rate": _gauge("roc_curve_tpr", "fpr")},
        x="fpr",
    )
    pr = curve(
        "Precision-recall curve",
        "Precision against recall.",
        {"Precision": precision, "Chance": f"0 * {precision} + scalar({_gauge('prevalence')})"},
        x="recall",
    )
    scores = curve(
        "Score distribution per class",
        "The share of each class in each of 20 bands of score, drawn at the band's start.",
        {"Score": _gauge("score_band_start", "band"), **shares},
        x="Score",
    )
    reliability = curve(
        "Reliability",
        "Positive rate against mean score. Only for scores that are probabilities.",
        {
            "Mean score": _gauge("reliability_mean_score", "band"),
            "Positive rate": _gauge("reliability_positive_rate", "band"),
        },
        x="Mean score",
    )
    drawn = (
        with_diagonal(roc, "fpr", "Chance"),
        dashed(pr, "Chance").min(0).max(1),
        scores.fill_opacity(25),
        with_diagonal(reliability, "Mean score", "Calibrated"),
    )
    return [panel.span(6).height(9) for panel in drawn]


def _drift() -> list[Panel]:
    state = f"rocstream_drift{{{_MODEL}}} - rocstream_drift_warming_up{{{_MODEL}}}"
    return [
        panels.states(
            "Drift timeline",
            "Episodes of each kind, harmless ones too. They do not depend on the window.",
            {"{{kind}}": f"max by (kind) ({state})"},
            _DRIFT_STATES,
        ).span(12),
        lines(
            "Change from the usual",
            "Recent value less the usual one: ROC AUC, positive rate, Brier score (calibration). "
            "For score, the KS distance.",
            {"{{kind}}": _gauge("drift_change", "kind", _MODEL)},
        ).span(12),
    ]


def _segments() -> list[Panel]:
    def column(name: str) -> str:
        return _gauge(f"segment_{name}", "field, segment")

    large = f"{column('roc_auc')} and {column('window_events')} >= {_MIN_SEGMENT_EVENTS}"
    worst = f"bottomk(10, {large})"
    drifting = _gauge("segment_drift", "field, segment, kind", _MODEL)
    columns = {
        "95% lower": column("roc_auc_lower"),
        "95% upper": column("roc_auc_upper"),
        "Average precision": column("average_precision"),
        "Events": column("window_events"),
        "Kinds drifting": f"sum by (field, segment) ({drifting})",
    }
    about = f"The lowest ROC AUC among segments with at least {_MIN_SEGMENT_EVENTS} events."
    return [
        listing(
            "Worst segments",
            about + " The worst of many is low partly by chance, so read its interval.",
            {"ROC AUC": worst} | {name: f"{expr} and {worst}" for name, expr in columns.items()},
            sort_by="ROC AUC",
        ).span(12),
        lines(
            "Worst segments over time", about, {"{{field}} {{segment}}": f"bottomk(5, {large})"}
        ).span(12),
    ]


def _thresholds() -> list[Panel]:
    rates = {"Precision": "precision", "Recall": "recall", "False positive rate": "fpr"}
    return [
        lines(
            "Threshold",
            "Set with --threshold. --best-threshold says what the suggestion aims for.",
            {"In use": _gauge("threshold"), "Suggested": _gauge("best_threshold")},
        ),
        lines(
            "At the threshold in use",
            "A score at or above the threshold counts as positive.",
            {legend: _gauge(name) for legend, name in rates.items()},
            "percentunit",
        ),
        lines(
            "At the suggested threshold",
            "Chosen on these same events, so a little optimistic.",
            {legend: _gauge(f"best_threshold_{name}") for legend, name in rates.items()},
            "percentunit",
        ),
    ]


def _challengers() -> list[Panel]:
    where = _JOB + ', window="$window"'
    parts = {"Difference": "", "95% lower": "_lower", "95% upper": "_upper", "p": "_p_value"}
    contests = {
        legend: _gauge(f"roc_auc_difference{suffix}", "model, champion, test", where)
        for legend, suffix in parts.items()
    }
    return [
        lines(
            "ROC AUC of every model",
            "All models of this job, in the chosen window.",
            {"{{model}}": _gauge("roc_auc", "model", where)},
        ),
        panels.states(
            "Verdict",
            "It rests on all events since both models served, and holds however often it is read.",
            {"{{model}} against {{champion}}": _gauge("verdict", "model, champion", _JOB)},
            {-1: ("worse", "red"), 0: ("undecided", "gray"), 1: ("better", "green")},
        ),
        listing(
            "Challenger less champion",
            "The difference in ROC AUC in this window. Its interval and p hold for one look only.",
            contests,
            sort_by="model",
        ),
    ]


def _estimates() -> list[Panel]:
    about = (
        "Estimated from scores alone, assuming that the reference's calibration still holds. "
        "It cannot see a change in how labels relate to scores."
    )
    return [
        dashed(
            lines(
                f"ESTIMATED {title}, beside the measured",
                about,
                {"Estimated": _gauge(f"estimated_{name}"), "Measured": _gauge(name)},
            ),
            "Estimated",
            "orange",
        ).span(12)
        for title, name in (("ROC AUC", "roc_auc"), ("average precision", "average_precision"))
    ]


def _classes() -> list[Panel]:
    columns = {
        "ROC AUC": "roc_auc",
        "95% lower": "roc_auc_lower",
        "95% upper": "roc_auc_upper",
        "Average precision": "average_precision",
        "Events of the class": "window_positives",
    }
    about = "Each class against the rest."
    return [
        lines("ROC AUC per class", about, {"{{class}}": _gauge("class_roc_auc", "class")}).span(12),
        listing(
            "Classes",
            about,
            {legend: _gauge(f"class_{name}", "class") for legend, name in columns.items()},
            sort_by="ROC AUC",
        ).span(12),
    ]
