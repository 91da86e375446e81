"""Making a pipeline, and its parts, from the settings."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import replace

from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.options import DEFAULT_LABEL_WAIT, Settings
from rocstream.decode.fields import Fields
from rocstream.eventtime.times import duration_s
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import MonitorSettings
from rocstream.pipeline.joining import Joining, JoinSettings
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.source import Source
from rocstream.sources.files import IteratorSource, file_source, is_pipe


def file_sources(settings: Settings, by_time: bool) -> list[IteratorSource]:
    """The sources of ``--labels`` and of PATH, each read once."""
    return [file_source(*each, False, by_time) for each in _inputs(settings, live=False)]


def followed_sources(settings: Settings) -> list[Source]:
    """The same for a service. The join expires events by their time, so it needs that order."""
    from rocstream.sources.following import FollowedFiles

    return [
        file_source(name, paths, fields, live=True, by_time=False)
        if is_pipe(paths)
        else FollowedFiles(f"{name} file", paths, fields, by_time=settings.id is not None)
        for name, paths, fields in _inputs(settings, True)
    ]


def _inputs(settings: Settings, live: bool) -> list[tuple[str, Sequence[str], Fields]]:
    inputs = (
        ("labels", settings.labels, label_fields(settings, live)),
        ("events", settings.file, event_fields(settings, live)),
    )
    return [(name, paths, fields) for name, paths, fields in inputs if paths]


def assemble(
    settings: Settings,
    monitoring: MonitorSettings,
    sources: Sequence[Source],
    reference: Reference | None,
    db: sqlite3.Connection,
    live: bool,
) -> Pipeline:
    """The join keeps its rows in `db`."""
    monitoring = replace(monitoring, paired=not settings.summary_topic, in_order=not settings.kafka)
    joining = None
    if settings.id:
        join = JoinSettings(
            wait_s=settings.label_wait or (duration_s(DEFAULT_LABEL_WAIT) if live else math.inf),
            no_label_is_negative=settings.no_label_is_negative,
            max_bytes=settings.max_pending_mb * 10**6,
            backlog_is_known=bool(not live or settings.kafka or settings.labels),
            needs_both_sides=bool(settings.labels),
            wait_is_chosen=bool(settings.label_wait),
            always_dated=live and not settings.file,
            durable=live,
        )
        joining = Joining(join, db)
    return Pipeline(monitoring, settings.layout(), reference, sources, joining)
