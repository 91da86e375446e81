"""Summaries, from folding to merging, against one engine that is given the events themselves."""

import random
import re
import sqlite3
import tracemalloc
import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from rocstream.batch import VERSION_FIELD, Batch, Decoded, Names
from rocstream.commands.assembly import assemble
from rocstream.commands.fields import event_fields
from rocstream.commands.kafka import agreement
from rocstream.commands.options import Settings
from rocstream.eventtime.clock import Clock
from rocstream.eventtime.streams import Standing
from rocstream.outputs.samples import Sampler
from rocstream.packing import pack, unpack
from rocstream.pipeline.source import Delivery
from rocstream.windows.window_set import Window
from rocstream.workers import summaries
from rocstream.workers.folding import fold
from rocstream.workers.inputs import WorkerInputs
from rocstream.workers.merging import SummaryMerger
from rocstream.workers.summaries import MAX_BYTES, Coverage, Summary, decode, encode
from tests.support import ROOT

START_S = 1_700_000_000
NO_ID = "A" * 22
BASE = Settings(
    kafka="unused",
    summary_topic="summaries",
    by=("channel",),
    window=(Window.parse("10s"), Window.parse("all")),
)


def events(settings, size, seconds, seed=0, late_s=0):
    """One segment has most of them, and the model fails halfway."""
    rng = np.random.default_rng(seed)
    time = START_S + np.linspace(0, seconds, size, endpoint=False)
    columns, classes = event_fields(settings).score_rows, len(settings.classes)
    label = rng.integers(classes or 2, size=size).astype(np.int16)
    hit = label == (np.arange(columns)[:, None] if classes else 1)
    scores = 1 / (1 + np.exp(-rng.normal(size=(columns, size)) - hit * (time < time[size // 2])))
    if columns > 1 and not classes:
        scores[1, rng.random(size) < 0.1] = np.nan
    return Batch(
        scores,
        label,
        time - late_s * (rng.random(size) < 0.5),
        rng.integers(3, size=size) / 2 if settings.weight else None,
        segment=Names(rng.choice(3, size, p=[0.9, 0.08, 0.02]).astype(np.int32), "abc"),
        by_each={
            field: Names(rng.choice(3, size, p=[0.8, 0.15, 0.05]).astype(np.int32), names)
            for field, names in (("country", ["de", "fr", "a"]), (VERSION_FIELD, ["1", "2", ""]))
            if settings.by_each
        },
    )


def messages_of(settings, batch, max_bytes=MAX_BYTES, **progress):
    summary = Summary(agreement(settings).options, {"t": ("id", 2)}, [], read=len(batch))
    summary = fold(summary, batch, agreement(settings), max_bytes)
    return [*encode(replace(summary, **progress), max_bytes)]


def stamped(batch, clock=None):
    return replace(batch, stamp=(clock or Clock()).stamp(batch.time))


class Server:
    def __init__(self, settings):
        self.engine = assemble(settings, settings.monitor(), [], None, sqlite3.connect(""), True)
        self.merger = SummaryMerger(agreement(settings), (), lambda *_: None)

    def take(self, messages):
        places = dict.fromkeys(("offset", "partition", "topic"), lambda: 0)
        records = [SimpleNamespace(value=lambda each=each: each, **places) for each in messages]
        for delivery in self.merger.merge(records):
            self.engine.take(delivery)
        self.engine.advance(self.merger.inputs.standings())


def gauges(engine):
    samples = Sampler().samples(engine.snapshot())
    return {
        (name, labels): value
        for name, value, labels in samples
        if value == value and "difference" not in name and "events_total" not in name
    }


@pytest.mark.parametrize(
    ("changes", "late_s", "max_bytes"),
    [
        ({}, 0, MAX_BYTES),
        ({"threshold": (("", 0.4321),)}, 4.5, MAX_BYTES),
        ({"score": ("a", "b"), "weight": "w"}, 0, 200_000),
        ({"classes": ("x", "y", "z")}, 0, MAX_BYTES),
        ({"max_bins": 256}, 0, 20_000),
        ({"by_each": ("country",)}, 0, MAX_BYTES),
    ],
)
def test_two_workers_give_the_windows_and_drift_of_one_process(changes, late_s, max_bytes):
    settings = replace(BASE, **changes)
    batch = events(settings, 600_000, seconds=15, late_s=late_s)
    whole, server = Server(settings).engine, Server(settings)
    clocks, kinds = [Clock(), Clock()], set()
    # The first worker is done before the second begins, and reports fall within seconds.
    for number, clock in enumerate(clocks):
        each = batch.take(slice(number, None, 2))
        for start in range(0, len(each), 70_001):
            part = stamped(each.take(slice(start, start + 70_001)), clock)
            whole.take(Delivery(Decoded(part, len(part)), None))
            progress = Coverage("t", number, start, start + len(part), clock.passed)
            messages = messages_of(settings, part, max_bytes, progress=[progress])
            assert max(map(len, messages)) <= max_bytes
            kinds |= {"panes" if decode(message).panes else "rows" for message in messages}
            server.take(messages)
    whole.advance([Standing("", passed=clock.passed) for clock in clocks])
    assert "panes" in kinds or max_bytes < 100_000
    assert server.engine.events == len(batch)
    expected = gauges(whole)
    assert any(value for (name, _), value in expected.items() if "drift_episodes" in name)
    assert gauges(server.engine) == pytest.approx(expected, rel=1e-6, abs=1e-6)
    mine, theirs = (engine.snapshot() for engine in (server.engine, whole))
    for a, b in zip(mine.series, theirs.series, strict=True):
        spans = [[(e.kind, e.start_event, e.end_event) for e in s.drift.episodes] for s in (a, b)]
        assert spans[0] == spans[1]
    assert len(mine.comparisons) == len(theirs.comparisons)
    for comparison in mine.comparisons:
        assert not any(window.paired for window in comparison.windows.values())


@pytest.mark.parametrize("digits", [0, 2, 3, 6, 8, 9, 17])
@pytest.mark.parametrize("size", [1, 1e4, 1e300])
def test_rows_keep_every_bit_of_their_scores(digits, size):
    batch = stamped(events(BASE, 500, seconds=500))
    scores = [float(f"{(score - 0.5) * size:.{digits}f}") for score in batch.scores[0]]
    [message] = messages_of(BASE, replace(batch, scores=np.array([scores])))
    assert decode(message).rows.scores[0].tolist() == scores


def test_many_series_with_long_names_fit_the_limit():
    batch = stamped(events(BASE, 20_000, seconds=1))
    names = [f"{number:é>200}" for number in range(len(batch))]
    messages = messages_of(BASE, replace(batch, segment=Names.of(names)))
    parts = [*map(decode, messages)]
    assert max(map(len, messages)) <= MAX_BYTES
    assert [name for part in parts for name in part.rows.segment.names] == names
    assert [(part.last, part.read) for part in parts][-2:] == [(False, 0), (True, len(batch))]


@pytest.mark.parametrize("per_series_s", [10, 1000, 10_000])
def test_summaries_of_100_series_are_under_5_percent_of_150_byte_events(per_series_s):
    batch = events(BASE, 1_000_000, seconds=10_000 / per_series_s)
    codes = np.random.default_rng(0).integers(100, size=len(batch), dtype=np.int32)
    batch = stamped(replace(batch, segment=Names(codes, [f"s{n}" for n in range(100)])))
    assert sum(map(len, messages_of(BASE, batch))) < 0.05 * 150 * len(batch)


def report(number, start, end, now, idle=False, topic_id="id"):
    return Summary({}, {"t": (topic_id, 2)}, [Coverage("t", number, start, end, now - 2, idle)])


def test_an_idle_partition_holds_nothing_back_unless_its_worker_is_gone():
    inputs = WorkerInputs()

    def passed_after(*reports):
        for each in reports:
            inputs.follow(each)
        restored = WorkerInputs()
        unpack("inputs", pack("inputs", inputs.state()), restored.restore)
        return min(standing.passed for standing in restored.standings())

    assert passed_after(report(0, 0, 5, 100)) == -np.inf
    assert passed_after(*[report(1, 0, 0, -np.inf, idle=True)] * 5) == -np.inf
    assert passed_after(report(1, 0, 0, -np.inf, idle=True)) == 98
    assert passed_after(*(report(0, n, n + 1, 200 + n) for n in range(5, 50))) == 98


def test_records_that_come_again_are_not_counted_again():
    server, batch = Server(BASE), stamped(events(BASE, 100, seconds=1))

    def send(start, topic_id="id"):
        each = report(0, start, start + 100, START_S, topic_id=topic_id)
        server.take(messages_of(BASE, batch, progress=each.progress, topics=each.topics))
        return server.engine.snapshot().series[0].windows["all"].events

    assert [send(0), send(100), send(0), send(150), send(250)] == [100, 200, 200, 200, 300]
    assert server.engine.snapshot().rejected == {"repeated": 200}
    assert send(350, topic_id=NO_ID) == 400
    assert send(350) == send(350, topic_id=NO_ID) == 400
    assert send(0, topic_id="made again") == 500


def test_workers_that_took_different_labels_as_negative_stop_the_server():
    settings = replace(BASE, pos_label="fraud")
    server, batch = Server(settings), stamped(events(settings, 100, seconds=1))
    for negative in (None, "ok", "ok"):
        server.take(messages_of(settings, batch, negative=negative))
    with pytest.raises(ValueError, match=r"'ok', 'refunded'.*--neg-label"):
        server.take(messages_of(settings, batch, negative="refunded"))


@pytest.mark.parametrize(
    "change",
    [
        {"neg_label": ("ok",)},
        {"by_each": ("a",)},
        {"model_version": "v"},
        {"time_zone": "Asia/Tokyo"},
    ],
)
def test_the_options_for_fields_must_agree(change):
    [name], batch = change, stamped(events(BASE, 10, seconds=1))
    with pytest.raises(ValueError, match=f"--{name.replace('_', '-')} is .* in the workers"):
        Server(replace(BASE, **change)).take(messages_of(BASE, batch))


def example():
    settings = replace(BASE, weight="w")
    batch = events(settings, 10_000, seconds=1)
    batch = stamped(replace(batch, scores=batch.scores.round(2)))
    return settings, messages_of(settings, batch, progress=report(0, 0, 10_000, START_S).progress)[
        0
    ]


def test_a_stored_summary_of_format_1_is_still_read():
    settings, fresh = example()
    servers = Server(settings), Server(settings)
    servers[0].take([(ROOT / "tests" / "fixtures" / "summary-1.bin").read_bytes()])
    servers[1].take([fresh])
    assert servers[0].engine.events == 10_000 and not servers[0].engine.snapshot().rejected
    assert gauges(servers[0].engine) == pytest.approx(gauges(servers[1].engine))


def sealed(body):
    """With sound checksums, so that damage gets past them."""
    record = b"ROCS\2" + zlib.crc32(body).to_bytes(4, "little") + body
    dealt = np.frombuffer(record + bytes(-len(record) % 8), np.uint8).reshape(-1, 8).T.tobytes()
    return pack("summary", [2, len(record), pa.compress(dealt, "zstd", asbytes=True)])


def test_damage_is_counted_or_refused_and_never_crashes_the_server():
    settings, message = example()
    body, rng = unpack("summary", message, summaries._body)[9:], random.Random(0)
    assert decode(sealed(body)).read == 10_000
    # Most of a body is numbers in arrays, so damage is aimed at what follows each name.
    names = [match.end() for match in re.finditer(rb"[a-z_]{4,}", body)]

    def damaged(data, at):
        junk = rng.choice([rng.randbytes(1), b"\xdd\x7f\xff\xff\xff", b"\xff" * 8, b"\xc0", b"\0"])
        return data[:at] + junk + data[at + len(junk) :]

    plain = [damaged(message, rng.randrange(len(message))) for _ in range(200)]
    plain += [message[:cut] for cut in range(0, len(message), 97)]
    plain += [pack("summary", each) for each in ([1, 1 << 40, b""], [1, 999_999, b"x"], [], 7)]
    server = Server(settings)
    server.take(plain := [each for each in plain if each != message])
    assert server.engine.snapshot().rejected == {"malformed": len(plain)}
    assert not server.engine.snapshot().series

    tracemalloc.start()
    for _ in range(1000):
        server = Server(settings)
        try:
            server.take([sealed(damaged(body, rng.choice(names) + rng.randrange(24)))])
        except ValueError as error:
            assert "other settings" in str(error)
        if rng.random() < 0.1:
            gauges(server.engine)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_newer_format_stops_the_server_rather_than_losing_events():
    with pytest.raises(ValueError, match="has format 3; this release reads format 2; upgrade"):
        Server(BASE).take([pack("summary", [3, "anything"])])


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"window": (Window.parse("10000"),)}, "--window 10000"),
        ({"window": (Window.parse("1h"), Window.parse("9s"))}, "--window 9s"),
        ({"id": "id"}, "the label join (--id)"),
        ({"unlabelled": True}, "--unlabelled"),
        ({"drift_method": "adwin"}, "--drift-method adwin"),
    ],
)
def test_what_summaries_cannot_give_is_refused_by_name(changes, name):
    with pytest.raises(ValueError, match=re.escape(f"{name} cannot be used with --summary-topic")):
        agreement(replace(BASE, **changes))
