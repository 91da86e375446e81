"""Rules for single values that only the decoders need: what is missing, a number or a name."""

import json
import math
import re
import reprlib
import unicodedata
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from rocstream.decode.errors import MAX_CONTAINERS, MAX_NAME_CHARS
from rocstream.scores.labels import is_blank

REPLACEMENT = "\ufffd"
"""What a byte becomes that is not UTF-8."""

_BRACKETED = re.compile(r"[\[({]([^\[\](){}:]*)[\])}]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
# Bytes that were not UTF-8 become U+FFFD, which would make different values equal.
_DAMAGED = re.compile("[\ud800-\udfff\ufffd]")

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel = 2
_BRIEF.maxstring = _BRIEF.maxother = 60


class MissingValueError(ValueError):
    """A field is absent, null or empty."""


def show(value: Any) -> str:
    """A value for a message: quoted, escaped and short."""
    return _BRIEF.repr(value)[:120]


def fold(name: str) -> str:
    """A field's name without its case and stray spaces."""
    return " ".join(name.split()).casefold()


def is_missing(value: Any) -> bool:
    """Whether a value is null, empty or a word such as ``NA``, as for labels."""
    return value is None or (not isinstance(value, list | dict) and is_blank(value))


def check_text(text: str) -> str:
    if not text.isascii() and _DAMAGED.search(text):
        raise ValueError(f"{show(text)} is not valid UTF-8: it has a {REPLACEMENT}")
    return text


def as_number(value: Any) -> float:
    """NaN for what is not a number.

    >>> as_number(" 0.5"), as_number("12.3 %"), as_number("high")
    (0.5, 0.123, nan)
    """
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        percent = type(value) is str and value.count("%") == 1 and value.rstrip().endswith("%")
    # Dividing by 100 would round twice, and could miss a threshold.
    return as_number(value.rstrip()[:-1].rstrip() + "e-2") if percent else math.nan


def too_many_containers(text: bytes) -> bool:
    return len(text) > MAX_CONTAINERS and text.count(b"[") + text.count(b"{") > MAX_CONTAINERS


def parse_json(text: bytes) -> Any:
    """Parse a whole value, slowly, taking the NaN and Infinity that Python writes."""
    try:
        return json.loads(text.decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        raise ValueError(f"not JSON ({error}): {show(text[:200].strip())}") from None
    except RecursionError:
        raise ValueError("the event is nested too deeply") from None


def opened(value: Any) -> Any:
    """Text as the object or list that it spells, and any other value as it is.

    Text that is not JSON is a list of its lines, or of the cells of its only line.

    >>> opened('{"p": [0.5]}'), opened("[0.1 0.9]"), opened("0.1,0.9"), opened("0.1,0.9\\n1,0")
    ({'p': [0.5]}, ['0.1', '0.9'], ['0.1', '0.9'], ['0.1,0.9', '1,0'])
    """
    if type(value) is not str and type(value) is not bytes:
        return value
    data = (value.encode(errors="replace") if isinstance(value, str) else value).strip()
    if not data.startswith((b"[", b"{", b"(")):
        text = data.decode(errors="replace")
        if "\n" in text or _DECIMAL_COMMA.fullmatch(text):
            return text.split("\n", MAX_CONTAINERS)
        return text.split(",", MAX_CONTAINERS) if text else None
    if too_many_containers(data):
        return ValueError(f"the text has over {MAX_CONTAINERS:,} lists and objects")
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return _loosely_written(data)


def _loosely_written(data: bytes) -> Any:
    """A list of numbers as numpy or PostgreSQL prints it, or JSON with Python's NaN."""
    flat = _BRACKETED.fullmatch(data.decode(errors="replace"))
    if flat and not re.search(r"""['"]|\.\.\.""", flat[1]):
        return flat[1].replace(",", " ").split(maxsplit=MAX_CONTAINERS)
    try:
        return parse_json(data)
    except ValueError as error:
        return error.with_traceback(None)


def as_text(value: Any) -> str:
    """One spelling for a value, whichever format held it. Empty for null and NaN.

    >>> as_text(" eu "), as_text(7.0), as_text("7.0"), as_text("007"), as_text(True)
    ('eu', '7', '7', '007', 'true')
    """
    if isinstance(value, ValueError):
        raise value
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        if value is None or value != value:
            return ""
        if not isinstance(value, int | float | Decimal | UUID | date):
            raise ValueError(f"{show(value)} is not a single value")
        value = 0 if type(value) is float and value == 0 else value  # -0.0
    text = unicodedata.normalize("NFC", check_text(str(value).strip()))
    if text in ("True", "False", "TRUE", "FALSE"):
        return text.lower()
    return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text


_tidy_name = lru_cache(maxsize=1 << 14)(as_text)


def as_name(value: Any) -> str:
    """A model or segment value. ``NA`` is a name like any other."""
    if type(value) is str and len(value) <= MAX_NAME_CHARS:
        return _tidy_name(value)
    name = as_text(value)
    if len(name) > MAX_NAME_CHARS:
        raise ValueError(f"{show(name)} is longer than {MAX_NAME_CHARS} characters")
    return name
