import gzip
import http.client
import itertools
import json
import math
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest

from rocstream.commands import posts
from rocstream.commands.http import RefusedError, Request
from rocstream.commands.options import Settings
from rocstream.sources import receipts
from rocstream.sources.inbox import Inbox
from tests.serving import Service, json_lines, run
from tests.streams import auc_of, precision_of, stream, write_lines
from tests.support import eventually, shared_file

GOOD = [{"label": 0, "score": 0.1}, {"label": 1, "score": 0.9}]


def test_real_data_agrees_with_scikit_learn(tmp_path):
    path = shared_file("elec2_events.csv.gz")
    events = pd.read_csv(path, parse_dates=["timestamp"])
    options = (
        "--score=score_logreg",
        "--score=score_gbm",
        "--by=segment",
        "--window=1344",
        "--window=28d",
    )
    with Service(tmp_path, "serve", path, *options) as service:
        found = service.wait_for("/readyz").metrics()
    assert found.value("events_total") == 38_516
    for model in ("score_logreg", "score_gbm"):
        recent = events.tail(int(found.value("window_events", model=model, window="28d")))
        assert 27 * 48 < len(recent) <= 28 * 48
        for segment in (None, "weekday", "weekend"):
            prefix, labels = ("segment_", {"segment": segment}) if segment else ("", {})
            of_segment = events.segment == segment if segment else events.id > 0
            for window, rows in (
                ("1344", events[of_segment].tail(1344)),
                ("28d", recent.loc[of_segment]),
            ):
                named = labels | {"model": model, "window": window}
                assert found.value(prefix + "roc_auc", **named) == auc_of(rows, model)
                assert found.value(prefix + "average_precision", **named) == precision_of(
                    rows, model
                )
                assert found.value(prefix + "window_positives", **named) == rows.label.sum()
        newest = events.timestamp.max().timestamp()
        assert found.value("last_event_timestamp_seconds", model=model) == newest
    assert not any(map(math.isnan, found.values()))


def test_standard_input_shows_events_as_they_come(tmp_path):
    with Service(tmp_path, "serve", "-", stdin=subprocess.PIPE) as service:
        assert service.metrics().value("events_total") == 0
        for count, event in enumerate([*GOOD, "junk", GOOD[0]], 1):
            service.process.stdin.write(json_lines([event]))
            service.process.stdin.flush()
            found = service.metrics_after(count)
        assert (found.value("roc_auc", window="1h"), found.value("window_events", window="1h")) == (
            1,
            3,
        )
        assert service.stop() == 0
        service.process.stdin.close()


@pytest.mark.parametrize("options", [(), ("--id=id",)])
def test_a_followed_file_is_read_while_posts_never_pause(tmp_path, options):
    def event(number, model):
        """The posts stay behind the file in event time."""
        seconds = 1.7e9 + number / 1000 + 3600 * (model == "filed")
        return {
            "id": number,
            "label": number % 2,
            "score": 0.5,
            "model": model,
            "timestamp": seconds,
        }

    path, done = tmp_path / "events.jsonl", threading.Event()
    path.write_bytes(json_lines([event(0, "filed")]))

    def post(first):
        for number in itertools.count(first, 2):
            if done.is_set():
                return
            assert service.request("/events", json_lines([event(number, "posted")]))[0] == 200

    with Service(tmp_path, "serve", path, *options) as service, ThreadPoolExecutor(2) as threads:
        service.wait_for()
        senders = [threads.submit(post, first) for first in (10, 11)]
        try:
            service.metrics_when(lambda found: found.value("events_total") > 100)
            with path.open("ab") as file:
                file.write(json_lines([event(1, "filed")]))
            service.metrics_when(
                lambda found: found.value("window_events", model="filed", window="1h") == 2, 20
            )
        finally:
            done.set()
        assert [sender.result() for sender in senders] == [None, None]


def test_a_file_with_nothing_usable_fails_with_the_cause(tmp_path):
    (tmp_path / "events.csv").write_text("label,score\nfraud,.9\nok,.2\n")
    result = run("serve", "events.csv", "--listen=0", cwd=tmp_path)
    assert result.returncode == 1
    assert "no event is usable" in result.stderr and "--pos-label" in result.stderr
    with Service(tmp_path, "serve", "events.csv", "--pos-label=fraud") as service:
        assert service.metrics_after(2).value("roc_auc", window="1h") == 1


