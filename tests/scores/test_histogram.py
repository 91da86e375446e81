import copy
import itertools
import math
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from rocstream import ScoreHistogram
from rocstream.monitor.settings import PANE_BINS
from rocstream.packing import pack, unpack
from rocstream.scores import grid
from tests import oracles
from tests.shapes import SHAPES, shaped
from tests.support import ROOT

ANY_FLOAT = st.floats(allow_nan=False, allow_infinity=False)
EVENTS = st.lists(
    st.tuples(
        st.booleans(),
        ANY_FLOAT | st.floats(0, 1) | st.sampled_from([-0.0, 0.0, 0.5, 1.0, 5e-324]),
        st.sampled_from([1.0, 1.0, 0.25, 3.0]),
    ),
    min_size=30,
    max_size=150,
)


def histogram(y_true, y_score, weight=None, **options):
    result = ScoreHistogram(**options)
    result.update_many(y_true, y_score, weight)
    return result


def table(scores):
    bins = scores.bins()
    columns = bins.score, bins.positive, bins.negative, bins.mixed
    return bins.level, bins.events, bins.positives, [column.tolist() for column in columns]


@cache
def large(shape, prevalence):
    y_true, y_score = shaped(shape, 150_000, prevalence)
    exact = metrics.roc_auc_score(y_true, y_score), metrics.average_precision_score(y_true, y_score)
    return y_true, y_score, *exact


@pytest.mark.parametrize("prevalence", [0.4, 0.02])
@pytest.mark.parametrize("shape", SHAPES)
def test_binned_results_keep_the_guarantee(shape, prevalence):
    y_true, y_score, auc, precision = large(shape, prevalence)
    binned = histogram(y_true, y_score)
    low, high = binned.roc_auc_bounds()
    assert len(binned.bins()) <= 16_384
    assert binned.roc_auc() == pytest.approx(auc, abs=1e-5)
    assert binned.average_precision() == pytest.approx(precision, abs=5e-4)
    assert low - 1e-12 <= auc <= high + 1e-12
    assert high - low < 2e-3
    assert histogram(y_true, y_score, max_bins=PANE_BINS).roc_auc() == pytest.approx(auc, abs=1e-4)


def test_a_heavy_tie_at_an_odd_score_is_still_read_as_a_tie():
    y_true, y_score = shaped("probabilities", 200_000)
    y_score[::3] = 0.4371842
    binned = histogram(y_true, y_score)
    low, high = binned.roc_auc_bounds()
    expected = metrics.average_precision_score(y_true, y_score)
    assert binned.average_precision() == pytest.approx(expected, abs=5e-4)
    # Such a tie shares its bin with its neighbours, which the guarantee names as its limit.
    assert binned.roc_auc() == pytest.approx(metrics.roc_auc_score(y_true, y_score), abs=1e-4)
    assert low < metrics.roc_auc_score(y_true, y_score) < high


def test_no_budget_is_exact_at_any_size():
    y_true, y_score, auc, precision = large("logits", 0.4)
    exact = histogram(y_true, y_score, max_bins=None)
    assert exact.is_exact
    assert (exact.roc_auc(), exact.average_precision()) == pytest.approx(
        (auc, precision), abs=1e-12
    )


def test_it_is_exact_up_to_the_last_bin_of_its_budget():
    y_true, y_score = shaped("logits", 101)
    assert histogram(y_true[:100], y_score[:100], max_bins=100).is_exact
    assert not histogram(y_true, y_score, max_bins=100).is_exact


@given(EVENTS, st.randoms(use_true_random=False))
def test_order_batches_and_merges_change_nothing(events, random):
    whole = histogram(*zip(*events, strict=True), max_bins=16)
    random.shuffle(events)
    parts = [ScoreHistogram(16) for _ in range(4)]
    for event in events:
        part = random.choice(parts)
        part.update(*event)
        if random.random() < 0.2:
            part.roc_auc()
    a, b, c, d = parts
    assert table((a + b) + (c + d)) == table(sum([d, b, a, c])) == table(whole)
    assert len(whole.bins()) <= 16


@given(EVENTS)
def test_the_bounds_hold_for_any_floats(events):
    columns = list(zip(*events, strict=True))
    exact, (low, high) = (
        oracles.pair_count_auc(*columns),
        histogram(*columns, max_bins=16).roc_auc_bounds(),
    )
    assert math.isnan(low) if math.isnan(exact) else low - 1e-12 <= exact <= high + 1e-12


def test_large_batches_and_merges_agree():
    y_true, y_score = shaped("probabilities, then logits", 1_300_000)
    pieces = zip(np.array_split(y_true, 7), np.array_split(y_score, 7), strict=True)
    merged = sum(histogram(*piece) for piece in reversed(list(pieces)))
    whole = histogram(y_true, y_score)
    assert table(merged) == table(whole)
    assert merged.average_precision() == whole.average_precision()


def test_workers_are_merged_and_not_averaged():
    a, b = histogram([0, 1], [0.1, 0.3]), histogram([0, 1], [0.6, 0.8])
    assert (a + b).roc_auc() == 0.75
    assert (a.roc_auc(), a.events, b.roc_auc()) == (1, 2, 1)


def test_a_merge_takes_the_smaller_budget():
    y_true, y_score = shaped("probabilities", 20_000)
    merged = histogram(y_true[:9000], y_score[:9000], max_bins=4096) + histogram(
        y_true[9000:], y_score[9000:], max_bins=64
    )
    assert table(merged) == table(histogram(y_true, y_score, max_bins=64))


