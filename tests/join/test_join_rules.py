"""The join's rules, one small case each."""

import logging
import math
import sqlite3
from typing import NamedTuple

import numpy as np
import pytest

from rocstream.batch import NO_LABEL, Batch, Names
from rocstream.join import DELAY_BUCKETS_S, LabelJoin
from rocstream.join.store import cache
from rocstream.packing import FormatError


class Row(NamedTuple):
    id: int
    time: float | None
    scores: tuple = (None, None)
    label: int = NO_LABEL
    model: str = ""
    segment: str = ""
    weight: float = 1.0
    stamp: float | None = None


def batch_of(rows):
    def floats(field):
        values = [getattr(row, field) for row in rows]
        return np.array(values, float) if any(value is not None for value in values) else None

    return Batch(
        scores=np.array([row.scores for row in rows] or np.empty((0, 2)), float).T,
        label=np.array([row.label for row in rows], np.int16),
        time=floats("time"),
        weight=floats("weight"),
        model=Names.of([row.model for row in rows]),
        segment=Names.of([row.segment for row in rows]),
        id=np.array([row.id for row in rows], np.uint64),
        stamp=floats("stamp"),
    )


def rows_of(batch):
    def number(column, place, absent=None):
        return absent if column is None or np.isnan(column[place]) else float(column[place])

    def name(column, place):
        return "" if column is None else column.names[column.codes[place]]

    return [
        Row(
            int(batch.id[place]),
            number(batch.time, place),
            tuple(number(scores, place) for scores in batch.scores),
            int(batch.label[place]),
            name(batch.model, place),
            name(batch.segment, place),
            number(batch.weight, place, 1.0),
            number(batch.stamp, place),
        )
        for place in range(len(batch))
    ]


def scored(id_, time, score=0.5, **more):
    return Row(id_, time, (score, None), **more)


def labelled(id_, time, label=1, **more):
    return Row(id_, time, label=label, **more)


class Driver:
    def __init__(self, **settings):
        self.db = sqlite3.connect(":memory:")
        self.settings = {"wait_s": 60, "max_bytes": 10**9, **settings}
        self.join = LabelJoin(self.db, **self.settings)
        self.firsts = []

    def push(self, *rows, watermark=-math.inf):
        joined = self.join.push(batch_of(rows), watermark)
        self.firsts += rows_of(joined.predictions)
        return rows_of(joined.pairs)

    def restart(self, **settings):
        self.join.save()
        self.db.commit()
        self.settings |= settings
        self.join = LabelJoin(self.db, **self.settings)

    @property
    def stats(self):
        return self.join.stats()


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


def test_the_first_label_stands():
    driver = Driver()
    driver.push(labelled(7, 0, 1), labelled(7, 1, 0))
    driver.push(labelled(7, 2, 1), labelled(7, 3, 0))
    assert [row.label for row in driver.push(scored(7, 4))] == [1]
    assert (driver.stats.repeated_labels, driver.stats.conflicting_labels) == (1, 2)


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
    assert 500 < kept == 2000 - driver.stats.dropped_for_space < 700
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
        for side in rng.permutation([scored, labelled]):
            pairs += driver.push(*(side(id_, 40 * step) for id_ in ids), watermark=40 * step)
            if rng.random() < 0.3:
                driver.restart()
    assert driver.stats.dropped_for_space
    assert {row.label for row in pairs} == {1}


def test_the_store_stays_level_under_small_pushes_and_churning_names():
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
            pages += driver.db.execute("PRAGMA page_count").fetchone()
    assert pages[-1] <= pages[0] + 3 < 40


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
    join.push(Batch(scores, np.int16([-1, -1, -1]), id=ids), 0)
    pairs = join.push(Batch(np.full((1, 3), np.nan), np.int16([999, 0, 5]), id=ids), 0).pairs
    assert (pairs.scores == scores).all()
    assert pairs.label.tolist() == [999, 0, 5]
    with pytest.raises(ValueError, match="1000 scores each, and these have 2"):
        join.push(batch_of([scored(4, 0)]), 0)


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="zero or more seconds"):
        Driver(wait_s=math.nan)
    with pytest.raises(ValueError, match="binary"):
        Driver(unlabelled_is_negative=True).push(labelled(1, 0, 2))
    with pytest.raises(ValueError, match="need an id"):
        Driver().join.push(Batch(np.zeros((1, 1)), np.int16([1])), 0)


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
        LabelJoin(driver.db, **driver.settings).push(batch_of([labelled(1, 1)]), 0)
