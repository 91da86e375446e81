"""``rocstream serve``. One thread reads and counts; requests see what it last published."""

import gc
import logging
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rocstream.commands import posts
from rocstream.commands.assembly import assemble, file_sources
from rocstream.commands.changes import SettingChanges
from rocstream.commands.http import Reply, Request, Server, check
from rocstream.commands.options import Settings
from rocstream.commands.references import load_reference
from rocstream.commands.resets import Resets
from rocstream.commands.running import BUILD_INFO, Running
from rocstream.errors import UserError
from rocstream.outputs.exposition import CONTENT_TYPE, Exposition, exposition
from rocstream.outputs.page import LivePage
from rocstream.pipeline.checkpoints import Checkpoints
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.source import Source
from rocstream.pipeline.store import Store, explained
from rocstream.snapshot import Snapshot
from rocstream.sources.files import STDIN
from rocstream.sources.inbox import Inbox

log = logging.getLogger("rocstream")

_POLL_S = 0.05
_PUBLISH_S = 0.25
# While a backlog is being read, publishing takes at most this share of the time.
_PUBLISH_SHARE = 0.15
_BACKLOG_EVENTS_PER_S = 50_000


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
            inbox = stack.enter_context(closing(Inbox(directory, settings.max_queue)))
            server.posts |= posts.event_routes(settings, inbox)
        sources = [inbox, *inputs] if inbox else inputs
        reference = load_reference(settings)
        pipeline = assemble(settings, monitoring, sources, reference, store.db, live=True)
        checkpoints = Checkpoints(store, pipeline, SettingChanges(settings, reference, directory))
        checkpoints.restore()
        checkpoints.save()
        service = _Service(pipeline, checkpoints, LivePage(note))
        service.add_routes(server, running)
        stack.enter_context(server)
        log.info("the live page is at %s/ and the gauges at %s/metrics", server.url, server.url)
        gc.freeze()
        service.run(running, inputs)
        checkpoints.save()
        log.info("stopped after %d events", pipeline.events)


def _inputs(settings: Settings) -> list[Source]:
    if settings.kafka:
        from rocstream.commands.kafka import kafka_source

        return [kafka_source(settings)]
    # The join expires events by their time, so it reads files in that order.
    return [*file_sources(settings, live=True, by_time=settings.id is not None)]


def _state_dir(settings: Settings) -> Path:
    """A directory for each input, so that trying another file never meets the last one's state."""
    if settings.kafka:
        name = "kafka-" + (settings.summary_topic or "-".join(settings.topic))
    elif settings.file in (None, STDIN):
        name = "stdin" if settings.file else "http"
    else:
        assert settings.file is not None
        name = f"{settings.file.name}-{zlib.crc32(bytes(settings.file.absolute())):08x}"
    return Path("rocstream-state", re.sub(r"[^\w.-]", "_", name)[-100:])


class _Service:
    def __init__(self, pipeline: Pipeline, checkpoints: Checkpoints, page: LivePage) -> None:
        self._pipeline, self._checkpoints, self._page = pipeline, checkpoints, page
        self._renderer = Exposition()
        self._resets = Resets()
        self._snapshot = Snapshot()
        self._results = self._exposition = b""
        self._not_ready: str | None = None
        self._published_at = self._publish_s = 0.0
        self._publish()

    def add_routes(self, server: Server, running: Running) -> None:
        server.gets |= {
            "/metrics": lambda _request: Reply(self._exposition, CONTENT_TYPE),
            "/healthz": check(running.problem),
            "/readyz": check(lambda: self._not_ready),
        } | dict.fromkeys(self._page.paths, self._show)
        server.posts["/reference/reset"] = self._resets.route

    def _show(self, request: Request) -> Reply:
        resource = self._page.get(request.path, request.query, self._snapshot)
        return Reply(resource.body, resource.content_type, headers=resource.headers)

    def run(self, running: Running, inputs: Sequence[Source]) -> None:
        ended, busy_at = not inputs, 0.0
        while running:
            busy = self._pipeline.step(_POLL_S)
            if not ended and all(source.finished for source in inputs):
                ended = True
                self._pipeline.finish()
                self._publish()
            self._resets.carry_out(self._reset)
            busy_at = time.monotonic() if busy else busy_at
            if self._publishing_is_due(busy_at):
                self._publish()
            self._checkpoints.save_if_due()

    def _publishing_is_due(self, busy_at: float) -> bool:
        now, pause_s = time.monotonic(), max(_PUBLISH_S, self._publish_s / 2)
        since_s, events = now - self._published_at, self._pipeline.events
        # A pipe or a client does not say that it has a backlog, but its rate does.
        flooded = events - self._snapshot.events > _BACKLOG_EVENTS_PER_S * since_s
        behind = flooded or any(source.behind for source in self._pipeline.sources)
        if behind and now - busy_at < pause_s:
            pause_s = max(pause_s, self._publish_s / _PUBLISH_SHARE)
        return since_s >= pause_s

    def _reset(self, **scope: str) -> int:
        series = self._pipeline.reset(**scope)
        self._checkpoints.save_if_due(now=True)
        self._publish()
        log.info("the drift reference of %d series was reset", series)
        return series

    def _publish(self) -> None:
        start = time.monotonic()
        snapshot = self._pipeline.snapshot()
        if snapshot != self._snapshot or not self._results:
            self._snapshot, self._results = snapshot, self._renderer.render(snapshot)
        health = (BUILD_INFO, *self._pipeline.health(), *self._checkpoints.health())
        self._exposition = self._results + exposition(health)
        problems = (source.not_ready() for source in self._pipeline.sources)
        self._not_ready = next(filter(None, problems), None)
        self._published_at = time.monotonic()
        self._publish_s = self._published_at - start
