"""Labels, scores and names mean the same in every container."""

import enum
import pickle
from collections import namedtuple
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pytest import approx

from rocstream import (
    MulticlassHistogram,
    ScoreHistogram,
    SlidingWindow,
    TimeWindow,
    compare,
    rolling_roc_auc,
)
from rocstream.scores.containers import distinct, single, widen
from rocstream.scores.labels import (
    AmbiguousLabelError,
    BinaryLabels,
    ClassLabels,
    MissingLabelError,
    UnknownLabelError,
)
from rocstream.windows.window_set import Window

pytestmark = pytest.mark.filterwarnings("ignore:Warning. converting a masked element")

LABELS = [1, 0, 1, 0, 0, 1, 0, 0]
SCORES = [0.9, 0.2, 0.7, 0.75, 0.1, 0.4, 0.3, 0.55]


class Tensor:
    """Behaves as torch's does: hashed by identity, and shy of numpy while it needs gradients."""

    def __init__(self, values, requires_grad=False):
        self._values, self.requires_grad = np.asarray(values), requires_grad
        self.ndim, self.shape = self._values.ndim, self._values.shape

    def detach(self):
        return Tensor(self._values)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("this tensor requires grad")
        return self._values

    def __len__(self):
        return len(self._values)

    def __getitem__(self, at):
        return Tensor(self._values[at], self.requires_grad)

    def __eq__(self, other):
        return Tensor(self._values == other)

    def __bool__(self):
        return bool(self._values)

    __hash__ = object.__hash__


def masked(values):
    return np.ma.array(
        [values[0] if value is None else value for value in values],
        mask=[value is None for value in values],
    )


def null_entry(values):
    return pa.array(values).dictionary_encode(null_encoding="encode")


CONTAINERS = {
    "list": list,
    "objects": lambda values: np.array(values, dtype=object),
    "masked": masked,
    "list of masked": lambda values: [*masked(values)],
    "arrow": pa.array,
    "arrow scalars": lambda values: [*pa.array(values)],
    "chunked": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "chunked dictionary": lambda values: pa.chunked_array([values]).dictionary_encode(),
    "null in the dictionary": lambda values: pa.chunked_array([null_entry(values)]),
    "table": lambda values: pa.table({"only": pa.chunked_array([values]).dictionary_encode()}),
    "runs": lambda values: pc.run_end_encode(pa.array(values)),
    "pandas": pd.Series,
    "categorical": pd.Categorical,
    "categorical series": lambda values: pd.Series(values, dtype="category"),
    "nullable": lambda values: pd.Series(pd.array(values)),
    "pandas on arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "pandas on a dictionary": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode())
    ),
    "polars": pl.Series,
    "polars categorical": lambda values: pl.Series(values).cast(str).cast(pl.Categorical),
}


@pytest.fixture(params=CONTAINERS)
def held(request):
    return CONTAINERS[request.param]


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("no", "yes")])
def test_no_container_hides_a_missing_label(held, names):
    histogram = ScoreHistogram()
    labels = [names[label] for label in LABELS]
    with pytest.raises(MissingLabelError):
        histogram.update_many(held([*labels, None]), [*SCORES, 0.5])
    with pytest.raises(MissingLabelError):
        ClassLabels(names).codes(held([*labels, None]))
    histogram.update_many(held(labels), held(SCORES))
    assert (histogram.events, histogram.roc_auc()) == (8, approx(0.8))


def test_no_container_hides_a_missing_score_or_weight(held):
    with pytest.raises(ValueError, match="score"):
        ScoreHistogram().update_many([0, 1, 1], held([0.5, 0.25, None]))
    with pytest.raises(ValueError, match="weight"):
        ScoreHistogram().update_many([0, 1, 1], [0.1, 0.2, 0.3], held([2, 1, None]))


def test_no_container_hides_a_missing_name(held):
    codes, names = distinct(held(["eu", None, "nan", "eu"]), "segment")
    assert [names[code] for code in codes] == ["eu", None, "nan", "eu"]


@pytest.mark.parametrize("missing", [np.ma.masked, pd.NA, pd.NaT, pa.scalar(None), np.nan])
def test_a_single_missing_value_is_refused(missing):
    assert single(missing) is None
    for event in (missing, 0.5), (1, missing), (1, 0.5, missing):
        with pytest.raises(ValueError, match=r"missing|number|weight nan"):
            ScoreHistogram().update(*event)


@pytest.mark.parametrize("pos_label", [None, 1, Tensor(1)])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("hold", [np.array, Tensor, lambda values: Tensor(values * 1.0, True)])
def test_arrays_and_tensors_of_one_element(hold, shape, pos_label):
    labels, scores = (hold(np.reshape(values, shape)) for values in (LABELS, SCORES))
    histogram = ScoreHistogram(pos_label=pos_label)
    for at in range(8):
        histogram.update(labels[at], scores[at], hold(np.ones(1)))
    histogram.update_many(labels, scores)
    histogram.update_many([labels[at] for at in range(8)], [scores[at] for at in range(8)])
    assert (histogram.positives, histogram.roc_auc()) == (9, approx(0.8))
    with pytest.raises(ValueError, match="not a single value"):
        histogram.update(labels, 0.5)


