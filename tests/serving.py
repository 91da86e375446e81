"""Running the real command, and talking to it as users do."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually, free_port

COMMAND = [sys.executable, "-m", "rocstream"]


def run(*arguments, **options):
    """Run a command that ends by itself."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def json_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


class Metrics(dict):
    """Samples by name and labels: ``metrics.value("roc_auc", window="1h")``."""

    @classmethod
    def parse(cls, text):
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        metrics = cls({(s.name, frozenset(s.labels.items())): s.value for s in samples})
        assert len(metrics) == len(samples), "a series is exported twice"
        return metrics

    def values_of(self, name, **labels):
        wanted, pairs = "rocstream_" + name, set(labels.items())
        return [v for (found, has), v in self.items() if found == wanted and has >= pairs]

    def value(self, name, **labels):
        """The one matching sample, or None if it is absent."""
        found = self.values_of(name, **labels)
        assert len(found) <= 1, f"{len(found)} samples of {name} match {labels}"
        return found[0] if found else None

    def results(self):
        """What depends on the events alone, and not on the process."""
        return {
            key: v for key, v in self.items() if "model" in dict(key[1]) or "events_total" in key[0]
        }


class Service:
    """A running command, with `directory` for its working directory and its log."""

    def __init__(self, directory, *arguments, env=None, host="127.0.0.1", port=None, **options):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = directory / f"service-{self.port}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments), "--listen", f"{host}:{self.port}"],
                cwd=directory,
                env=os.environ | (env or {}),
                stdout=log,
                stderr=log,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        if exception[0]:
            print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    def request(self, path, body=None, headers=None):
        """The status and the text of the reply."""
        request = urllib.request.Request(self.url + path, body, headers or {})
        try:
            with urllib.request.urlopen(request, timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as reply:
            return reply.code, reply.read().decode()

    def post(self, events, path="/events", headers=None):
        self.wait_for("/healthz")
        status, text = self.request(path, json_lines(events), headers)
        return status, json.loads(text)

    def wait_for(self, path="/readyz"):
        def answers():
            assert self.process.poll() is None, self.log
            try:
                return self.request(path)[0] == 200
            except OSError:
                return False

        eventually(answers)
        return self

    def metrics(self):
        self.wait_for("/healthz")
        return Metrics.parse(self.request("/metrics")[1])

    def metrics_when(self, check, timeout_s=60):
        """The first scrape that passes the check."""
        return eventually(lambda: check(found := self.metrics()) and found, timeout_s)

    def metrics_after(self, events, timeout_s=60):
        """The first scrape that shows this many events read. More than that is a failure."""
        found = self.metrics_when(lambda m: m.value("events_total") >= events, timeout_s)
        assert found.value("events_total") == events
        return found

    def saved_after(self, events):
        """Wait for a checkpoint that covers at least this many events."""
        seen = self.metrics_when(lambda m: m.value("events_total") >= events)
        name = "checkpoint_timestamp_seconds"
        self.metrics_when(lambda m: m.value(name) > seen.value(name))

    def stop(self):
        """SIGTERM, which must end it within Kubernetes' grace period. Returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=30)

    def kill(self):
        self.process.kill()
        self.process.wait()