class TestPosting:
    @pytest.fixture(scope="class")
    @classmethod
    def service(cls, tmp_path_factory):
        with Service(
            tmp_path_factory.mktemp("http"), "serve", "--max-body-mb=1", "--window=1h"
        ) as service:
            yield service.wait_for("/readyz")

    def counted(self, service, model, events):
        return service.metrics_when(
            lambda found: found.value("window_events", model=model) == events
        )

    def test_an_object_an_array_and_lines(self, service):
        events = [event | {"model": "forms"} for event in GOOD]
        for body in (
            json.dumps(events[0], indent=2).encode(),
            json.dumps(events).encode(),
            json_lines(events),
        ):
            assert service.request("/events", body)[0] == 200
        assert self.counted(service, "forms", 5).value("roc_auc", model="forms") == 1

    def test_the_reply_says_which_event_was_bad_and_why(self, service):
        events = [
            GOOD[0],
            {"label": 1, "score": math.nan},
            GOOD[1] | {"timestamp": "2999-01-01"},
            GOOD[1],
        ]
        status, reply = service.post(event | {"model": "mixed"} for event in events)
        assert (status, reply["accepted"], reply["rejected"]) == (200, 2, 2)
        assert [(bad["index"], bad["reason"]) for bad in reply["errors"]] == [
            (1, "bad_score"),
            (2, "future_time"),
        ]
        assert (
            self.counted(service, "mixed", 2).value("rejected_events_total", reason="future_time")
            == 1
        )

    def test_a_wrong_field_name_gets_the_fields_found(self, service):
        status, reply = service.post([{"label": 1, "proba": 0.5}])
        assert status == 400 and "'proba'" in reply["errors"][0]["message"]
        assert service.request("/events", b"\xff{{{")[0] == 400

    def test_many_senders_at_once(self, service):
        with ThreadPoolExecutor(24) as pool:
            replies = list(pool.map(service.post, [[GOOD[0] | {"model": "crowd"}]] * 200))
        assert {status for status, _ in replies} == {200}
        self.counted(service, "crowd", 200)

    def test_a_chunked_body_on_a_kept_connection(self, service):
        connection = http.client.HTTPConnection("127.0.0.1", service.port)
        body = json_lines([GOOD[0] | {"model": "chunks"}] * 3)
        for _ in range(2):
            connection.request("POST", "/events", iter([body[:20], body[20:]]))
            assert json.load(connection.getresponse())["accepted"] == 3
        connection.close()

    @pytest.mark.parametrize(
        "body", [b" " * 20_000_000, [b" " * 600_000] * 2], ids=["whole", "chunked"]
    )
    def test_a_body_over_the_limit(self, service, body):
        status, text = service.request("/events", body)
        assert status == 413 and "--max-body-mb" in text

    @pytest.mark.parametrize(
        ("path", "body", "headers", "status"),
        [
            ("/events", b"{}", {"Content-Length": str(10**12)}, 413),
            ("/events", b"{}", {"Content-Length": "-1"}, 400),
            ("/events", b"{}", {"Content-Encoding": "br"}, 415),
            ("/events", b"{}", {"Origin": "https://example.org"}, 403),
            ("/events", None, {}, 405),
            ("/metrics", b"{}", {}, 405),
            ("/nowhere", None, {}, 404),
            ("/reference/reset?model=absent", b"", {}, 404),
            ("/reference/reset?model=", b"", {}, 404),
            ("/reference/reset?modle=forms", b"", {}, 400),
        ],
    )
    def test_other_refusals(self, service, path, body, headers, status):
        assert service.request(path, body, headers)[0] == status

    def test_its_port_is_its_own(self, service, tmp_path):
        result = run("serve", f"--listen={service.port}", cwd=tmp_path)
        assert result.returncode == 1 and "cannot listen on 127.0.0.1" in result.stderr


def test_a_model_that_is_named_and_never_comes_is_logged(tmp_path):
    with Service(tmp_path, "serve", "--threshold=score=0.2", "--champion=frod") as service:
        service.post(GOOD)
        eventually(lambda: "names the model 'frod', which has no events yet" in service.log)
        assert service.stop() == 0 and service.log.count("names the model") == 1


def test_a_post_waits_for_room_in_the_queue(monkeypatch):
    monkeypatch.setattr("rocstream.sources.inbox.PATIENCE_S", 60)
    with closing(Inbox(None, max_events=1)) as inbox, ThreadPoolExecutor(4) as pool:
        route, taken = posts.event_routes(Settings(), inbox)["/events"], []
        asked = [pool.submit(route, Request("/events", {}, json_lines(GOOD))) for _ in range(4)]
        eventually(lambda: taken.extend(inbox.read(0.01) or ()) or len(taken) == 4)
        assert {reply.result().status for reply in asked} == {200}


