"""What the options say about the fields of each input."""

from dataclasses import replace

from rocstream.commands.options import Settings
from rocstream.decode.fields import Fields

_REPORT_MAX_FUTURE_S = 10 * 365 * 86_400.0


def event_fields(settings: Settings, live: bool = True) -> Fields:
    """Only a `live` stream is held closely to the wall clock."""
    optional = settings.unlabelled or settings.reference is not None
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
        pos_label=settings.pos_label,
        classes=settings.classes,
        time_format=settings.time_format,
        decimal=settings.decimal,
        expects="either" if settings.id and not apart else "score" if optional or apart else "both",
        max_future_s=settings.max_future if live else _REPORT_MAX_FUTURE_S,
    )


def _in_class_order(settings: Settings, scores: tuple[str, ...]) -> tuple[str, ...]:
    """Fields that are named after the classes belong to those, in whatever order they come."""
    named = {name.rpartition(".")[2]: name for name in scores}
    return (
        tuple(map(named.__getitem__, settings.classes))
        if {*named} == {*settings.classes}
        else scores
    )


def label_fields(settings: Settings, live: bool = True) -> Fields:
    """The fields of a label that arrives apart from its prediction."""
    return replace(
        event_fields(settings, live),
        expects="label",
        weight=None,
        by=(),
        by_each=(),
        version="",
        model="model",
    )
