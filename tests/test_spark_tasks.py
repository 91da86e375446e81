"""What one task does, at sizes and limits that would be slow to reach through Spark."""

from itertools import islice
from operator import length_hint
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.harness import labelled_scores
from rocstream import ScoreHistogram
from rocstream.decode.fields import Fields
from rocstream.monitor import periods
from rocstream.monitor.periods import CalendarPeriod, period_starts
from rocstream.monitor.routing import Layout
from rocstream.scores.bins import Budget
from rocstream.spark import counting, rows
from rocstream.spark.columns import Reader

BUDGET = Budget(16_384)


def task(fields, names, layout, period=None):
    return counting.Counting(Reader(fields, names, ()), layout, period, BUDGET)


@pytest.mark.parametrize(
    ("period", "code"),
    [*zip(get_args(CalendarPeriod), ["min", "h", "D", "W-SUN", "M", "Q", "Y"], strict=True)],
)
def test_periods_agree_with_pandas(period, code):
    midnights = pd.date_range("1969-12-20", "2025-01-10", freq="D").as_unit("s").asi8
    seconds = np.concatenate([midnights, midnights - 0.25, midnights + 45_678.9])
    expected = pd.to_datetime(seconds, unit="s").to_period(code).start_time.as_unit("s").asi8
    np.testing.assert_array_equal(period_starts(seconds, period), expected)


@pytest.mark.parametrize(("limit", "value"), [("MAX_HELD_BINS", 5000), ("MAX_HELD_GROUPS", 7)])
def test_a_full_task_hands_over_early_and_merges_to_the_same(monkeypatch, limit, value):
    monkeypatch.setattr(counting, limit, value)
    monkeypatch.setattr(periods, "WAITING_SCORES", 1)
    monkeypatch.setattr(rows, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(rows, "_MERGE_PARTS", 2)
    y_true, y_score = labelled_scores(300_000)
    shop = np.arange(300_000) % 30
    table = pa.table({"score": y_score, "label": y_true, "shop": shop})
    batches = iter(table.to_batches(10_000))
    output = task(Fields(by=("shop",)), table.column_names, Layout())(batches)

    first = [*islice(output, 1)]
    assert length_hint(batches) > 0
    partials = pa.Table.from_batches([*first, *output]).sort_by(
        [(k, "ascending") for k in rows.KEYS]
    )
    merged = dict(rows.from_batches(rows.merge_sorted(BUDGET, partials.to_batches(4))))
    assert len(partials) > 2 * len(merged)
    assert rows.RowTally.from_bytes(merged.pop(rows.TALLY)).events == 300_000
    assert len(merged) == 31
    for number in (0, 29):
        found = ScoreHistogram.from_bytes(merged["default", None, str(number), None, None])
        chosen = shop == number
        assert found.roc_auc() == pytest.approx(
            roc_auc_score(y_true[chosen], y_score[chosen]), abs=1e-12
        )


def test_a_row_with_two_faults_is_counted_once():
    columns = {"a": [0.1, np.inf, 0.3], "b": [0.1, 0.2, 0.3], "label": [0, 1, 1]}
    batch = pa.record_batch(columns | {"timestamp": [1e9, None, None]})
    count = task(Fields(("a", "b")), batch.column_names, Layout(("a", "b")), "day")
    found = dict(rows.from_batches(count([batch])))
    tally = rows.RowTally.from_bytes(found.pop(rows.TALLY))
    assert (tally.events, tally.rejected) == (3, {"bad_score": 1, "bad_time": 1})
    assert [ScoreHistogram.from_bytes(record).events for record in found.values()] == [1, 1]
