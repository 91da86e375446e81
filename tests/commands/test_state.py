import contextlib
import random
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.pipeline.store import StateError, Store
from rocstream.sources.inbox import Inbox
from tests.serving import Service, run
from tests.streams import auc_of, stream, write_lines

OPTIONS = "--score=score", "--score=rival", "--by=region", "--window=10m", "--window=3000"


def hurried(tmp_path, **crash):
    """An environment whose Python saves at every turn and reads slowly, and may die at one step."""
    (tmp_path / "site").mkdir(exist_ok=True)
    (tmp_path / "site/sitecustomize.py").write_text(
        f"""
import os, time
from rocstream.pipeline import checkpoints, loop as pipeline, store
from rocstream.sources import inbox
checkpoints._INTERVAL_S, checkpoints._SHARE = 0, 1e9

def die_at(owner, name, call):
    real, calls = getattr(owner, name), iter(range(1, 10**9))
    setattr(owner, name, lambda *a: os._exit(9) if next(calls) == call else real(*a))

for step, call in {crash!r}.items():
    die_at(*{{"write": (store.Store, "_write"), "commit": (store.Store, "save"),
              "forget": (inbox.Inbox, "saved")}}[step], call)
"""
    )
    return {"PYTHONPATH": str(tmp_path / "site")}


def unbroken(tmp_path, path, *options):
    with Service(tmp_path, "serve", path, "--no-state", *options) as service:
        return service.wait_for("/readyz").metrics().results()


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def saved(tmp_path):
    """A finished run over a small file, and the arguments that resume it."""
    path = write_lines(stream(3000), tmp_path / "events.jsonl")
    arguments = "serve", path, "--state-dir", tmp_path / "state"
    with Service(tmp_path, *arguments, "--window=1h") as service:
        assert service.wait_for("/readyz").stop() == 0
    return arguments


@pytest.mark.parametrize("joined", [False, True])
def test_a_file_read_through_many_kills_ends_as_an_unbroken_run(tmp_path, joined):
    events, options = stream(600_000, per_second=500, degraded=(0.4, 0.7)), OPTIONS
    if joined:
        labels = events[["id", "label"]].assign(timestamp=events.timestamp + events.id % 60)
        labels.to_parquet(tmp_path / "labels.parquet")
        events, options = (
            events.drop(columns="label"),
            (*OPTIONS, "--labels=labels.parquet", "--id=id"),
        )
    write_lines(events, tmp_path / "events.jsonl")
    expected, resumed_at = unbroken(tmp_path, "events.jsonl", *options), set()
    for least in range(50_000, len(events) * (1 + joined), 130_000 * (1 + joined)):
        with Service(tmp_path, "serve", "events.jsonl", *options, env=hurried(tmp_path)) as service:
            service.saved_after(least)
        resumed_at |= {line.split()[-2] for line in service.log.splitlines() if "resumed" in line}
    with Service(tmp_path, "serve", "events.jsonl", *options) as service:
        found = service.wait_for("/readyz").metrics()
    assert found.results() == pytest.approx(expected, rel=1e-9)
    assert found.value("drift_episodes_total", model="score", kind="roc_auc") == 1
    assert resumed_at - {"0"}, "no run got as far as a checkpoint"


@pytest.mark.parametrize("crash", [{"write": 40}, {"commit": 4}, {"forget": 4}], ids=str)
def test_posts_survive_a_crash_at_each_step_of_a_checkpoint(tmp_path, crash):
    events = stream(3000)
    with Service(tmp_path, "serve", *OPTIONS) as service:
        for start in range(0, 3000, 300):
            assert service.post(events[start : start + 300].to_dict("records"))[0] == 200
    with Service(tmp_path, "serve", *OPTIONS, env=hurried(tmp_path, **crash)) as service:
        assert service.process.wait(60) == 9
    with Service(tmp_path, "serve", *OPTIONS) as service:
        assert service.metrics_after(3000).value("roc_auc", model="score", window="3000") == auc_of(
            events
        )


