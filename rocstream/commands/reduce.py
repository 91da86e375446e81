"""``rocstream reduce``: one of a group of workers that fold events into summaries."""

import gc
from contextlib import ExitStack, closing

from rocstream.commands.http import Reply, Server, check
from rocstream.commands.kafka import agreement, kafka_settings
from rocstream.commands.options import Settings
from rocstream.commands.running import BUILD_INFO, Running
from rocstream.errors import UserError
from rocstream.logs import log
from rocstream.outputs.exposition import CONTENT_TYPE, exposition
from rocstream.workers.worker import Worker


def reduce(settings: Settings) -> None:
    """Run until SIGTERM or Ctrl-C."""
    if not (settings.topic and settings.summary_topic):
        raise UserError("reduce needs --kafka, --topic and --summary-topic")
    agreed = agreement(settings)
    running, server = Running(), Server(settings.listen, allowed_hosts=settings.allow_host)
    with ExitStack() as stack:
        stack.callback(server.close)
        worker = stack.enter_context(closing(Worker(kafka_settings(settings), agreed)))
        server.gets |= {
            "/metrics": lambda _: Reply(exposition([BUILD_INFO, *worker.health]), CONTENT_TYPE),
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