def test_a_reused_tensor_is_read_afresh():
    buffer, histogram = np.zeros(1), ScoreHistogram()
    tensor = Tensor(buffer)
    for buffer[0], score in zip(LABELS, SCORES, strict=True):
        histogram.update(tensor, score)
    assert histogram.roc_auc() == approx(0.8)


@pytest.mark.parametrize("word", ["pending", "Unknown", "?", "-", "TBD"])
def test_words_for_not_known_are_missing_unless_they_are_named(word):
    for rule in BinaryLabels("fraud"), BinaryLabels("fraud", "*"), ClassLabels(["a", "b"]):
        with pytest.raises(MissingLabelError) as error:
            rule(word)
        assert (error.type is UnknownLabelError) == (word in ("Unknown", "?"))
    assert (BinaryLabels(word)(word), BinaryLabels("fraud", word)(word)) == (1, 0)
    assert ClassLabels(["a", word])(word) == 1


def test_a_minus_is_the_negative_of_a_plus():
    assert BinaryLabels("+").codes(["-", "+"]).tolist() == [0, 1]


@pytest.mark.parametrize("make", [ScoreHistogram, lambda **labels: SlidingWindow(9, **labels)])
@pytest.mark.parametrize(
    ("pos_label", "labels"), [("fraud", ["fraud", "legit", "review"]), (None, [1, 0, -1])]
)
def test_a_third_label_needs_naming(make, pos_label, labels):
    scores = make(pos_label=pos_label)
    with pytest.raises(AmbiguousLabelError, match=f"(?=.*'{labels[1]}')(?=.*'{labels[2]}').*neg_"):
        scores.update_many(labels, [0.9, 0.1, 0.5])
    for refused in (labels[2], np.nan), (labels[2], 0.5, -1):  # these must not settle the matter
        with pytest.raises(ValueError, match=r"score|weight"):
            scores.update(*refused)
    with pytest.raises(ValueError, match="rows"):
        scores.update_many([labels[2]], [0.1, 0.2])
    scores.update_many(np.array(labels[:2]), [0.9, 0.1])
    for same in scores, pickle.loads(pickle.dumps(scores)):
        with pytest.raises(AmbiguousLabelError):
            same.update(labels[2], 0.5)
    for neg_label in "*", labels[1:]:
        named = pickle.loads(pickle.dumps(make(pos_label=pos_label, neg_label=neg_label)))
        named.update_many(labels, [0.9, 0.1, 0.95])
        assert named.roc_auc() == 0.5
    with pytest.raises(ValueError, match="neither positive nor named"):
        make(pos_label=pos_label, neg_label=labels[1]).update(labels[2], 0.5)


def test_functions_take_a_negative_label_too():
    labels, scores = [1, 0, -1], [0.9, 0.1, 0.95]
    with pytest.raises(AmbiguousLabelError):
        rolling_roc_auc(labels, scores)
    assert compare(labels, scores, scores, neg_label="*").roc_auc_a == 0.5


def test_merging_does_not_hide_a_third_label():
    parts = [ScoreHistogram(pos_label="fraud") for _ in range(3)]
    for part, label in zip(parts, ["legit", "Legit", "review"], strict=True):
        part.update(label, 0.5)
    assert sum(parts[:2]).events == 2
    with pytest.raises(AmbiguousLabelError):
        sum(parts)


def test_an_enum_is_its_value():
    outcome = enum.Enum("Outcome", {"BAD": "fraud", "GOOD": "legit"})
    for pos_label in outcome.BAD, "fraud":
        assert BinaryLabels(pos_label).codes([*outcome, "fraud"]).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("pos_label", "scores", "classes"),
    [
        (None, {False: 0.1, True: 0.9}, True),
        (None, {False: 1.0}, True),
        (None, {"0": 3.0, "1": 2.0}, True),
        ("fraud", {"fraud": 0.9, "legit": 0.1}, True),
        ("fraud", {"fraud": 0.9, "challenger": 0.8}, False),
        (None, {"a": 0.9, "b": 0.1}, False),
        (None, {1: 0.9, 2: 0.8}, False),
    ],
)
def test_classes_are_not_taken_for_models(pos_label, scores, classes):
    if classes:
        with pytest.raises(ValueError, match="for each class"):
            BinaryLabels(pos_label).refuse_classes(scores)
    else:
        assert BinaryLabels(pos_label).refuse_classes(scores) is None


