"""A throwaway Apache Kafka broker on loopback: ``python3 tests/kafka_broker.py --port 9092``.

It needs Java 17 or newer and, the first time, Maven to fetch the jars into ``.cache/``.
This file uses only the standard library, so that it runs before anything is installed.
"""

import argparse
import fcntl
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

VERSION = "4.1.2"
CACHE = Path(__file__).resolve().parent.parent / ".cache"
SASL_USER, SASL_PASSWORD = "monitor", "correct-horse-battery"
"""It may do anything. A token for any other user grants only what ACLs give that user."""

_START_S = 300
# Always the same, so that state saved against one throwaway broker is not refused by the next.
_CLUSTER_ID = "cm9jc3RyZWFtLWJyb2tlcg"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rocstream</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""
_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners={listeners},CONTROLLER://127.0.0.1:{controller}
advertised.listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL:SASL_SSL,TLS:SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=PLAINTEXT
ssl.keystore.location=keys.p12
ssl.keystore.password={password}
ssl.truststore.location=keys.p12
ssl.truststore.password={password}
listener.name.tls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
listener.name.sasl.scram-sha-512.sasl.jaas.config=\
org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="broker";
listener.name.sasl.oauthbearer.connections.max.reauth.ms=3600000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:{user};User:CN={user}
log.dirs={data}
auto.create.topics.enable={auto_create}
log.retention.ms=-1
log.cleaner.dedupe.buffer.size=4194304
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
"""
_JAVA = [
    "java",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]


class MissingToolError(RuntimeError):
    """Java is missing, or Maven is and the jars have not been fetched."""


def jars():
    """The directory of Kafka's jars, fetched if need be."""
    directory = CACHE / f"kafka-{VERSION}"
    for tool in ["java", "keytool"] + ([] if directory.exists() else ["mvn"]):
        if not shutil.which(tool):
            raise MissingToolError(f"the Kafka broker needs the program {tool}")
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            print(f"fetching Kafka {VERSION} with Maven", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                Path(scratch, "pom.xml").write_text(_POM)
                goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
                _run(["mvn", "--batch-mode", "--quiet", goal, "-DoutputDirectory=jars"], scratch)
                Path(scratch, "jars").rename(directory)
    return directory


def _run(command, directory):
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def _free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Broker:
    """One KRaft node. As a context manager it starts, and at the end deletes its data.

    `start` after `stop` or `kill` brings it back with the same data and addresses.
    """

    def __init__(self, port=None, auto_create_topics=False):
        self._java = [*_JAVA, "-cp", f"{jars()}/*"]
        free, sasl, tls, controller = _free_ports(4)
        self.address = f"127.0.0.1:{port or free}"
        self.sasl_address = f"127.0.0.1:{sasl}"
        """TLS, and then PLAIN or SCRAM-SHA-512 for `SASL_USER`, or an unsigned OAuth token."""
        self.tls_address = f"127.0.0.1:{tls}"
        """TLS, for a client that shows the key in `keystore`."""
        self.process = None
        self._directory = Path(tempfile.mkdtemp(prefix="rocstream-kafka-"))
        self.data = self._directory / "data"
        self.certificate = self._directory / "certificate.pem"
        self.keystore = self._directory / "keys.p12"
        """Its password is `SASL_PASSWORD`."""
        self._log = self._directory / "broker.log"
        addresses = {"PLAINTEXT": self.address, "SASL": self.sasl_address, "TLS": self.tls_address}
        (self._directory / "server.properties").write_text(
            _PROPERTIES.format(
                listeners=",".join(f"{name}://{address}" for name, address in addresses.items()),
                controller=controller,
                user=SASL_USER,
                password=SASL_PASSWORD,
                data=self.data,
                auto_create=str(auto_create_topics).lower(),
            )
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception):
        self.kill()
        shutil.rmtree(self._directory)

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        """Returns once it takes requests. Does nothing if it is running."""
        if self.process and self.process.poll() is None:
            return
        if not self.data.exists():
            self._set_up()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*self._java, "kafka.Kafka", "server.properties"],
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _START_S
        while "Kafka Server started" not in self.log:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self.log[-4000:]}")
            time.sleep(0.1)

    def _set_up(self):
        store = ["-keystore", self.keystore, "-storepass", SASL_PASSWORD]
        key = ["-keyalg", "EC", "-dname", f"CN={SASL_USER}", "-ext", "SAN=ip:127.0.0.1"]
        _run(["keytool", "-genkeypair", *store, *key], self._directory)
        _run(["keytool", "-exportcert", *store, "-rfc", "-file", self.certificate], self._directory)
        scram = f"--add-scram=SCRAM-SHA-512=[name={SASL_USER},password={SASL_PASSWORD}]"
        arguments = ["format", f"--cluster-id={_CLUSTER_ID}", "--config=server.properties", scram]
        _run([*self._java, "kafka.tools.StorageTool", *arguments], self._directory)

    def stop(self):
        """An orderly shutdown."""
        self.process.terminate()
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()


def main():
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka broker on loopback.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        socket.create_server(("127.0.0.1", port)).close()
        with suppress(KeyboardInterrupt), Broker(port, auto_create_topics=True) as broker:
            print(f"Kafka {VERSION} is at {broker.address}; Ctrl-C stops it", flush=True)
            broker.process.wait()
            sys.exit(f"Kafka stopped:\n{broker.log[-4000:]}")
    except (RuntimeError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
