"""Columns of models, versions and segments."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from rocstream.batch import NO_NAME, Names
from rocstream.decode.columns import Column, RowErrors, each_distinct
from rocstream.decode.values import as_name


def read_names(column: Column, missing: str) -> tuple[Names, RowErrors]:
    """A missing value has the name `missing`, and a bad one has `NO_NAME` and an error."""
    codes, names, errors = each_distinct(column, as_name, None)
    return _merged(codes, [NO_NAME if name is None else name or missing for name in names]), errors


def combine(parts: dict[str, Names]) -> Names:
    """Segments such as ``a=1,b=2``. An event with a bad value for any field has none."""
    (key, first), *others = parts.items()
    if not others:
        return first
    codes: Any = first.codes
    names = [_pair(key, value, parts) for value in first.names]
    for key, part in others:
        width, ends = len(part.names), [_pair(key, value, parts) for value in part.names]
        pairs = codes.astype(np.int64) * width + part.codes
        if len(names) * width <= 4 * len(pairs):
            seen = np.bincount(pairs) > 0
            used, codes = seen.nonzero()[0], (seen.cumsum() - 1)[pairs]
        else:
            used, codes = np.unique(pairs, return_inverse=True)
        halves = ((names[pair // width], ends[pair % width]) for pair in used.tolist())
        names = [f"{start},{end}" if start and end else NO_NAME for start, end in halves]
    return _merged(codes.astype(np.int32), names)


def _pair(key: str, value: str, keys: Collection[str]) -> str:
    """A value is quoted where it could be taken for two, or for one that is quoted."""
    if value.startswith('"') or ("=" in value and any(f",{other}=" in value for other in keys)):
        value = json.dumps(value, ensure_ascii=False)
    return value and f"{key}={value}"


def _merged(codes: Any, names: list[str]) -> Names:
    """With one code for each name, where several values are spelled alike."""
    if len({*names}) == len(names):
        return Names(codes, names)
    merged = Names.of(names)
    return Names(merged.codes[codes], merged.names)
