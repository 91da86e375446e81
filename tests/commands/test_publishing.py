"""What publishing a snapshot means for scrapes and for checkpoints."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

from rocstream.commands.publishing import Publisher
from rocstream.metrics import Sample
from rocstream.monitor.routing import Layout
from rocstream.monitor.settings import MonitorSettings
from rocstream.outputs.exposition import Exposition
from rocstream.outputs.report import Report
from rocstream.pipeline.checkpoints import Checkpoints
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.store import Store
from rocstream.snapshot import Snapshot
from tests.outputs.simulated import incident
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


def test_state_is_saved_when_an_incident_opens_and_when_it_ends(monkeypatch):
    monkeypatch.setattr("rocstream.pipeline.checkpoints._INTERVAL_S", 1e9)
    monkeypatch.setattr("rocstream.pipeline.checkpoints._HASTENED_SHARE", 1e9)
    pipeline, saves = Pipeline(MonitorSettings(), Layout()), []
    with closing(Store(None)) as store:
        store.save = Mock(wraps=store.save)
        checkpoints = Checkpoints(store, pipeline, SimpleNamespace(describe=dict))
        publisher = Publisher(pipeline, checkpoints, Report("serve", Snapshot()))
        opened = incident()
        grown, ended = replace(opened, size=-0.5), replace(opened, ended="recovered")
        for incidents in (), (), (opened,), (grown,), (ended,), (ended,):
            pipeline.snapshot = Mock(return_value=Snapshot(incidents=incidents))
            publisher.publish()
            checkpoints.save_if_due()
            saves.append(store.save.call_count)
    assert saves == [1, 1, 2, 2, 3, 3]
