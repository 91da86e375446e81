"""What holds for every source, with the label join and without."""

import zlib

import numpy as np
import pytest

from tests.pipeline.feeding import JOIN, SOURCES, apart, misdated, results, same, served
from tests.streams import stream

OPTIONS = ("--window=1m", "--window=500", "--window=all", "--by=region")
EVENTS = 12_000

each_source = pytest.mark.parametrize("source", SOURCES)
each_join = pytest.mark.parametrize("join", [(), JOIN], ids=["whole", "joined"])


def drawn(request):
    """A stream whose model fails halfway, and a generator, both seeded by the test's name."""
    seed = zlib.crc32(request.node.name.encode())
    return stream(EVENTS, seed, degraded=(0.6, 1)), np.random.default_rng(seed)


def alarming(metrics):
    return metrics.value("drift", kind="roc_auc") == 1


@each_source
@each_join
def test_stray_and_missing_times_change_nothing_beyond_those_events(
    source, join, request, tmp_path
):
    events, rng = drawn(request)
    events.loc[EVENTS // 4 :, "timestamp"] += 30 * 86_400  # a real jump, which must be followed
    rows = apart(events) if join else events
    clean = served(tmp_path / "clean", source, [rows], OPTIONS + join, alarming)
    found = served(tmp_path / "found", source, [misdated(rows, rng)], OPTIONS + join, alarming)
    strays = len(rows) // 1000
    assert alarming(clean) and alarming(found)
    assert 5000 < clean.value("window_events", window="1m") <= 6000
    for window in "1m", "all":
        for name, tolerance in ("window_events", strays), ("roc_auc", 2e-3):
            expected = pytest.approx(clean.value(name, window=window), abs=tolerance)
            assert found.value(name, window=window) == expected
    for name in "window_end_timestamp_seconds", "last_event_timestamp_seconds":
        assert found.value(name) == pytest.approx(clean.value(name), abs=0.1)
    assert sum(clean.values_of("misdated_events_total")) == 0
    if not (join and source == "file"):  # that is sorted first, which leaves nothing out of place
        assert strays - 2 <= sum(found.values_of("misdated_events_total")) <= strays


@each_source
@each_join
@pytest.mark.parametrize("timed", [True, False], ids=["timed", "untimed"])
def test_a_restart_at_a_random_point_changes_nothing(source, join, timed, request, tmp_path):
    events, rng = drawn(request)
    rows = misdated(apart(events) if join else events, rng)
    rows, options = (rows, OPTIONS) if timed else (rows.drop(columns="timestamp"), OPTIONS[1:])
    unbroken = results(served(tmp_path / "whole", source, [rows], options + join, alarming), timed)
    cut = rng.integers(1, len(rows))
    parts = [rows[:cut], rows[cut:]]
    if join and source == "file":
        parts = [rows, rows[:0]]  # a file that is being joined is sorted, so it may not grow

    def agrees(metrics):
        return results(metrics, timed) == same(unbroken)

    found = served(tmp_path / "parts", source, parts, options + join, agrees)
    assert results(found, timed) == same(unbroken)
    assert alarming(found)
