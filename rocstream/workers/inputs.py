"""How far the workers have come in each partition, as their server knows it."""

import math
from dataclasses import astuple, dataclass, field
from typing import Any

from rocstream.eventtime.streams import FRESH_S, Standing
from rocstream.sources.kafka.survey import better_id, was_remade
from rocstream.workers.summaries import REPORT_S, Coverage, Summary

_IDLE_REPORTS = 1 + math.ceil(FRESH_S / REPORT_S)


@dataclass
class _Input:
    """One partition of the workers' topics."""

    end: int = 0
    passed: float = -math.inf
    horizons: list[float] = field(default_factory=list)
    """What the foremost partition had passed, at each of the last idle reports in a row."""


class WorkerInputs:
    """It follows from the summaries alone, with no wall clock."""

    def __init__(self) -> None:
        self._topics: dict[str, tuple[str, int]] = {}
        self._inputs: dict[str, dict[int, _Input]] = {}
        self._horizon = -math.inf

    def repeats(self, summary: Summary) -> bool:
        """Whether it covers records that an earlier one did, as when a group is rewound."""

        def overlaps(covered: Coverage) -> bool:
            known = self._inputs.get(covered.topic, {}).get(covered.partition)
            if known is None or covered.cut_back or self._is_new(summary, covered.topic):
                return False
            return covered.start < min(covered.end, known.end)

        return any(map(overlaps, summary.progress))

    def _is_new(self, summary: Summary, topic: str) -> bool:
        return topic not in self._topics or was_remade(
            self._topics[topic][0], summary.topics[topic][0]
        )

    def follow(self, summary: Summary) -> None:
        for name, (topic_id, partitions) in summary.topics.items():
            if self._is_new(summary, name):
                self._inputs[name], self._topics[name] = {}, (topic_id, 0)
            known_id, known_partitions = self._topics[name]
            self._topics[name] = better_id(known_id, topic_id), max(known_partitions, partitions)
        for covered in summary.progress:
            known = self._inputs[covered.topic].setdefault(covered.partition, _Input())
            known.end = covered.end if covered.cut_back else max(known.end, covered.end)
            known.passed = max(known.passed, covered.passed)
            self._horizon = max(self._horizon, covered.passed)
            known.horizons = (
                [*known.horizons, self._horizon][-_IDLE_REPORTS:] if covered.idle else []
            )

    def standings(self) -> list[Standing]:
        """An idle partition has passed whatever the others had, some reports ago.

        So it moves only while its worker lives, and holds the rest back if that worker dies.
        """
        if any(len(self._inputs[name]) < count for name, (_, count) in self._topics.items()):
            return [Standing("")]
        times = (
            known.horizons[0] if len(known.horizons) == _IDLE_REPORTS else known.passed
            for inputs in self._inputs.values()
            for known in inputs.values()
        )
        return [Standing("", passed=time) for time in times]

    def state(self) -> list[Any]:
        inputs = {
            name: {number: astuple(known) for number, known in inputs.items()}
            for name, inputs in self._inputs.items()
        }
        return [self._topics, inputs, self._horizon]

    def restore(self, state: list[Any]) -> None:
        self._topics, inputs, self._horizon = state
        for name, saved in inputs.items():
            self._inputs[name] = {number: _Input(*fields) for number, fields in saved.items()}
