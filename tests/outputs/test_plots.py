from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from rocstream import Goal, Monitor, MulticlassHistogram, ScoreHistogram, SlidingWindow
from rocstream.outputs import plots
from rocstream.outputs.plots.timeline import MIN_PER_CLASS
from tests.outputs.simulated import START, histogram, incident, sample


def traces(figure, part):
    return [trace for trace in figure.data if (trace.uid or "").rsplit("-", 1)[0] == part]


def test_small_curves_are_those_of_scikit_learn():
    y_true, y_score = sample(200)
    (roc,) = traces(plots.roc(histogram(y_true, y_score)), "curve")
    fpr, tpr, _ = metrics.roc_curve(y_true, y_score, drop_intermediate=False)
    np.testing.assert_allclose([roc.x, roc.y], [fpr, tpr], atol=1e-6)

    figure = plots.pr(histogram(y_true, y_score))
    (pr,), (chance,) = traces(figure, "curve"), traces(figure, "chance")
    assert pr.line.shape == "vh"
    area = np.diff(pr.x) @ pr.y[1:]
    assert area == pytest.approx(metrics.average_precision_score(y_true, y_score), abs=1e-5)
    assert chance.y == pytest.approx([y_true.mean()] * 2)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("prevalence", [0.002, 0.5])
def test_thinned_curves_keep_their_area_and_their_thresholds(prevalence, tied):
    y_true, y_score = sample(100_000, prevalence)
    y_score = np.round(y_score * 100_000)  # whole numbers show in full on hover
    if tied:
        low, high = np.quantile(y_score, [0.3, 0.8])
        y_score[(low < y_score) & (y_score < high)] = low
    (roc,) = traces(plots.roc(histogram(y_true, y_score)), "curve")
    (pr,) = traces(plots.pr(histogram(y_true, y_score)), "curve")
    assert max(len(roc.x), len(pr.x)) < 450
    auc = metrics.roc_auc_score(y_true, y_score)
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(auc, abs=5e-4)
    for recall, precision, threshold in list(zip(pr.x, pr.y, pr.text, strict=True))[1::20]:
        flagged = y_score >= float(threshold)
        assert recall == pytest.approx(flagged[y_true].mean(), abs=1e-6)
        assert precision == pytest.approx(y_true[flagged].mean(), abs=1e-6)


def test_the_threshold_in_use_and_the_suggestion_are_marked():
    y_true, y_score = sample(2000)
    window = SlidingWindow(2000)
    window.update_many(y_true, y_score)
    figure = plots.roc(window, threshold=0.3, goal=Goal("fpr", max_fpr=0.05))
    (in_use,), (suggested,) = traces(figure, "circle"), traces(figure, "diamond-open")
    flagged = y_score >= 0.3
    assert in_use.x + in_use.y == pytest.approx([flagged[~y_true].mean(), flagged[y_true].mean()])
    fpr, tpr, _ = metrics.roc_curve(y_true, y_score)
    assert suggested.y[0] == pytest.approx(tpr[fpr <= 0.05].max())


def test_a_snapshot_brings_its_models_thresholds_and_windows():
    y_true, y_score = sample(500)
    monitor = Monitor(["all", 100], threshold={"old": 0.2, "new": 0.7})
    monitor.update_many(y_true, {"old": y_score, "new": y_score**2})
    figure = plots.pr(monitor.snapshot(), window="100")
    assert [trace.name for trace in traces(figure, "curve")] == ["old", "new"]
    assert [trace.text[0] for trace in traces(figure, "circle")] == ["0.2", "0.7"]
    assert [trace.y[0] for trace in traces(figure, "chance")] == [y_true[-100:].mean()]


def test_each_class_with_events_has_a_curve_and_a_chance_level():
    scores = MulticlassHistogram(["cat", "dog", "fox"])
    scores.update_many(["cat", "dog", "dog", "dog"], np.eye(3)[[0, 1, 1, 0]])
    figure = plots.pr(scores)
    assert [trace.name for trace in traces(figure, "curve")] == ["cat", "dog"]
    assert [trace.y[0] for trace in traces(figure, "chance")] == [0.25, 0.75]


def test_reliability_is_that_of_scikit_learn():
    y_true, y_score = sample(5000)
    (curve,) = traces(plots.reliability(histogram(y_true, y_score)), "reliability")
    rate, mean = calibration_curve(y_true, y_score, n_bins=10)
    np.testing.assert_allclose([curve.x, curve.y], [mean, rate], atol=1e-6)


@pytest.mark.parametrize(("prevalence", "gap"), [(0.4, 1.5), (0.01, 1.5), (0.01, 0.1)])
def test_distributions_count_each_class(prevalence, gap):
    y_true, y_score = sample(20_000, prevalence, gap)
    log_odds = prevalence < 0.1
    figure = plots.distribution(histogram(y_true, y_score))
    assert ("log-odds" in figure.layout.xaxis.title.text) == log_odds
    place = np.log(y_score / (1 - y_score)) if log_odds else y_score
    for name, rows in ("positives", y_true), ("negatives", ~y_true):
        (trace,) = traces(figure, name)
        counts, _ = np.histogram(place[rows], [-np.inf, *trace.x[1:-1], np.inf])
        np.testing.assert_allclose(trace.y[:-1], counts / rows.sum(), atol=1e-6)
    if log_odds:
        chances = np.array(figure.layout.xaxis.ticktext, dtype=float)
        assert figure.layout.xaxis.tickvals == pytest.approx(np.log(chances / (1 - chances)), 1e-4)


