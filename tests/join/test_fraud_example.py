"""The fraud example, from two Kafka topics through Prometheus with the committed rules."""

import json
from datetime import datetime

import pytest

from examples import fraud_model
from examples.fraud_model import DAY_S, START_S
from tests.deploy.test_stack import WAIT_S, hasty_rules, pages
from tests.prometheus import Prometheus
from tests.serving import Service
from tests.support import eventually

PAGE = 'ALERTS{severity="critical", alertstate="firing", model="fraud"}'


def test_the_bad_retrain_pages_once_and_the_rollback_ends_it(broker, tmp_path):
    topics = broker.create_topic(2), broker.create_topic(2)
    events, sent = fraud_model.simulate(), 0
    options = "--topic", topics[0], "--label-topic", topics[1], "--id=id", "--label-wait=21d"
    with (
        Service(tmp_path, "serve", "--kafka", broker.address, *options) as service,
        Prometheus(tmp_path, {"rocstream": [service.port]}, [hasty_rules(tmp_path)]) as prometheus,
    ):

        def live_through(first_day, last_day):
            """Until Prometheus has seen all of it for longer than any rule holds back."""
            nonlocal sent
            parts = [fraud_model.during(side, first_day, last_day) for side in events]
            fraud_model.produce(broker.address, dict(zip(topics, parts, strict=True)))
            sent += sum(map(len, parts))
            seen = f"rocstream_events_total offset 6s == {sent}"
            eventually(lambda: prometheus.query(seen), WAIT_S)

        live_through(0, 28)
        assert service.metrics().value("incident") == 0
        assert pages(prometheus) == set()

        live_through(28, 33)
        eventually(lambda: prometheus.query(PAGE), WAIT_S)

        live_through(33, 35)
        eventually(lambda: not prometheus.query(PAGE), WAIT_S)

        live_through(35, 42)
        assert not prometheus.query(PAGE)
        assert pages(prometheus) == {("RocstreamIncident", "fraud")}
        firings = prometheus.query('changes(ALERTS_FOR_STATE{alertname="RocstreamIncident"}[1h])')
        assert [changes for _, changes in firings] == [0]
        # A replay is too quick for Prometheus to see a short incident, but the report has them all.
        (incident,) = json.loads(service.request("/api/report")[1])["incidents"]
    assert [cause["segment"] for cause in incident["causes"]] == ["v5"]
    began_s = datetime.fromisoformat(incident["began_time"]).timestamp()
    assert (began_s - START_S) / DAY_S == pytest.approx(28, abs=0.5)
    assert incident["ended"] == "retired"
