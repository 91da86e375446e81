"""A third label, and words for a label that is not known."""

import pickle

import pyarrow as pa
import pytest

from rocstream.decode.errors import InputError
from rocstream.decode.fields import AssumedNegative, Fields
from rocstream.decode.tables import read_table
from tests.decode.decoding import column, decode, plain


def labelled(*labels):
    return [{"label": label, "score": 0.5, "id": 1} for label in labels]


def test_words_for_not_known_are_no_negatives():
    events = labelled("fraud", "pending", "Unknown", "-", "legit")
    found = plain(decode(events, pos_label="fraud"))
    assert (column(found, "label"), {why for _, why in found[1]}) == ([1, 0], {"missing_label"})
    found = plain(decode(events, pos_label="fraud", id="id", expects="score"))
    assert column(found, "label") == [1, -1, -2, -1, 0]


@pytest.mark.parametrize(
    ("labels", "options"),
    [(["fraud", "ok", "review", " OK"], {"pos_label": "fraud"}), ([1, -1, 0, "-1.0"], {})],
)
def test_the_first_other_label_is_the_negative_however_events_arrive(labels, options):
    events = [{"label": labels[2], "score": "bad"}, *labelled(*labels)]
    whole = decode(events, **options)
    assert column(plain(whole), "label") == [1, 0, 0]
    assert whole.rejections[1].row == 3
    assert "--neg-label" in whole.rejections[1].message

    negative, parts = AssumedNegative(), []
    for event in events:
        negative = pickle.loads(pickle.dumps(negative))
        parts.append(decode([event], negative=negative, **options))
    assert plain(*parts) == plain(whole)

    with pytest.raises(InputError, match=rf"'{labels[1]}', '{labels[2]}'.*--neg-label"):
        decode(events, stop_at_third_label=True, **options)


@pytest.mark.parametrize(
    ("negatives", "kept"), [(("*",), [1, 0, 0]), (("ok", "review"), [1, 0, 0]), (("ok",), [1, 0])]
)
def test_named_negatives(negatives, kept):
    events = labelled("fraud", "ok", "review", "pending")
    assert column(plain(decode(events, pos_label="fraud", neg_labels=negatives)), "label") == kept


def test_only_the_categories_in_use_count_and_a_null_is_none_of_them():
    def categories(codes, names):
        return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), names)

    table = pa.table(
        {
            "label": categories([1, None, 2, 3, 1], ["review", "fraud", "ok", None]),
            "score": [0.5] * 5,
            "shop": categories([None, 0, 1, 0, 0], ["a", None]),
        }
    )
    fields = Fields(pos_label="fraud", by=("shop",), stop_at_third_label=True)
    found = plain(*read_table(table, fields))
    assert (column(found, "label"), column(found, "segment")) == ([1, 0, 1], ["(none)"] * 2 + ["a"])
    assert found[1] == [(1, "missing_label"), (3, "missing_label")]
