"""``rocstream reduce``: one of a group of workers that fold events into summaries."""

import gc
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing

from rocstream.batch import Batch
from rocstream.commands.http import Reply, Server, check
from rocstream.commands.options import Settings
from rocstream.commands.running import BUILD_INFO, Running
from rocstream.eventtime.clock import LATENESS_S
from rocstream.eventtime.streams import Recorded
from rocstream.metrics import Sample
from rocstream.outputs.exposition import CONTENT_TYPE, exposition
from rocstream.pipeline.rejections import RejectionLog
from rocstream.sources.kafka.clients import Clients
from rocstream.sources.kafka.dead_letters import Letter
from rocstream.sources.kafka.partition import Fault, Partition, rejections_of
from rocstream.sources.kafka.reader import no_collections, where
from rocstream.sources.kafka.records import EventReader
from rocstream.workers.agreement import agreed, pane_budget, refuse_unmergeable
from rocstream.workers.folding import fold
from rocstream.workers.merging import REPORT_S
from rocstream.workers.share import Share
from rocstream.workers.summaries import Progress, Summary, encode
from rocstream.workers.transactions import Transactions

log = logging.getLogger("rocstream")

_POLL_S = 0.05
_PUBLISH_S = 0.25
# A survey is asked for this long before a report, which covers only what a survey has seen.
_SURVEY_AHEAD_S = 0.15
_FRESH_S = 3.0
_FINISH_S = 3.0


def reduce(settings: Settings) -> None:
    """Run until SIGTERM or Ctrl-C."""
    if not (settings.topic and settings.summary_topic):
        raise ValueError("reduce needs --kafka, --topic and --summary-topic")
    refuse_unmergeable(settings)
    running, server = Running(), Server(settings.listen)
    with ExitStack() as stack:
        stack.callback(server.server_close)
        worker = stack.enter_context(closing(Worker(settings)))
        server.gets |= {
            "/metrics": lambda _request: Reply(worker.exposition, CONTENT_TYPE),
            "/healthz": check(running.problem),
            "/readyz": check(lambda: worker.not_ready),
        }
        stack.enter_context(server)
        log.info("the worker's gauges are at %s/metrics", server.url)
        gc.freeze()
        while running:
            worker.step()
        worker.finish()
        log.info("stopped after %d events", worker.totals["events"])


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.totals = Counter[str]()
        self.exposition = b""
        self.not_ready: str | None = None
        self._agreed, self._layout = agreed(settings), settings.layout()
        self._budget, self._keeps_letters = pane_budget(settings), bool(settings.dead_letter_topic)
        self._events = EventReader(settings)
        clients = Clients(settings)
        self._transactions = Transactions(settings, clients)
        self._share = Share(settings, clients)
        self._rejections = RejectionLog()
        self._report_at = self._publish_at = 0.0
        self._committed_at_s = float("nan")
        self._commit: tuple[Future[bool], dict[str, int]] | None = None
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
            if self._transactions.ready and not self._events.problem:
                share.steer()
            if overdue:
                self._report_at = time.monotonic() + REPORT_S
                self._report()
        elif overdue:
            return
        with no_collections():
            read = self._events.read(share, _POLL_S)
        if read and time.monotonic() >= self._report_at - _SURVEY_AHEAD_S:
            share.surveyor.hurry()

    def finish(self) -> None:
        """Spare the next owner a second's reading, and the server an open transaction."""
        deadline = time.monotonic() + _FINISH_S
        if self._settle(_FINISH_S):
            self._report()
            self._settle(deadline - time.monotonic())

    def _settle(self, timeout_s: float) -> bool:
        """Take the outcome of the last commit. False while there is none yet."""
        if self._commit:
            outcome, counts = self._commit
            if not wait([outcome], timeout_s).done:
                return False
            self._commit = None
            if outcome.result():
                self._committed_at_s = time.time()
                self.totals.update(counts, committed=1)
            else:
                self.totals["aborted"] += 1
                self._share.forget()
                self._events.forget()
            self._publish_at = 0.0
        return True

    def _report(self) -> None:
        """Commit what has been read. With nothing, it still tells the server what is idle."""
        share = self._share
        partitions = [own for own in share.partitions.values() if own.done >= 0 and not own.absent]
        if self._events.problem or not (partitions and self._transactions.ready):
            return
        batches: list[Batch] = []
        faults: list[Fault] = []
        progress = []
        for partition in partitions:
            start = partition.done
            good, bad = partition.release(partition.end)
            stream = share.stream_of(partition)
            dated = [stream.date(chunk.batch, Recorded(chunk.arrivals)) for chunk in good]
            stream.settle()
            batches += [stream.without_strays(batch) for batch in dated]
            faults += bad
            idle = not good and partition.done == partition.offset and self._at_end(partition)
            place, now = (partition.topic, partition.number), stream.passed + LATENESS_S
            progress.append(Progress(*place, start, partition.done, now, now, idle))
        bad = [fault for fault in faults if fault.rejection]
        self._rejections.note(rejections_of(bad), lambda row: where(bad[row].record))
        summary = self._summary(progress, batches, bad)
        messages = [*encode(summary, self._transactions.max_bytes)]
        letters = [*map(Letter.of, bad)] if self._keeps_letters else []
        offsets = [*map(share.commit_of, partitions)]
        counts = {
            "events": summary.read,
            "bytes": sum(map(len, messages)),
            "letters": len(letters),
            "tombstones": len(faults) - len(bad),
        }
        self._commit = (
            self._transactions.commit(messages, letters, offsets, share.membership),
            counts,
        )

    def _at_end(self, partition: Partition) -> bool:
        return partition.done >= partition.end and partition.seen_at > time.monotonic() - _FRESH_S

    def _summary(
        self, progress: list[Progress], batches: Sequence[Batch], bad: Sequence[Fault]
    ) -> Summary:
        share = self._share
        topics = dict.fromkeys(share.topics, ("", 0))
        for name in share.topic_ids.keys() - share.survey.missing:
            found = share.survey.topics.get(name)
            topics[name] = share.topic_ids[name], found.partitions if found else 0
        summary = Summary(
            self._agreed,
            topics,
            progress,
            read=sum(map(len, batches)) + sum(fault.skipped for fault in bad),
            rejected=dict(Counter(rejection.reason for rejection in rejections_of(bad))),
        )
        if not batches:
            return summary
        batch = Batch.concatenate(batches)
        return fold(summary, batch, self._layout, self._budget, self._transactions.max_bytes)

    def _publish(self) -> None:
        share = self._share
        self.exposition = exposition((BUILD_INFO, *share.health(), *self._health()))
        self.not_ready = (
            share.surveyor.latest.problem
            or self._events.problem
            or self._transactions.problem
            or (None if share.membership is not None else "joining the group")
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