def test_merging_refuses_another_positive_label():
    with pytest.raises(ValueError, match="pos_label differs"):
        ScoreHistogram(pos_label="fraud") + ScoreHistogram(pos_label="ok")


def test_counts_of_pairs_do_not_overflow():
    counts = [45_000, 15_000, 45_000, 15_000]
    y_true, y_score = [1, 1, 0, 0], [0.8, 0.3, 0.3, 0.8]
    large = histogram(np.repeat(y_true, counts), np.repeat(y_score, counts))
    for _ in range(17):
        large += large
    assert (large.roc_auc(), large.events) == (0.75, 120_000 * 2**17)
    assert histogram(y_true, y_score, np.multiply(counts, 100_000)).roc_auc() == 0.75


@given(st.lists(ANY_FLOAT, min_size=1, max_size=50))
def test_positions_never_fall(scores):
    edges = grid.ZONE_EDGES[1:-1]
    near = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    place = grid.positions(np.unique(np.append(near, scores)) + 0.0)
    assert (place[1:] >= place[:-1]).all()


@pytest.mark.parametrize("column", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_columns_of_any_library(column):
    y_true, y_score = ["ok", "fraud", "ok", "fraud"], [0.1, 0.4, 0.5, 0.8]
    assert histogram(column([0, 1, 0, 1]), column(y_score)).roc_auc() == 0.75
    assert histogram(column(y_true), column(y_score), pos_label="fraud").roc_auc() == 0.75
    for labels in ([0, 1, 0, None], [False, True, False, None], ["no", "yes", "no", None]):
        with pytest.raises(ValueError, match="missing"):
            histogram(column(labels), column(y_score))


def test_it_keeps_no_view_of_the_callers_arrays():
    y_true, y_score = shaped("probabilities", 500)
    weight = np.linspace(1, 2, 500)
    kept = histogram(y_true, y_score, weight)
    before = oracles.pair_count_auc(y_true, y_score, weight)
    y_true[:], y_score[:], weight[:] = True, 0, 1
    assert kept.roc_auc() == pytest.approx(before, abs=1e-12)


def _through_bytes(scores):
    return ScoreHistogram.from_bytes(scores.to_bytes())


def _through_pickle(scores):
    return pickle.loads(pickle.dumps(scores))


@pytest.mark.parametrize("clone", [_through_bytes, _through_pickle, copy.deepcopy])
class TestSaving:
    def test_waiting_events_are_saved(self, clone):
        first = ScoreHistogram(pos_label="yes please")
        first.update("no", 0.1)
        first.update("yes please", 0.4)
        second = clone(first)
        second.update_many(["no", "yes please"], [0.6, 0.9])
        assert (second.roc_auc(), second.events, first.events) == (0.75, 4, 2)

    def test_a_binned_weighted_histogram_goes_on_as_before(self, clone):
        y_true, y_score = shaped("probabilities", 5000)
        first = histogram(y_true, y_score, y_score + 1, max_bins=64, thresholds=[0.123])
        second = clone(first)
        for scores in (first, second):
            scores.update_many(y_true, 1 - y_score)
        assert first.to_bytes() == second.to_bytes()
        assert second.at_threshold(0.123).threshold == 0.123


def test_format_1_still_opens_and_merges():
    stored = ScoreHistogram.from_bytes((ROOT / "tests/fixtures/histogram-1.bin").read_bytes())
    y_score = np.sinh(np.arange(-2000, 3000) / 400).round(6)
    same = histogram(np.arange(5000) % 7 < np.arange(5000) // 800, y_score, max_bins=256)
    assert table(stored) == table(same)
    assert table(stored + same) == table(same + same)


def test_damaged_bytes_are_refused():
    data = histogram(*shaped("logits", 200), max_bins=16).to_bytes()
    for index in range(len(data)):
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 16]) + data[index + 1 :]):
            with pytest.raises(ValueError, match="histogram"):
                ScoreHistogram.from_bytes(damaged)
    with pytest.raises(ValueError, match="has format 9; this release reads format 2"):
        ScoreHistogram.from_bytes(data[:4] + b"\x09" + data[5:])


def test_nonsense_under_a_good_checksum_is_refused_or_harmless():
    state = unpack("histogram", histogram(*shaped("logits", 200), max_bins=16).to_bytes(), dict)
    size = len(state["bins"]["score"])
    junk = [None, -1, 2**62, math.nan, "x", [], {}, np.empty(0), np.zeros((2, 2))]
    junk += [np.full(size, value) for value in (0.0, -1.0, math.nan, math.inf)]
    refused = 0
    for key, value in itertools.product([*state, *state["bins"]], junk):
        changed = {key: value} if key in state else {"bins": state["bins"] | {key: value}}
        try:
            opened = ScoreHistogram.from_bytes(pack("histogram", state | changed))
        except ValueError:
            refused += 1
        else:
            opened.update(1, 0.5) if opened.pos_label is None else None
            assert 0 <= opened.roc_auc() <= 1
            assert 0 <= opened.average_precision() <= 1
    assert refused > 140


@pytest.mark.parametrize("centre", [-3.0, 0.0, 1.0, 1.7e308])
def test_weighted_scores_that_differ_in_their_last_bits_keep_their_order(centre):
    rng = np.random.default_rng(0)
    y_true, steps = rng.random(3000) < 0.4, rng.integers(-900, 900, 3000)
    weight, histogram = rng.uniform(0.1, 3, 3000), ScoreHistogram()
    histogram.update_many(y_true, centre + steps * abs(np.spacing(centre)), weight)
    expected = metrics.roc_auc_score(y_true, steps, sample_weight=weight)
    assert histogram.roc_auc() == pytest.approx(expected, abs=1e-12)
