"""Logging in to the real broker, with the rights that the manual lists, and keeping secrets."""

import re
import uuid

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from rocstream.errors import UserError
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.settings import ClientOptions, KafkaSettings
from tests.kafka.streams import serving, story
from tests.kafka_broker import SASL_PASSWORD, SASL_USER
from tests.serving import Service
from tests.support import eventually, free_port

# Unsigned tokens, which the test broker takes. Each call is noted in a file.
TOKENS = """
import base64, json, os, time

def token(user):
    if os.path.exists("outage"):
        raise OSError("the token service is down")
    now = time.time()
    expiry = now + float(os.environ.get("LIFE_S", 3600))
    parts = {"alg": "none"}, {"sub": user, "iat": now, "exp": expiry}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    text = "".join(part.rstrip("=") + "." for part in encoded)
    with open("tokens.txt", "a") as file:
        print(text, file=file)
    return text, expiry
"""


def flags(broker, *settings):
    settings = [f"ssl.ca.location={broker.certificate}", *settings]
    return [part for setting in settings for part in ("--kafka-option", setting)]


def password_login(broker, mechanism, password):
    login = [f"sasl.username={SASL_USER}", f"sasl.password={password}", "debug=conf,security"]
    return flags(broker, "security.protocol=SASL_SSL", f"sasl.mechanisms={mechanism}", *login)


def token_login(directory, broker, user):
    (directory / "login.py").write_text(TOKENS)
    login = ["oauth_cb=login:token", f"sasl.oauthbearer.config={user}"]
    return flags(broker, "security.protocol=SASL_SSL", "sasl.mechanisms=OAUTHBEARER", *login)


def shown(service):
    return service.log + "".join(service.request(path)[1] for path in ("/", "/metrics", "/readyz"))


def not_ready_because(service, cause):
    def says():
        status, why = service.wait_for("/healthz").request("/readyz")
        return status == 503 and cause in why

    return eventually(says)


@pytest.fixture(scope="module")
def topic(broker):
    broker.produce(name := broker.create_topic(), story(10))
    return name


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_passwords_come_from_outside_and_are_never_shown(tmp_path, broker, topic, mechanism):
    wrong = "not-the-password"
    (tmp_path / "password").write_text(SASL_PASSWORD + "\n")

    def connected(password, **options):
        login = password_login(broker, mechanism, password)
        address = broker.sasl_address
        return serving(tmp_path, broker, topic, "--no-state", *login, address=address, **options)

    with connected("file:password") as good, connected("env:PW", env={"PW": wrong}) as bad:
        good.metrics_after(10)
        not_ready_because(bad, "Authentication failed")
        for service in (good, bad):
            assert "SASL" in service.log
            assert SASL_PASSWORD not in shown(service) and wrong not in shown(service)


def test_tls_with_a_client_key_and_a_broker_that_is_not_trusted(tmp_path, broker, topic):
    key = [f"ssl.keystore.location={broker.keystore}", f"ssl.keystore.password={SASL_PASSWORD}"]
    trusting = flags(broker, "security.protocol=SSL", *key)

    def connected(login):
        return serving(tmp_path, broker, topic, "--no-state", *login, address=broker.tls_address)

    with connected(trusting) as good, connected(trusting[2:]) as bad:
        good.metrics_after(10)
        not_ready_because(bad, "certificate verify failed")


def test_tokens_are_renewed_through_an_outage_of_their_service(tmp_path, broker):
    topic, events = broker.create_topic(), story(20)
    broker.produce(topic, events[:10])
    login = [*token_login(tmp_path, broker, SASL_USER), "--kafka-option", "debug=conf,security"]
    options = {"address": broker.sasl_address, "env": {"LIFE_S": "5"}}
    with serving(tmp_path, broker, topic, *login, **options) as service:
        service.metrics_after(10)
        (tmp_path / "outage").touch()
        not_ready_because(service, "no Kafka broker answers")
        assert "the token callback failed: OSError('the token service is down')" in service.log
        (tmp_path / "outage").unlink()
        broker.produce(topic, events[10:])
        service.metrics_after(20)
        text = shown(service)
    assert not any(token in text for token in (tmp_path / "tokens.txt").read_text().split())


def test_a_worker_says_which_right_it_lacks_and_needs_only_those_listed(tmp_path, broker, topic):
    user, admin = f"user-{uuid.uuid4().hex[:8]}", AdminClient(broker.config())
    summaries = f"summaries-of-{user}"

    def allow(operation, kind, prefix):
        kinds = ResourceType[kind], prefix, ResourcePatternType.PREFIXED
        rule = AclOperation[operation], AclPermissionType.ALLOW
        for done in admin.create_acls([AclBinding(*kinds, f"User:{user}", "*", *rule)]).values():
            done.result()

    login = ["--kafka", broker.sasl_address, *token_login(tmp_path, broker, user)]
    common = [*login, "--summary-topic", summaries]
    with Service(tmp_path, "reduce", *common, "--topic", topic) as worker:
        for cause, *right in [
            (f"cannot read the topic {topic}", "READ", "TOPIC", topic),
            (f"cannot use the topic {summaries}: Broker: Topic auth", "WRITE", "TOPIC", summaries),
            (f"cannot use the topic {summaries}: Authorization", "CREATE", "TOPIC", summaries),
            ("Transactional Id authorization", "WRITE", "TRANSACTIONAL_ID", "rocstream-"),
            ("Group authorization", "READ", "GROUP", "rocstream-reduce-"),
        ]:
            not_ready_because(worker, cause)
            allow(*right)
        worker.metrics_when(lambda m: m.value("worker_events_total") == 10)
        worker.wait_for("/readyz")
    # It cannot learn that this topic takes short messages only, so it says what goes wrong.
    broker.create_topic(1, small := f"{summaries}-small", **{"max.message.bytes": "200"})
    with Service(tmp_path, "reduce", *login, "--topic", topic, "--summary-topic", small) as worker:
        not_ready_because(worker, "Message size too large")
    allow("READ", "TOPIC", summaries)
    with Service(tmp_path, "serve", *common, "--window", "all") as server:
        server.metrics_after(10)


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
        ("oauth_cb=no_such_module:token", "No module named 'no_such_module'"),
        ("oauth_cb=builtins:str", "its result is not a token"),
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(option, says, monkeypatch):
    monkeypatch.setenv("MISPLACED", "hunter2")
    with pytest.raises(UserError, match=re.escape(says)) as refusal:
        options = ClientOptions("--kafka-option", [option])
        Clients(KafkaSettings(f"127.0.0.1:{free_port()}", options=options)).consumer("group")
    assert "hunter2" not in str(refusal.value)


def test_a_later_setting_wins_and_a_file_keeps_its_inner_lines(tmp_path):
    (tmp_path / "key").write_text("a\nb\n")
    options = ClientOptions("", ["client.id=x", "client.id=y", f"ssl.key.pem=file:{tmp_path}/key"])
    assert options.values == {"client.id": "y", "ssl.key.pem": "a\nb"}
    assert options.redacted("y a\nb") == "y [hidden]"