def test_small_posts_are_delivered_together_where_that_changes_nothing():
    plain = {"label": 1, "score": 0.5}
    dated = plain | {"timestamp": 1_700_000_000}
    bodies = [[plain]] * 3 + [[dated]] * 2 + [[dated, plain]] + [[dated, {"label": 1}]] * 2
    with closing(Inbox(None, max_events=99)) as inbox:
        route = posts.event_routes(Settings(), inbox)["/events"]
        for body in bodies:
            route(Request("/events", {}, json_lines(body)))
        deliveries = inbox.read(0)
        assert inbox.position()["taken"] == len(bodies)
    assert [it.decoded.read for it in deliveries] == [3, 2, 2, 2, 2]
    first, rest = deliveries[0].split(1)
    assert first.arrival[0] < rest.arrival[0] < rest.arrival[1]
    assert [it.decoded.rejections[0].row for it in deliveries[3:]] == [1, 1]


def test_a_post_that_is_sent_again_with_its_key_counts_once(tmp_path):
    def post(key, events=(*GOOD, {"label": 1})):
        return service.post(events, headers={"Idempotency-Key": key})

    with Service(tmp_path, "serve", "--window=all") as service, ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(post, ["a"] * 16)
        assert first[1]["accepted"] == 2 and others == [first] * 15
        assert post("a", GOOD)[0] == 422
        assert (post("b", [{"label": 1}])[0], post("b")[0]) == (400, 200)
    for _ in "after a kill", "after a checkpoint has covered it":
        with Service(tmp_path, "serve", "--window=all") as service:
            assert post("a") == first
            assert service.metrics_after(7).value("window_events") == 4
            assert service.stop() == 0


def test_only_the_latest_keys_are_kept(monkeypatch):
    monkeypatch.setattr(receipts, "MAX_RECEIPTS", 2)
    with closing(sqlite3.connect(":memory:")) as db:
        given = [receipts.Receipt(key, b"", 1, 0) for key in (b"a", b"b", b"c", b"b", b"a")]
        known = [receipts.Receipts(db).earlier(receipt) is not None for receipt in given]
    assert known == [False, False, False, True, False]


def test_a_model_servers_logger_posts_with_its_id_in_a_header(tmp_path):
    """As KServe's does: each request and each response, as they are, to one URL."""

    def log(kind, body, name):
        headers = {"Ce-Id": name, "Ce-Type": f"org.kubeflow.serving.inference.{kind}"}
        packed = gzip.compress(json.dumps(body).encode())
        return service.request("/predictions", packed, headers | {"Content-Encoding": "gzip"})[0]

    options = "--id=@header.ce-id", "--label-id=id", "--score=predictions.0", "--window=all"
    with Service(tmp_path, "serve", *options) as service:
        service.wait_for()
        for name, score in ("a", 0.2), ("b", 0.7):
            assert log("request", {"instances": [[1, 2]]}, name) == 200
            assert log("response", {"predictions": [score]}, name) == 200
        service.post([{"id": "a", "label": 0}, {"id": "b", "label": 1}], "/labels")
        found = service.metrics_after(4)
    assert found.value("roc_auc") == 1 and not any(found.values_of("rejected_events_total"))


def test_a_reset_can_name_a_segment(tmp_path):
    with Service(tmp_path, "serve", "--by-each=region", "--by-each=side") as service:
        service.post(event | {"region": "a", "side": side} for event in GOOD for side in "ab")
        service.metrics_after(4)
        for query, reply in {
            "segment=a": (200, {"series_reset": 2}),
            "model=score&segment=a&field=side": (200, {"series_reset": 1}),
            "segment=c": (404, {"error": "there is no segment 'c'"}),
            "field=side": (400, {"error": "a field needs a segment"}),
        }.items():
            assert service.post([], f"/reference/reset?{query}") == reply


def test_a_full_queue_answers_429_and_takes_nothing(monkeypatch):
    monkeypatch.setattr("rocstream.sources.inbox.PATIENCE_S", 0)
    inbox = Inbox(None, max_events=3)
    route, request = (
        posts.event_routes(Settings(), inbox)["/events"],
        Request("/events", {}, json_lines(GOOD)),
    )
    assert [route(request).status for _ in range(2)] == [200, 200]
    with pytest.raises(RefusedError) as refusal:
        route(request)
    assert (refusal.value.reply.status, refusal.value.reply.headers) == (
        429,
        (("Retry-After", "1"),),
    )
    assert next(inbox.health()).value == 4
    inbox.close()


