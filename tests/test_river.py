import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from river import (
    anomaly,
    datasets,
    drift,
    dummy,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    preprocessing,
    utils,
)
from sklearn.metrics import average_precision_score, roc_auc_score

from rocstream import ScoreHistogram
from rocstream.river import (
    ROCAUC,
    AveragePrecision,
    DriftDetector,
    MacroROCAUC,
    RollingAveragePrecision,
    RollingROCAUC,
)
from tests.shapes import shaped
from tests.support import ROOT

ORACLES = {
    ROCAUC: roc_auc_score,
    AveragePrecision: average_precision_score,
    RollingROCAUC: roc_auc_score,
    RollingAveragePrecision: average_precision_score,
}
each_metric = pytest.mark.parametrize("kind", ORACLES)
each_rolling_metric = pytest.mark.parametrize("kind", [RollingROCAUC, RollingAveragePrecision])


def expected(kind, events):
    y_true, y_score, *weight = zip(*events, strict=True)
    value = ORACLES[kind](y_true, y_score, sample_weight=weight[0] if weight else None)
    return pytest.approx(value, abs=1e-12, rel=0)


def weighted_events(size, shape="heavy ties"):
    weight = np.random.default_rng(0).choice([1, 0.1, 0.7, 1e9], size, p=[0.4, 0.3, 0.29, 0.01])
    return list(zip(*shaped(shape, size), weight, strict=True))


def fed(metric, events):
    for event in events:
        metric.update(*event)
    return metric


def new_model():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


@pytest.fixture(scope="module")
def phishing():
    model, events = new_model(), []
    for x, y in datasets.Phishing():
        events.append((y, model.predict_proba_one(x)[True]))
        model.learn_one(x, y)
    return events


@each_metric
def test_progressive_validation(kind, phishing):
    metric = evaluate.progressive_val_score(datasets.Phishing(), new_model(), kind())
    assert metric.get() == expected(kind, phishing[-getattr(metric, "window_size", 0) :])


@pytest.mark.parametrize("order", [1, -1])
def test_sums_with_rivers_own_metrics(order, phishing):
    parts = [ROCAUC(), metrics.Accuracy(), RollingAveragePrecision(200), metrics.LogLoss()]
    first, second, third, fourth = parts[::order]
    both = first + second + third + fourth
    evaluate.progressive_val_score(datasets.Phishing(), new_model(), both)
    assert parts[0].get() == expected(ROCAUC, phishing)
    assert parts[1].get() == pytest.approx(np.mean([y == (p > 0.5) for y, p in phishing]))
    assert parts[2].get() == expected(AveragePrecision, phishing[-200:])
    assert math.isnan(both.clone().get()[::order][0])


@each_metric
def test_which_models_it_works_with(kind):
    assert kind().works_with(anomaly.HalfSpaceTrees())
    assert not kind().works_with(linear_model.LinearRegression())


@each_metric
def test_clone_keeps_the_arguments_and_no_events(kind):
    events = [("ok", {"ok": 1.0}), ("fraud", {"ok": 0.3, "fraud": 0.7}), ("ok", 0.8)]
    metric = fed(kind(pos_val="fraud"), events)
    assert math.isnan(metric.clone().get())
    assert fed(metric.clone(), events).get() == metric.get() == 0.5
    assert repr(metric) == f"{kind.__name__}: 50.00%"


@each_metric
def test_the_positive_class_is_found_however_it_is_spelled(kind):
    events = [("no", {"no": 0.9, "yes": 0.1}), ("yes", {"no": 0.2, "yes": 0.8})]
    assert fed(kind(), events).get() == 1


@each_metric
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_carries_on_alone(kind, duplicate):
    events = weighted_events(600)
    metric = fed(duplicate(kind()), events[:400])
    restored = fed(duplicate(metric), events[400:])
    for event in events[:400]:
        restored.revert(*event)
    assert restored.get() == expected(kind, events[400:])
    assert metric.get() == expected(kind, events[:400])


@each_metric
@pytest.mark.parametrize("shape", ["heavy ties", "logits"])
def test_rivers_rolling_wrapper(kind, shape):
    events, rolling = weighted_events(900, shape), utils.Rolling(kind, window_size=50)
    for seen in range(100, 1_000, 100):
        assert fed(rolling, events[seen - 100 : seen]).get() == expected(kind, events[:seen][-50:])


@pytest.mark.parametrize("kind", [ROCAUC, AveragePrecision])
@pytest.mark.parametrize("shape", ["heavy ties", "logits"])
def test_reverting_in_any_order_down_to_nothing(kind, shape):
    events = weighted_events(5_000, shape)
    metric = fed(kind(), events)
    np.random.default_rng(0).shuffle(events)
    while events:
        if len(events) in (2_500, 300, 20):
            assert metric.get() == expected(kind, events)
        metric.revert(*events.pop())
    assert math.isnan(metric.get())
    assert fed(metric, [(0, 0.1, 1e-50), (1, 0.2, 1e-50)]).get() == 1


@each_rolling_metric
def test_a_revert_brings_back_what_its_update_pushed_out(kind):
    events = weighted_events(200, "logits")
    metric = fed(kind(30), events)
    with pytest.raises(ValueError, match="newest first"):
        metric.revert(*events[-2])
    for _ in range(30):
        metric.revert(*events.pop())
        assert metric.get() == expected(kind, events[-30:])
    with pytest.raises(ValueError, match="latest 30 updates"):
        metric.revert(*events[-1])


