"""How the page's address names a series."""

from collections.abc import Mapping

from rocstream.snapshot import SeriesKey

_PARTS = ("model", "segment", "class", "field")


def link_to(key: SeriesKey) -> dict[str, str]:
    return {part: name for part, name in zip(_PARTS, key, strict=True) if name is not None}


def linked_key(choice: Mapping[str, str]) -> SeriesKey:
    model, *rest = map(choice.get, _PARTS)
    return SeriesKey(model or "", *rest)
