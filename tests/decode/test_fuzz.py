"""Random input of the richer kinds. Events that are kept must be those that an oracle finds.

Set ROUNDS in the environment for a longer search.
"""

import base64
import bz2
import gzip
import json
import lzma
import os
import random
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.sources.files import FileSource
from tests.decode.decoding import column, plain, read

ROUNDS = int(os.environ.get("ROUNDS", 40))
ODD = [
    *(None, True, 0, -1, 2, 0.5, 10**30, 1e308, "", "2", "²", "-1", "x", "[", "[0.5]", "1,2"),
    *("\ud800", "9" * 5000, '{"p": 1}', "BASE64", [], [[]], [None], [0, 0], [[1], 2], {}, {"*": 1}),
]


def draws():
    return map(random.Random, range(ROUNDS))


def spoiled(value, rng, chance=0.04):
    """With some of its parts replaced, dropped, doubled, or written as JSON in a string."""
    if rng.random() < chance:
        return rng.choice([rng.choice(ODD), [value], json.dumps(value)])
    if isinstance(value, dict):
        return {key: spoiled(part, rng) for key, part in value.items() if rng.random() > 0.01}
    if isinstance(value, list):
        return [
            spoiled(it, rng) for it in value for _ in range(rng.choices(range(3), [1, 60, 1])[0])
        ]
    return value


def served(rng):
    """A message in the shapes of all the model servers at once, with its scores."""
    scores = [rng.randrange(1, 999) / 1000 for _ in range(rng.randrange(1, 4))]
    rows = [[round(1 - score, 3), score] for score in scores]
    text = json.dumps({"p": rows})
    return scores, {
        "label": [1] * len(rows),
        "predictions": rows,
        "outputs": [
            {"name": "proba", "shape": [len(rows), 2], "data": [x for row in rows for x in row]}
        ],
        "text": text,
        "capture": {"encoding": "BASE64", "data": base64.b64encode(text.encode()).decode()},
    }


PATHS = ["predictions.*.1", "outputs.proba.data.*.1", "outputs.0.data.*.1", "text.p.*.1"]
PATHS += ["capture.data.p.*.1"]


@pytest.mark.parametrize("score", PATHS)
def test_a_spoiled_message_harms_no_other(score, tmp_path):
    options = {"scores": (score,), "label": "label.*"}
    decoder = MessageDecoder(Fields(**options))
    for rng in draws():
        made = [served(rng) for _ in range(rng.choice([3, 60]))]
        messages = [spoiled(it, rng) if rng.random() < 0.3 else it for _, it in made]
        texts = [json.dumps(message).encode() for message in messages]
        singly = [decoder.messages([text]) for text in texts]
        for (scores, whole), message, decoded in zip(made, messages, singly, strict=True):
            assert len(decoded.batch) + len(decoded.rejections) == decoded.read
            assert message is not whole or decoded.batch.scores[0].tolist() == scores
        assert plain(decoder.messages(texts)) == plain(*singly)
        with suppress(InputError):
            assert read(tmp_path / "a.jsonl", b"\n".join(texts), **options) == plain(*singly)
        with suppress(InputError):
            decoder.body(rng.choice(texts))


@pytest.mark.parametrize("score", PATHS)
def test_tables_read_as_their_rows_do_in_json(score, tmp_path):
    def thinned(value, rng):
        if rng.random() < 0.03:
            return None
        if isinstance(value, dict):
            return {key: thinned(part, rng) for key, part in value.items()}
        if isinstance(value, list):
            return [thinned(part, rng) for part in value if rng.random() > 0.03]
        return value[:-3] if isinstance(value, str) and rng.random() < 0.05 else value

    options = {"scores": (score,), "label": "label.*"}
    for rng in draws():
        rows = [served(rng)[1], *(thinned(served(rng)[1], rng) for _ in range(rng.choice([3, 60])))]
        rows = [row for row in rows if row]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a", row_group_size=25)
        lines = "\n".join(map(json.dumps, rows))
        assert read(tmp_path / "a", **options) == read(tmp_path / "b", lines, **options)


def test_keys_and_headers_of_any_bytes():
    fields = Fields(id="@key.id", by=("@header.shop",), time="@header.at", model="@key")
    decoder, values = MessageDecoder(fields), [b'{"label": 1, "score": 0.5}'] * 60
    for rng in draws():

        def some(rng=rng):
            sound = json.dumps(spoiled({"id": 7}, rng, 0.5)).encode()
            return rng.choice([None, b"", b'"', b"1714564800", rng.randbytes(4), sound, sound[:-1]])

        keys = [some() for _ in values]
        names = "shop", "AT", "ce_type", "\udcff"
        headers = [[(rng.choice(names), some()) for _ in range(rng.randrange(4))] for _ in values]
        together = decoder.unpack(values, keys.__getitem__, headers.__getitem__)[0]
        singly = (
            decoder.unpack(values[:1], [key].__getitem__, [pairs].__getitem__)[0]
            for key, pairs in zip(keys, headers, strict=True)
        )
        assert plain(together) == plain(*singly)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Africa/Monrovia"])
def test_local_times_against_the_standard_library(zone):
    decoder, local = MessageDecoder(Fields(time_zone=zone)), ZoneInfo(zone)
    changes = [(2024, 3, 31), (2024, 10, 27), (2024, 4, 7), (2024, 10, 6), (1972, 1, 7)]
    changes += [(1893, 4, 1), (1, 1, 2), (9999, 12, 31)]
    endings = [
        "",
        "",
        "",
        "Z",
        "+24:00",
        " CEST",
        "[Asia/Tokyo]",
        "[A/..]",
        " Europe/",
        "[//]",
        "\0",
    ]
    for rng in draws():
        day = datetime(*rng.choice(changes))
        moments = [day + timedelta(minutes=rng.randrange(-1440, 300)) for _ in range(60)]
        ends = [rng.choice(endings) for _ in moments]
        times = [moment.isoformat() + end for moment, end in zip(moments, ends, strict=True)]
        events, _ = plain(
            decoder.messages([{"label": 1, "score": 1, "timestamp": t} for t in times])
        )
        zones = {"": local, "Z": UTC, "[Asia/Tokyo]": ZoneInfo("Asia/Tokyo")}
        for event in events:
            if (known := zones.get(ends[event["row"]])) is not None:
                assert event["time"] == moments[event["row"]].replace(tzinfo=known).timestamp()


CODECS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def scores_in(folder):
    with closing(FileSource("events", [str(folder)], Fields(), by_time=False)) as source:
        found = []
        while not source.finished:
            found += [delivery.decoded for delivery in source.read(1)]
    return [score for (score,) in column(plain(*found), "scores")]


@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_part_is_named_or_read_whole(codec, tmp_path):
    """A frame of zstd or lz4 need have no checksum, so only its being cut short must be noticed."""
    parts = [[(part * 50 + row) / 1000 for row in range(50)] for part in range(3)]
    for rng in draws():
        damaged = rng.randrange(3)
        for number, scores in enumerate(parts):
            text = "label,score\n" + "".join(f"1,{score}\n" for score in scores)
            data = bytearray(CODECS[codec](text.encode()))
            at, cut = rng.randrange(1, len(data)), codec in ("zstd", "lz4") or rng.random() < 0.3
            if number == damaged:
                data[at:] = b"" if cut else bytes([rng.randrange(256)]) + data[at + 1 :]
            (tmp_path / f"{number}.csv.{codec}").write_bytes(data)
        try:
            assert scores_in(tmp_path) == [score for scores in parts for score in scores]
        except InputError as error:
            assert f"{damaged}.csv" in str(error)
