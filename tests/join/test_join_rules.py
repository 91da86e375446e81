"""The join's rules, one small case each."""

import itertools
import logging
import math
import sqlite3

import numpy as np
import pytest

from rocstream.batch import UNKNOWN_LABEL, Batch
from rocstream.join import DELAY_BUCKETS_S, LabelJoin
from rocstream.join.feed import late
from rocstream.join.store import cache, side
from rocstream.packing import FormatError
from tests.join.driving import Driver, Row, batch_of, labelled, rows_of, scored


@pytest.mark.parametrize("step", [1, -1])
def test_either_side_may_come_first(step):
    driver = Driver()
    prediction = scored(7, 100, 0.8, model="a", segment="eu \udc80", weight=2)
    first, second = [prediction, labelled(7, 130, model="other", weight=9)][::step]
    assert driver.push(first) == []
    assert driver.push(second) == [prediction._replace(time=130, label=1)]
    assert driver.firsts == [prediction]


def test_a_label_serves_a_model_that_scores_later():
    driver = Driver()
    assert len(driver.push(scored(7, 0, model="a"), labelled(7, 10))) == 1
    assert driver.push(scored(7, 20, model="b")) == [scored(7, 20, model="b", label=1)]


def test_a_repeat_adds_only_the_scores_it_brings():
    driver = Driver()
    driver.push(Row(7, 0, (0.1, None)), Row(7, 1, (0.9, 0.2)), Row(7, 2, (0.9, 0.9)))
    assert [row.scores for row in driver.push(labelled(7, 5))] == [(0.1, None), (None, 0.2)]
    assert [row.scores for row in driver.firsts] == [(0.1, None), (None, 0.2)]
    assert driver.stats.repeated_predictions == 1


@pytest.mark.parametrize("order", [*itertools.permutations(range(4))])
def test_the_latest_label_stands_in_whatever_order_rows_come(order):
    driver = Driver()
    rows = [scored(7, 0), labelled(7, 10, 1), labelled(7, 20, 0), labelled(7, 30, 1)]
    for place in order:
        driver.push(rows[place])
        driver.restart()
    assert driver.standing == [scored(7, 30, label=1)]
    assert driver.stats.matched == 1


def test_a_pair_goes_out_once_with_its_first_label_and_a_repeat_does_not_move_it():
    driver = Driver()
    rows = labelled(7, 1, 0), labelled(7, 2, 0), labelled(7, 3, 1), labelled(7, 4, 1)
    assert driver.push(scored(7, 0), *rows) == [scored(7, 1, label=0)]
    assert driver.standing == [scored(7, 3, label=1)]
    assert (driver.stats.repeated_labels, driver.stats.conflicting_labels) == (2, 1)


def test_a_correction_after_the_wait_changes_nothing():
    driver = Driver()
    driver.push(scored(7, 0), labelled(7, 50, 0), labelled(7, 61, 1))
    assert driver.standing == [scored(7, 50, label=0)]


def test_a_label_that_came_early_can_be_corrected_after_its_own_wait():
    driver = Driver()
    driver.push(labelled(7, 0, 0), scored(7, 50), watermark=100)
    driver.restart()
    driver.push(labelled(7, 105, 1))
    assert driver.standing == [scored(7, 105, label=1)]


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize(
    ("labels", "outcomes"),
    [([UNKNOWN_LABEL], []), ([1, UNKNOWN_LABEL], []), ([UNKNOWN_LABEL, 1], [1]), ([1, 0], [0])],
)
def test_an_unknown_outcome_is_left_out(negative, labels, outcomes):
    driver = Driver(unlabelled_is_negative=negative)
    driver.push(scored(7, 0))
    for time, label in enumerate(labels):
        driver.push(labelled(7, time, label))
        driver.restart()
    driver.push(watermark=100)
    assert [row.label for row in driver.standing] == outcomes
    assert (driver.stats.unknown_outcomes, driver.stats.expired) == (1 - len(outcomes), 0)


