"""What the options say about the fields of each input: events, labels and the reference."""

from dataclasses import replace

from rocstream.commands.options import Settings
from rocstream.decode.fields import AssumedNegative, Fields
from rocstream.scores.labels import ClassLabels

_REPORT_MAX_FUTURE_S = 10 * 365 * 86_400.0


def event_fields(settings: Settings, live: bool = True) -> Fields:
    """A `live` input is held closely to the wall clock, and no label can stop it."""
    unlabelled = settings.unlabelled or bool(settings.reference)
    apart = settings.labels or settings.label_topic
    return Fields(
        scores=_in_class_order(settings, settings.score) or ("score",),
        label=settings.label,
        time=settings.time,
        model=settings.model,
        weight=settings.weight,
        by=settings.by,
        by_each=tuple(dict.fromkeys(settings.by_each)),
        version=settings.model_version,
        id=settings.id,
        label_id=settings.label_id,
        label_time=settings.label_time,
        optional=Fields.optional - {*settings.by, *settings.by_each},
        expects=(
            "either" if settings.id and not apart else "score" if unlabelled or apart else "both"
        ),
        pos_label=settings.pos_label,
        neg_labels=settings.neg_label,
        negative=settings.assumed_negative,
        stop_at_third_label=not live,
        classes=settings.classes,
        time_format=settings.time_format,
        time_zone=settings.time_zone,
        max_future_s=settings.max_future if live else _REPORT_MAX_FUTURE_S,
        decimal=settings.decimal,
        encoding=settings.encoding,
    )


def _in_class_order(settings: Settings, scores: tuple[str, ...]) -> tuple[str, ...]:
    """Fields that are named after the classes belong to those, in whatever order they come."""
    if len(scores) != len(settings.classes) or not scores:
        return scores
    places = [at for at in ClassLabels(settings.classes).among(scores) if at is not None]
    return tuple(scores[at] for at in places) if len(places) == len(scores) else scores


def label_fields(settings: Settings, live: bool = True) -> Fields:
    """A label that arrives apart needs an id, and a time only if ``--label-time`` names one."""
    return replace(
        event_fields(settings, live),
        expects="label",
        id=settings.label_id or settings.id,
        time=settings.time if settings.label_time is None else settings.label_time,
        optional=frozenset() if settings.label_time else frozenset({settings.time}),
        model="",
        version="",
        weight=None,
        by=(),
        by_each=(),
    )


def reference_fields(settings: Settings) -> Fields:
    """A reference needs only labels and scores. Its model, segments and weights are optional."""
    optional = (settings.model, settings.weight, *settings.by, *settings.by_each)
    return replace(
        event_fields(settings, live=False),
        expects="both",
        negative=AssumedNegative(),
        optional=frozenset(filter(None, optional)),
        time="",
        version="",
        id=None,
    )
