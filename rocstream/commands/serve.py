"""``rocstream serve``. One thread reads and counts; requests see what it last published."""

import gc
import re
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rocstream.commands import posts
from rocstream.commands.assembly import assemble, followed_sources
from rocstream.commands.changes import SettingChanges
from rocstream.commands.heap import Heap
from rocstream.commands.http import Reply, Request, Server, check
from rocstream.commands.options import Settings
from rocstream.commands.publishing import Publisher
from rocstream.commands.references import load_reference
from rocstream.commands.resets import Resets
from rocstream.commands.running import Running
from rocstream.commands.sending import how_to_send
from rocstream.errors import UserError
from rocstream.logs import log
from rocstream.monitor.settings import ANY_MODEL
from rocstream.outputs.exposition import CONTENT_TYPE
from rocstream.outputs.page import LivePage
from rocstream.outputs.report import Report
from rocstream.pipeline.checkpoints import Checkpoints
from rocstream.pipeline.source import Source
from rocstream.pipeline.store import Store, explained
from rocstream.snapshot import Snapshot
from rocstream.sources.files import STDIN
from rocstream.sources.inbox import Inbox
from rocstream.sources.parts import is_remote

# Each waking costs processor time, and results are published at most four times a second anyway.
_POLL_S = 0.25


def serve(settings: Settings, given: Sequence[Source] = (), note: str | None = None) -> None:
    """Run until SIGTERM or Ctrl-C. `given` sources replace the settings', under a `note`."""
    running, monitoring = Running(), settings.monitor()
    token = posts.read_token(settings)
    server = Server(settings.listen, token, settings.max_body_mb * 10**6, settings.allow_host)
    with ExitStack() as stack:
        stack.callback(server.close)
        inputs = list(given) or _inputs(settings)
        if not (inputs or token or server.on_loopback):
            raise UserError(
                f"events can be posted to {settings.listen[0]} only with a bearer token: "
                "set ROCSTREAM_TOKEN or --token-file"
            )
        for source in inputs:
            stack.callback(source.close)
        directory = None if settings.no_state else settings.state_dir or _state_dir(settings)
        store = stack.enter_context(closing(Store(directory)))
        stack.enter_context(explained(store.path))
        inbox = None
        if not (settings.kafka or given):
            inbox = stack.enter_context(
                closing(Inbox(directory, settings.max_queue, settings.assumed_negative))
            )
            server.posts |= posts.event_routes(settings, inbox)
        sources = [inbox, *inputs] if inbox else inputs
        reference = load_reference(settings)
        pipeline = assemble(settings, monitoring, sources, reference, store.db, live=True)
        checkpoints = Checkpoints(store, pipeline, SettingChanges(settings, reference, directory))
        checkpoints.restore()
        checkpoints.save()
        blank = Report("rocstream serve", Snapshot(), model_field=settings.model)
        publisher, resets = Publisher(pipeline, checkpoints, blank), Resets()
        page = LivePage(note, how_to_send(settings, needs_token=bool(token)))
        _add_routes(server, publisher, page, running)
        server.posts["/reference/reset"] = resets.route
        stack.enter_context(server)
        log.info("the live page is at %s/ and the gauges at %s/metrics", server.url, server.url)
        gc.freeze()

        def reset(**scope: str) -> int:
            series = pipeline.reset(**scope)
            checkpoints.save_if_due(now=True)
            publisher.publish()
            log.info("the drift reference of %d series was reset", series)
            return series

        ended, heap = not inputs, Heap()
        named_models = {settings.champion, *dict(settings.threshold)} - {None, ANY_MODEL}
        while running:
            busy = pipeline.step(_POLL_S)
            if not ended and all(source.finished or source.caught_up for source in inputs):
                ended = True
                # Labels may yet be added to a followed file, unless a missing one is an outcome.
                followed = any(source.caught_up for source in inputs)
                pipeline.finish(keep_waiting=followed and not settings.no_label_is_negative)
                publisher.publish()
            resets.carry_out(reset)
            heap.trim_if_grown()
            publisher.publish_if_due(busy)
            checkpoints.save_if_due()
            if named_models and publisher.report.snapshot.series and not publisher.not_ready:
                _warn_of_absent(named_models, publisher.report.snapshot)
                named_models = set()
        checkpoints.save()
        log.info("stopped after %d events", pipeline.events)


def _warn_of_absent(names: set[str | None], snapshot: Snapshot) -> None:
    """A report refuses such a name. Here the model may yet come."""
    for name in names - {series.key.model for series in snapshot.series}:
        log.warning("--champion or --threshold names the model %r, which has no events yet", name)


def _inputs(settings: Settings) -> list[Source]:
    if settings.kafka:
        from rocstream.commands.kafka import kafka_source

        return [kafka_source(settings)]
    return followed_sources(settings)


def _state_dir(settings: Settings) -> Path:
    """A directory for each input, so that trying another file never meets the last one's state."""
    if settings.kafka:
        name = "kafka-" + (settings.summary_topic or "-".join(settings.topic))
    elif settings.file in ((), (STDIN,)):
        name = "stdin" if settings.file else "http"
    else:
        paths = sorted(
            {Path(path) if is_remote(path) else Path(path).absolute() for path in settings.file}
        )
        name = f"{paths[0].name}-{zlib.crc32(b' '.join(map(bytes, paths))):08x}"
    return Path("rocstream-state", re.sub(r"[^\w.-]", "_", name)[-100:])


def _add_routes(server: Server, publisher: Publisher, page: LivePage, running: Running) -> None:
    def show(request: Request) -> Reply:
        report = publisher.watched_report()
        resource = page.get(request.path, request.query, report, publisher.not_ready)
        return Reply(resource.body, resource.content_type, headers=resource.headers)

    server.gets |= {
        "/metrics": lambda _request: Reply(publisher.scrape(), CONTENT_TYPE),
        "/api/report": lambda _request: Reply.json(publisher.fresh_report().data()),
        "/healthz": check(running.problem),
        "/readyz": check(lambda: publisher.not_ready),
    } | dict.fromkeys(page.paths, show)