@pytest.mark.parametrize("time", [0, None])
@pytest.mark.parametrize(
    "other",
    [{"model": "churn"}, {"version": "2"}, {"scores": (None, 0.1)}],
    ids=["model", "version", "score field"],
)
def test_an_events_own_label_is_its_label(other, time):
    driver = Driver()
    rows = [scored(1, time, 0.9, label=1), scored(1, time, 0.1, label=0)._replace(**other)]
    assert driver.push(*rows) == driver.standing == rows
    assert driver.stats.conflicting_labels == 0


def test_a_model_borrows_a_label_only_until_it_has_one():
    driver = Driver()
    driver.push(scored(1, 0, model="churn"), scored(1, 0, model="fraud", label=1))
    assert [row.label for row in driver.standing] == [1, 1]
    driver.push(scored(1, 5, model="churn", label=0))
    assert {row.model: row.label for row in driver.standing} == {"fraud": 1, "churn": 0}


def test_a_row_that_comes_again_corrects_its_label_unless_it_is_another_event():
    driver = Driver()
    driver.push(scored(1, 0, 0.9, label=0), scored(1, 1, 0.9, label=1), scored(1, 2, 0.2, label=0))
    assert driver.standing == [scored(1, 1, 0.9, label=1)]


def test_a_repeated_row_is_one_repeat():
    driver = Driver()
    driver.push(*[scored(1, 0, label=1)] * 2)
    assert driver.stats.repeated_predictions + driver.stats.repeated_labels == 1


def test_fields_that_appear_later_leave_the_stored_rows_whole():
    driver = Driver()
    rows = [scored(1, 0, segment="a"), scored(2, 0, country="de"), scored(3, 0, version="7")]
    for row in rows:
        driver.push(row)
        driver.restart()
    pairs = driver.join.take(batch_of([labelled(id_, 9) for id_ in (1, 2, 3)])).pairs
    assert rows_of(pairs) == [row._replace(time=9, label=1) for row in rows]
    assert pairs.predicted.tolist() == [0, 0, 0]


