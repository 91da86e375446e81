import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rocstream.decode import files
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.files import read_file, read_stream
from tests.decode.decoding import column, plain, read
from tests.support import shared_file

OPTIONS = {"by": ("shop",), "id": "id", "weight": "w"}
FORMATS = ["csv", "tsv", "jsonl", "array", "pretty", "parquet"]


def rows(count):
    rng = random.Random(0)
    return [
        {
            "id": row,
            "label": None if row % 50 == 7 else row % 2,
            "score": rng.random(),
            "w": row % 3,
            "timestamp": f"2024-01-01T00:{row // 60 % 60:02}:{row % 60:02}Z",
            "shop": rng.choice(["Zürich", 'a "b", c', "},{", "1"]),
            "note": rng.choice(["", "two\nlines", "\\"]),
        }
        for row in range(count)
    ]


def saved(events, kind):
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(events), file := io.BytesIO(), row_group_size=70)
        return file.getvalue()
    if kind in ("csv", "tsv"):
        writer = csv.DictWriter(text := io.StringIO(), events[0], delimiter=",\t"[kind == "tsv"])
        writer.writeheader()
        writer.writerows(events)
        return text.getvalue().encode()
    if kind == "array":
        return json.dumps(events).encode()
    return "\n".join(json.dumps(e, indent=2 if kind == "pretty" else None) for e in events).encode()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it's [a] *file?"


@pytest.mark.parametrize("chunk_bytes", [97, 1 << 20])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_events(path, monkeypatch, kind, pack, chunk_bytes):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
    events = rows(200)
    found = read(path, pack(saved(events, kind)), **OPTIONS)
    good = [event for event in events if event["label"] is not None]
    assert found[1] == [(row, "missing_label") for row in range(7, 200, 50)]
    assert column(found, "scores") == [[event["score"]] for event in good]
    assert column(found, "time") == [1704067200 + event["id"] for event in good]
    for name, field in {"row": "id", "label": "label", "weight": "w", "segment": "shop"}.items():
        assert column(found, name) == [event[field] for event in good]
    assert plain(*read_stream(io.BytesIO(path.read_bytes()), Fields(**OPTIONS))) == found
    assert found == read(path, saved(events, "jsonl"), **OPTIONS)


@pytest.mark.parametrize("kind", FORMATS)
def test_skip_and_progress(path, monkeypatch, kind):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 1000)
    events, rejections = read(path, saved(rows(200), kind))
    for skip in (1, 8, 150, 200, 999):
        done = []
        found = plain(*read_file(path, Fields(), skip=skip, progress=done.append))
        assert found[0] == [e | {"row": e["row"] - skip} for e in events if e["row"] >= skip]
        assert found[1] == [(row - skip, why) for row, why in rejections if row >= skip]
        assert done == sorted(done) and done[0] > 0 and done[-1] == 1


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "options",
    [{"scores": ("x",)}, {"by": ("x",)}, {"scores": ("x.1",)}]
    + [{role: "x"} for role in ("label", "time", "model", "weight", "id")],
)
def test_a_wrong_field_name_lists_the_fields(path, kind, options):
    with pytest.raises(InputError, match=r"no field 'x(?=.*--\w+).*found: 'id', 'label', 'score'"):
        read(path, saved(rows(3), kind), **options)


@pytest.mark.parametrize("kind", FORMATS)
def test_field_names_in_another_case_and_columns_named_as_classes(path, kind):
    content = saved([{" Label": "b", "A ": 0.25, "B": 0.75, "X": 1, "Y": 2}], kind)
    found = read(path, content, classes=("a", "b"), by=("x", "y"))
    assert found == ([{"row": 0, "scores": [0.25, 0.75], "label": 1, "segment": "x=1,y=2"}], [])


