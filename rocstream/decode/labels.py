"""A column of labels as codes, by the rules of `scores.labels`."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.batch import NO_LABEL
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

UNKNOWN_LABEL = -2


class LabelColumn:
    """The labels of one batch."""

    def __init__(
        self, codes: NDArray[Any], found: list[tuple[int, str]], errors: RowErrors
    ) -> None:
        self.values: NDArray[np.int16] = np.array([c for c, _ in found], np.int16).take(codes)
        """As `Batch.label`."""
        self.errors = errors
        self.codes = codes
        self.negatives = {at: text for at, (code, text) in enumerate(found) if code == 0}
        """How each of the `codes` that was read as negative is spelled."""
        self.distinct = len(found)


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
            return LabelColumn(bits, [(0, "0"), (1, "1")], {})
        return LabelColumn(*each_distinct(column, self._one, (NO_LABEL, "")))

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

    def settle(self, labels: LabelColumn, refused: Collection[int]) -> RowErrors:
        """Keep the first negative label, and give an error to each row with another one.

        The rows that were `refused` for other reasons have no say.
        """
        fields, assumed = self._fields, self._fields.negative
        if fields.classes or fields.neg_labels or {*labels.negatives.values()} <= {assumed.label}:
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
        return errors_by_row(labels.codes, errors, labels.distinct)
