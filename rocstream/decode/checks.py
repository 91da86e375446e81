"""From raw columns of any format to a checked batch, with a reason for each event left out."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Floats
from rocstream.batch import (
    NO_LABEL,
    NO_NAME,
    NO_SEGMENT,
    VERSION_FIELD,
    Batch,
    Decoded,
    Names,
    Reason,
    Rejection,
)
from rocstream.decode.columns import Column, ListColumn, RawEvents, each_distinct, fill_in
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.headers import absent_message, paths, wanted
from rocstream.decode.ids import id_digests
from rocstream.decode.timestamps import TimeReader
from rocstream.decode.values import MissingValueError, as_name, check_text, is_missing, show
from rocstream.eventtime.times import future_message
from rocstream.scores import inputs
from rocstream.scores.inputs import MissingLabelError

log = logging.getLogger("rocstream")

# Listing an event's fields means parsing it again, so only a batch's first few do.
_MOST_LISTINGS = 20

Errors = dict[int, ValueError]


class _Faults:
    """The first fault of each event of one batch."""

    def __init__(self, raw: RawEvents, options: dict[str, str]) -> None:
        self.fatal = {rejection.row: rejection for rejection in raw.unreadable}
        self.partial: dict[int, Rejection] = {}
        self._source, self._options, self._listings = raw.source, options, 0

    def add(self, reason: Reason, field: str, errors: Errors, *, fatal: bool = True) -> None:
        faults = self.fatal if fatal else self.partial
        for row, error in errors.items():
            if row not in self.fatal and row not in faults:
                why = "missing_label" if isinstance(error, MissingLabelError) else reason
                faults[row] = Rejection(row, why, self._message(row, field, error))

    def _message(self, row: int, field: str, error: ValueError) -> str:
        missing = isinstance(error, MissingValueError | MissingLabelError)
        if missing and self._source and field in self._options and self._listings < _MOST_LISTINGS:
            self._listings += 1
            if field not in (found := [*paths(self._source(row))]):
                return absent_message(field, self._options[field], found)
        return f"field {field!r}: {error}"


class Checker:
    """Checks events. No result depends on an earlier call, so threads may share one.

    `segment_keys` are the names that stand in ``a=1,b=2``, where they are not `fields.by`.
    """

    def __init__(
        self,
        fields: Fields,
        times: TimeReader | None = None,
        segment_keys: tuple[str, ...] = (),
        each_keys: tuple[str, ...] = (),
    ) -> None:
        if fields.classes and len(fields.scores) not in (1, len(fields.classes)):
            raise InputError("with --classes, give --score once, or once for each class in order")
        self._fields = fields
        self._options = wanted(fields)
        self._times = times or TimeReader(fields.time_format)
        self._segment_keys = segment_keys or fields.by
        self._each_keys = each_keys or fields.by_each
        # How negatives have been written, until two ways are seen or there is no doubt.
        self._negatives = None if fields.classes or fields.pos_label else ""
        self._label_code = (
            inputs.class_labels(fields.classes)
            if fields.classes
            else inputs.binary_labels(fields.pos_label)
        )

    def check(self, raw: RawEvents) -> Decoded:
        fields = self._fields
        if not raw.size:
            return Decoded(self._no_events(), 0)
        faults = _Faults(raw, self._options)

        def column(name: str) -> Column:
            return raw.columns[name] if name in raw.columns else ListColumn([None] * raw.size)

        label, label_errors = self._labels(column(fields.label))
        scores = self._scores(column, label, label_errors, faults)
        faults.add("bad_label", fields.label, label_errors)

        weight = seconds = model = segment = ids = None
        if fields.weight is not None:
            weight = self._weights(fields.weight, column(fields.weight), scores, faults)
        if fields.time in raw.columns:
            seconds = self._seconds(column(fields.time), faults)
        if fields.model in raw.columns:
            model = _names(fields.model, column(fields.model), NO_NAME, faults)
            model = model if any(model.names) else None
        if fields.by:
            parts = [_names(name, column(name), NO_SEGMENT, faults) for name in fields.by]
            segment = parts[0] if len(parts) == 1 else _combine(self._segment_keys, parts)
        if fields.id is not None:
            ids, errors = id_digests(column(fields.id))
            faults.add("bad_id", fields.id, errors)

        by_each = {
            key: _names(name, column(name), NO_SEGMENT, faults)
            for key, name in zip(self._each_keys, fields.by_each, strict=True)
        }
        if fields.version in raw.columns:
            versions = _names(fields.version, column(fields.version), NO_NAME, faults)
            if any(versions.names):
                by_each[VERSION_FIELD] = versions

        rows = np.arange(raw.size)
        batch = Batch(scores, label, seconds, weight, model, segment, ids, rows, by_each=by_each)
        if faults.fatal:
            batch = batch.take(np.delete(np.arange(raw.size), [*faults.fatal]))
        return Decoded(batch, raw.size, sorted((faults.partial | faults.fatal).values()))

    def _no_events(self) -> Batch:
        fields = self._fields
        return Batch(
            np.empty((fields.score_rows, 0)),
            np.empty(0, np.int16),
            segment=Names.of([]) if fields.by else None,
            id=None if fields.id is None else np.empty(0, np.uint64),
            row=np.arange(0),
        )

    def _labels(self, column: Column) -> tuple[NDArray[np.int16], Errors]:
        bits = column.bits() if isinstance(column, ListColumn) else None
        if bits is not None and not (self._fields.classes or self._fields.pos_label):
            if not bits.all():
                self._label(0)  # to note how negatives are written
            return bits.astype(np.int16), {}
        codes, labels, errors = each_distinct(column, self._label, NO_LABEL)
        return np.array(labels, np.int16).take(codes), errors

    def _label(self, value: Any) -> int:
        if type(value) is float:
            value += 0.0  # -0.0 equals 0, so either may stand for both among distinct values.
        if self._negatives is not None and (text := inputs.spelling(value)) in ("0", "-1"):
            self._note_negative(text)
        try:
            return self._label_code(check_text(value) if isinstance(value, str) else value)
        except MissingLabelError:
            if self._fields.expects in ("both", "label"):
                raise
            return NO_LABEL

    def _note_negative(self, text: str) -> None:
        if self._negatives not in ("", text):
            log.warning("labels of 0 and -1 both count as negative; leave an unknown label empty")
        self._negatives = text if self._negatives in ("", text) else None

    def _scores(
        self, column: Callable[[str], Column], label: Any, label_errors: Errors, faults: _Faults
    ) -> Floats:
        fields = self._fields
        if fields.expects == "label":
            return np.full((fields.score_rows, len(label)), math.nan)
        columns = [column(name) for name in fields.scores]
        in_one_field = len(columns) < fields.score_rows
        if in_one_field:
            scores = np.ascontiguousarray(columns[0].members(fields.classes).T)
        else:
            scores = np.array([each.numbers() for each in columns])
        doubtful: Any = ~np.isfinite(scores)
        if not doubtful.any():
            return scores

        if fields.expects == "either":
            only_label = label != NO_LABEL
            only_label[[*label_errors]] = True
            only_label &= doubtful.all(axis=0)
            for each in columns:
                fill_in(only_label, only_label.nonzero()[0], each, is_missing, False)
            doubtful &= ~only_label
        if in_one_field:
            rows, blank = doubtful.any(axis=0).nonzero()[0], [math.nan] * len(scores)
            found = [fill_in(scores.T, rows, columns[0], self._class_scores, blank)]
        else:
            found = [
                fill_in(scores[place], doubtful[place].nonzero()[0], each, _score, math.nan)
                for place, each in enumerate(columns)
            ]
        unscored: Any = np.isnan(scores).all(axis=0)
        for name, errors in zip(fields.scores, found, strict=True):
            lost = {row: e for row, e in errors.items() if fields.classes or unscored[row]}
            faults.add("bad_score", name, lost)
            faults.add("bad_score", name, errors, fatal=False)
        return scores

    def _class_scores(self, value: Any) -> list[float]:
        """The scores in a list, or in an object with the classes for keys."""
        classes = self._fields.classes
        if isinstance(value, dict):
            members = {inputs.spelling(key): member for key, member in value.items()}
            try:
                value = [members[inputs.spelling(name)] for name in classes]
            except KeyError as error:
                raise ValueError(f"{show(value)} has no score for the class {error}") from None
        if is_missing(value):
            raise MissingValueError("the scores are missing")
        if not isinstance(value, list) or len(value) != len(classes):
            raise ValueError(f"{show(value)} is not a list or object of {len(classes)} scores")
        return [inputs.check_score(member) for member in value]

    def _weights(self, name: str, column: Column, scores: Floats, faults: _Faults) -> Floats:
        weight = column.numbers()
        unusable = ~inputs.usable_weights(weight)
        if self._fields.expects in ("label", "either"):
            # The weight of a pair is its prediction's.
            only_label = np.isnan(scores).all(axis=0)
            weight[only_label], unusable[only_label] = 1.0, False
        faults.add("bad_weight", name, fill_in(weight, unusable.nonzero()[0], column, _weight, 0))
        return weight

    def _seconds(self, column: Column, faults: _Faults) -> Floats | None:
        name, max_future_s = self._fields.time, self._fields.max_future_s
        seconds, errors = self._times.read(column)
        faults.add("bad_time", name, errors)
        latest = np.fmax.reduce(seconds)
        if max_future_s is not None and latest > (limit := time.time() + max_future_s):
            rows = (seconds > limit).nonzero()[0].tolist()
            late = {row: ValueError(future_message(seconds[row], max_future_s)) for row in rows}
            faults.add("future_time", name, late)
        return None if math.isnan(latest) else seconds


def _score(value: Any) -> float:
    if isinstance(value, list | dict):
        raise ValueError(
            f"{show(value)} is not one score: pick one with --score FIELD.1 or --score FIELD.KEY, "
            "or name the classes with --classes"
        )
    if is_missing(value):
        raise MissingValueError("the score is " + ("missing" if value is None else show(value)))
    return inputs.check_score(value)


def _weight(value: Any) -> float:
    if is_missing(value):
        raise MissingValueError("the weight is missing")
    return inputs.check_weight(value)


def _names(field: str, column: Column, missing: str, faults: _Faults) -> Names:
    codes, names, errors = each_distinct(column, as_name, NO_NAME)
    faults.add("bad_name", field, errors)
    names = [name or missing for name in names]
    if len({*names}) == len(names):
        return Names(codes, names)
    merged = Names.of(names)
    return Names(merged.codes[codes], merged.names)


def _combine(keys: tuple[str, ...], parts: list[Names]) -> Names:
    """Segments such as ``a=1,b=2``."""
    codes: Any = parts[0].codes
    names = [f"{keys[0]}={name}" for name in parts[0].names]
    for key, part in zip(keys[1:], parts[1:], strict=True):
        width = len(part.names)
        pairs = codes.astype(np.int64) * width + part.codes
        if len(names) * width <= 4 * len(pairs):
            seen = np.bincount(pairs) > 0
            used, codes = seen.nonzero()[0], (seen.cumsum() - 1)[pairs]
        else:
            used, codes = np.unique(pairs, return_inverse=True)
        names = [f"{names[p // width]},{key}={part.names[p % width]}" for p in used.tolist()]
    merged = Names.of(names)
    return Names(merged.codes[codes], merged.names)