def test_a_json_field_may_first_appear_late(path):
    events = [{"score": 1}] * 500 + [{"score": 1, "label": 1}]
    assert column(read(path, saved(events, "jsonl")), "row") == [500]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_nested_fields(path, kind):
    events = [{"out": {"p": [0.5, 0.25], "q": {"a": 1.0, "b": 2.0}}, "a.b": "a"}] * 2
    events.insert(1, {"out": None, "a.b": "a"})
    content = saved(events, kind)
    classes = {"classes": ("a", "b"), "label": "a.b"}
    for score, options, expected in [
        ("out.p.1", {"expects": "score"}, [0.25]),
        ("out.q.b", {"expects": "score"}, [2]),
        ("out.p", classes, [0.5, 0.25]),
        ("out.q", classes, [1, 2]),
    ]:
        found = read(path, content, scores=(score,), **options)
        assert (column(found, "scores"), found[1]) == ([expected] * 2, [(1, "bad_score")])
    with pytest.raises(InputError, match=r"'out\.q\.a'"):
        read(path, scores=("out.q.z",), expects="score")


def test_parquet_types(path):
    noon = datetime(2024, 5, 1, 12, 0, 0, 250_000, UTC)
    table = {
        "label": pa.array([True, False, None]),
        "score": pa.array([Decimal("0.1"), Decimal("0.7"), Decimal(1)]),
        "timestamp": pa.array([noon, None, noon], pa.timestamp("ns", "Asia/Tokyo")),
        "model": pa.array(["a", None, "a"]).dictionary_encode(),
        "day": pa.array([noon.date()] * 3),
        "map": pa.array([{"true": 1, "false": 2}, None, {}], pa.map_(pa.string(), pa.float32())),
        "none": pa.nulls(3),
    }
    pq.write_table(pa.table(table), path)
    found = read(path, by=("day",))
    assert column(found, "scores") == [[0.1], [0.7]]
    assert column(found, "time") == [noon.timestamp(), None]
    assert (column(found, "model"), column(found, "segment")) == (["a", None], ["2024-05-01"] * 2)
    assert column(read(path, time="day", model="none"), "time") == [1714521600] * 2
    assert column(read(path, scores=("map.false",), time="none"), "scores") == [[2]]
    assert column(read(path, scores=("map",), classes=("false", "true")), "scores") == [[2, 1]]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (gzip.compress(saved(rows(99), "csv"))[:-20], "compressed data is damaged or cut short"),
        (saved(rows(99), "parquet")[:-20], "Parquet file is damaged or cut short"),
        ("label,score\n1,1\n".encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "workbook"),
        (b'[{"label": 1, "score": 1}, {"a: 1}, {"label": 1, "score": 1}]', "never closed"),
        (b"label,score,score\n1,1,1\n", "several fields are named 'score'"),
        (b"label,score,timestamp\n1,1,01/02/2024\n", r"'01/02/2024'.*--time-format"),
        (b"label,score,timestamp\n1,1,20240102\n", r"'20240102'.*--time-format %Y%m%d "),
        (b"label,score,timestamp\n1,1,45300.5\n", "--time-format excel"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_cannot_be_read(path, content, says):
    with pytest.raises(InputError, match=says) as error:
        read(path, content)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("kind", FORMATS)
def test_random_damage_gives_events_or_a_message(path, kind, rounds=40):
    rng, whole = random.Random(0), saved(rows(99), kind)
    outcomes = set()
    for _ in range(rounds):
        content = bytearray(whole)
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b'\0\xff\n",{]1')
        try:
            outcomes.add(bool(read(path, content, **OPTIONS)[0]))
        except InputError as error:
            assert str(path) in str(error)
    assert True in outcomes


@pytest.mark.parametrize("kind", ["csv", "jsonl", "array", "pretty"])
def test_a_last_event_cut_short_is_rejected(path, kind):
    found = read(path, saved(rows(3), kind)[:-40])
    assert (column(found, "row"), found[1]) == ([0, 1], [(2, "malformed")])


@pytest.mark.parametrize(("last", "month"), [("13/02/2024", 2), ("02/13/2024", 1)])
def test_one_day_above_twelve_settles_the_whole_file(path, monkeypatch, last, month):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 1000)
    content = "label,score,timestamp\n" + "1,1,01/02/2024 10:00\n" * 200 + f"1,1,{last}\n"
    first = datetime(2024, month, 3 - month, 10, tzinfo=UTC).timestamp()
    assert column(read(path, content), "time")[:200] == [first] * 200


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_an_endless_line_is_not_held(path, kind):
    content = saved([{"label": 1, "score": 1}], kind).strip()
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(content + b"\n" + b"x" * (100 << 20) + b"\n" + content.split(b"\n")[-1])
    tracemalloc.start()
    found = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (column(found, "row"), found[1]) == ([0, 2], [(1, "too_large")])
    assert peak < 40 << 20


