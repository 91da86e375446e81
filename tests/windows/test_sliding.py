import copy
import itertools
import math
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from rocstream.scores.inputs import Events
from rocstream.windows.sliding import SlidingWindow
from tests.routes import has_tree, take_route
from tests.shapes import shaped
from tests.support import ROOT


def exactly(value):
    return pytest.approx(value, abs=1e-12, rel=0, nan_ok=True)


def assert_matches_scikit_learn(window, y_true, y_score, weight=None):
    y_true, y_score = np.asarray(y_true[-window.size :]), np.asarray(y_score[-window.size :])
    weight = None if weight is None else np.asarray(weight[-window.size :])
    auc = precision = math.nan
    if y_true.any():
        precision = average_precision_score(y_true, y_score, sample_weight=weight)
        if not y_true.all():
            auc = roc_auc_score(y_true, y_score, sample_weight=weight)
    assert window.roc_auc() == exactly(auc)
    assert window.average_precision() == exactly(precision)
    assert len(window) == window.events == len(y_true)


@pytest.fixture(params=["sort", "tree"])
def route(request, monkeypatch):
    take_route(monkeypatch, request.param)
    return request.param


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_eviction_forgets_the_weight(route):
    window = SlidingWindow(3)
    for event in (1, 0.9, 4), (0, 0.3, 1), (1, 0.6, 2), (0, 0.7, 3):
        window.update(*event)
        auc = window.roc_auc()
    assert auc == 0.25


@pytest.mark.parametrize(
    "bad",
    [(1, math.nan), (1, np.float32("inf")), (1, "high"), (1, None), (None, 0.5), (1, 0.5, -1)],
)
def test_a_refused_event_changes_nothing(route, bad):
    window = SlidingWindow(4)
    for event in (0, 0.9), (0, 0.9), (1, 0.5), (1, 0.95):
        window.update(*event)
        window.roc_auc()
    with pytest.raises(ValueError):
        window.update(*bad)
    with pytest.raises(ValueError):
        window.update_many(*zip((1, 0.1, 1), bad, strict=False))
    window.update(0, 0.2)
    assert window.roc_auc() == 0.75


def test_ties_do_not_depend_on_order(route):
    window = SlidingWindow(6)
    events = zip([1, 0, 0, 1, 0, 1], [0.6, 0.2, 0.6, 0.2, 0.2, 0.8], strict=True)
    for order in itertools.islice(itertools.permutations(events), 0, None, 17):
        for event in order:
            window.update(*event)
            auc = window.roc_auc()
        assert auc == exactly(13 / 18)


@pytest.mark.parametrize("batch", [1, 49, 50, 51, 75, 100, 101])
def test_batches_near_the_size_of_the_window(route, batch):
    y_true, y_score = shaped("whole credit scores", 600)
    window = SlidingWindow(50)
    for seen in range(batch, 600, batch)[:60]:
        window.update_many(y_true[seen - batch : seen], y_score[seen - batch : seen])
        assert_matches_scikit_learn(window, y_true[:seen], y_score[:seen])


def test_undefined_values_are_nan(route):
    window = SlidingWindow(2)
    assert_matches_scikit_learn(window, [], [])
    labels = [0, 1, 1, 0, 0, 1]
    for seen, label in enumerate(labels, 1):
        window.update(label, 0.5)
        assert_matches_scikit_learn(window, labels[:seen], [0.5] * seen)


def test_an_event_of_weight_zero_takes_no_slot():
    window = SlidingWindow(2)
    window.update_many([0, 1, 0], [0.1, 0.9, 1.0], [1, 1, 0])
    window.update(0, 1.0, weight=0)
    assert (len(window), window.roc_auc()) == (2, 1)


@pytest.mark.parametrize("size", [0, -1, 2.5, "10", True, None, 10**30])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="size must be a whole number"):
        SlidingWindow(size)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_a_copy_keeps_waiting_events_and_goes_its_own_way(route, duplicate):
    window = SlidingWindow(4, pos_label="fraud")
    assert len(duplicate(window)) == 0
    window.update("ok", 0.1)
    window.roc_auc()
    window.update("fraud", 0.4)
    restored = duplicate(window)
    restored.update("ok", 0.6)
    restored.update("fraud", 0.9)
    assert repr(restored) == "<SlidingWindow of 4/4 events, ROC AUC 0.7500>"
    assert repr(window) == "<SlidingWindow of 2/4 events, ROC AUC 1.0000>"


