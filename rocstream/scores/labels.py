"""What a label means. The library, the decoders and Spark all go by these rules."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocstream.arrays import Bools
from rocstream.scores.containers import PLAIN_TYPES, column, distinct, is_column, single

MAX_CLASSES = 1000
EVERY_OTHER = "*"
"""The negative label that stands for every label but the positive and the missing ones."""

_BLANK = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"})
_NOT_YET = ("-", "--", "missing", "pending", "tbd", "unlabeled", "unlabelled", "unresolved")
_UNKNOWN = frozenset({"?", "??", "???", "unk", "unknown", "not known", "undefined", "undetermined"})
_MISSING = _UNKNOWN.union(_BLANK, _NOT_YET)
# True is the same label as 1, but -1 is not the same as 0.
_SYNONYMS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(
    ("false", "f", "no", "n"), "0"
)


class MissingLabelError(ValueError):
    """An event has no label, or a word such as "pending". It is never taken for a negative."""


class UnknownLabelError(MissingLabelError):
    """A word such as "unknown" says that the outcome cannot be seen."""


class AmbiguousLabelError(ValueError):
    """There are two labels beside the positive one, and nothing says that both are negative."""


def spelling(value: object) -> str:
    """One spelling for the ways to write a label: case, stray spaces and ``.0`` do not count.

    >>> spelling(" Fraud "), spelling(1.0), spelling("1.0"), spelling(True), spelling(None)
    ('fraud', '1', '1', 'true', 'none')
    """
    value = single(value)
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    whole, point, decimals = text.partition(".")
    if point and not decimals.strip("0") and whole.lstrip("+-").isdigit():
        text = "0" if whole == "-0" else whole
    if text[1:].isdigit():
        text = text.removeprefix("+")
    return unicodedata.normalize("NFC", text.casefold())


def is_blank(value: object) -> bool:
    """Whether a value is null, empty, or a way to write null, such as ``NA``."""
    return spelling(value) in _BLANK


class Labels(ABC):
    """A function from a label to its code, which raises ValueError for a label that has none."""

    def __init__(self) -> None:
        self.known: dict[Any, int] = {}
        """The codes of labels that have been read, for callers that cannot afford a call."""

    def __call__(self, value: object) -> int:
        try:
            return self.known[value]
        except (KeyError, TypeError):
            code = self.read_all([value])[0]
        # A tensor is hashed by its identity, and its content may change.
        by_value = type(value) in PLAIN_TYPES or isinstance(value, float | np.generic | Enum)
        if by_value and len(self.known) < MAX_CLASSES:
            self.known[value] = code
        return code

    @abstractmethod
    def read_all(self, values: Sequence[object]) -> list[int]:
        """The code of each label. If one is refused, nothing is remembered of any."""

    def codes(self, y_true: Any) -> NDArray[np.int16]:
        """The codes of a column of labels."""
        places, values = distinct(y_true, "y_true")
        return np.array(self.read_all(values), dtype=np.int16).take(places)


class BinaryLabels(Labels):
    """Reads a label as 1 or 0.

    Without `pos_label`, a label is a boolean, 0/1 or -1/1, also as text. Without `neg_label`, the
    first other label that is read becomes the negative one, and a further label is refused. So
    read an event's label after its other checks, or a refused event could settle that.

    >>> labels = BinaryLabels("fraud")
    >>> labels("Fraud"), labels("legit"), labels.negative
    (1, 0, 'legit')
    >>> BinaryLabels("fraud", ["legit", "refund"]).codes(["refund", "fraud", "legit"]).tolist()
    [0, 1, 0]
    """

    def __init__(
        self, pos_label: object = None, neg_label: object = None, negative: str | None = None
    ) -> None:
        super().__init__()
        self.pos_label = pos_label
        several: Any = neg_label if is_column(neg_label) else [neg_label]
        self.neg_labels = tuple(spelling(name) for name in several if name is not None)
        self.negative = negative
        """The spelling of the negative label, once one has been read and none is named."""
        self._positive = "1" if pos_label is None else _meaning(spelling(pos_label))
        self._negatives = {*map(_meaning, self.neg_labels)}
        if self._positive in self._negatives:
            raise ValueError(f"the label {self._positive!r} cannot be both positive and negative")

    def read_all(self, values: Sequence[object]) -> list[int]:
        codes, negatives = [], []
        for value in values:
            text = spelling(value)
            codes.append(self._code(value, text))
            negatives += [text] * (not codes[-1])
        self.take_negatives(negatives)
        return codes

    def _code(self, value: object, text: str) -> int:
        meaning = _meaning(text)
        if meaning == self._positive:
            return 1
        if meaning in self._negatives or (self._positive, text) == ("+", "-"):
            return 0
        _check_present(value, text)
        if EVERY_OTHER in self._negatives:
            return 0
        if self.pos_label is None and meaning not in ("0", "-1"):
            raise ValueError(
                f"label {single(value)!r:.60} is not a boolean, 0/1 or -1/1: "
                "name the positive class with pos_label (--pos-label)"
            )
        if self._negatives:
            raise ValueError(
                f"label {single(value)!r:.60} is neither positive nor named by "
                "neg_label (--neg-label)"
            )
        return 0

    def take_negatives(self, spellings: Iterable[str | None]) -> None:
        """Note labels that were read as negative, here or elsewhere. They must all be one."""
        found = {_meaning(text): text for text in (self.negative, *spellings) if text is not None}
        if self._negatives or not found:
            return
        if len(found) > 1:
            listed = ", ".join(f"{text!r:.40}" for text in [*found.values()][:10])
            raise AmbiguousLabelError(
                f"beside the positive label {self._positive!r:.40} there are {listed}"
                f"{' and more' if len(found) > 10 else ''}: if that one is right, name each "
                f"negative one with neg_label (--neg-label), or give {EVERY_OTHER!r} for all"
            )
        self.negative = self.negative or next(iter(found.values()))

    def positives(self, y_true: Any) -> Bools:
        """A new array that is True for each positive label of a column."""
        if self._positive == "1" and not self._negatives:
            y_true = labels = column(y_true, "y_true")
            if labels.dtype.kind in "biuf":
                positive: Bools = labels.copy() if labels.dtype.kind == "b" else labels == 1
                positives = np.count_nonzero(positive)
                if labels.dtype.kind == "b" or np.count_nonzero(labels) == positives:
                    if positives < len(labels) and self.negative != "0":
                        self.take_negatives(["0"])
                    return positive
        return self.codes(y_true).astype(bool)

    def merged(self, other: "BinaryLabels") -> "BinaryLabels":
        """The rule for the events of both. Raises ValueError if the two disagree."""
        pos_label = other.pos_label if self.pos_label is None else self.pos_label
        if None not in (self.pos_label, other.pos_label) and self._positive != other._positive:
            raise ValueError(f"pos_label differs: {self.pos_label!r} and {other.pos_label!r}")
        labels = BinaryLabels(pos_label, [*dict.fromkeys(self.neg_labels + other.neg_labels)])
        alike = (rule for rule in (self, other) if rule._positive == labels._positive)
        labels.take_negatives(rule.negative for rule in alike)
        return labels

    def refuse_classes(self, scores: Mapping[Any, Any]) -> None:
        """Raise ValueError if what should be a score for each model is one for each class."""
        keys = {_meaning(spelling(key)) for key in scores}
        named = self._negatives - {EVERY_OTHER}
        labels = {self._positive, "0", "-1", _meaning(self.negative or "0"), *named}
        if keys <= labels:
            are_classes = len(keys) > 1 or not isinstance(next(iter(scores), ""), str)
        else:
            # Until a negative label is known, only their sum can tell classes from models.
            unsure = self._positive in keys and self.negative is None and not named
            are_classes = unsure and len(keys) > 1 and np.allclose(sum(scores.values()), 1)
        if are_classes:
            raise ValueError(
                f"y_score has a score for each class, {[*scores]!r:.100}, where a mapping names "
                "models: give the positive class's score alone"
            )

    def state(self) -> dict[str, Any]:
        """Plain data, and the arguments that make this rule again."""
        pos_label = single(self.pos_label)
        plain = type(pos_label) in PLAIN_TYPES or isinstance(pos_label, float)
        return {
            "pos_label": pos_label if plain else str(pos_label),
            "neg_label": [*self.neg_labels],
            "negative": self.negative,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pos_label, self.neg_labels, self.negative)


class ClassLabels(Labels):
    """Reads a label as its place among the classes."""

    def __init__(self, classes: Sequence[object]) -> None:
        super().__init__()
        self.classes = list(classes)
        self._places = {spelling(name): place for place, name in enumerate(classes)}
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(f"give 2 to {MAX_CLASSES} classes, not {len(classes)}")
        if len(self._places) < len(classes):
            raise ValueError(
                f"classes must differ by more than case or spaces: {self.classes!r:.200}"
            )
        self._last_answer: tuple[list[object] | None, list[int | None]] = None, []
        meanings = {_meaning(text): place for text, place in self._places.items()}
        # Among classes such as T, N and Y, no letter stands for a truth value.
        self._meanings = meanings if meanings.keys() == {"0", "1"} and len(classes) == 2 else {}

    def read_all(self, values: Sequence[object]) -> list[int]:
        return [*map(self._code, values)]

    def _code(self, value: object) -> int:
        text = spelling(value)
        if (place := self._place(text)) is not None:
            return place
        _check_present(value, text)
        raise ValueError(
            f"label {single(value)!r:.60} is not among the classes {self.classes!r:.200}"
        )

    def _place(self, text: str) -> int | None:
        return self._places.get(text, self._meanings.get(_meaning(text)))

    def among(self, names: Sequence[object]) -> list[int | None]:
        """For each class, the place of the column or key that is named after it, if one is.

        A name is the class itself, or else ends in it after a mark, as ``p_cat`` does.

        >>> ClassLabels(["cat", "dog", "fox"]).among(["p_dog", "id", "Cat"])
        [2, 0, None]
        """
        last = self._last_answer  # row after row has the same names
        if last[0] != [*names]:
            self._last_answer = last = [*names], self._among([*map(spelling, names)])
        return last[1]

    def _among(self, texts: list[str]) -> list[int | None]:
        found = {self._place(text): at for at, text in enumerate(texts)}
        if len(found.keys() - {None}) < len(self.classes):
            endings: dict[int | None, list[int]] = {}
            for at, text in enumerate(texts):
                tails = (self._place(text[mark.end() :]) for mark in re.finditer(r"^|[\W_]", text))
                endings.setdefault(next((p for p in tails if p is not None), None), []).append(at)
            found = {place: ats[0] for place, ats in endings.items() if len(ats) == 1} | found
        return [found.get(place) for place in range(len(self.classes))]


def _meaning(text: str) -> str:
    return _SYNONYMS.get(text, text)


def _check_present(value: object, text: str) -> None:
    if text in _MISSING:
        error = UnknownLabelError if text in _UNKNOWN else MissingLabelError
        said = "" if text in _BLANK else f": it is {text!r}"
        raise error(f"the label is missing{said}")
    if isinstance(single(value), list | tuple | dict | np.ndarray):
        raise ValueError(f"label {value!r:.60} is not a single value")
