"""A monitor's results in a Prometheus registry of yours."""

import threading
from collections.abc import Iterable
from typing import Protocol

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from rocstream.metrics import METRICS, PREFIX, Sample
from rocstream.outputs.samples import Sampler
from rocstream.snapshot import Snapshot


class MakesSnapshots(Protocol):
    def snapshot(self) -> Snapshot: ...


class MonitorCollector(Collector):
    """Exports a `Monitor` through a registry of yours.

    >>> from prometheus_client import CollectorRegistry
    >>> from rocstream import Monitor
    >>> monitor, registry = Monitor(), CollectorRegistry()
    >>> registry.register(MonitorCollector(monitor))
    >>> monitor.update_many([0, 1], [0.2, 0.7], model="fraud")
    >>> registry.get_sample_value("rocstream_roc_auc", {"model": "fraud", "window": "1h"})
    1.0
    """

    def __init__(self, monitor: MakesSnapshots) -> None:
        self._monitor = monitor
        self._sampler = Sampler()
        self._lock = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._lock:
            return _families(self._sampler.samples(self._monitor.snapshot()))


def _families(samples: Iterable[Sample]) -> list[Metric]:
    """Undefined values and empty labels are left out, as they are from the service's text."""
    families: dict[str, Metric] = {}
    for name, value, values in samples:
        if value != value:
            continue
        metric = METRICS[name]
        if name not in families:
            # The client names a counter's family without the suffix that its samples have.
            families[name] = Metric(PREFIX + name.removesuffix("_total"), metric.help, metric.type)
        labels = {label: text for label, text in zip(metric.labels, values, strict=True) if text}
        families[name].add_sample(PREFIX + name, labels, float(value))
    return list(families.values())
