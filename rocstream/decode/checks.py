"""From raw columns of any format to a checked batch, with a reason for each event left out."""

import math
import time
from typing import Any

import numpy as np

from rocstream.arrays import Bools, Floats, Keys
from rocstream.batch import NO_LABEL, NO_NAME, NO_SEGMENT, VERSION_FIELD, Batch, Decoded, Names
from rocstream.decode.columns import Column, RawEvents, RepeatedColumn, RowErrors, fill_in
from rocstream.decode.errors import InputError
from rocstream.decode.faults import Faults
from rocstream.decode.fields import Fields
from rocstream.decode.ids import id_digests
from rocstream.decode.labels import LabelColumn, LabelReader
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.names import combine, read_names
from rocstream.decode.paths import check_stars, has_rows
from rocstream.decode.timestamps import TimeReader
from rocstream.decode.values import MissingValueError, as_number, is_missing, opened, show
from rocstream.decode.zones import LocalZone
from rocstream.eventtime.times import future_message
from rocstream.scores import inputs
from rocstream.scores.containers import widen
from rocstream.scores.labels import ClassLabels

_BEYOND_FLOAT32 = (1 << 29) - 1
_FOR_ITS_MODEL = "for its model"


class Checker:
    """Checks events. Threads may share one."""

    def __init__(self, fields: Fields, times: TimeReader | None = None) -> None:
        if fields.classes and len(fields.scores) not in (1, len(fields.classes)):
            raise InputError("with --classes, give --score once, or once for each class in order")
        check_stars(fields)
        self._fields = fields
        self._times = times or TimeReader(fields.time_format, zone=LocalZone(fields.time_zone))
        self._labels = LabelReader(fields)
        self._classes = ClassLabels(fields.classes) if fields.classes else None

    def check(self, raw: RawEvents) -> Decoded:
        fields = self._fields
        if not raw.size:
            return Decoded(self._no_events(), 0)
        faults = Faults(raw, fields)
        labels = self._labels.read(_column(raw, fields.label))
        scores = self._scores(raw, labels, faults)
        faults.add("bad_label", fields.label, labels.errors)

        weight = model = segment = ids = None
        if fields.weight:
            weight = self._weights(fields.weight, _column(raw, fields.weight), scores, faults)
        seconds = self._seconds(raw, scores, faults)
        if fields.model in raw.columns:
            model, errors = read_names(raw.columns[fields.model], NO_NAME)
            faults.add("bad_name", fields.model, errors)
            model = model if any(model.names) else None
        if fields.by:
            segment = combine({name: _segments(raw, name, faults) for name in fields.by})
        by_each = {name: _segments(raw, name, faults) for name in fields.by_each}
        if fields.version in raw.columns:
            versions = _segments(raw, fields.version, faults, missing=NO_NAME)
            by_each |= {VERSION_FIELD: versions} if any(versions.names) else {}
        if fields.id is not None:
            ids = self._ids(fields.id, raw, scores, labels, faults)
        faults.add("bad_label", fields.label, self._labels.settle(labels, faults.fatal))

        rows = np.arange(raw.size)
        columns = scores, labels.values, seconds, weight, model, segment, ids, rows
        batch = Batch(*columns, by_each=by_each)
        if faults.fatal:
            batch = batch.take(np.delete(rows, [*faults.fatal]))
        return Decoded(batch, raw.size, faults.rejections())

    def _no_events(self) -> Batch:
        fields = self._fields
        return Batch(
            np.empty((fields.score_rows, 0)),
            np.empty(0, np.int16),
            segment=Names.of([]) if fields.by else None,
            id=None if fields.id is None else np.empty(0, np.uint64),
            row=np.arange(0),
        )

    def _scores(self, raw: RawEvents, labels: LabelColumn, faults: Faults) -> Floats:
        fields = self._fields
        if fields.expects == "label":
            return np.full((fields.score_rows, raw.size), math.nan)
        columns = [_column(raw, name) for name in fields.scores]
        if len(columns) < fields.score_rows:
            scores = np.ascontiguousarray(columns[0].members(fields.classes).T)
        else:
            numbers = [column.numbers() for column in columns]
            scores = numbers[0][np.newaxis] if len(numbers) == 1 else np.array(numbers)
        if np.count_nonzero(finite := np.isfinite(scores)) < scores.size:
            self._doubtful_scores(scores, ~finite, columns, labels, faults)
        return _as_meant(scores)

    def _doubtful_scores(
        self,
        scores: Floats,
        doubtful: Any,
        columns: list[Column],
        labels: LabelColumn,
        faults: Faults,
    ) -> None:
        """Read by the full rule, in place, the scores that were not plainly numbers."""
        fields = self._fields
        if fields.expects == "either":
            only_label = labels.values != NO_LABEL
            only_label[[*labels.errors]] = True
            only_label &= doubtful.all(axis=0)
            for column in columns:
                fill_in(only_label, only_label.nonzero()[0], column, is_missing, False)
            doubtful &= ~only_label
        if len(columns) < len(scores):
            rows, blank = doubtful.any(axis=0).nonzero()[0], [math.nan] * len(scores)
            found = [fill_in(scores.T, rows, columns[0], self._class_scores, blank)]
        else:
            found = [
                fill_in(scores[place], doubtful[place].nonzero()[0], column, _score, math.nan)
                for place, column in enumerate(columns)
            ]
        lost = _unscored(scores) | bool(fields.classes)
        # A model that did not score an event is no fault, so a bad score is named before it.
        bad = [
            {r: e for r, e in each.items() if type(e) is not MissingValueError} for each in found
        ]
        for name, errors in [*zip(fields.scores * 2, bad + found, strict=True)]:
            faults.add("bad_score", name, {row: e for row, e in errors.items() if lost[row]})
        for name, errors in zip(fields.scores, bad, strict=True):
            faults.add("bad_score", name, errors, kept="for its other scores")

    def _class_scores(self, value: Any) -> list[float]:
        """The scores in a list, or in an object with the classes for keys."""
        assert self._classes
        classes = self._fields.classes
        if is_missing(value):
            raise MissingValueError("the scores are missing")
        if isinstance(members := opened(value), dict):
            places, values = self._classes.among([*members]), [*members.values()]
            if None in places:
                lacking = classes[places.index(None)]
                raise ValueError(f"{show(value)} has no score for the class {lacking!r}")
            members = [values[place or 0] for place in places]
        if isinstance(members, ValueError):
            raise members
        if not isinstance(members, list) or len(members) != len(classes):
            raise ValueError(f"{show(value)} is not a list or object of {len(classes)} scores")
        return [*map(_score, members)]

    def _weights(self, name: str, column: Column, scores: Floats, faults: Faults) -> Floats:
        weight = column.numbers()
        unusable = ~inputs.usable_weights(weight)
        if self._fields.expects in ("label", "either"):
            # The weight of a pair is its prediction's.
            only_label = _unscored(scores)
            weight[only_label], unusable[only_label] = 1.0, False
        faults.add("bad_weight", name, fill_in(weight, unusable.nonzero()[0], column, _weight, 0))
        return weight

    def _sides(self, name: str, in_label: str | None, scores: Floats) -> dict[str, Bools | None]:
        """The fields that hold an id or a time, each with its events, or with None for all."""
        if self._fields.expects != "either" or in_label in (None, name):
            return {name: None}
        only_label = _unscored(scores)
        return {name: ~only_label, in_label or "": only_label}

    def _seconds(self, raw: RawEvents, scores: Floats, faults: Faults) -> Floats | None:
        fields, seconds = self._fields, None
        for name, side in self._sides(fields.time, fields.label_time, scores).items():
            if name not in raw.columns:
                continue
            found, errors = self._times.read(raw.columns[name])
            faults.add("bad_time", name, _within(errors, side))
            if side is not None:
                found[~side] = math.nan
            latest, most_s = np.fmax.reduce(found), fields.max_future_s
            if most_s is not None and latest > (limit := time.time() + most_s):
                rows = (found > limit).nonzero()[0].tolist()
                ahead = {row: ValueError(future_message(found[row], most_s)) for row in rows}
                faults.add("future_time", name, ahead)
            if not math.isnan(latest):
                seconds = found if seconds is None else np.fmax(seconds, found)
        return seconds

    def _ids(
        self, field: str, raw: RawEvents, scores: Floats, labels: LabelColumn, faults: Faults
    ) -> Keys:
        ids = np.zeros(raw.size, np.uint64)
        for name, side in self._sides(field, self._fields.label_id, scores).items():
            found, errors = id_digests(
                _column(raw, name), None if has_rows(name) else raw.positions
            )
            if errors := _within(errors, side):
                # An event with a score and a label joins nothing, so any id will do that is new.
                whole = ~_unscored(scores) & (labels.values >= 0)
                found[[*errors]] = np.random.default_rng().integers(2**63, size=len(errors))
                faults.add("bad_id", name, _within(errors, ~whole))
                faults.add("bad_id", name, errors, kept=_FOR_ITS_MODEL)
            ids = found if side is None else np.where(side, found, ids)
        return ids