@each_metric
def test_bad_events_and_false_reverts_change_nothing(kind):
    events = [(0, 0.1), (0, 0.4), (1, 0.35), (1, 0.8)]
    metric = fed(kind(), events)
    for call, event, cause in [
        (metric.update, (1, math.nan), "finite"),
        (metric.update, (None, 0.5), "missing"),
        (metric.update, ("fraud", 0.5), "pos_val"),
        (metric.update, (1, 0.5, -1), "weight"),
        (metric.revert, (1, 0.4), "not added"),
        (metric.revert, (0, 0.4, 2), "not added"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call(*event)
    metric.update(0, 0.9, w=0)
    metric.revert(0, 0.9, w=0)
    assert metric.get() == expected(kind, events)


def test_a_binned_metric_is_close_and_refuses_to_revert():
    events = list(zip(*shaped("logits", 20_000), strict=True))
    metric = fed(ROCAUC(max_bins=2_048).clone(), events)
    assert metric.get() == pytest.approx(roc_auc_score(*zip(*events, strict=True)), abs=1e-4)
    with pytest.raises(ValueError, match="max_bins"):
        metric.revert(*events[-1])


def test_macro_roc_auc_in_progressive_validation_and_rolling():
    data = list(datasets.ImageSegments().take(400))
    classes = sorted({y for _, y in data})
    model, y_true, rows = naive_bayes.GaussianNB(), [], []
    for x, y in data:
        if y_pred := model.predict_proba_one(x):
            y_true.append(y)
            rows.append([y_pred.get(name, 0) for name in classes])
        model.learn_one(x, y)
    for metric, last in [
        (MacroROCAUC([*classes, "never seen"]).clone(), 400),
        (utils.Rolling(MacroROCAUC, window_size=100, classes=classes), 100),
    ]:
        evaluate.progressive_val_score(data, model.clone(), metric)
        auc = roc_auc_score(y_true[-last:], rows[-last:], multi_class="ovr")
        assert pickle.loads(pickle.dumps(metric)).get() == pytest.approx(auc, abs=1e-12)


def test_macro_roc_auc_refuses_whole_events():
    metric = fed(MacroROCAUC("abc"), [("a", {"a": 0.6, "b": 0.4}), ("b", {"a": 0.3, "b": 0.7})])
    for call, event in [
        (metric.update, ("d", {"a": 1})),
        (metric.update, ("a", {"a": 0, "d": 1})),
        (metric.update, ("a", {"a": 0, "b": math.nan})),
        (metric.update, ("a", 0.5)),
        (metric.revert, ("a", {"a": 0.6, "b": 0.1})),
    ]:
        with pytest.raises(ValueError):
            call(*event)
    assert metric.get() == 1


def stream(*separations):
    """20,000 events at each separation of the classes."""
    for seed, separation in enumerate(separations):
        y_true, y_score = shaped("probabilities", 20_000, seed=seed, separation=separation)
        yield from zip(y_true.tolist(), y_score.tolist(), strict=True)


def stretches_with_alarms(detector, events):
    alarms = []
    for seen, event in enumerate(events):
        detector.update(*event)
        if detector.drift_detected:
            alarms.append(seen // 20_000)
    return alarms


@pytest.mark.parametrize(("relearn", "alarms"), [(True, [1, 3]), (False, [1])])
def test_one_alarm_for_each_lasting_drop(relearn, alarms):
    detector = DriftDetector(kinds=["roc_auc"], relearn=relearn)
    assert stretches_with_alarms(detector, stream(2, 1, 1, 0)) == alarms


def test_scores_alone_drive_it_like_any_river_detector():
    scores = [(score,) for _, score in stream(2, 0)]
    detector = DriftDetector()
    assert stretches_with_alarms(detector, scores[:20_000]) == []
    restored = pickle.loads(pickle.dumps(detector))
    assert stretches_with_alarms(restored, scores[20_000:]) == [0]


def test_a_clone_keeps_the_reference_and_settings():
    reference = fed(ScoreHistogram(), stream(2))
    events = [("bad" if y else "ok", {"bad": score}) for y, score in stream(1)]
    for min_auc_drop, alarms in (0.01, [0]), (0.4, []):
        detector = DriftDetector(reference, "bad", ["roc_auc"], min_auc_drop=min_auc_drop)
        assert stretches_with_alarms(detector.clone(), events) == alarms


def test_it_makes_river_retrain_a_model():
    model = drift.DriftRetrainingClassifier(
        dummy.PriorClassifier(), DriftDetector(), train_in_background=False
    )
    for y in [True] * 20_000 + [False] * 5_000:
        model.learn_one({}, y)
    assert model.predict_one({}) is False


def test_unknown_kinds_are_refused():
    with pytest.raises(ValueError, match="kinds must be a list"):
        DriftDetector(kinds="roc_auc")


def test_the_example_raises_an_alarm_after_its_change():
    output = subprocess.check_output(
        [sys.executable, "-m", "examples.river_model"], cwd=ROOT, text=True
    )
    before, after = output.split("The pattern changes")
    assert "Ranking got worse" in after
    assert "Ranking got worse" not in before


def test_events_from_before_the_first_weight_can_still_be_reverted():
    rng, metric = np.random.default_rng(0), ROCAUC()
    events = [
        *zip((rng.random(900) < 0.4).tolist(), rng.random(900).round(3).tolist(), strict=True)
    ]
    for event in events:
        metric.update(*event)
    for never_added in (True, 2.0), (*events[0], 0.5):
        with pytest.raises(ValueError, match="not added"):
            metric.revert(*never_added)
    metric.update(*events[0], 0.5)
    for event in events[:600]:
        metric.revert(*event)
    metric.revert(*events[0], 0.5)
    assert metric.get() == pytest.approx(roc_auc_score(*zip(*events[600:], strict=True)))
