"""A scrape that comes while a snapshot is being published gets one whole moment, at once."""

from types import SimpleNamespace

from rocstream.commands.publishing import Publisher
from rocstream.metrics import Sample
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import MonitorSettings
from rocstream.outputs.exposition import Exposition
from rocstream.outputs.report import Report
from rocstream.pipeline.loop import Pipeline
from rocstream.snapshot import Snapshot
from tests.serving import Metrics


def test_results_and_health_are_of_the_same_moment(monkeypatch):
    pipeline, seen, render = Pipeline(MonitorSettings(), Layout()), [], Exposition.parts
    checkpoints = SimpleNamespace(health=lambda: [Sample("state_bytes", pipeline.events)])
    publisher = Publisher(pipeline, checkpoints, Report("serve", Snapshot()))

    def scraped(result):
        found = Metrics.parse(publisher.scrape().decode())
        seen.append((found.value("events_total"), found.value("state_bytes")))
        return result

    monkeypatch.setattr(Exposition, "parts", lambda *given: scraped(render(*given)))
    monkeypatch.setattr(checkpoints, "health", lambda: scraped([Sample("state_bytes", 7)]))
    pipeline.events = 7
    scraped(publisher.publish())
    assert seen == [(0, 0), (0, 0), (7, 7)]
