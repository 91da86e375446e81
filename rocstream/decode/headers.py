"""Matching the fields that were asked for to the fields that an input has."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.values import show

_MOST_LISTED = 40
_DEFAULT = Fields()


def wanted(fields: Fields) -> dict[str, str]:
    """Each field to read, with the option that names it."""
    scores = () if fields.expects == "label" else fields.scores
    named = [
        *((name, "--score") for name in scores),
        (fields.label, "--label"),
        (fields.weight, "--weight"),
        (fields.id, "--id"),
        *((name, "--by") for name in fields.by),
        *((name, "--by-each") for name in fields.by_each),
        (fields.time, "--time"),
        (fields.model, "--model"),
        (fields.version, "--model-version"),
    ]
    options: dict[str, str] = {}
    for name, option in named:
        if name:
            options.setdefault(name, option)
    return options


def _optional(fields: Fields) -> set[str]:
    options = {
        "both": set(),
        "score": {"--label"},
        "label": {"--weight", "--by", "--model"},
        "either": {"--label"},
    }[fields.expects]
    if fields.time == _DEFAULT.time:
        options.add("--time")
    if fields.model == _DEFAULT.model:
        options.add("--model")
    if fields.version == _DEFAULT.version:
        options.add("--model-version")
    return options


def fold(name: str) -> str:
    """A name without its case and stray spaces."""
    return " ".join(name.split()).casefold()


def match_fields(
    fields: Fields, found: list[str], holds_list: Callable[[str], bool] = lambda _: False
) -> Fields:
    """`fields` with each name spelled as in `found`. Raises InputError for an absent one.

    `holds_list` says whether a field has members that `found` does not list.
    """

    def locate(name: str) -> str | None:
        matches = [each for each in found if each == name] or [
            each for each in found if fold(each) == fold(name)
        ]
        if len(matches) > 1:
            raise InputError(f"several fields are named {name!r}: {listing(matches)}")
        head, dot, rest = name.rpartition(".")
        if not matches and dot and (parent := locate(head)):
            return f"{parent}.{rest}" if parent not in found or holds_list(parent) else None
        return matches[0] if matches else None

    one_score_missing = fields.scores == _DEFAULT.scores and not locate(fields.scores[0])
    if fields.classes and one_score_missing and all(map(locate, fields.classes)):
        fields = replace(fields, scores=fields.classes)
    located = {name: locate(name) for name in wanted(fields)}
    for name, option in wanted(fields).items():
        if located[name] is None and option not in _optional(fields):
            raise InputError(absent_message(name, option, found))

    def spelled(name: Any) -> Any:
        return located.get(name) or name

    single = ("label", "time", "model", "version", "weight", "id")
    return replace(
        fields,
        scores=tuple(map(spelled, fields.scores)),
        by=tuple(map(spelled, fields.by)),
        by_each=tuple(map(spelled, fields.by_each)),
        **{role: spelled(getattr(fields, role)) for role in single},
    )


def absent_message(name: str, option: str, found: Iterable[str]) -> str:
    return f"there is no field {name!r} (set it with {option}); fields found: {listing(found)}"


def listing(names: Iterable[str]) -> str:
    shown = [show(name) for name in islice(names, _MOST_LISTED + 1)]
    return ", ".join(shown[:_MOST_LISTED]) + ", ..." * (len(shown) > _MOST_LISTED) or "none"


def paths(event: Any, depth: int = 8) -> Iterator[str]:
    """The dotted name of everything in an object, outermost first."""
    if isinstance(event, dict) and depth:
        yield from event
        for key, value in event.items():
            if isinstance(value, dict):
                yield from (f"{key}.{path}" for path in paths(value, depth - 1))