class TestTokens:
    def test_posting_beyond_loopback_needs_one(self, tmp_path):
        result = run("serve", "--listen=0.0.0.0:0", cwd=tmp_path)
        assert result.returncode == 1 and "ROCSTREAM_TOKEN" in result.stderr

    def test_without_one_a_public_server_takes_no_posts(self, tmp_path):
        path = write_lines(stream(10), tmp_path / "events.jsonl")
        with Service(tmp_path, "serve", path, host="0.0.0.0") as service:
            assert [service.post(GOOD, path)[0] for path in ("/events", "/reference/reset")] == [
                403,
                403,
            ]

    def test_it_guards_events_and_the_reset_and_is_never_shown(self, tmp_path):
        (tmp_path / "token").write_text("open-sesame\n")
        events = stream(30_000, degraded=(0.5, 1)).to_dict("records")
        with Service(tmp_path, "serve", "--token-file=token", host="0.0.0.0") as service:
            right = {"Authorization": "Bearer open-sesame"}
            for path in ("/events", "/reference/reset"):
                for wrong in ({}, {"Authorization": "Bearer open"}, {"Authorization": "Bearer é"}):
                    assert service.post(GOOD, path, wrong)[0] == 401
            assert service.post(events, headers=right)[0] == 200
            service.metrics_when(lambda found: found.value("drift", kind="roc_auc"))
            assert service.post([], "/reference/reset", right) == (200, {"series_reset": 1})
            found = service.metrics()
            assert [
                found.value(name, kind="roc_auc") for name in ("drift", "drift_warming_up")
            ] == [0, 1]
            assert (
                "sesame"
                not in service.log + service.request("/metrics")[1] + service.request("/")[1]
            )


class TestJoining:
    @pytest.mark.parametrize("routes", [("/predictions", "/labels"), ("/events", "/events")])
    def test_either_side_may_come_first(self, tmp_path, routes):
        events = stream(1000)
        predictions = events.drop(columns="label").to_dict("records")
        labels = (
            events[["id", "label"]]
            .astype(str)
            .assign(timestamp=events.timestamp + 5)
            .to_dict("records")
        )
        with Service(tmp_path, "serve", "--id=id", "--window=1h") as service:
            for rows, route in (
                (labels[:300], routes[1]),
                (predictions, routes[0]),
                (labels[200:900], routes[1]),
            ):
                assert service.post(rows, route)[0] == 200
            found = service.metrics_after(2000)
        assert found.value("roc_auc") == auc_of(events[:900])
        assert (found.value("pending_predictions"), found.value("join_labelled_ratio")) == (
            100,
            0.9,
        )
        assert found.value("join_repeats_total", side="label") == 100
        assert [found.value("label_delay_seconds_bucket", le=le) for le in ("1.0", "10.0")] == [
            0,
            900,
        ]

    @pytest.mark.parametrize("routes", [("/predictions", "/labels"), ("/events", "/events")])
    def test_a_shuffled_backlog_of_one_side_loses_no_match(self, tmp_path, routes):
        events = stream(1000, per_second=0.001).sample(frac=1, random_state=0)
        with Service(tmp_path, "serve", "--id=id", "--window=all", "--label-wait=1h") as service:
            service.post(events.drop(columns="label").to_dict("records"), routes[0])
            service.metrics_after(1000)
            for labels in (events[500:], events[:500]):
                service.post(labels[["id", "label", "timestamp"]].to_dict("records"), routes[1])
            assert service.metrics_after(2000).value("roc_auc") == auc_of(events)

    def test_with_no_times_drift_goes_by_count(self, tmp_path):
        events = stream(30_000, degraded=(0.5, 1))
        with Service(tmp_path, "serve", "--id=id") as service:
            service.post(events[["id", "score"]].to_dict("records"))
            service.post(events[["id", "label"]].to_dict("records"))
            service.metrics_when(lambda found: found.value("drift", kind="roc_auc"))

    def test_with_no_times_the_wall_clock_ends_the_wait(self, tmp_path):
        options = "--id=id", "--window=1h", "--label-wait=3s", "--no-label-is-negative"
        with Service(tmp_path, "serve", *options) as service:
            service.post([{"id": 1, "score": 0.9}, {"id": 2, "score": 0.2}, {"id": 1, "label": 1}])
            found = service.metrics_when(lambda found: found.value("window_events"))
        assert [
            found.value(name) for name in ("window_events", "roc_auc", "join_expired_total")
        ] == [2, 1, 1]


def test_the_demo_says_that_it_is_simulated_and_leaves_nothing_behind(tmp_path):
    with Service(tmp_path, "demo") as service:
        found = service.metrics_when(
            lambda found: found.value("roc_auc", model="champion", window="5m")
        )
        assert found.value("roc_auc", model="champion", window="5m") > 0.88
        assert "Simulated" in service.log
        eventually(lambda: service.metrics().value("events_total") > found.value("events_total"))
        assert service.stop() == 0
    assert [path.suffix for path in tmp_path.iterdir()] == [".log"]
