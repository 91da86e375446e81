"""Suggesting the --score and --label that would work, from a few whole events."""

import math
import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from rocstream.decode.fields import Fields
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.paths import EACH, follow, has_rows, unencoded
from rocstream.decode.tensors import shaped
from rocstream.decode.values import as_number, fold, opened
from rocstream.scores.labels import ClassLabels, spelling

_MOST_VALUES = 2000
_MOST_ENTRIES = 20
_MOST_CHOICES = 4
_SCORE_WORDS = re.compile(r"score|prob")
_ANSWER_WORDS = re.compile(r"pred|output|response|logit|confidence|hat\b")
_QUESTION_WORDS = re.compile(r"request|input|instances|features")
_LABEL_WORDS = re.compile(r"label|target|truth|actual|outcome|\by\b|y_true")
_DECISION_WORDS = re.compile(r"flagged|decision|alert|blocked")
_CLASS_WORDS = re.compile(r"class|label|name")
# Such a field is about a score or a label, as `scored_at` and `has_label` are, and is not one.
_ABOUT = re.compile(
    r"threshold|cutoff|latency|duration|encoding$|\bhas_"
    r"|(\b|_)(time|timestamp|date|at|ms|seconds|id|source|version|count)$"
)
_SPARK_VECTOR = {"type", "size", "indices", "values"}
_TRUE, _FALSE = {"1", "true", "yes"}, {"0", "-1", "false", "no"}

Found = dict[str, list[Any]]
"""The values under each dotted name. A list of plain values counts as one value."""


def advice(samples: list[Any], fields: Fields) -> str:
    """The end of a message that says which options to try, or nothing."""
    events = [event for event in samples if isinstance(event, dict)]
    if len(events) == 1 and (problem := _whole_table_problem(events[0])):
        return f"; {problem}"
    found: Found = {}
    for event in events:
        for name, value in islice(_values(event, "", fields), _MOST_VALUES):
            found.setdefault(name, []).append(value)

    labels = []
    if fields.expects != "score" and not _works(fields.label, events, fields):
        labels = _best(_label_choices(_within(found, fields.label), fields))
    scores, remark = [], ""
    if fields.expects != "label" and not _works(fields.scores[0], events, fields):
        label = labels[0] if labels else fields.label
        rows = any(has_rows(name) for name in (label, *fields.names))
        one_label = not rows and (label in found or bool(labels))
        choices = _score_choices(_within(found, fields.scores[0]), fields, rows, one_label)
        scores = _best(choices)
        if len(scores) == 1 and (named := _named_classes(scores[0], found, events, one_label)):
            if (place := _positive_place(*named[1:], fields)) is None:
                return (
                    f"; {named[0].format('N')!r:.200} may be any class's score: give --score "
                    "a field that always holds the positive class's"
                )
            scores = [named[0].format(place)]
        else:
            scores = _positive_among(scores, fields)
            remark = _remark(scores, found, fields)
    options = [
        " or ".join(f"{option} {shlex.quote(name)}" for name in names[:_MOST_CHOICES])
        for option, names in (("--score", scores), ("--label", labels))
        if names and all(name.isprintable() and len(name) < 200 for name in names)
    ]
    joint = ", with " if len(scores) > 1 or len(labels) > 1 else " "
    return f"{remark}. Try {joint.join(options)}" if options else ""


def _whole_table_problem(event: dict[str, Any]) -> str | None:
    """If one object holds a whole data frame, as pandas writes it by default, how to mend that."""
    rows = {tuple(value) if isinstance(value, dict) else () for value in event.values()}
    by_column = len(event) > 1 and len(rows) == 1 and len(keys := rows.pop()) > 1
    numbered = by_column and (all(map(str.isdecimal, keys)) or all(map(_is_number, event)))
    if numbered or [*event] == ["columns", "index", "data"]:
        return (
            "this is a whole table in one object, as pandas' to_json writes it: "
            "save it with orient='records'"
        )
    return None