@pytest.mark.parametrize("per_second", [1, 1000])
def test_the_work_for_ids_that_recur_is_in_proportion_to_the_events(per_second, monkeypatch):
    compared, within = [], side.within
    monkeypatch.setattr(side, "within", lambda *it: compared.append(len(it[1])) or within(*it))
    driver, size = Driver(wait_s=5), 8000
    rows = [scored(n % 10, n / per_second, n, label=n // 10 % 2) for n in range(size)]
    for start in range(0, size, 2000):
        driver.push(*rows[start : start + 2000])
    assert {row.scores[0] // 10 % 2 == row.label for row in driver.standing} == {True}
    assert sum(compared) < 40 * size


@pytest.mark.parametrize("watermark", [-math.inf, 60])
def test_the_wait_includes_its_end(watermark):
    driver = Driver()
    driver.push(scored(1, 0), scored(2, 0), watermark=watermark)
    assert [row.id for row in driver.push(labelled(1, 60), labelled(2, 60.001))] == [1]
    driver.push(watermark=121)
    stats = driver.stats
    assert (stats.matched, stats.expired, stats.unmatched_labels) == (1, 1, 1)
    assert (stats.pending_predictions, stats.pending_labels, stats.disk_bytes) == (0, 0, 0)


def test_an_id_that_recurs_after_the_wait_is_a_new_event_each_time():
    driver = Driver()
    times = range(0, 80_000, 200)
    driver.push(*(scored(7, time, time) for time in times))
    pairs = driver.push(*(labelled(7, time + 5, time % 3) for time in times))
    assert [(row.scores[0], row.label) for row in pairs] == [(time, time % 3) for time in times]


def test_a_row_from_behind_the_watermark_waits_from_there():
    driver = Driver()
    driver.push(watermark=1000)
    driver.push(scored(7, 0), watermark=1050)
    assert driver.push(labelled(7, 30)) == [scored(7, 30, label=1)]


def test_negatives_and_positives_are_released_at_their_deadlines():
    driver = Driver(unlabelled_is_negative=True)
    assert driver.push(scored(1, 5), scored(2, 0), labelled(1, 6), watermark=60) == []
    driver.restart()
    assert driver.push(watermark=66) == [scored(2, 60, label=0), scored(1, 65, label=1)]
    assert driver.push(labelled(2, 70), watermark=math.inf) == []


def test_rows_with_no_time_never_expire():
    driver = Driver()
    driver.push(scored(1, None), scored(2, 0), labelled(3, None), watermark=math.inf)
    assert (driver.stats.expired, driver.stats.unmatched_labels) == (1, 0)
    assert driver.push(labelled(1, None)) == [scored(1, None, label=1)]


def test_delays_are_counted_in_cumulative_buckets():
    driver = Driver(wait_s=math.inf)
    assert driver.stats.last_label_time is None
    driver.push(*(scored(id_, 100) for id_ in range(4)))
    driver.push(labelled(0, 90), labelled(1, 160), labelled(2, 161), labelled(3, 100 + 1e8))
    counts = dict(zip(DELAY_BUCKETS_S, driver.stats.delay_counts, strict=True))
    assert [counts[bound] for bound in (1, 10, 60, 300, 86_400, math.inf)] == [1, 1, 2, 3, 3, 4]
    assert driver.stats.delay_sum_s == 121 + 1e8
    assert driver.stats.last_label_time == 100 + 1e8


def test_the_wait_may_change_at_a_restart():
    driver = Driver()
    driver.push(scored(1, 0), scored(2, 50), scored(3, 50), watermark=70)
    driver.restart(wait_s=600)
    assert [row.id for row in driver.push(labelled(1, 200), labelled(2, 200))] == [2]
    driver.restart(wait_s=10)
    driver.push(watermark=70)
    assert (driver.stats.expired, driver.stats.pending_predictions) == (2, 0)


@pytest.mark.parametrize("negative", [False, True])
def test_a_pair_comes_once_when_the_mode_changes_at_a_restart(negative):
    driver = Driver(unlabelled_is_negative=negative)
    pairs = driver.push(scored(1, 0), labelled(1, 1))
    driver.restart(unlabelled_is_negative=not negative)
    assert [row.label for row in pairs + driver.push(watermark=100)] == [1]


def test_a_full_join_is_loud_and_finishes_what_it_kept(caplog):
    driver = Driver(max_bytes=50_000)
    for start in range(0, 2000, 100):
        driver.push(*(scored(id_, 0, segment=f"s{id_ % 7}") for id_ in range(start, start + 100)))
    kept = driver.stats.pending_predictions
    assert 500 < kept == 2000 - driver.stats.dropped_for_space < 600
    assert len(driver.firsts) == 2000
    assert [row.id for row in driver.push(*(labelled(i, 1) for i in range(2000)))] == [*range(kept)]
    assert driver.stats.disk_bytes <= 50_000
    assert [record.levelno for record in caplog.records] == [logging.ERROR]
    assert "disk limit" in caplog.text
    driver.push(watermark=100)
    assert len(driver.push(scored(1, 100), labelled(1, 100))) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_full_join_invents_no_negatives(seed):
    rng = np.random.default_rng(seed)
    driver = Driver(max_bytes=30_000, unlabelled_is_negative=True)
    pairs = []
    for step in range(40):
        ids = range(1000 * step, 1000 * step + rng.choice([10, 10, 10, 10, 900]))
        for make in rng.permutation([scored, labelled]):
            pairs += driver.push(*(make(id_, 40 * step) for id_ in ids), watermark=40 * step)
            if rng.random() < 0.3:
                driver.restart()
    assert driver.stats.dropped_for_space
    assert {row.label for row in pairs} == {1}


def test_the_store_stays_level_under_small_pushes_and_churning_names(monkeypatch):
    monkeypatch.setattr(late, "_SAMPLE_SIZE", 0.5)  # it would otherwise still be filling
    driver = Driver(wait_s=100)
    driver.push(scored(10**9, 4e9))  # a stray that never expires holds one page only
    pages = []
    for time in range(1200):
        ids = range(4 * time, 4 * time + 4)
        rows = [scored(id_, time, segment=f"customer {id_}") for id_ in ids]
        pairs = driver.push(*rows, labelled(max(4 * (time - 90), 0), time), watermark=time)
        assert time <= 90 or [row.segment for row in pairs] == [f"customer {4 * (time - 90)}"]
        if time % 400 == 399:
            driver.restart()
            pages += driver.db.execute(
                "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
            ).fetchone()
    assert pages[-1] <= pages[0] + 3 < 60


def test_more_names_than_memory_holds_are_read_from_disk(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_NAMES", 8)
    driver = Driver()
    predictions = [scored(id_, 0, segment=str(id_)) for id_ in range(20)]
    for row in predictions:
        driver.push(row)
    pairs = driver.push(*(labelled(id_, 0) for id_ in range(20)))
    assert pairs == [row._replace(label=1) for row in predictions]


@pytest.mark.parametrize("names", [5, 3000])
def test_names_survive_large_batches(names):
    driver = Driver()
    predictions = [scored(id_, id_ / 1e3, segment=str(id_ % names)) for id_ in range(10_000)]
    driver.push(*predictions)
    pairs = driver.push(*(labelled(id_, 0) for id_ in range(10_000)))
    assert pairs == [row._replace(label=1) for row in predictions]


def test_many_classes_make_records_wider_than_a_page():
    join = LabelJoin(sqlite3.connect(":memory:"), wait_s=60, max_bytes=10**9)
    scores, ids = np.random.default_rng(0).random((1000, 3)), np.uint64([1, 2, 3])
    join.take(Batch(scores, np.int16([-1, -1, -1]), id=ids))
    pairs = join.take(Batch(np.full((1, 3), np.nan), np.int16([999, 0, 5]), id=ids)).pairs
    assert (pairs.scores == scores).all()
    assert pairs.label.tolist() == [999, 0, 5]
    with pytest.raises(ValueError, match="1000 scores each, and these have 2"):
        join.take(batch_of([scored(4, 0)]))


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="zero or more seconds"):
        Driver(wait_s=math.nan)
    with pytest.raises(ValueError, match="binary"):
        Driver(unlabelled_is_negative=True).push(labelled(1, 0, 2))
    with pytest.raises(ValueError, match="need an id"):
        Driver().join.take(Batch(np.zeros((1, 1)), np.int16([1])))


@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("join_progress", "record"),
        ("join_predictions", "data"),
        ("join_predictions_states", "data"),
        ("join_labels", "data"),
        ("join_labels_states", "sum"),
        ("join_names", "name"),
    ],
)
@pytest.mark.parametrize("damage", ["flip", "cut", "null", "delete"])
def test_damage_is_a_format_error(table, column, damage):
    driver = Driver()
    driver.push(scored(1, 0, segment="north"), labelled(2, 0))
    driver.restart()
    (blob,) = driver.db.execute(f"SELECT {column} FROM {table}").fetchone()
    if damage == "delete":
        driver.db.execute(f"DELETE FROM {table}")
    else:
        changed = {"flip": blob[:-1] + bytes([blob[-1] ^ 1]), "cut": blob[:-1], "null": None}
        driver.db.execute(f"UPDATE {table} SET {column} = ?", (changed[damage],))
    with pytest.raises(FormatError):
        LabelJoin(driver.db, **driver.settings).take(batch_of([labelled(1, 1)]))