def test_every_post_that_got_a_200_counts_once_after_a_kill(tmp_path):
    def send(sender):
        answered = 0
        with contextlib.suppress(OSError, ValueError):
            while (
                service.request("/events", b'{"label": 1, "score": 1, "model": %d}' % sender)[0]
                == 200
            ):
                answered += 1
        return answered

    with (
        ThreadPoolExecutor(4) as pool,
        Service(tmp_path, "serve", "--window=1h", env=hurried(tmp_path)) as service,
    ):
        service.wait_for()
        senders = [pool.submit(send, sender) for sender in range(4)]
        service.metrics_when(lambda found: found.value("events_total") > 200)
    with Service(tmp_path, "serve", "--window=1h") as service:
        service.post([{"label": 1, "score": 1, "model": "last"}])
        found = service.metrics_when(lambda found: found.value("window_events", model="last"))
    for sender, answered in enumerate(senders):
        # The request that the kill cut short may have been saved.
        assert found.value("window_events", model=str(sender)) - answered.result() in (0, 1)


def test_sigterm_saves_what_was_waiting(tmp_path):
    for labels, scores in (([0, 1], [0.1, 0.4]), ([0, 1], [0.6, 0.9])):
        with Service(tmp_path, "serve", "--window=10") as service:
            service.post({"label": y, "score": s} for y, s in zip(labels, scores, strict=True))
            assert service.stop() == 0
    with Service(tmp_path, "serve", "--window=10") as service:
        assert service.metrics_after(4).value("roc_auc") == 0.75


MORE = "--window=60m", "--window=9000", "--by=region", "--score=score", "--score=rival"


def test_a_window_a_segment_and_a_model_can_be_added(tmp_path):
    rows = stream(3500).to_dict("records")
    with Service(tmp_path, "serve", "--window=1h") as service:
        service.post(rows[:3000])
        assert service.metrics_after(3000) and service.stop() == 0
    with Service(tmp_path, "serve", *MORE) as service:
        service.post(rows[3000:])
        found = service.metrics_after(3500)
    assert found.values_of("window_events") == [3500, 500, 500, 500]
    assert sum(found.values_of("segment_window_events", model="score", window="60m")) == 500


def test_a_file_is_read_again_for_what_was_added(tmp_path, saved):
    with Service(tmp_path, *saved, *MORE) as service:
        assert service.wait_for().metrics().values_of("window_events") == [3000] * 4


def test_rows_added_to_a_file_are_read(tmp_path, saved):
    with saved[1].open("a") as file:
        file.write(stream(500).to_json(orient="records", lines=True))
    with Service(tmp_path, *saved, "--window=1h") as service:
        assert service.metrics_after(3500).value("window_events") == 3500
        assert "after 3000 events" in service.log


def test_posts_that_are_still_queued_are_not_read_under_other_scores(tmp_path):
    with Service(tmp_path, "serve", "--state-dir=.", "--score=a", "--score=b") as service:
        assert service.wait_for().stop() == 0
    with contextlib.closing(Inbox(tmp_path, 99)) as inbox:
        inbox.put("/events", MessageDecoder(Fields(("a", "b"))).lines(b'{"label":1,"a":1,"b":0}'))
    result = run("serve", "--state-dir", tmp_path, "--score=b", "--score=a", "--listen=0")
    assert "read with another --score; run once with ['a', 'b']" in result.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--pos-label=0", "--pos-label was None and is now '0'"),
        ("--weight=rival", "--weight was None"),
        ("--score=rival", "--score was ['score'] and is now ['rival']"),
        ("--id=id", "--id was None"),
    ],
)
def test_settings_that_contradict_the_state_are_refused(tmp_path, saved, option, cause):
    before = files_in(tmp_path / "state")
    result = run(*saved, "--listen=0", option)
    assert result.returncode == 1 and cause in result.stderr
    assert files_in(tmp_path / "state") == before


