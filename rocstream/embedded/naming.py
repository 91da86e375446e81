"""The model, segments and version that a caller gives, as the columns of a batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocstream.batch import NO_NAME, NO_SEGMENT, VERSION_FIELD, Batch, Names
from rocstream.decode.values import as_name
from rocstream.scores import containers, inputs

# Values of other types may be equal and yet have different names, as True and 1 are.
_CACHED_TYPES = {str, type(None)}
_MAX_CACHED = 100_000


@dataclass(frozen=True, eq=False)
class Naming:
    """The model and the segments of one event. It is hashed by identity, which is quickest."""

    model: str
    segment: str
    by_each: dict[str, str]


def naming_of(model: Any, segment: Any, version: Any, cache: dict[Any, Naming]) -> Naming:
    """The `cache` is keyed by the three arguments, with a mapping as the tuple of its items."""
    fields = tuple(segment.items()) if isinstance(segment, Mapping) else None
    key = model, segment if fields is None else fields, version
    given = [segment] if fields is None else [value for pair in fields for value in pair]
    cached = {*map(type, (model, version, *given))} <= _CACHED_TYPES
    if cached and key in cache:
        return cache[key]
    by_each = {_field_name(field): name_of(value) or NO_SEGMENT for field, value in fields or ()}
    if version is not None:
        by_each[VERSION_FIELD] = name_of(version)
    naming = Naming(name_of(model), name_of(segment) if fields is None else NO_NAME, by_each)
    if cached and len(cache) < _MAX_CACHED:
        cache[key] = naming
    return naming


def with_namings(batch: Batch, namings: Sequence[Naming]) -> Batch:
    """The batch with one of these for each event."""
    places = {naming: place for place, naming in enumerate(dict.fromkeys(namings))}
    codes = np.fromiter(map(places.__getitem__, namings), np.int32, len(namings))

    def column(names: Iterable[str]) -> Names | None:
        found = Names.of([*names])
        return found.take(codes) if any(found.names) else None

    fields = dict.fromkeys(field for naming in places for field in naming.by_each)
    by_each = {field: column(it.by_each.get(field, NO_NAME) for it in places) for field in fields}
    return replace(
        batch,
        model=column(naming.model for naming in places),
        segment=column(naming.segment for naming in places),
        by_each={field: names for field, names in by_each.items() if names},
    )


def with_names(batch: Batch, model: Any, segment: Any, version: Any) -> Batch:
    """Each is a column, one value for all events, or None. `segment` may map fields to those."""
    size, fields = len(batch), segment.items() if isinstance(segment, Mapping) else ()
    by_each = {_field_name(it): _column(values, size, it, NO_SEGMENT) for it, values in fields}
    if version is not None:
        by_each[VERSION_FIELD] = _column(version, size, "version", NO_NAME)
    alone = segment is not None and not isinstance(segment, Mapping)
    return replace(
        batch,
        model=None if model is None else _column(model, size, "model", NO_NAME),
        segment=_column(segment, size, "segment", NO_SEGMENT) if alone else None,
        by_each=by_each,
    )


def name_of(value: object) -> str:
    """As the decoders name a model or segment, so that 1, 1.0 and "1" are one."""
    return as_name(containers.single(value))


def _field_name(field: object) -> str:
    if not (name := name_of(field)):
        raise ValueError("a field of `segment` has no name")
    return name


def _column(values: Any, size: int, what: str, missing: str) -> Names:
    if not containers.is_column(values):
        return Names(np.zeros(size, dtype=np.int32), [name_of(values) or missing])
    codes, distinct = containers.distinct(values, what)
    inputs.check_length(what, len(codes), size)
    return Names.of([name_of(value) or missing for value in distinct]).take(codes)
