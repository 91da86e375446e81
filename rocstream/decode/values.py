"""Rules for single values that only the decoders need: what is missing, and what is a name."""

import re
import reprlib
import unicodedata
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from rocstream.decode.errors import MAX_NAME_CHARS
from rocstream.scores.inputs import MissingLabelError, binary_labels

_ANY_LABEL = binary_labels(pos_label=1)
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


def is_missing(value: Any) -> bool:
    """Whether a value is null, empty or a word such as ``NA``, as for labels."""
    if value is None or isinstance(value, list | dict):
        return value is None
    try:
        _ANY_LABEL(value)
    except ValueError as error:
        return isinstance(error, MissingLabelError)
    return False


def check_text(text: str) -> str:
    if not text.isascii() and _DAMAGED.search(text):
        raise ValueError(f"{show(text)} is not valid UTF-8")
    return text


def as_text(value: Any) -> str:
    """One spelling for a value, whichever format held it. Empty for null and NaN.

    >>> as_text(" eu "), as_text(7.0), as_text("7.0"), as_text("007"), as_text(True)
    ('eu', '7', '7', '007', 'true')
    """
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