ANIMALS = {"fox": [0.1, 0.1, 0.6], "Cat": [0.7, 0.4, 0.2], "dog ": [0.2, 0.5, 0.2]}
Animals = namedtuple("Animals", "fox cat dog")


@pytest.mark.parametrize(
    "scores",
    [
        ANIMALS,
        pd.DataFrame(ANIMALS).assign(id=["a", "b", "c"]),
        pd.DataFrame(ANIMALS).add_prefix("p_"),
        pl.DataFrame(ANIMALS),
        pl.DataFrame(ANIMALS).to_struct(),
        pa.table(ANIMALS),
        pa.table(ANIMALS).to_struct_array(),
        pd.DataFrame(ANIMALS).to_records(index=False),
        [row for _, row in pd.DataFrame(ANIMALS).iterrows()],
        pd.Series(pd.DataFrame(ANIMALS).to_dict("records")),
        [*map(Animals, *ANIMALS.values())],
        pd.DataFrame(np.transpose([*ANIMALS.values()])[:, [1, 2, 0]]),
        Tensor(np.transpose([*ANIMALS.values()])[:, [1, 2, 0]], requires_grad=True),
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_class_scores_go_by_their_names(scores):
    histogram = MulticlassHistogram(["cat", "dog", "fox"])
    histogram.update_many(["cat", "dog", "fox"], scores)
    if isinstance(scores, list | np.ndarray | Tensor):
        for at, label in enumerate(["cat", "dog", "fox"]):
            histogram.update(label, scores[at])
    assert histogram.roc_auc() == histogram["Dog"].roc_auc() == 1


def test_names_that_match_only_some_classes_are_refused():
    with pytest.raises(ValueError, match="no score for the class 'wolf'"):
        MulticlassHistogram(["cat", "dog", "wolf"]).update_many(["cat"] * 3, pd.DataFrame(ANIMALS))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("threshold", [0.7, 0.9, 0.013, -2.3, 61.3])
def test_the_width_of_a_score_does_not_decide_a_threshold(dtype, threshold):
    scores, histogram = np.array([threshold], dtype), ScoreHistogram()
    objects = np.array([None])
    objects[0] = scores[0]
    for column in (
        scores,
        [*scores],
        objects,
        pa.array(scores),
        pd.Series(scores),
        pl.Series(scores),
    ):
        histogram.update_many([1], column)
    histogram.update(1, scores[0])
    histogram.update(1, pa.array(scores)[0])
    assert histogram.bins().score.tolist() == [threshold]
    assert histogram.at_threshold(threshold).tp == histogram.at_threshold(scores[0]).tp == 8


def test_widening_keeps_order_and_ties():
    bits = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32)
    scores = np.unique(np.concatenate([bits, bits + 1]).view(np.float32))
    scores = scores[np.isfinite(scores)]
    wide = widen(scores)
    assert (np.diff(wide) > 0).all() and (wide.astype(np.float32) == scores).all()
    assert wide.tolist() == [*map(single, scores)]


def test_a_float32_score_serves_as_a_threshold():
    scores, histogram = np.random.default_rng(0).random(200, np.float32), ScoreHistogram()
    histogram.update_many(np.ones(200), scores)
    for score in scores:
        assert histogram.at_threshold(float(score)).tp == (scores >= score).sum()


def test_a_window_keeps_its_fraction_of_a_second():
    assert Window.parse(timedelta(seconds=1.5)) == Window("1.5s", span_s=1.5)
    assert Window.parse(timedelta(days=28)).name == "2419200s"


@pytest.mark.parametrize(
    ("y_true", "y_score", "complaint"),
    [
        ([0, 1], [0.5, None], "nan at row 1"),
        ([0, 1], [0.5, 10**400], "must hold numbers"),
        ([0, 1], [0.5, np.complex128(1j)], "must hold numbers"),
        ([0, 1], [0.5, np.ma.masked], "nan at row 1"),
        ([0, 257], [0.5, 0.6], "label 257"),
        ([0, 0.5], [0.5, 0.6], "label 0.5"),
        ([0, None], [0.5, 0.6], "missing"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*masked element")
def test_a_list_that_only_begins_plainly_is_checked_to_its_end(y_true, y_score, complaint):
    with pytest.raises(ValueError, match=complaint):
        ScoreHistogram().update_many(y_true * 200, y_score * 200)


@pytest.mark.parametrize("kind", [ScoreHistogram, lambda: TimeWindow("1h")])
def test_a_gathered_batch_does_not_change_with_the_callers_arrays(kind):
    scores, y_true = kind(), np.arange(600) % 2 == 1
    y_score, weight = y_true + 0.0, np.full(600, 2.0)
    for _ in range(2):
        scores.update_many(y_true, y_score, weight)
    y_true[:], y_score[:], weight[:] = True, 0, 5
    assert (scores.events, scores.roc_auc(), scores.at_threshold(1).tp) == (1200, 1, 1200)
