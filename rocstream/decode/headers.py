"""Matching the fields that were asked for to the fields that a file has."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from rocstream.decode.advice import advice
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.values import as_number, fold, show

_MOST_LISTED = 40


def match_fields(
    fields: Fields,
    found: list[str],
    has_members: Callable[[str], bool] = lambda _: False,
    samples: Callable[[], list[Any]] = list,
) -> Fields:
    """`fields` with the spellings of `found`, and without the segments and weights that it lacks.

    `has_members` says whether a field may hold more than `found` lists. Raises InputError if a
    required field is absent, with advice that is drawn from the `samples`, some whole events.
    """

    def locate(name: str) -> str | None:
        matches = [each for each in found if each == name] or [
            each for each in found if fold(each) == fold(name)
        ]
        if len(matches) > 1:
            raise InputError(f"several fields are named {name!r}: {listing(matches)}")
        head, dot, rest = name.rpartition(".")
        if not matches and dot and (parent := locate(head)):
            return f"{parent}.{rest}" if parent not in found or has_members(parent) else None
        return matches[0] if matches else None

    one_score_missing = fields.scores == Fields.scores and not locate(fields.scores[0])
    if fields.classes and one_score_missing and all(map(locate, fields.classes)):
        fields = replace(fields, scores=fields.classes)
    spellings = {name: spelled for name in fields.names if (spelled := locate(name))}
    fields = replace(fields, spellings=spellings)
    for name, option in fields.names.items():
        if name not in spellings and fields.requires(name):
            if any(0 < as_number(each) % 1 < 1 for each in found):
                ending = "; these look like values, so the header may be missing"
            else:
                ending = advice(samples(), fields) if option in ("--score", "--label") else ""
            raise InputError(absent_message(name, option, found, ending))
    return replace(
        fields,
        weight=fields.weight if fields.weight in spellings else None,
        by=fields.by if spellings.keys() >= {*fields.by} else (),
        by_each=tuple(name for name in fields.by_each if name in spellings),
    )


def absent_message(name: str, option: str, found: Iterable[str], ending: str = "") -> str:
    how = "" if option in ending else f" (set it with {option})"
    return f"there is no field {name!r}{how}; fields found: {listing(found)}{ending}"


def listing(names: Iterable[str]) -> str:
    shown = [show(name) for name in islice(names, _MOST_LISTED + 1)]
    return ", ".join(shown[:_MOST_LISTED]) + ", ..." * (len(shown) > _MOST_LISTED) or "none"


def paths(event: Any, depth: int = 8) -> Iterator[str]:
    """The dotted name of everything in an object, outermost first."""
    if isinstance(event, dict) and depth:
        yield from map(str, event)
        for key, value in event.items():
            if isinstance(value, dict):
                yield from (f"{key}.{path}" for path in paths(value, depth - 1))