def _values(value: Any, name: str, fields: Fields, depth: int = 10) -> Iterator[tuple[str, Any]]:
    value = _if_structured(value)
    if not depth or value is None or isinstance(value, Exception):
        return
    if isinstance(value, dict) and value.keys() == _SPARK_VECTOR:
        # The entries of a sparse vector are not at their own places in `values`.
        if value["type"] != 0:
            yield from _values(value["values"], name, fields, depth - 1)
    elif isinstance(value, dict):
        if fields.classes and None not in ClassLabels(fields.classes).among([*value]):
            yield name, [*value.values()]
        for key, member in value.items():
            below = f"{name}.{key}" if name else str(key)
            member = unencoded(member, value.get("encoding")) if key == "data" else member
            if key != "shape" and isinstance(value.get("shape"), list) and type(member) is list:
                rows = shaped(member, value["shape"], key)
                for row in rows[:_MOST_ENTRIES] if isinstance(rows, list) else ():
                    yield from _values(row, f"{below}.{EACH}", fields, depth - 1)
            elif key != "shape":
                yield from _values(member, below, fields, depth - 1)
    elif isinstance(value, list) and value and _is_nested(value[0]):
        for place, entry in enumerate(value[:_MOST_ENTRIES]):
            # Tensors are a model's several outputs, and all other entries its rows.
            key = place if isinstance(entry, dict) and "shape" in entry else EACH
            yield from _values(entry, f"{name}.{key}", fields, depth - 1)
    elif value != []:
        yield name, value


def _if_structured(value: Any) -> Any:
    """Text as what it holds, if that is JSON or several numbers."""
    if not isinstance(value, str) or not (held := opened(value)):
        return value
    if value.lstrip().startswith(("[", "{")):
        return held
    several = isinstance(held, list) and len(held) > 1 and "." in value
    return held if several and math.isfinite(as_number(str(held[0]).split(",")[0])) else value


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and "," in value)


def _works(name: str, events: list[Any], fields: Fields) -> bool:
    """Whether the field holds the right kind of thing, even if some values are bad."""
    reached = follow(ListColumn(events), fields.spelled(name))
    values = map(_if_structured, reached.values.objects() if reached else ())
    several = name in fields.scores and len(fields.scores) < fields.score_rows
    return any(v is not None and isinstance(v, list | dict) == several for v in values)


def _within(found: Found, name: str) -> Found:
    """The part under a name that was given, if there is one."""
    name = fold(name)
    return {n: v for n, v in found.items() if fold(n + ".").startswith(name + ".")} or found


def _best(choices: Iterator[tuple[int, str]]) -> list[str]:
    ranks = {name: rank for rank, name in choices if rank}
    return [name for name, rank in ranks.items() if rank == max(ranks.values())]


def _label_choices(found: Found, fields: Fields) -> Iterator[tuple[int, str]]:
    named = {*map(spelling, (*fields.classes, *filter(None, [fields.pos_label])))}
    for name, values in found.items():
        unfit = any(map(_says(name), (_ANSWER_WORDS, _DECISION_WORDS, _ABOUT)))
        if unfit or fields.names.get(name, "--label") != "--label":
            continue
        texts = {*map(spelling, _flat(values))}
        fits = bool(texts & named) if named else texts <= _TRUE | _FALSE
        rank = 2 * bool(_LABEL_WORDS.search(name.lower())) + fits
        if any(map(_is_fraction, _flat(values))):
            continue
        if _one_hot(values):
            yield rank, f"{name}.1"
        else:
            in_rows = isinstance(values[0], list) and not name.endswith(EACH)
            yield rank, f"{name}.{EACH}" if in_rows else name


def _score_choices(
    found: Found, fields: Fields, rows: bool, one_label: bool
) -> Iterator[tuple[int, str]]:
    """`rows` says that messages are known to hold several, and `one_label` that they do not."""
    for name, values in found.items():
        numbers = [*map(as_number, _flat(values))]
        if fields.names.get(name, "--score") != "--score" or any(map(math.isnan, numbers)):
            continue
        says = _says(name)
        fractions = any(map(_is_fraction, numbers))
        chances = fractions and all(0 <= number <= 1 for number in numbers)
        # Whole numbers, as in `credit_score`, are as likely to be what the model was given.
        rank = says(_SCORE_WORDS) * (4 if fractions else 1)
        rank += 2 * (says(_ANSWER_WORDS) and fractions) + chances
        rank *= not (says(_QUESTION_WORDS) or says(_ABOUT))
        if not isinstance(values[0], list):
            yield rank * (not fields.classes), name
        elif (path := _into_lists(name, values, fields, rows, one_label)) is not None:
            yield rank, path


