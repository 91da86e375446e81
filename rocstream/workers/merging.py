"""The server's side of ``reduce``: workers' summaries as a source."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from confluent_kafka import Message

from rocstream.batch import NO_NAME, Decoded, Rejection
from rocstream.errors import UserError
from rocstream.eventtime.streams import Standing
from rocstream.metrics import Sample
from rocstream.monitor.routing import CountedEvents
from rocstream.packing import FormatError, NewerFormatError
from rocstream.pipeline.source import Delivery, Source
from rocstream.scores.bins import merge
from rocstream.scores.labels import AmbiguousLabelError, BinaryLabels
from rocstream.snapshot import SeriesKey
from rocstream.sources.kafka.reader import where
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.sources.kafka.source import rejected
from rocstream.sources.kafka.topics import WholeTopics
from rocstream.workers.agreement import Agreement, disagreements
from rocstream.workers.inputs import WorkerInputs
from rocstream.workers.summaries import FoldedSecond, Summary, check_shape, decode

_BATCH_SUMMARIES = 32
_REWOUND = "was the workers' group rewound, or does a second group write to this topic?"
_NOTHING = rejected([], 0)


class SummaryMerger:
    """Makes deliveries of summaries. With `topics`, the workers must have read just those."""

    def __init__(
        self, agreement: Agreement, topics: Sequence[str], warn: Callable[[str, str], None]
    ) -> None:
        self.inputs = WorkerInputs()
        self.merged = 0
        self.negative: str | None = None
        """The label that the workers take as negative, although no option names it."""
        self._agreement, self._warn = agreement, warn
        self._options = agreement.options | ({"topic": [*topics]} if topics else {})

    def merge(self, records: Sequence[Message]) -> list[Delivery]:
        deliveries: list[Delivery] = []
        panes: list[FoldedSecond] = []
        for record in records:
            try:
                summary = self._read(record)
            except FormatError as error:
                deliveries.append(_damaged(record, error))
                continue
            self.merged += 1
            decoded = Decoded(_NOTHING.batch, summary.read)
            if self.inputs.repeats(summary):
                self._warn("summaries of records already counted are skipped", _REWOUND)
                deliveries.append(Delivery(decoded, None, rejected={"repeated": summary.read}))
            else:
                panes += summary.panes
                decoded = decoded._replace(batch=summary.rows or _NOTHING.batch)
                deliveries.append(
                    Delivery(decoded, None, rejected=summary.rejected, misdated=summary.misdated)
                )
            if summary.last:
                self.inputs.follow(summary)
        return [*deliveries, Delivery(_NOTHING, None, counted=[*self._by_series(panes)])]

    def _read(self, record: Message) -> Summary:
        try:
            summary = decode(record.value() or b"")
        except NewerFormatError as error:
            # Skipping it would lose its events.
            raise UserError(f"at {where(record)}, {error}; upgrade the server") from None
        ours, theirs = self._options, summary.settings | {"topic": sorted(summary.topics)}
        if differences := "; ".join(
            f"{flag} is {theirs[name]!r:.200} in the workers and {ours[name]!r} here"
            for name, flag in disagreements(ours, theirs).items()
        ):
            raise UserError(
                f"the summary at {where(record)} was made with other settings: {differences}"
            )
        fields = self._agreement.fields
        check_shape(summary, fields.score_rows, len(fields.classes))
        if summary.negative not in (None, self.negative):
            rule = BinaryLabels(fields.pos_label, fields.neg_labels, self.negative)
            try:
                rule.take_negatives([summary.negative])
            except AmbiguousLabelError as error:
                raise UserError(
                    f"the workers took different labels as negative: {error}. "
                    "That needs a new --summary-topic and --group"
                ) from None
            self.negative = rule.negative
        return summary

    def _by_series(self, panes: list[FoldedSecond]) -> Iterator[CountedEvents]:
        """Merging all the workers' parts of a second first spares each window most of the work."""
        found: dict[tuple[SeriesKey, int, float], list[FoldedSecond]] = defaultdict(list)
        for pane in panes:
            whole = self._agreement.layout.keys(pane.model, None)[pane.column]
            segments = [
                whole._replace(field=field, segment=name)
                for field, name in ((None, pane.segment), *pane.by_each.items())
                if name != NO_NAME
            ]
            for key in (whole, *segments):
                found[key, math.floor(pane.time), pane.stamp].append(pane)
        for (key, _, stamp), same in found.items():
            bins = merge([pane.bins for pane in same], self._agreement.budget)
            yield CountedEvents(key, max(pane.time for pane in same), stamp, bins)


def _damaged(record: Message, error: FormatError) -> Delivery:
    decoded = rejected([Rejection(0, "malformed", str(error))], 1)
    return Delivery(decoded, None, where=lambda _: where(record))


class SummarySource(Source):
    name = "summaries"

    def __init__(self, settings: KafkaSettings, agreement: Agreement) -> None:
        assert settings.summary_topic is not None
        self._reader = WholeTopics(settings, [settings.summary_topic])
        self._merger = SummaryMerger(agreement, settings.topics, self._reader.clients.warn)

    def read(self, timeout_s: float) -> list[Delivery] | None:
        reader = self._reader
        reader.steer()
        records = []
        for fetched in reader.consume(_BATCH_SUMMARIES, timeout_s):
            if fetched.accept():
                records += fetched.records
                fetched.partition.release(fetched.partition.offset)
        self.behind = len(records) == _BATCH_SUMMARIES
        return self._merger.merge(records) if records else None

    def standings(self) -> list[Standing]:
        return self._merger.inputs.standings()

    def position(self) -> Any:
        merger = self._merger
        merged = {"inputs": merger.inputs.state(), "negative": merger.negative}
        return self._reader.position() | merged

    def resume(self, position: Any) -> None:
        self._reader.resume(position)
        self._merger.inputs.restore(position["inputs"])
        self._merger.negative = position["negative"]

    def saved(self) -> None:
        self._reader.commit()

    def not_ready(self) -> str | None:
        return self._reader.not_ready()

    def health(self) -> Iterator[Sample]:
        yield from self._reader.health()
        yield Sample("kafka_summaries_total", self._merger.merged)

    def close(self) -> None:
        self._reader.close()
