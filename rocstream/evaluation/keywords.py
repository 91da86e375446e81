"""The options of ``rocstream report`` as keyword arguments."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rocstream.commands.options import OPTIONS, REPEATABLE, Settings
from rocstream.errors import UserError
from rocstream.scores.containers import single
from rocstream.scores.labels import AmbiguousLabelError
from rocstream.scores.thresholds import Goal
from rocstream.windows.window_set import Window

_KEYWORDS = {name for name, option in OPTIONS.items() if "report" in option.commands}
_KEYWORDS -= {"json", "html"}
_FLAG = re.compile(r"(\w+ \()?--([a-z][a-z-]*)(?(1)\))( (?=['%]))?")


def settings_of(file: tuple[str, ...] = (), **keywords: Any) -> Settings:
    """Each value is read as the command reads its text. None leaves an option at its default."""
    chosen: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in _KEYWORDS:
            raise TypeError(f"evaluate() got an unexpected keyword argument {name!r}")
        if value is None or (name == "score" and isinstance(value, str) and value == "score"):
            continue
        try:
            if isinstance(value, Goal):
                chosen[name] = value
            elif name in REPEATABLE:
                chosen[name] = tuple(OPTIONS[name].parse(_text(part)) for part in _parts(value))
            else:
                chosen[name] = OPTIONS[name].parse(_text(value))
        except ValueError as error:
            raise UserError(f"{name}: {error}") from None
    settings = Settings(file, **chosen)
    try:
        settings.monitor()
    except ValueError as error:
        raise UserError(str(error)) from None
    return settings


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return [f"{name}={_text(part)}" for name, part in value.items()]
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _text(value: Any) -> str:
    return Window.parse(value).name if isinstance(value, timedelta) else str(single(value))


def with_keywords(message: str) -> str:
    """Messages name the commands' options, which here are keyword arguments.

    >>> with_keywords("give --time-format '%Y%m%d', or set it with --time")
    "give time_format='%Y%m%d', or set it with time="
    """

    def keyword(found: re.Match[str]) -> str:
        name = found[2].replace("-", "_")
        if name not in _KEYWORDS:
            return found[0]
        return f"{name}=" if found[1] in (None, f"{name} (") else f"{found[1]}{name}=)"

    return _FLAG.sub(keyword, message)


@contextmanager
def keywords_in_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, AmbiguousLabelError) as error:
        raise ValueError(with_keywords(str(error))) from None
