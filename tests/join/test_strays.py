"""Stray times must not end the join's waits for good."""

import math
import sqlite3

import numpy as np
import pytest

from rocstream.batch import NO_LABEL, Batch, Decoded
from rocstream.commands.assembly import assemble
from rocstream.commands.options import Settings
from rocstream.eventtime.streams import Standing
from rocstream.pipeline.source import Delivery
from tests.pipeline.feeding import JOIN, apart, results, same, served
from tests.streams import NOON, stream

DAY = 86_400


class Log:
    """One stream, with an event each second. A prediction's label comes 11 seconds after it."""

    def __init__(self):
        settings = Settings(id="id", label_wait=60.0, no_drift=True)
        db = sqlite3.connect(":memory:")
        self.pipeline = assemble(settings, settings.monitor(), [], None, db, live=False)

    def send(self, start, stop, shift_s=0):
        at = np.arange(start, stop)
        is_label = at % 2 == 1
        batch = Batch(
            np.where(is_label, np.nan, 0.5)[None],
            np.where(is_label, 1, NO_LABEL).astype(np.int16),
            NOON + shift_s + at.astype(float),
            id=(at - 11 * is_label + 100).astype(np.uint64),
            row=at - start,
        )
        self.pipeline.take(Delivery(Decoded(batch, len(at)), "log"))
        self.pipeline.advance([Standing("log")])

    def pause(self):
        self.pipeline.advance([Standing("log")], finished=True)
        return self.pipeline.join_stats()


@pytest.mark.parametrize("events", [100, 600])
@pytest.mark.parametrize("days", [20, 900])
def test_one_stray_at_the_end_of_a_young_stream(events, days):
    log = Log()
    log.send(0, events)
    log.send(10**5, 10**5 + 1, days * DAY)
    # A jump of a few weeks is believed until the next event, and the last five waits end.
    lost = log.pause().expired
    assert lost == (5 if days == 20 else 0)
    log.send(events, 3000)
    log.send(3400, 4000)
    found = log.pause()
    assert found.expired == lost + 5
    assert found.unmatched_labels == lost + 5 + 5
    assert found.matched == 1495 + 295 - lost


def test_a_source_that_knows_of_later_times_is_no_stray():
    log = Log()
    log.send(0, 600)
    log.pipeline.advance([Standing("log", passed=NOON + DAY)])
    log.pipeline.advance([Standing("log")])
    log.send(600, 1200)
    log.send(1400, 1500)
    assert log.pause().pending_predictions == 10  # they wait from the watermark


def test_a_long_early_run_of_strays():
    log = Log()
    log.send(0, 2000)
    log.send(2000, 2400, 900 * DAY)
    for start in range(2400, 200_000, 5200):
        log.send(start, start + 5200)
    before = log.pause()
    log.send(210_000, 211_000)
    found = log.pause()
    assert found.expired == before.expired + 5
    assert found.matched == before.matched + 495
    assert math.isclose(found.last_label_time, NOON + 210_999)


def test_a_joined_file_may_grow_across_a_restart_with_a_time_of_zero(tmp_path):
    rows = apart(stream(3000))
    predictions = rows.index[rows.label.isna()]
    rows.loc[predictions[[2000, 2500]], "timestamp"] = 0
    options, cut = ("--window=all", "--window=500", *JOIN), predictions[2000]
    unbroken = served(tmp_path / "whole", "file", [rows], options)
    assert unbroken.value("join_matched_total") == 3000

    def figures(metrics):
        """A time that is mended while sorting is not counted as misdated."""
        return {key: value for key, value in results(metrics).items() if "misdated" not in key[0]}

    expected, parts = same(figures(unbroken)), [rows[:cut], rows[cut:]]
    found = served(tmp_path / "parts", "file", parts, options, lambda it: figures(it) == expected)
    assert figures(found) == expected
