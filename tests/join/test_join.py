"""The join against SQL and scikit-learn, on random streams cut and interrupted at random."""

import math
import sqlite3
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from rocstream import ScoreHistogram
from rocstream.batch import UNKNOWN_LABEL, Batch
from rocstream.join import LabelJoin, matching, repeats
from rocstream.join.store import cache, scratch
from tests.join.driving import Row, batch_of, released, rows_of, standing


def streams(rng, timed=True):
    """Predictions and labels: repeated, contradicted, missing, early, late and out of order."""
    size = int(rng.integers(1, 500))
    ids = rng.integers(0, rng.choice([size // 8 + 1, 4 * size]), size).tolist()
    predictions, labels = [], []
    for id_, time in zip(ids, rng.integers(0, 300, size).tolist(), strict=True):
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
            scores = [(rng.random(), None), (None, rng.random()), tuple(rng.random(2))]
            predictions.append(
                Row(
                    id_,
                    time + int(rng.choice([0, 0, 5, 40])),
                    scores[rng.integers(3)],
                    model=str(rng.choice(["", "a", "b"])),
                    segment=f"s{time // 20}",
                    weight=float(rng.choice([1, 2.5])),
                    country=f"c{time // 50}" if time > 100 else "",
                )
            )
        for label in rng.choice([0, 0, 1, 1, UNKNOWN_LABEL], rng.choice([0, 1, 1, 2, 3])).tolist():
            labels.append(Row(id_, time + int(rng.integers(-30, 60)), label=label))
    disorder = rng.choice([0, 10, 1000])
    for side in predictions, labels:
        side.sort(key=lambda row: row.time + disorder * rng.random())
        times = np.array([row.time for row in side], float)
        stamps = np.maximum(times, np.maximum.accumulate(times) - 2).tolist()
        side[:] = [
            row._replace(stamp=stamp) if timed else row._replace(time=None)
            for row, stamp in zip(side, stamps, strict=True)
        ]
    return predictions, labels


def database_join(predictions, labels, wait_s, negative):
    """The pairs, and the predictions seen for the first time, with a row for each score."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE p (id, time, stamp, field, score, model, segment, weight, country)")
    db.execute("CREATE TABLE l (id, time, stamp, label)")
    db.execute("CREATE INDEX p_id ON p (id)")
    db.execute("CREATE INDEX l_id ON l (id)")

    def near(a, b):
        return f"coalesce(max(abs({a}time - {b}time), abs({a}stamp - {b}stamp)) <= :wait, 1)"

    for row in predictions:
        for field, score in enumerate(row.scores):
            db.execute(
                f"""INSERT INTO p SELECT :id, :time, :stamp, :field, :score, :model, :segment,
                :weight, :country WHERE :score NOT NULL
                AND NOT EXISTS (SELECT 1 FROM p WHERE id = :id
                AND model = :model AND field = :field AND {near("p.", ":")})""",
                {**row._asdict(), "field": field, "score": score, "wait": wait_s},
            )
    rows = [(row.id, row.time, row.stamp, row.label) for row in labels]
    db.executemany("INSERT INTO l VALUES (?, ?, ?, ?)", rows)
    if negative:
        kind, outcome = "LEFT", "coalesce(label, 0), p.time + :late, p.stamp + :late"
    else:
        kind, outcome = "", "label, max(p.time, l.time), max(p.stamp, l.stamp)"
    pairs = db.execute(
        f"""SELECT p.id, field, score, model, segment, weight, country, {outcome}
        FROM p {kind} JOIN l ON l.rowid = (
            -- The earliest label that no later one contradicts.
            SELECT rowid FROM l AS k WHERE k.id = p.id AND {near("p.", "k.")} AND NOT EXISTS (
                SELECT 1 FROM l AS m WHERE m.id = p.id AND {near("p.", "m.")} AND m.label != k.label
                AND (coalesce(m.time, 0), m.rowid) > (coalesce(k.time, 0), k.rowid)
            ) ORDER BY k.time, k.rowid LIMIT 1
        ) WHERE label IS NOT {UNKNOWN_LABEL}""",
        {"wait": wait_s, "late": 0 if wait_s == math.inf else wait_s},
    )
    firsts = db.execute(
        "SELECT id, field, score, model, segment, weight, country, -1, time, stamp FROM p"
    )
    return Counter(pairs), Counter(firsts)


def by_score(rows):
    return Counter(
        (row.id, field, score, *row[4:7], row.country, row.label, row.time, row.stamp)
        for row in rows
        for field, score in enumerate(row.scores)
        if score is not None
    )


def run(rng, sides, crashes, **settings):
    """Read two streams in random turns and sizes. Outputs and positions roll back with the join."""
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("BEGIN")
    join = LabelJoin(db, max_bytes=10**9, durable=crashes, **settings)
    at, firsts, pairs = [0, 0], [], []
    saved = [0, 0], 0, []
    most, lean = rng.choice([6, 40, 2000]), rng.choice([0.02, 0.5, 0.98])

    def passed(side):
        stamps = [row.stamp for row in sides[side][at[side] :]]
        return -math.inf if None in stamps else min(stamps, default=1e3)

    while at != [len(side) for side in sides]:
        rows = []
        for _ in range(rng.integers(1, 4)):
            side = int(rng.random() < lean)
            side ^= at[side] == len(sides[side])
            more = sides[side][at[side] : at[side] + rng.integers(most)]
            at[side] += len(more)
            rows += more
        new, completed, corrected, withdrawn = map(rows_of, join.take(batch_of(rows)))
        firsts += new
        pairs = standing(pairs + completed + corrected, withdrawn)
        pairs += released(join, min(passed(0), passed(1)) - rng.choice([0, 50]))
        if crashes and rng.random() < 0.3:
            join.save()
            db.execute("COMMIT")
            db.execute("BEGIN")
            saved = [*at], len(firsts), [*pairs]
        if crashes and rng.random() < 0.1:
            db.execute("ROLLBACK")
            db.execute("BEGIN")
            join = LabelJoin(db, max_bytes=10**9, **settings)
            at, firsts, pairs = [*saved[0]], firsts[: saved[1]], [*saved[2]]
    pairs += released(join, math.inf)
    # Late labels are an estimate, which ids that recur can move.
    return firsts, pairs, replace(join.stats(), disk_bytes=0, late_labels=0, wait_needed_s=None)


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_equals_a_database_join_however_it_is_read(seed, negative, monkeypatch):
    # Predictions are read from disk, from memory, or from both.
    for budget in ("PREDICTIONS_BUDGET_BYTES", "LABELS_BUDGET_BYTES"):
        monkeypatch.setattr(cache, budget, [0, 3_000, 6_000, 10**6][seed % 4])
    monkeypatch.setattr(scratch, "_REGION_BYTES", 8_192)
    monkeypatch.setattr(scratch, "_MAPPED_REGIONS", 2)
    monkeypatch.setattr(matching, "_RELEASE_ROWS", 50)
    for limit in ("_MOST_REPEATS_KEPT", "_MOST_LABELS_KEPT"):  # the oracle knows no limits
        monkeypatch.setattr(repeats, limit, 1000)
    rng = np.random.default_rng(seed)
    sides = streams(rng, timed=seed % 6 > 0)
    wait_s = float(rng.choice([0, 10, 30, 30, 100, math.inf]))
    pairs, firsts = database_join(*sides, wait_s, negative)
    settings = {"wait_s": wait_s, "unlabelled_is_negative": negative}
    runs = [run(rng, sides, crashes, **settings) for crashes in (False, True)]
    for found_firsts, found_pairs, stats in runs:
        assert by_score(found_pairs) == pairs
        assert by_score(found_firsts) == firsts
        assert stats == runs[0][2]
        assert stats.predictions == stats.matched + stats.expired + stats.pending_predictions
        assert stats.predictions + stats.repeated_predictions == len(sides[0])
        assert stats.labels + stats.repeated_labels + stats.conflicting_labels == len(sides[1])
    if negative:
        assert runs[0][1] == runs[1][1]
        deadlines = [row.stamp or 0 for row in runs[0][1]]
        assert deadlines == sorted(deadlines)


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_batch_size_does_not_change_the_order_of_pairs(seed, negative):
    rng = np.random.default_rng(seed)
    predictions, labels = streams(rng)
    rows = [row._replace(stamp=None) for row in predictions + labels]
    rows = [rows[place] for place in rng.permutation(len(rows))]
    rows = [row._replace(label=1) if rng.random() < 0.1 else row for row in rows]
    results = []
    for size in 1, 17, len(rows):
        db = sqlite3.connect(":memory:")
        join = LabelJoin(db, wait_s=30, unlabelled_is_negative=negative, max_bytes=10**9)
        parts = [batch_of(rows[start : start + size]) for start in range(0, len(rows), size)]
        pairs = [join.take(part).pairs for part in parts] + [*join.finish()]
        results.append(([row for part in pairs for row in rows_of(part)], join.stats()))
    assert results[0][0]
    assert results[0] == results[1] == results[2]


def test_areas_equal_a_pandas_merge_and_scikit_learn():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    size = 300_000  # enough for some ids to share their 32 bits in the index
    ids = rng.integers(0, 2**64, size, dtype=np.uint64)
    scores = rng.random(size)
    truth = (rng.random(size) < scores).astype(np.int16)
    scored, labelled = rng.integers(0, size, (2, size))
    left = pd.DataFrame({"id": ids[scored], "score": scores[scored]})
    right = pd.DataFrame({"id": ids[labelled], "label": truth[labelled]})
    merged = left.drop_duplicates("id").merge(right.drop_duplicates("id"), on="id")

    join = LabelJoin(sqlite3.connect(":memory:"), wait_s=math.inf, max_bytes=10**9)
    histogram = ScoreHistogram(max_bins=None)
    for p, t in zip(np.split(scored, 20), np.split(labelled, 20), strict=True):
        for batch in (
            Batch(scores[None, p], np.full(len(p), -1, np.int16), id=ids[p]),
            Batch(np.full((1, len(t)), np.nan), truth[t], id=ids[t]),
        ):
            pairs = join.take(batch).pairs
            histogram.update_many(pairs.label, pairs.scores[0])
    assert join.stats().matched == len(merged)
    assert histogram.roc_auc() == pytest.approx(roc_auc_score(merged.label, merged.score), 1e-12)
    expected = average_precision_score(merged.label, merged.score)
    assert histogram.average_precision() == pytest.approx(expected, 1e-12)