@pytest.mark.parametrize(
    ("first", "second"),
    [(b'{"label":1,"score":1}\n{"label":0,', b'"score":2}\n'), (b"label,score\n1,1\n0,", b"2\n")],
)
def test_a_stream_yields_what_has_arrived(first, second):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        batches = read_stream(pipe, Fields())
        for data, score in ((first, 1), (second, 2)):
            os.write(writing, data)
            assert next(batches).batch.scores.tolist() == [[score]]
        os.close(writing)
        assert [*batches] == []


def test_real_data_agrees_with_the_csv_module():
    path = shared_file("elec2_events.csv.gz")
    with gzip.open(path, "rt") as file:
        expected = [*csv.DictReader(file)]
    found = read(path, scores=("score_gbm",))
    assert column(found, "scores") == [[float(row["score_gbm"])] for row in expected]
    times = [datetime.fromisoformat(row["timestamp"] + "Z").timestamp() for row in expected]
    assert column(found, "time") == times


@pytest.mark.parametrize("kind", FORMATS)
def test_a_small_file_loads_neither_pandas_nor_numba(path, kind):
    path.write_bytes(saved(rows(99), kind) + b"ragged\n" * (kind == "csv"))
    code = (
        "import sys; from rocstream.decode.files import Fields, Path, read_file;"
        f"[*read_file(Path(sys.argv[1]), Fields(**{OPTIONS}))];"
        "print({'numba', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "set()\n"


@pytest.mark.parametrize("codec", ["zstd", "lz4", "bz2", "xz"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_codecs(path, kind, codec):
    content = saved(rows(99), kind)
    pack = {"xz": lzma.compress, "bz2": bz2.compress}.get(codec)
    packed = pack(content) if pack else pa.compress(content, codec, asbytes=True)
    assert read(path, packed, **OPTIONS) == read(path, content, **OPTIONS)
    assert plain(*read_stream(io.BytesIO(packed), Fields(**OPTIONS))) == read(path, **OPTIONS)
    with pytest.raises(InputError, match="damaged or cut short"):
        read(path, packed[:-20])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("field", ["shop", "Städte"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_another_encoding_must_be_named(path, monkeypatch, kind, field, encoding):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 33)
    events = [{"label": 1, "score": 1, field: name} for name in ("Bern", "Zürich")]
    content = saved(events, kind).decode().replace("\\u00fc", "ü").replace("\\u00e4", "ä")
    with pytest.raises(InputError, match=f"--encoding(, such as)? {encoding}"):
        read(path, content.encode(encoding), by=(field,))
    assert column(read(path, by=(field,), encoding=encoding), "segment") == ["Bern", "Zürich"]


@pytest.mark.parametrize(("encoding", "says"), [("ascii", "not ascii"), ("zip", "no encoding")])
def test_a_wrong_encoding(path, encoding, says):
    with pytest.raises(InputError, match=says):
        read(path, "label,score,ü\n", encoding=encoding)


@pytest.mark.parametrize("kind", FORMATS)
def test_constants_are_fields(path, kind):
    path.write_bytes(saved(rows(3), kind))
    fields = Fields(by=("Day",), time="day")
    found = plain(*read_file(path, fields, constants={"day": "1970-01-02"}))
    assert (column(found, "segment"), column(found, "time")) == (["1970-01-02"] * 3, [86_400] * 3)


def test_a_narrow_score_is_the_decimal_that_it_stands_for(path):
    for kind in (pa.float32(), pa.float16()):
        scores = pa.array([0.7, None, 0.1]).cast(kind)
        pq.write_table(pa.table({"label": [1, 1, 0], "score": scores}), path)
        assert column(read(path), "scores") == [[0.7], [0.1]]
