"""State saved by each released format must open, whole, and go on as an unbroken run would."""

import json
import pickle
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress

import pytest

from tests.fixtures import cases
from tests.fixtures.cases import ROWS, SAVED_ROWS
from tests.serving import Service
from tests.support import ROOT, eventually

OPTIONS = (
    *("--id=id", "--score=a", "--score=b", "--by=side", "--weight=weight", "--threshold=0.333"),
    *("--window=10m", "--window=500", "--window=all", "--max-bins=64", "--reference=reference.bin"),
)
QUEUED_ROWS = 5100
STILL_BROKEN = (
    *("roc_auc is drifting", "roc_auc episodes", "a/None drift roc_auc is drifting"),
    *(f"rocstream_{name} kind=roc_auc model=a" for name in ("drift", "drift_episodes_total")),
)
RELEASES = sorted(path.parent for path in ROOT.glob("tests/fixtures/*/objects.tar.xz"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def post(service, start, end):
    """Returns the count of events so far."""
    sides = cases.sides(start, end)
    assert service.post(event for side in sides for event in side.to_dict("records"))[0] == 200
    return 2 * end - 200


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("tests/fixtures/state-*.tar.xz")), ids=lambda path: path.name
)
def test_it_opens_and_goes_on(archive, tmp_path):
    """An archive holds a checkpoint after SAVED_ROWS, and up to QUEUED_ROWS in its inbox."""
    shutil.unpack_archive(archive, tmp_path)
    with Service(tmp_path, "serve", *OPTIONS, "--state-dir=state") as service:
        resumed = service.metrics_after(post(service, QUEUED_ROWS, ROWS))
        assert f"after {2 * SAVED_ROWS - 200} events" in service.log
    with Service(tmp_path, "serve", *OPTIONS, "--no-state") as service:
        post(service, 0, SAVED_ROWS)
        post(service, SAVED_ROWS, QUEUED_ROWS)
        unbroken = service.metrics_after(post(service, QUEUED_ROWS, ROWS))
        service.metrics_when(lambda found: found.value("drift", model="a", kind="roc_auc"))
    assert not differences(
        cases.gauges_shown(resumed), without_verdicts(cases.gauges_shown(unbroken), ())
    )
    assert resumed.value("drift", model="a", kind="roc_auc") == 1
    assert (resumed.value("pending_predictions"), resumed.value("join_matched_total")) == (
        200,
        6800,
    )


def unpack_fixture(release, name, directory):
    """Returns what the release showed."""
    shutil.unpack_archive(release / f"{name}.tar.xz", directory)
    return json.loads((directory / "shown.json").read_text())


def differences(found, expected):
    """Later releases may show more."""
    return [
        (key, found.get(key, "absent"), value)
        for key, value in expected.items()
        if found.get(key, "absent")
        != (pytest.approx(value, rel=1e-9, nan_ok=True) if isinstance(value, float) else value)
    ]


def without_verdicts(shown, still_broken=STILL_BROKEN):
    """Later releases may decide otherwise on new events, but a broken model must stay in alarm."""
    verdicts = ("drift", "episode", "reference", "incident", "misdated")
    return {
        key: value
        for key, value in shown.items()
        if key in still_broken or not any(word in key for word in verdicts)
    }


@each_release
@pytest.mark.parametrize("name", [*cases.pickled_objects(), "monitor"])
def test_an_object_opens_whole_and_goes_on(release, name, tmp_path):
    shown, data = unpack_fixture(release, "objects", tmp_path)[name], (tmp_path / name).read_bytes()
    if name == "monitor":
        target = cases.monitor()
        target.restore(data)
    else:
        target = pickle.loads(data)
    assert not differences(cases.shown(name, target), shown["saved"])
    cases.feed(name, target, SAVED_ROWS, ROWS)
    assert not differences(cases.shown(name, target), without_verdicts(shown["later"]))


@each_release
def test_rivers_detector_still_knows_that_its_episode_is_open(release, tmp_path):
    unpack_fixture(release, "objects", tmp_path)
    detector, changes = pickle.loads((tmp_path / "river-detector").read_bytes()), []
    for row in [*cases.events()[:3000].itertuples()] * 4:  # as the model was before it broke
        detector.update(row.label, row.a)
        changes += [change.drifting for change in detector.changes if change.kind == "roc_auc"]
    assert changes == [False]


def replace_topic_id(path, old, new):
    """A broker picks each topic's id, and a topic with another id would be read from its start."""
    assert len(old) == len(new)
    with closing(sqlite3.connect(path)) as db, db:
        total = 0
        for place, record in db.execute("SELECT path, record FROM records").fetchall():
            body = record[9:].replace(old.encode(), new.encode())
            record = record[:5] + zlib.crc32(body).to_bytes(4, "little") + body
            db.execute("UPDATE records SET record = ? WHERE path = ?", (record, place))
            total += zlib.crc32(record, zlib.crc32(place.encode()))
        db.execute("UPDATE manifest SET checksum = ?", (total,))


def assert_resumes_to(expected, directory, *options, stdin=None):
    with Service(directory, "serve", *options, "--state-dir=state", stdin=stdin) as service:

        def left():
            return differences(cases.gauges_shown(service.metrics()), expected)

        service.wait_for()
        with suppress(AssertionError):
            eventually(lambda: not left(), 40)
        assert not left()
        assert "resumed from" in service.log
        assert service.stop() == 0


@each_release
@pytest.mark.parametrize("name", ["file", "joined-files", "pipe"])
def test_the_state_of_a_local_source_opens_whole_and_goes_on(release, name, tmp_path):
    shown, piped = unpack_fixture(release, name, tmp_path), tmp_path / "piped.csv"
    piped.touch()
    with piped.open() as nothing:
        assert_resumes_to(shown["saved"], tmp_path, *cases.SERVICES[name], stdin=nothing)
    cases.supply(name, SAVED_ROWS, ROWS, tmp_path, None)
    with piped.open() as rest:
        later = without_verdicts(shown["later"])
        assert_resumes_to(later, tmp_path, *cases.SERVICES[name], stdin=rest)


@each_release
@pytest.mark.parametrize("name", cases.TOPICS)
def test_the_state_of_a_kafka_source_opens_whole_and_goes_on(release, name, broker, tmp_path):
    shown = unpack_fixture(release, name, tmp_path)
    for topic, partitions in cases.TOPICS[name].items():
        broker.create_topic(partitions, topic)
        ids = shown["topic_ids"][topic], cases.topic_id(broker, topic)
        replace_topic_id(tmp_path / "state" / "state.db", *ids)
    options = [*cases.SERVICES[name], "--kafka", broker.address]
    cases.supply(name, 0, SAVED_ROWS, tmp_path, broker)
    assert_resumes_to(shown["saved"], tmp_path, *options)
    cases.supply(name, SAVED_ROWS, ROWS, tmp_path, broker)
    assert_resumes_to(without_verdicts(shown["later"]), tmp_path, *options)
    for topic in cases.TOPICS[name]:
        broker.delete_topic(topic)