def _into_lists(
    name: str, lists: list[Any], fields: Fields, rows: bool, one_label: bool
) -> str | None:
    """A list of numbers holds a score for each class, or one for each row."""
    sizes = {len(each) if isinstance(each, list) else 0 for each in lists}
    if fields.classes:
        return name if sizes == {len(fields.classes)} else None
    if sizes == {1}:
        return name if name.endswith(EACH) else f"{name}.{0 if has_rows(name) else EACH}"
    of_rows = not has_rows(name) and (rows or (name.endswith("predictions") and not one_label))
    if not of_rows and 0 not in sizes and all(map(_adds_up_to_one, lists)):
        return f"{name}.1" if sizes == {2} else name
    return None if has_rows(name) or one_label else f"{name}.{EACH}"


def _named_classes(
    name: str, found: Found, events: list[Any], one_label: bool
) -> tuple[str, list[Any], list[Any]] | None:
    """If the scores under a name come with their classes' names, as in a ranked list of them:
    the name with a gap for the place, and for each event its classes and its scores.
    """
    text = name.replace("{", "{{").replace("}", "}}")
    in_list = name.endswith(".1") and name.removesuffix(".1") in found
    held = name.removesuffix(".1") if in_list else name
    parent = held.rpartition(".")[0]
    if not in_list and not (one_label and parent.endswith(f".{EACH}")):
        return None
    for other, values in found.items():
        above, _, key = other.rpartition(".")
        if other == held or above != parent or not _says(key)(_CLASS_WORDS) or _one_hot(values):
            continue
        if in_list and all(
            type(value) is list and len({*map(str, value)}) == 2 for value in values
        ):
            return text.removesuffix("1") + "{}", values, found[held]
        if not in_list:
            each = [dict(_by_name(event, (other, held))) for event in events]
            gap = "{}".join(text.rsplit(EACH, 1))
            return gap, [event[other] for event in each], [event[held] for event in each]
    return None


def _by_name(event: Any, names: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    for name in names:
        reached = follow(ListColumn([event]), name)
        yield name, reached.values.objects() if reached else []


def _positive_place(classes: list[Any], scores: list[Any], fields: Fields) -> int | None:
    """Where the positive class always stands. In a list that is ranked by score, nowhere."""
    places = {
        next((at for at, name in enumerate(names) if spelling(name) in _positive(fields)), None)
        for names in classes
    }
    numbers = [[*map(as_number, _flat([each]))] for each in scores]
    ranked = all(each == sorted(each, reverse=True) for each in numbers)
    return places.pop() if len(places) == 1 and not ranked else None


def _positive(fields: Fields) -> set[str]:
    return _TRUE if fields.pos_label is None else {spelling(fields.pos_label)}


def _positive_among(names: list[str], fields: Fields) -> list[str]:
    """Of fields for each class the positive one's, and both entries if that is not known."""
    named = [name for name in names if spelling(re.split(r"[._ ]", name)[-1]) in _positive(fields)]
    if not named and len(names) == 1 and names[0].endswith(".1"):
        return [names[0].removesuffix("1") + "0", *names]
    return named or names


def _remark(scores: list[str], found: Found, fields: Fields) -> str:
    if len(scores) == 2 and scores[0].endswith(".0") and scores[1].endswith(".1"):
        return f"; pick the entry that stands for {fields.pos_label!r}"
    value = found.get(scores[0], [None])[0] if scores else None
    if isinstance(value, list) and len(value) > 2 and not fields.classes:
        return f"; name the {len(value)} classes, in the order of their scores, with --classes"
    return ""


def _says(name: str) -> Callable[[re.Pattern[str]], bool]:
    return lambda words: bool(words.search(name.lower()))


def _flat(values: list[Any]) -> list[Any]:
    return [v for each in values for v in (each[:_MOST_ENTRIES] if type(each) is list else [each])]


def _one_hot(values: list[Any]) -> bool:
    """Whether each is one label, with an entry for each of two classes."""
    return len(values) > 2 and {*map(str, values)} == {"[0, 1]", "[1, 0]"}


def _is_number(key: Any) -> bool:
    return str(key).isdecimal()


def _is_fraction(value: Any) -> bool:
    return math.isfinite(number := as_number(value)) and not number.is_integer()


def _adds_up_to_one(numbers: list[Any]) -> bool:
    return abs(sum(map(as_number, numbers)) - 1) < 0.011
