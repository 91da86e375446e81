"""Reading the values of options from text. Each function raises ValueError with the cause."""

import math

from rocstream.monitor.settings import ANY_MODEL


def switch(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "false", "0", "no"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1", "yes")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number")
    return value


def decimal_mark(text: str) -> str:
    if text not in (".", ","):
        raise ValueError(f"{text!r} is neither . nor ,")
    return text


def threshold(text: str) -> tuple[str, float]:
    """
    >>> threshold("fraud-v2=0.3")
    ('fraud-v2', 0.3)
    """
    model, _, score = text.rpartition("=")
    return model or ANY_MODEL, number(score)


def address(text: str) -> tuple[str, int]:
    """With no host, loopback.

    >>> address("[::1]:9000"), address("9000")
    (('::1', 9000), ('127.0.0.1', 9000))
    """
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ValueError(f"{text!r} is not an address such as 127.0.0.1:18762")
    return host.strip("[]") or "127.0.0.1", int(port)