def _column(raw: RawEvents, name: str) -> Column:
    if name in raw.columns:
        return raw.columns[name]
    return RepeatedColumn(ListColumn([None]), np.broadcast_to(np.int64(0), raw.size))


def _within(errors: RowErrors, rows: Bools | None) -> RowErrors:
    return errors if rows is None else {row: error for row, error in errors.items() if rows[row]}


def _unscored(scores: Floats) -> Any:
    return np.isnan(scores).all(axis=0)


def _segments(raw: RawEvents, name: str, faults: Faults, missing: str = NO_SEGMENT) -> Names:
    names, errors = read_names(_column(raw, name), missing)
    faults.add("bad_name", name, errors, kept=_FOR_ITS_MODEL)
    return names


def _as_meant(scores: Floats) -> Floats:
    """Scores that were once float32 as the decimals that they stand for: 0.699999988 is 0.7.

    Avro, Protobuf and JSON do not tell the width, so the value must. Large ones may be counts.
    """
    extra_bits = scores.view(np.int64) & _BEYOND_FLOAT32
    if np.count_nonzero(extra_bits) == scores.size:
        return scores
    sizes = np.abs(scores)
    narrow = (extra_bits == 0) & (sizes < 2**24) & ((sizes > 2**-126) | (sizes == 0))
    if narrow.all():
        return widen(scores.astype(np.float32))
    scores[narrow] = widen(scores[narrow].astype(np.float32))
    return scores


def _score(value: Any) -> float:
    if isinstance(value, ValueError):
        raise value
    if isinstance(value, list | dict):
        raise ValueError(f"{show(value)} is not one score")
    if is_missing(value):
        raise MissingValueError("the score is " + ("missing" if value is None else show(value)))
    number = as_number(value)
    return inputs.check_score(value if math.isnan(number) else number)


def _weight(value: Any) -> float:
    if is_missing(value):
        raise MissingValueError("the weight is missing")
    number = as_number(value)
    return inputs.check_weight(value if math.isnan(number) else number)
