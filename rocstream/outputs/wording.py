"""Numbers, names and times as text. The report and the page word them alike."""

import math
from collections.abc import Iterable, Sequence

from rocstream.batch import VERSION_FIELD
from rocstream.eventtime.times import iso_time
from rocstream.snapshot import SeriesKey

UNDEFINED = "-"

_KINDS = {"roc_auc": "ROC AUC", "score": "scores"}
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_MAX_LISTED = 5


def number_text(value: float, digits: int = 4) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{digits}f}"


def change_text(value: float, digits: int = 4) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:+z.{digits}f}"


def range_text(ends: Sequence[float], digits: int = 4) -> str:
    return UNDEFINED if math.isnan(ends[0]) else f"{ends[0]:.{digits}f} to {ends[1]:.{digits}f}"


def count_text(count: int, noun: str) -> str:
    """
    >>> count_text(1, "event"), count_text(1200, "event")
    ('1 event', '1,200 events')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def age_text(seconds: float) -> str:
    """In the largest unit of which there are two.

    >>> age_text(100), age_text(9.2 * 86_400)
    ('100 seconds', '9 days')
    """
    for unit, length_s in _UNITS:
        if seconds >= 2 * length_s:
            return count_text(int(seconds // length_s), unit)
    return count_text(max(int(seconds), 0), "second")


def moment_text(time: float | None, event: int | None = None) -> str:
    """The time or, where events have none, the count of events."""
    return f"event {event:,}" if time is None else iso_time(time)


def list_text(names: Iterable[str]) -> str:
    """
    >>> list_text("abc"), list_text("abcdefgh")
    ('a, b and c', 'a, b, c, d, e and 3 more')
    """
    shown = [*map(printable, names)]
    if len(shown) > _MAX_LISTED + 1:
        shown[_MAX_LISTED:] = [f"{len(shown) - _MAX_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def kind_name(kind: str) -> str:
    """What drifted, in words."""
    return _KINDS.get(kind, kind.replace("_", " "))


def kinds_text(kinds: Iterable[str]) -> str:
    return list_text(map(kind_name, dict.fromkeys(kinds)))


def field_name(field: str | None) -> str:
    return "version" if field == VERSION_FIELD else printable(field or "")


def segment_name(field: str | None, segment: str) -> str:
    """
    >>> segment_name("country", "de"), segment_name("model_version", "7"), segment_name(None, "web")
    ('country de', 'version 7', 'web')
    """
    return f"{field_name(field)} {printable(segment)}".lstrip()


def series_name(key: SeriesKey) -> str:
    parts = [printable(key.model)]
    if key.segment is not None:
        parts.append(segment_name(key.field, key.segment))
    if key.class_name is not None:
        parts.append(f"{printable(key.class_name)} against the rest")
    return ", ".join(parts)


def printable(text: str) -> str:
    """A name from the data must not move the cursor or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
