"""What the options say about Kafka, and about the summaries that workers write."""

from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.options import Invalidates, Settings, flag, invalidating
from rocstream.errors import UserError
from rocstream.monitor.settings import PANE_BINS
from rocstream.pipeline.source import Source
from rocstream.scores.bins import Budget
from rocstream.sources.kafka.settings import ClientOptions, KafkaSettings
from rocstream.sources.kafka.source import EventSource
from rocstream.workers.agreement import Agreement
from rocstream.workers.merging import SummarySource

# The panes of shorter windows are under a second long.
_SHORTEST_WINDOW_S = 10


def kafka_source(settings: Settings) -> Source:
    if settings.summary_topic:
        return SummarySource(kafka_settings(settings), agreement(settings))
    fields = dict.fromkeys(settings.topic, event_fields(settings))
    if settings.label_topic:
        fields[settings.label_topic] = label_fields(settings)
    return EventSource(kafka_settings(settings), fields)


def kafka_settings(settings: Settings) -> KafkaSettings:
    assert settings.kafka is not None
    return KafkaSettings(
        brokers=settings.kafka,
        topics=tuple(sorted(set(settings.topic))),
        label_topic=settings.label_topic,
        summary_topic=settings.summary_topic,
        dead_letter_topic=settings.dead_letter_topic,
        group=settings.group,
        options=ClientOptions(flag("kafka_option"), settings.kafka_option),
        registry_url=settings.schema_registry,
        registry_options=ClientOptions(flag("registry_option"), settings.registry_option),
    )


def agreement(settings: Settings) -> Agreement:
    """Raises UserError for anything that summaries cannot give the right answer to."""
    _refuse_unmergeable(settings)
    fields, windows = event_fields(settings), settings.monitor().budget
    options = {name: settings.plain(name) for name in invalidating(Invalidates.SUMMARIES)} | {
        "score": [*fields.scores],
        "by_each": sorted(fields.by_each),
        "neg_label": sorted(fields.neg_labels),
        "threshold": sorted({score for _, score in settings.threshold}),
        "max_bins": settings.max_bins or PANE_BINS,
    }
    # This is fine enough to give both the windows' bins and the drift tests' bins.
    bins = max(windows.max_bins or 0, PANE_BINS) + len(windows.thresholds)
    return Agreement(options, fields, settings.layout(), Budget(bins, windows.thresholds))


def _refuse_unmergeable(settings: Settings) -> None:
    refusals = [
        (
            f"--window {window.name}",
            "workers read in no one order, so there are no last N events"
            if window.size
            else f"summaries are by the second; use {_SHORTEST_WINDOW_S}s or more",
        )
        for window in settings.window
        if window.span_s < _SHORTEST_WINDOW_S
    ]
    if settings.id:
        refusals += [("the label join (--id)", "join the labels upstream of the workers")]
    if settings.unlabelled:
        refusals += [("--unlabelled", "workers count labelled events only")]
    if settings.drift_method != "histogram" and not settings.no_drift:
        refusals += [(f"--drift-method {settings.drift_method}", "it needs the events in order")]
    if refusals:
        what, why = refusals[0]
        raise UserError(f"{what} cannot be used with --summary-topic: {why}")