def test_the_callers_arrays_are_copied_and_held_events_never_change():
    window, y_score, weight = SlidingWindow(3), np.array([0.1, 0.2]), np.array([2.0, 3.0])
    window.update_many([0, 1], y_score, weight)
    y_score[:], weight[:] = 9, 9
    held = window.held()
    for _ in range(50):
        window.add(Events(np.array([True]), np.array([0.7])))
    assert [column.tolist() for column in held] == [[False, True], [0.1, 0.2], [2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        held.y_score[0] = 1
    assert window.held().weight is None


def test_every_other_read_sees_the_same_events():
    y_true, y_score = shaped("probabilities", 500)
    window = SlidingWindow(200)
    window.update_many(y_true, y_score)
    assert window.at_threshold(0.5).tp == (y_true & (y_score >= 0.5))[-200:].sum()
    assert window.partial_roc_auc(0.2) == exactly(
        roc_auc_score(y_true[-200:], y_score[-200:], max_fpr=0.2)
    )


SCORES = st.sampled_from([-0.0, 0.0, 5e-324, 0.5, -1e300]) | st.floats(-3, 3)
WEIGHTS = st.sampled_from([1.0, 0.1, 3.0, 1e-50, 1e50]) | st.floats(1e-9, 1e9)


@pytest.mark.parametrize("route", ["sort", "tree"])
@given(size=st.integers(1, 60), weighted=st.booleans(), data=st.data())
def test_any_mix_of_calls_matches_scikit_learn(route, size, weighted, data):
    event = st.tuples(st.booleans(), SCORES, WEIGHTS if weighted else st.just(1.0))
    steps = st.tuples(st.lists(event, min_size=1, max_size=40), st.booleans(), st.booleans())
    window, seen = SlidingWindow(size), []
    with pytest.MonkeyPatch.context() as patch:
        take_route(patch, route)
        for batch, one_by_one, read in data.draw(st.lists(steps, max_size=8)):
            if one_by_one:
                for event in batch:
                    window.update(*event)
            else:
                window.update_many(*zip(*batch, strict=True))
            seen += batch
            if read:
                assert_matches_scikit_learn(window, *zip(*seen, strict=True))
    twin = SlidingWindow(size)
    twin.add(window.held())
    assert twin.roc_auc() == exactly(window.roc_auc())


STREAMS = {
    "random": lambda scores: scores,
    "rising": np.sort,
    "falling": lambda scores: np.sort(scores)[::-1],
    "tied": lambda scores: scores.round(1),
    "spread, then constant": lambda scores: scores * (np.arange(len(scores)) // 6_000 % 2),
}
WEIGHINGS = {
    "none": lambda rng, size: np.ones(size),
    "fractions": lambda rng, size: rng.uniform(0.1, 3, size),
    "rare giants": lambda rng, size: (
        10
        ** np.where(rng.random(size) < 2e-4, rng.uniform(0, 50, size), rng.uniform(-50, -48, size))
    ),
}


@pytest.mark.parametrize("weighing", WEIGHINGS)
@pytest.mark.parametrize("stream", STREAMS)
def test_a_long_stream_leaves_no_residue(route, stream, weighing):
    rng, size = np.random.default_rng(1), 24_000
    y_true, y_score = shaped("logits", size)
    y_score, weight = STREAMS[stream](y_score), WEIGHINGS[weighing](rng, size)
    window, seen = SlidingWindow(3_000), 0
    while seen < size:
        rows = slice(seen, seen := seen + int(rng.integers(1, 2_900)))
        if rng.random() < 0.3:
            window.update_many(y_true[rows], y_score[rows], weight[rows])
        else:
            for event in zip(y_true[rows], y_score[rows], weight[rows], strict=True):
                window.update(*event)
                if route == "tree":
                    window.roc_auc()
                    window.average_precision()
        assert_matches_scikit_learn(window, y_true[:seen], y_score[:seen], weight[:seen])
    assert has_tree(window) == (route == "tree")


def test_the_tree_comes_and_goes_with_the_pattern_of_reads():
    y_true, y_score = shaped("probabilities", 400_000)
    window, seen = SlidingWindow(2_000), 0
    for every, reads, pays in (1, 3_000, True), (1_500, 100, False), (5, 3_000, True):
        for _ in range(reads):
            for row in range(seen, seen := seen + every):
                window.update(y_true[row], y_score[row])
            window.roc_auc()
        assert has_tree(window) == pays
        assert_matches_scikit_learn(window, y_true[:seen], y_score[:seen])


def test_an_interrupted_update_leaves_the_window_right(monkeypatch):
    take_route(monkeypatch, "tree")
    window = SlidingWindow(3)
    window.update_many([0, 1], [0.3, 0.6])
    window.roc_auc()
    window.update(0, 0.1)
    window.roc_auc()
    slide = window._eager_tree.step

    def interrupted(*arguments):
        slide(*arguments)
        raise KeyboardInterrupt

    window._eager_tree.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        window.update(0, 0.7)
    assert window.roc_auc() == 0.5


def test_memory_follows_the_events_held(route):
    def peak_bytes(size, events):
        tracemalloc.start()
        window, y_true = SlidingWindow(size), np.arange(100) % 2
        for start in range(0, events, 100):
            window.update_many(y_true, np.arange(start, start + 100))
            window.roc_auc()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(1_000, 3_000)  # loads the kernels
    assert peak_bytes(10**12, 1_000) < 1e6
    assert peak_bytes(1_000, 100_000) < 1e6


def test_occasional_reads_do_not_load_numba():
    code = """
import sys, numpy as np
from rocstream.windows.sliding import SlidingWindow
window, rng = SlidingWindow(10_000), np.random.default_rng(0)
for _ in range(300):
    window.update_many(rng.random(2_000) < 0.3, rng.random(2_000))
    window.roc_auc(), window.average_precision()
print("numba" in sys.modules)
"""
    assert python(code, cwd=ROOT) == "False"


def test_the_tree_works_where_nothing_can_be_cached(tmp_path):
    # Files in place of the directories stop even root from writing.
    package = tmp_path / "rocstream"
    shutil.copytree(ROOT / "rocstream", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "scores" / "kernels" / "__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    code = """
import sys
from rocstream.windows.sliding import SlidingWindow
window = SlidingWindow(4)
for row in range(2_000):
    window.update(row % 2, row)
    auc = window.roc_auc()
print(auc, sys.modules["rocstream.scores.kernels.score_tree"].slide.stats.cache_path)
"""
    assert python(code, cwd=tmp_path, env=os.environ | blocked) == "0.75 None"
