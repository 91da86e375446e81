"""The server's side of ``reduce``: workers' summaries as a source."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from confluent_kafka import Message

from rocstream.batch import Decoded, Rejection
from rocstream.commands.fields import event_fields
from rocstream.commands.options import Settings
from rocstream.eventtime.clock import LATENESS_S
from rocstream.eventtime.streams import FRESH_S, Standing
from rocstream.metrics import Sample
from rocstream.monitor.engine import CountedEvents
from rocstream.packing import FormatError
from rocstream.pipeline.source import Delivery, Source
from rocstream.scores.bins import merge
from rocstream.snapshot import SeriesKey
from rocstream.sources.kafka.reader import where
from rocstream.sources.kafka.source import rejected
from rocstream.sources.kafka.topics import WholeTopics
from rocstream.workers.agreement import agreed, differences, pane_budget, refuse_unmergeable
from rocstream.workers.summaries import NewerFormatError, Pane, Summary, check_shape, decode

REPORT_S = 1.0
"""How often a worker reports, at most."""

_BATCH_SUMMARIES = 32
_REWOUND = "was the workers' group rewound, or does a second group write to this topic?"
_IDLE_REPORTS = 1 + math.ceil(FRESH_S / REPORT_S)


@dataclass
class _Input:
    """One partition of the workers' topics."""

    end: int = 0
    newest: float = -math.inf
    second: float = -math.inf
    horizons: list[float] = field(default_factory=list)
    """The newest time in any partition, at each of its last reports in a row that said idle."""


class Inputs:
    """How far the workers have come. It follows from the summaries alone, with no wall clock."""

    def __init__(self) -> None:
        self._topics: dict[str, tuple[str, int]] = {}
        self._inputs: dict[str, dict[int, _Input]] = {}
        self._horizon = -math.inf

    def repeats(self, summary: Summary) -> bool:
        """Whether it covers records that an earlier one did, as when a group is rewound."""
        return any(
            own.start < min(own.end, known.end)
            for own in summary.progress
            if self._topics.get(own.topic, ("", 0))[0] == summary.topics[own.topic][0]
            and (known := self._inputs[own.topic].get(own.partition))
        )

    def follow(self, summary: Summary) -> None:
        for name, (topic_id, partitions) in summary.topics.items():
            known_id, known = self._topics.get(name, (None, 0))
            if known_id != topic_id:
                self._inputs[name], known = {}, 0
            self._topics[name] = topic_id, max(known, partitions)
        for own in summary.progress:
            known_input = self._inputs[own.topic].setdefault(own.partition, _Input())
            known_input.end = max(known_input.end, own.end)
            known_input.newest, known_input.second = own.newest, own.second
            if own.second > -math.inf:
                self._horizon = max(self._horizon, own.second)
            horizons = [*known_input.horizons, self._horizon] if own.idle else []
            known_input.horizons = horizons[-_IDLE_REPORTS:]

    def standings(self) -> list[Standing]:
        """An idle partition has passed whatever the others had, some reports ago.

        So it moves only while its worker lives, and holds the rest back if that worker dies.
        """
        if any(len(self._inputs[name]) < count for name, (_, count) in self._topics.items()):
            return [Standing("")]
        reached = (
            known.horizons[0] if len(known.horizons) == _IDLE_REPORTS else known.second
            for inputs in self._inputs.values()
            for known in inputs.values()
        )
        return [Standing("", passed=time - LATENESS_S) for time in reached]

    def state(self) -> list[Any]:
        inputs = {
            name: {number: astuple(own) for number, own in inputs.items()}
            for name, inputs in self._inputs.items()
        }
        return [self._topics, inputs, self._horizon]

    def restore(self, state: list[Any]) -> None:
        self._topics, inputs, self._horizon = state
        for name, own in inputs.items():
            self._inputs[name] = {number: _Input(*fields) for number, fields in own.items()}


class Merger:
    """Makes deliveries of summaries."""

    def __init__(self, settings: Settings, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        self.inputs = Inputs()
        self.merged = 0
        self._agreed = agreed(settings)
        self._topics = sorted(set(settings.topic))
        self._layout, self._budget = settings.layout(), pane_budget(settings)
        self._columns = event_fields(settings).score_rows

    def merge(self, records: Sequence[Message]) -> list[Delivery]:
        deliveries, panes, nothing = [], [], rejected([], 0)
        for record in records:
            try:
                summary = self._read(record)
            except FormatError as error:
                bad = rejected([Rejection(0, "malformed", str(error))], 1)
                deliveries.append(Delivery(bad, None, where=lambda _, it=record: where(it)))  # type: ignore[misc]
                continue
            self.merged += 1
            rows, counts = summary.rows, summary.rejected
            if self.inputs.repeats(summary):
                self._warn("summaries of records already counted are skipped", _REWOUND)
                rows, counts = None, {"repeated": summary.read}
            else:
                panes += summary.panes
            decoded = Decoded(nothing.batch if rows is None else rows, summary.read)
            deliveries.append(Delivery(decoded, None, rejected=counts))
            if summary.last:
                self.inputs.follow(summary)
        counted = [
            CountedEvents(
                key,
                max(it.time for it in same),
                stamp,
                merge([it.bins for it in same], self._budget),
            )
            for (key, _, stamp), same in self._by_series(panes).items()
        ]
        return [*deliveries, Delivery(nothing, None, counted=counted)]

    def _read(self, record: Message) -> Summary:
        try:
            summary = decode(record.value() or b"")
            topics = {"topic": self._topics} if self._topics else {}
            theirs = summary.settings | {"topic": sorted(summary.topics)}
            if disagreement := differences(self._agreed | topics, theirs):
                raise ValueError(
                    f"the summary at {where(record)} was made with other settings: {disagreement}"
                )
            check_shape(summary, self._columns, len(self._layout.classes))
        except NewerFormatError as error:
            raise ValueError(
                f"the summary at {where(record)} {error}; upgrade the server"
            ) from None
        return summary

    def _by_series(self, panes: list[Pane]) -> dict[tuple[SeriesKey, int, float], list[Pane]]:
        """Merging all the workers' parts of a second first spares each window most of the work."""
        found = defaultdict(list)
        for pane in panes:
            for segment in (None, pane.segment) if pane.segment else (None,):
                key = self._layout.keys(pane.model, segment)[pane.column]
                found[key, math.floor(pane.time), pane.stamp].append(pane)
        return found


class SummarySource(Source):
    name = "summaries"

    def __init__(self, settings: Settings) -> None:
        assert settings.summary_topic is not None
        refuse_unmergeable(settings)
        self._reader = WholeTopics(settings, [settings.summary_topic])
        self._merger = Merger(settings, self._reader.clients.warn)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        reader = self._reader
        reader.steer()
        records = [r for own in reader.consume(_BATCH_SUMMARIES, timeout_s).values() for r in own]
        for partition in reader.partitions.values():
            partition.done = partition.offset
        self.behind = len(records) == _BATCH_SUMMARIES
        return self._merger.merge(records) if records else None

    def standings(self) -> list[Standing]:
        return self._merger.inputs.standings()

    def position(self) -> Any:
        return self._reader.position() | {"inputs": self._merger.inputs.state()}

    def resume(self, position: Any) -> None:
        self._reader.resume(position)
        self._merger.inputs.restore(position["inputs"])

    def saved(self) -> None:
        self._reader.commit()

    def not_ready(self) -> str | None:
        return self._reader.not_ready()

    def health(self) -> Iterator[Sample]:
        yield from self._reader.health()
        yield Sample("kafka_summaries_total", self._merger.merged)

    def close(self) -> None:
        self._reader.close()