@pytest.mark.parametrize("timed", [True, False])
def test_history_shows_a_fall_and_its_incident(timed):
    y_true, y_score = sample(30_000)
    y_score[20_000:] = np.random.default_rng(1).permutation(y_score[20_000:])
    monitor = Monitor(["all"])
    monitor.update_many(y_true, y_score, time=START + np.arange(30_000) if timed else None)
    fall = incident("default", began_time=START + 20_000, alarm_time=START + 21_000)
    fall = replace(fall, began_event=20_000, alarm_event=21_000)
    figure = plots.history(replace(monitor.snapshot(), incidents=(fall,)))

    def events(x):
        return np.array(x) / 1000 - START if timed else np.array(x)

    (line,), (band,) = traces(figure, "line"), traces(figure, "band")
    at, auc = events(line.x), np.array(line.y)
    assert auc[at < 19_000].min() > 0.75 and auc[at > 21_000].max() < 0.7
    assert (band.y[1 : len(auc) + 1] > auc).all() and (band.y[::-1][1 : len(auc) + 1] < auc).all()
    assert figure.layout.xaxis.type == ("date" if timed else "linear")
    (shade,) = traces(figure, "incident")
    assert events(shade.x[0]) == 20_000 and events(shade.x[2]) >= 29_999


def test_history_merges_thin_periods_and_loses_no_event():
    y_true, y_score = sample(5000, prevalence=0.03)
    monitor = Monitor(["all"])
    monitor.update_many(y_true, y_score)
    (line,) = traces(plots.history(monitor.snapshot()), "line")
    sizes = [int(text.split("<br>")[-1].split()[0].replace(",", "")) for text in line.text]
    assert len(sizes) > 2 and sum(sizes) == 5000
    for rows, auc in zip(np.split(np.arange(5000), np.cumsum(sizes)[:-1]), line.y, strict=True):
        assert y_true[rows].sum() >= MIN_PER_CLASS
        assert auc == pytest.approx(metrics.roc_auc_score(y_true[rows], y_score[rows]), abs=2e-3)


def test_segments_come_worst_first():
    monitor, expected = Monitor(["all"]), {}
    for seed, gap in enumerate([2, 0.2, 3, 1]):
        y_true, y_score = sample(500, gap=gap, seed=seed)
        monitor.update_many(y_true, y_score, segment=f"gap {gap}")
        expected[f"gap {gap}"] = metrics.roc_auc_score(y_true, y_score)
    monitor.update(1, 0.5, segment="one class")
    figure = plots.segments(monitor.snapshot(), limit=3)
    names, dots = figure.layout.yaxis.ticktext, figure.data[1]
    assert names == ("gap 0.2", "gap 1", "gap 2")
    assert dots.x == pytest.approx([expected[name] for name in names])
    assert min(dots.error_x.array + dots.error_x.arrayminus) > 0


def test_what_cannot_be_drawn_says_why():
    logits = histogram([0, 1], [-2, 3])
    monitor = Monitor(["1h"])
    with pytest.raises(ValueError, match="No event has come yet"):
        plots.history(monitor.snapshot())
    monitor.update_many([0, 1], [0.2, 0.6], model="fraud")
    snapshot = monitor.snapshot()
    for draw, reason in [
        (lambda: plots.roc(ScoreHistogram()), "No labelled event"),
        (lambda: plots.pr(histogram([1, 1], [0.2, 0.4])), "both positives and negatives"),
        (lambda: plots.reliability(logits), "not probabilities"),
        (lambda: plots.roc(logits, window="1h"), "only a snapshot"),
        (lambda: plots.roc(snapshot, window="2h"), r"choose from \['1h'\]"),
        (lambda: plots.history(snapshot, "spam"), r"choose from \['fraud'\]"),
        (lambda: plots.segments(snapshot), "no segments"),
        (lambda: plots.segments(snapshot, limit=0), "limit must be"),
    ]:
        with pytest.raises(ValueError, match=reason):
            draw()
    with pytest.raises(TypeError, match="not a Monitor"):
        plots.roc(monitor)
    with pytest.raises(TypeError, match="snapshot"):
        plots.history(logits)


@pytest.mark.parametrize(
    "y_score", [[0.5] * 4, [0, 0, 1, 1], [-1e308, 0, 1, 1e308], [1e-300, 1e-200, 1e-100, 1e-50]]
)
def test_odd_scores_can_be_drawn(y_score):
    scores = histogram([0, 1, 0, 1], y_score)
    assert traces(plots.roc(scores), "curve")[0].x[-1] == 1
    assert traces(plots.pr(scores), "curve")[0].y[-1] == 0.5
    assert sum(traces(plots.distribution(scores), "positives")[0].y[:-1]) == 1
