"""What the options say about Kafka."""

from rocstream.commands.options import Settings
from rocstream.pipeline.source import Source
from rocstream.sources.kafka.source import EventSource
from rocstream.workers.merging import SummarySource


def kafka_source(settings: Settings) -> Source:
    return SummarySource(settings) if settings.summary_topic else EventSource(settings)