def test_a_changed_file_is_not_mixed_in(saved):
    write_lines(stream(4000, seed=1), saved[1])
    assert "is not the file that the saved state was read from" in run(*saved, "--listen=0").stderr


def test_a_second_process_is_refused(tmp_path, saved):
    with Service(tmp_path, *saved, "--window=1h") as service:
        service.wait_for()
        result = run(*saved, "--listen=0")
        assert result.returncode == 1 and "in use by another process" in result.stderr
        assert service.stop() == 0


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("state.db", lambda data: b""),
        ("state.db", lambda data: data[: len(data) // 2]),
        ("state.db", lambda data: b"garbage" * 1000),
        ("state.db", lambda data: data.replace(b"periods", b"pariods")),
        ("inbox.db", lambda data: b"garbage" * 1000),
    ],
)
def test_a_damaged_store_is_reported_and_left_alone(tmp_path, saved, name, damage):
    path = tmp_path / "state" / name
    path.write_bytes(damage(path.read_bytes()))
    before = files_in(path.parent)
    result = run(*saved, "--listen=0", "--window=1h")
    assert (
        result.returncode == 1
        and "is damaged" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert files_in(path.parent) == before


def test_random_damage_gives_an_error_or_the_same_state(tmp_path, saved):
    def load(directory):
        with contextlib.closing(Store(directory)) as store:
            return store.load()

    expected, data = load(tmp_path / "state"), (tmp_path / "state/state.db").read_bytes()
    rng, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        # Page headers and cell pointers are where damage does the most.
        at = rng.randrange(0, len(data), 4096) + rng.choice(
            [rng.randrange(120), rng.randrange(4096)]
        )
        damaged[at : at + 2] = rng.randbytes(2)
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        (tmp_path / "copy").mkdir()
        (tmp_path / "copy/state.db").write_bytes(damaged)
        try:
            assert load(tmp_path / "copy") == expected
        except StateError:
            refused += 1
    assert refused > 100


def test_a_newer_format_is_refused(tmp_path, saved):
    with contextlib.closing(sqlite3.connect(tmp_path / "state/state.db")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "has format 99, and this release reads format 1" in run(*saved, "--listen=0").stderr


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="needs Linux, to limit a process's files"
)
def test_a_full_disk_is_loud_and_loses_nothing(tmp_path):
    events = stream(6000)
    rows, unlimited = events.to_dict("records"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with Service(tmp_path, "serve", "--window=6000", "--by=id", env=hurried(tmp_path)) as service:
        service.wait_for()
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (100_000, unlimited[1]))
        assert service.post(rows[:300])[0] == 200
        found = service.metrics_when(lambda found: found.value("checkpoint_failing"))
        assert found.value("checkpoint_failures_total") > 0 and "is the disk full" in service.log
        assert service.post(rows[300:])[0] == 503
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, unlimited)
        service.metrics_when(lambda found: not found.value("checkpoint_failing"))
        assert service.post(rows[300:400])[0] == 200
    with Service(tmp_path, "serve", "--window=6000", "--by=id") as service:
        assert service.metrics_after(400).value("roc_auc") == auc_of(events[:400])


def test_a_record_from_a_newer_release_is_not_called_damaged(tmp_path, saved):
    with contextlib.closing(Store(tmp_path / "state")) as store:
        tree = store.load()
        store.save(tree | {"settings": tree["settings"][:4] + b"\xff" + tree["settings"][5:]})
    error = run(*saved, "--listen=0").stderr
    assert "from a newer release" in error and "damaged" not in error


def test_state_is_private_to_its_user_even_if_it_was_not(tmp_path):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("*.db*")}

    for _ in "new", "left open by an older release that was killed":
        with Service(tmp_path, "serve", "--state-dir=.", umask=0o022) as service:
            service.post([{"label": 1, "score": 0.5}])
            assert {*modes().values()} == {0o600} and "inbox.db-wal" in modes()
        for name in modes():
            (tmp_path / name).chmod(0o644)
