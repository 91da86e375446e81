"""Random names into random events, beside a plain reading of the rules for one event."""

import json
import random

import pyarrow as pa
import pytest

from rocstream.decode.advice import advice
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.decode.tables import read_table
from tests.decode.decoding import column, decode, plain, texts

KEYS = ["a", "b", "0", "1", "*"]
ODD_KEYS = [*KEYS, "data", "shape", "encoding", "name", "values", "a.b", "", "²", "score", "label"]
ODD = [None, True, 0, 2, -1, 0.5, 1e300, 10**400, "", "a", "BASE64", "MC41", "[1,", "{", "0.5,1"]
ODD += ["1\n2", "50%", "(1 2)", "\ud800", "²", [2, 1], [0], [1, 1, 1], {}]


def shaped_like(rng, keys):
    """A value that mostly has what a name asks for."""
    if rng.random() < 0.1:
        return None
    if not keys:
        return rng.random()
    if keys[0] in "ab":
        return {keys[0]: shaped_like(rng, keys[1:]), "other": 1}
    return [shaped_like(rng, keys[1:]) for _ in range(rng.randrange(4))]


def reach(value, keys):
    """The values of one event, or None if it lacks a list whose entries are wanted."""
    if not keys:
        return [value]
    if value is None:
        return None if "*" in keys else [None]
    if keys[0] == "*":
        return [found for entry in value for found in reach(entry, keys[1:]) or []]
    members = value if isinstance(value, dict) else {str(at): v for at, v in enumerate(value)}
    return reach(members.get(keys[0]), keys[1:])


@pytest.mark.parametrize("seed", range(60))
def test_every_format_follows_a_name_by_the_rules(seed):
    rng = random.Random(seed)
    keys = rng.choices(KEYS, k=rng.randrange(1, 5))
    values = [shaped_like(rng, keys) for _ in range(60)]
    reached = [reach(value, keys) for value in values]
    scores = [score for found in reached for score in ([None] if found is None else found)]
    expected = [(row, [score]) for row, score in enumerate(scores) if score is not None]

    options = {"scores": (".".join(["x", *keys]),), "expects": "score"}
    events = [{"x": value} for value in values]
    in_text = [{"x": None if value is None else json.dumps(value)} for value in values]
    for form in (events, in_text):
        table = pa.Table.from_pylist([form[0], *form])[1:]
        for found in (plain(decode(form, **options)), plain(*read_table(table, Fields(**options)))):
            assert [*zip(column(found, "row"), column(found, "scores"), strict=True)] == expected


def anything(rng, depth=3):
    kind = rng.random() if depth else 1
    if kind < 0.4:
        return {key: anything(rng, depth - 1) for key in rng.choices(ODD_KEYS, k=5)}
    if kind < 0.6:
        return [anything(rng, depth - 1) for _ in range(rng.randrange(4))]
    return json.dumps(anything(rng, depth - 1)) if kind < 0.7 else rng.choice(ODD)


@pytest.mark.parametrize("seed", range(25))
def test_any_name_into_any_event_gives_events_or_reasons(seed):
    rng = random.Random(seed)

    def name():
        return ".".join(rng.choices(ODD_KEYS, k=rng.randrange(1, 4))) or "a"

    events = [{key: anything(rng) for key in rng.choices(ODD_KEYS, k=8)} for _ in range(50)]
    classes = rng.choice([(), (), ("a", "b")])
    fields = Fields((name(),), name(), name(), by=(name(),), classes=classes, expects="score")
    try:
        decoder = MessageDecoder(fields)
    except InputError as error:
        assert "same number of *" in str(error)
        return
    singly = plain(*(decoder.messages([text]) for text in texts(events)))
    assert plain(decoder.messages(texts(events))) == singly == plain(decoder.messages(events))
    assert advice(events[:5], Fields(classes=classes)).isprintable()
