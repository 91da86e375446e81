"""Samples in Prometheus's form, for the service's own page or for your registry."""

import threading
from collections.abc import Iterable

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from rocstream.embedded import Monitor
from rocstream.metrics import METRICS, PREFIX, Sample
from rocstream.outputs.samples import Sampler

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FAMILIES = {
    "gauge": GaugeMetricFamily,
    "counter": CounterMetricFamily,
    "histogram": HistogramMetricFamily,
}


class MonitorCollector(Collector):
    """Exports a `Monitor` through a registry of yours.

    >>> from prometheus_client import CollectorRegistry
    >>> monitor, registry = Monitor(), CollectorRegistry()
    >>> registry.register(MonitorCollector(monitor))
    >>> monitor.update_many([0, 1], [0.2, 0.7], model="fraud")
    >>> registry.get_sample_value("rocstream_roc_auc", {"model": "fraud", "window": "1h"})
    1.0
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._sampler = Sampler()
        self._lock = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._lock:
            return families(self._sampler.samples(self._monitor.snapshot()))


def families(samples: Iterable[Sample]) -> list[Metric]:
    """An undefined value is left out: one NaN would spoil every average and reset alerts."""
    found = {}
    for name, value, labels in samples:
        if value != value:
            continue
        if name not in found:
            help, label_names, kind = METRICS[name]
            found[name] = _FAMILIES[kind](PREFIX + name, help, labels=label_names)
        if isinstance(value, tuple):
            found[name].add_metric(labels, *value)
        else:
            found[name].add_metric(labels, float(value))
    return list(found.values())


class _Fixed(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._families = families(samples)

    def collect(self) -> list[Metric]:
        return self._families


def exposition(samples: Iterable[Sample]) -> bytes:
    """The text that a scrape gets."""
    return generate_latest(_Fixed(samples))
