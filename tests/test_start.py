"""The commands of docs/start.md, typed into one shell, do what the page says."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest

from tests.support import ROOT, eventually, free_port, program

PAGE = (ROOT / "docs/start.md").read_text()
WAIT_S = 180
DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d"


class Newcomer:
    """Types the page's blocks in order. Only the ports differ, since the page's may be taken."""

    def __init__(self, shell, directory):
        self._shell, self._directory = shell, directory
        self.service, self.prometheus = (f"127.0.0.1:{free_port()}" for _ in range(2))
        text = PAGE.replace("127.0.0.1:18762", self.service)
        text = text.replace("127.0.0.1:9090", self.prometheus)
        self.blocks = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        self.type(f"export ROCSTREAM_LISTEN={self.service}\n")

    def type(self, commands):
        """Returns all that the shell has printed so far."""
        done, output = self._directory / "done", self._directory / "output"
        print(f"{commands}touch '{done}'", file=self._shell.stdin, flush=True)
        eventually(lambda: done.exists() or self._shell.poll() is not None, WAIT_S)
        assert done.exists(), output.read_text()
        done.unlink()
        return output.read_text()

    def type_next(self):
        return self.type(self.blocks.pop(0))

    def report(self):
        return get(self.service, "/api/report")

    def query(self, expr):
        found = get(self.prometheus, f"/api/v1/query?query={expr}")
        return found and [float(series["value"][1]) for series in found["data"]["result"]]

    def pages(self):
        alerts = get(self.prometheus, "/api/v1/alerts")["data"]["alerts"]
        return [alert for alert in alerts if alert["labels"]["severity"] == "critical"]


def get(address, path):
    """The JSON answer, or None while the server is starting."""
    with suppress(OSError), urllib.request.urlopen(f"http://{address}{path}", timeout=60) as reply:
        return json.load(reply)


@pytest.fixture
def newcomer(tmp_path):
    """In a stand-in for a clone, whose rules hold an incident for a second and not five minutes."""
    program("prometheus"), program("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    rules, found = re.subn(
        r"(alert: RocstreamIncident\n(?:(?! +for:).*\n)+ +for:) 5m",
        r"\1 1s",
        (ROOT / "deploy/prometheus/rules.yml").read_text(),
    )
    assert found == 1, "the page says five minutes"
    (tmp_path / "deploy/prometheus").mkdir(parents=True)
    (tmp_path / "deploy/prometheus/rules.yml").write_text(rules)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        (tmp_path / "output").open("w") as output,
        subprocess.Popen(
            [program("bash"), "-e"],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        ) as shell,
    ):
        try:
            yield Newcomer(shell, tmp_path)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def test_the_page_leads_from_a_log_to_an_alert(newcomer, tmp_path):
    newcomer.type_next()  # Get a log.
    printed = newcomer.type_next()  # Read a report.
    roc_aucs = re.findall(r"(0\.\d+) +0\.\d+ to 0\.\d+", printed)
    assert [float(found) for found in roc_aucs] == pytest.approx([0.92] * 5, abs=0.01)
    assert "got worse" not in printed
    assert (tmp_path / "trial/report.html").exists()

    newcomer.type_next()  # Run the service.
    newcomer.type_next()  # Connect Prometheus.
    eventually(lambda: newcomer.query("rocstream_events_total") == [56_000], WAIT_S)
    assert newcomer.report()["incidents"] == []
    assert (tmp_path / "trial/rocstream-state").is_dir()

    newcomer.type_next()  # Break the model.
    eventually(lambda: newcomer.query("rocstream_events_total") == [60_000], WAIT_S)
    promised = re.sub(DATE, "", re.search(r"^> (.*)", PAGE, re.MULTILINE)[1])

    def pages():
        return [
            (it["labels"]["alertname"], it["state"], re.sub(DATE, "", it["annotations"]["summary"]))
            for it in newcomer.pages()
        ]

    eventually(lambda: pages() == [("RocstreamIncident", "firing", promised)], WAIT_S)
    [incident] = newcomer.report()["incidents"]
    hours_ago = (time.time() - datetime.fromisoformat(incident["began_time"]).timestamp()) / 3600
    assert hours_ago == pytest.approx(24, abs=12)

    newcomer.type_next()  # Accept the change.
    eventually(lambda: not pages(), WAIT_S)
    assert [it["ended"] for it in newcomer.report()["incidents"]] == ["accepted"]

    newcomer.type_next()  # Stop both programs.
    newcomer.type("wait\n")
    assert newcomer.report() is None
    assert newcomer.blocks == []
