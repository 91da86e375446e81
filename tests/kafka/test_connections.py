"""A broker or a registry that goes away, and the secrets that it takes to reach them."""

import base64
import re

import pytest

from rocstream.commands.options import Settings
from rocstream.sources.kafka.clients import Clients, client_options
from tests.decode.test_avro import Registry, body, framed, registry  # noqa: F401
from tests.kafka.streams import assert_comes_to, episodes, in_order, serving, story
from tests.kafka_broker import SASL_PASSWORD, SASL_USER
from tests.serving import Service, run
from tests.support import free_port


def test_a_broker_that_dies_and_returns(tmp_path, broker):
    events, topic, summaries = story(20_000), broker.create_topic(2), broker.create_topic()
    expected, changes = in_order(tmp_path, events)
    broker.produce(topic, events[:8000])
    source = ["--kafka", broker.address, "--summary-topic", summaries]
    with (
        serving(tmp_path, broker, topic) as service,
        serving(tmp_path, broker, topic, "--no-state", "--dead-letter-topic", "dead") as leaving,
        Service(tmp_path, "reduce", *source, "--topic", topic) as worker,
        Service(tmp_path, "reduce", *source, "--topic", topic) as leaving_worker,
        Service(tmp_path, "serve", *source, "--window", "all") as merging,
    ):
        for own in (service, leaving, merging):
            assert own.metrics_after(8000).value("kafka_up") == 1
        leaving_worker.metrics_when(lambda m: m.value("worker_partitions"))
        broker.kill()
        try:
            assert leaving_worker.stop() == leaving.stop() == 0
            for own in (service, worker):
                metrics = own.metrics_when(lambda m: m.value("kafka_up") == 0)
                assert not metrics.values_of("kafka_lag_records")
                assert own.request("/healthz")[0] == 200
                status, why = own.request("/readyz")
                assert status == 503 and "no Kafka broker answers" in why
        finally:
            broker.start()
        # The outage made no partition idle, so the one that is written second is waited for.
        broker.produce(topic, events[8000::2], 0)
        broker.produce(topic, events[8001::2], 1)
        for own in (service, merging):
            own.metrics_after(len(events), timeout_s=120)
            assert_comes_to(own, expected)
            assert episodes(own.log) == changes
            own.wait_for("/readyz")


def test_it_starts_and_stops_with_no_broker(tmp_path):
    with Service(tmp_path, "serve", "--kafka", f"127.0.0.1:{free_port()}", "--topic", "t") as own:
        metrics = own.metrics()
        assert metrics.value("kafka_up") == metrics.value("events_total") == 0
        assert own.stop() == 0


def test_sasl_secrets_come_from_outside_and_are_never_shown(tmp_path, broker):
    topic, wrong = broker.create_topic(), "not-the-password"
    broker.produce(topic, story(10))
    (tmp_path / "password").write_text(SASL_PASSWORD + "\n")

    def connected(password, **options):
        settings = [
            "security.protocol=SASL_PLAINTEXT",
            "sasl.mechanisms=PLAIN",
            f"sasl.username={SASL_USER}",
            f"sasl.password={password}",
            "debug=conf,security",
        ]
        flags = [part for setting in settings for part in ("--kafka-option", setting)]
        address = broker.sasl_address
        return serving(tmp_path, broker, topic, "--no-state", *flags, address=address, **options)

    with connected("file:password") as good, connected("env:PW", env={"PW": wrong}) as bad:
        good.metrics_after(10)
        bad.metrics_when(lambda _: "Invalid username or password" in bad.request("/readyz")[1])
        for own in (good, bad):
            shown = own.log + "".join(own.request(p)[1] for p in ("/", "/metrics", "/readyz"))
            assert "SASL" in own.log and SASL_PASSWORD not in shown and wrong not in shown


def test_avro_waits_for_the_registry(tmp_path, broker, registry, monkeypatch):  # noqa: F811
    logins, answer = set(), Registry.do_GET

    def noting(request):
        logins.add(request.headers["Authorization"])
        answer(request)

    monkeypatch.setattr(Registry, "do_GET", noting)
    topic, registry.failure = broker.create_topic(2), (500, {})
    broker.produce(topic, [framed()] * 50 + [framed(77), b"{}", None])
    broker.produce(topic, [body()], headers=[("__value_schema_id", b"\1" + (99).to_bytes(16))])
    url = registry.config["url"].replace("//", "//reader:s3%40cret@")
    options = ["--schema-registry", url, "--registry-option", "timeout=3", "--score", "out.p"]
    with serving(tmp_path, broker, topic, *options) as service:
        service.metrics_when(lambda _: "Schema Registry" in service.request("/readyz")[1])
        assert service.stop() == 0
    log = service.log
    with serving(tmp_path, broker, topic, *options) as service:
        asked = registry.requests
        assert service.metrics_when(lambda _: registry.requests > asked).value("events_total") == 0
        registry.failure = None
        metrics = service.metrics_after(53)
    assert metrics.value("window_events") == 51
    assert metrics.value("rejected_events_total", reason="malformed") == 2
    assert logins == {"Basic " + base64.b64encode(b"reader:s3@cret").decode()}
    assert "cret" not in log + service.log


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("enable.auto.commit=true", "cannot change enable.auto.commit"),
        ("isolation.level=read_uncommitted", "cannot change isolation.level"),
        ("topic.auto.offset.reset=latest", "cannot change topic.auto.offset.reset"),
        ("transactional.id=mine", "cannot change transactional.id"),
        ("group.id=mine", "use --group"),
        ("hunter2", "number 1 does not have the form KEY=VALUE"),
        ("sasl.password=env:NO_SUCH_VARIABLE", "the variable NO_SUCH_VARIABLE is not set"),
        ("no.such.setting=1", 'No such configuration property: "no.such.setting"'),
        ("security.protocol=env:MISPLACED", 'Invalid value "[hidden]"'),
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(option, says, monkeypatch):
    monkeypatch.setenv("MISPLACED", "hunter2")
    settings = Settings(kafka=f"127.0.0.1:{free_port()}", topic=("t",), kafka_option=(option,))
    with pytest.raises(ValueError, match=re.escape(says)) as refusal:
        Clients(settings).consumer("group")
    assert "hunter2" not in str(refusal.value)


def test_a_later_setting_wins_and_a_file_keeps_its_inner_lines(tmp_path):
    (tmp_path / "key").write_text("a\nb\n")
    texts = ["client.id=x", "client.id=y", f"ssl.key.pem=file:{tmp_path}/key"]
    assert client_options("", texts) == ({"client.id": "y", "ssl.key.pem": "a\nb"}, {"a\nb"})


def test_one_topic_cannot_serve_two_purposes():
    source = ["--kafka", f"127.0.0.1:{free_port()}", "--topic", "t"]
    done = run("serve", *source, "--dead-letter-topic", "t")
    assert done.returncode == 2 and "the topic t is given for two purposes" in done.stderr
