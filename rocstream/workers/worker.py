"""A worker: it reads its share of the topics, and once a second commits a summary of that."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from rocstream.batch import Batch
from rocstream.eventtime.streams import Recorded
from rocstream.metrics import Sample
from rocstream.pipeline.rejections import RejectionLog
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.dead_letters import letters_of
from rocstream.sources.kafka.partition import Fault, Partition, rejections_of
from rocstream.sources.kafka.reader import no_collections, where
from rocstream.sources.kafka.records import EventReader
from rocstream.sources.kafka.settings import KafkaSettings
from rocstream.workers.agreement import Agreement
from rocstream.workers.folding import fold
from rocstream.workers.share import Share
from rocstream.workers.summaries import REPORT_S, Coverage, Summary, encode
from rocstream.workers.transactions import Transactions

_POLL_S = 0.05
_PUBLISH_S = 0.25
# A report covers only what a survey has seen. A busy worker asks for one ahead, and does not wait.
_SURVEY_WAIT_S = 0.15
_FRESH_S = 3.0
_FINISH_S = 3.0


class Worker:
    """Other threads may read `health` and `not_ready`."""

    def __init__(self, settings: KafkaSettings, agreement: Agreement) -> None:
        self.totals = Counter[str]()
        self.health: Sequence[Sample] = ()
        self.not_ready: str | None = None
        self._agreement, self._keeps_letters = agreement, bool(settings.dead_letter_topic)
        self._events = EventReader(settings, dict.fromkeys(settings.topics, agreement.fields))
        clients = Clients(settings)
        self._share = Share(settings, agreement, clients)
        self._transactions = Transactions(settings, clients)
        self._rejections = RejectionLog()
        self._report_at = self._publish_at = 0.0
        self._committed_at_s = float("nan")
        self._committing: dict[str, int] | None = None
        """What the transaction that is under way will add to the totals."""
        self._publish()

    def step(self) -> None:
        """Reading goes on during a commit, but only until the next report is due."""
        share = self._share
        if time.monotonic() >= self._publish_at:
            self._publish()
        overdue = time.monotonic() >= self._report_at
        if self._settle(_POLL_S if overdue else 0):
            if not self._transactions.ready and share.surveyor.latest.up:
                self._transactions.connect(share.surveyor.admin)
            if overdue:
                share.survey_what_was_read(_SURVEY_WAIT_S)
            if self._transactions.ready:
                share.steer()
            if overdue:
                self._report_at = time.monotonic() + REPORT_S
                self._report()
        elif overdue:
            return
        with no_collections():
            any_read = self._events.read(share, _POLL_S)
        if any_read and share.full and time.monotonic() >= self._report_at - _SURVEY_WAIT_S:
            share.surveyor.hurry()

    def finish(self) -> None:
        """Spare the next owner a second's reading, and the server an open transaction."""
        deadline = time.monotonic() + _FINISH_S
        if self._settle(_FINISH_S):
            self._report()
            self._settle(deadline - time.monotonic())

    def _settle(self, timeout_s: float) -> bool:
        """Take the outcome of the last commit. False while there is none yet."""
        if self._committing is not None:
            if (committed := self._transactions.outcome(timeout_s)) is None:
                return False
            if committed:
                self._committed_at_s = time.time()
                self.totals.update(self._committing, committed=1)
            else:
                self.totals["aborted"] += 1
                self._share.forget()
            self._committing, self._publish_at = None, 0.0
        return True

    def _report(self) -> None:
        """Commit what has been read. With nothing, it still tells the server what is idle."""
        share = self._share
        partitions = [it for it in share.partitions.values() if it.done >= 0 and not it.absent]
        if self._events.problem or not (partitions and self._transactions.ready):
            return
        batches: list[Batch] = []
        faults: list[Fault] = []
        progress, misdated = [], Counter[str]()
        for partition in partitions:
            start, stream = partition.done, share.streams[partition]
            good, bad = partition.release(partition.end)
            misdated.subtract(stream.misdated)
            dated = [stream.date(chunk.batch, Recorded(chunk.arrivals)) for chunk in good]
            stream.settle()
            misdated.update(stream.misdated)
            batches += map(stream.without_strays, dated)
            faults += bad
            idle = not good and self._at_end(partition)
            covered = partition.topic, partition.number, start, partition.done
            progress.append(Coverage(*covered, stream.passed, idle, partition.cut_back))
            partition.cut_back = False
        bad = [fault for fault in faults if fault.rejection]
        self._rejections.note(rejections_of(bad), lambda row: where(bad[row].record))
        summary = self._summary(progress, batches, bad, +misdated)
        messages = [*encode(summary, self._transactions.max_bytes)]
        letters = letters_of(bad) if self._keeps_letters else []
        offsets = [*map(share.commit_of, partitions)]
        self._transactions.commit(messages, letters, offsets, share.membership)
        self._committing = {
            "events": summary.read,
            "bytes": sum(map(len, messages)),
            "letters": len(letters),
            "tombstones": len(faults) - len(bad),
        }

    def _at_end(self, partition: Partition) -> bool:
        fresh = partition.seen_at > time.monotonic() - _FRESH_S
        return fresh and partition.offset == partition.done >= partition.end

    def _summary(
        self,
        progress: list[Coverage],
        batches: Sequence[Batch],
        bad: Sequence[Fault],
        misdated: Counter[str],
    ) -> Summary:
        share, agreement = self._share, self._agreement
        topics = dict.fromkeys(share.topics, ("", 0))
        for name in share.topic_ids.keys() - share.survey.missing:
            found = share.survey.topics.get(name)
            topics[name] = share.topic_ids[name], found.partitions if found else 0
        summary = Summary(
            agreement.options,
            topics,
            progress,
            read=sum(map(len, batches)) + sum(fault.skipped for fault in bad),
            rejected=dict(Counter(rejection.reason for rejection in rejections_of(bad))),
            misdated=dict(misdated),
            negative=agreement.fields.negative.label,
        )
        if not batches:
            return summary
        return fold(summary, Batch.concatenate(batches), agreement, self._transactions.max_bytes)

    def _publish(self) -> None:
        share, transactions = self._share, self._transactions
        self.health = [*share.health(), *self._health()]
        # A worker with no partitions has nothing to commit, so no commit can show that all is well.
        idle = transactions.ready and not share.assigned
        self.not_ready = (
            share.surveyor.latest.problem
            or self._events.problem
            or (None if idle else transactions.problem)
            or share.refusal
            or ("joining the group" if share.membership is None else None)
            or (None if idle or self.totals["committed"] else "nothing is committed yet")
        )
        self._publish_at = time.monotonic() + _PUBLISH_S

    def _health(self) -> Iterator[Sample]:
        totals = self.totals
        yield Sample("worker_partitions", len(self._share.assigned))
        yield Sample("worker_events_total", totals["events"])
        for outcome in ("committed", "aborted"):
            yield Sample("worker_transactions_total", totals[outcome], (outcome,))
        yield Sample("worker_written_bytes_total", totals["bytes"])
        yield Sample("worker_commit_timestamp_seconds", self._committed_at_s)
        yield Sample("kafka_tombstones_total", totals["tombstones"])
        if self._keeps_letters:
            yield Sample("kafka_dead_letters_total", totals["letters"])

    def close(self) -> None:
        self._share.close()
