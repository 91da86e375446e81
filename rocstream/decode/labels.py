"""A column of labels as codes, by the rules of `scores.labels`."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocstream.batch import NO_LABEL, UNKNOWN_LABEL
from rocstream.decode.columns import Column, RowErrors, each_distinct, errors_by_row
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.values import check_text
from rocstream.scores.labels import (
    AmbiguousLabelError,
    BinaryLabels,
    ClassLabels,
    MissingLabelError,
    UnknownLabelError,
    spelling,
)


class LabelColumn(NamedTuple):
    """The labels of one batch."""

    values: NDArray[np.int16]
    """As `Batch.label`."""
    errors: RowErrors
    codes: NDArray[Any]
    """Each row's place among the distinct labels."""
    negatives: dict[int, str]
    """The spelling of each distinct label that was read as negative."""


class LabelReader:
    """Reads labels in two steps, so that only a usable event can settle the negative label."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        try:
            self._classes = ClassLabels(fields.classes) if fields.classes else None
            self._binary()
        except ValueError as error:
            raise InputError(str(error)) from None
        self._known = lru_cache(maxsize=1 << 12, typed=True)(self._code)

    def _binary(self, negative: str | None = None) -> BinaryLabels:
        return BinaryLabels(self._fields.pos_label, self._fields.neg_labels, negative)

    def read(self, column: Column) -> LabelColumn:
        """Any label that could be the negative one is read as negative."""
        fields = self._fields
        plain = not (fields.classes or fields.pos_label or fields.neg_labels)
        if plain and (bits := column.bits()) is not None:
            return LabelColumn(bits.astype(np.int16), {}, bits, {0: "0"})
        codes, found, errors = each_distinct(column, self._one, (NO_LABEL, ""))
        values = np.array([value for value, _ in found], np.int16).take(codes)
        negatives = {code: text for code, (value, text) in enumerate(found) if value == 0}
        return LabelColumn(values, errors, codes, negatives)

    def _one(self, value: Any) -> tuple[int, str]:
        if isinstance(value, ValueError):
            raise value
        short = type(value) in (int, bool) or (type(value) is str and len(value) < 100)
        return self._known(value) if short else self._code(value)

    def _code(self, value: Any) -> tuple[int, str]:
        rule = self._classes or self._binary()
        try:
            return rule(check_text(value) if isinstance(value, str) else value), spelling(value)
        except MissingLabelError as error:
            if self._fields.id and isinstance(error, UnknownLabelError):
                return UNKNOWN_LABEL, ""
            if self._fields.expects in ("both", "label"):
                raise
            return NO_LABEL, ""

    def _are_settled(self, negatives: Iterable[str]) -> bool:
        """Whether all are ways to write the label that is assumed to be negative."""
        assumed = self._fields.negative.label
        if not (others := {*negatives} - {assumed}):
            return True
        try:
            self._binary(assumed).take_negatives(others)
        except AmbiguousLabelError:
            return False
        return assumed is not None

    def settle(self, labels: LabelColumn, refused: Collection[int]) -> RowErrors:
        """Keep the first negative label, and give an error to each row with another one.

        The rows that were `refused` for other reasons have no say.
        """
        fields, assumed = self._fields, self._fields.negative
        if fields.classes or fields.neg_labels or self._are_settled(labels.negatives.values()):
            return {}
        codes = np.delete(labels.codes, [*refused]) if refused else labels.codes
        used, firsts = np.unique(codes, return_index=True)
        in_order = [code for code in used[firsts.argsort()].tolist() if code in labels.negatives]
        errors: RowErrors = {}
        with assumed.lock:
            rule = self._binary(assumed.label)
            try:
                if fields.stop_at_third_label:
                    rule.take_negatives(labels.negatives[code] for code in in_order)
            except AmbiguousLabelError as error:
                raise InputError(f"field {fields.label!r}: {error}") from None
            for code in in_order:
                try:
                    rule.take_negatives([labels.negatives[code]])
                except AmbiguousLabelError as error:
                    errors[code] = error.with_traceback(None)
            assumed.label = rule.negative
        return errors_by_row(labels.codes, errors)
