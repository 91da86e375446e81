"""Several paths, directories, patterns, partitions and buckets, through the commands."""

import gzip
import json
import os
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import fs

from rocstream.cli import main
from rocstream.sources import parts
from tests.serving import Service
from tests.streams import auc_of, stream
from tests.support import eventually, free_port

EVENTS = stream(1200, per_second=1)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """The JSON, or the error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["report", *arguments, "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def content(events, name):
    if ".parquet" in name:
        return events.to_parquet(index=False)
    text = events.to_json(orient="records", lines=True) if ".json" in name else None
    data = (text or events.to_csv(index=False)).encode().rstrip()
    if name.endswith(".zst"):
        return pa.compress(data, "zstd", asbytes=True)
    return gzip.compress(data) if name.endswith(".gz") else data


def write(name, events):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(events if isinstance(events, bytes) else content(events, name))


def values(result):
    assert not any(result["rejected"].values())
    return {series["segment"]: (series["events"], series["roc_auc"]) for series in result["series"]}


def expected(events=EVENTS, by=None):
    groups = [(None, events), *(events.groupby(by) if by else ())]
    return {name: (len(group), auc_of(group)) for name, group in groups}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.zst", "jsonl", "jsonl.gz"])
def test_every_way_to_name_the_parts(report, suffix):
    names = [f"lake/0{n % 2}/part-{n}.{suffix}" for n in range(12)]
    for number, name in enumerate(names):
        write(name, EVENTS[number * 100 : number * 100 + 100])
    others = "_SUCCESS", ".part-0.crc", "part-0.md5", "_temporary/0/part-9.csv", "00/a.csv.tmp"
    for name in others:
        write(f"lake/{name}", b"not data")
    write("lake/empty.csv", b"")
    for paths in (
        ["lake"],
        ["lake/*"],
        ["lake/**"],
        [f"lake/**/part-*.{suffix}"],
        ["lake/00", "./lake/", names[0]],
        [*reversed(names), "lake/_SUCCESS"],
    ):
        assert values(report(*paths, "--by=region")) == expected(by="region")


def test_parts_may_differ_in_format_and_in_the_order_and_width_of_columns(report):
    changes = [
        lambda part: part,
        lambda part: part[part.columns[::-1]],
        lambda part: part.astype({"label": "int8", "region": "category"}).assign(more="x"),
        lambda part: part.astype({"label": bool})[["score", "label", "region"]],
        lambda part: part.rename(columns=str.title),
    ]
    for number in range(30):
        part = changes[number // 2 % 5](EVENTS[number * 40 : number * 40 + 40])
        write(f"lake/{number}.{('parquet', 'csv', 'jsonl')[number // 10]}", part)
    assert values(report("lake", "--by=region")) == expected(by="region")


def test_a_title_above_each_header_is_no_event(report):
    for number in range(2):
        write(f"lake/{number}.csv", b"Our score export\n" + content(EVENTS[number::2], "a.csv"))
    assert values(report("lake")) == expected()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_the_keys_of_partitions_are_fields(report, suffix):
    spelled = {"north": "north", "south": "a%2Fb%20%C3%A9", "west": "__HIVE_DEFAULT_PARTITION__"}
    for (region, half), part in EVENTS.groupby(["region", EVENTS.id % 2]):
        write(f"lake/model=m/region={spelled[region]}/{half}.{suffix}", part.drop(columns="region"))
    renamed = EVENTS.replace({"south": "a/b é", "west": "(none)"})
    for path in "lake", "lake/*/region=*/*":
        result = report(path, "--by=region")
        assert values(result) == expected(renamed, "region")
        assert {series["model"] for series in result["series"]} == {"m"}


def test_results_do_not_depend_on_names(report):
    events, results = stream(20_000, degraded=(0.5, 1)), []
    write("one.parquet", events)
    for folder, order in enumerate(([0, 1, 2, 3], [3, 1, 0, 2])):
        for name, number in enumerate(order):
            write(f"{folder}/{name}.parquet", events[number::4])
    for path in "one.parquet", "0", "1":
        results.append(report(path, "--window=1001")["series"])
    assert results[0][0]["drift"] and results[1] == results[2] == results[0]


def test_labels_and_the_reference_may_be_parts_too(report):
    for number in range(3):
        write(f"scores/{number}.parquet", EVENTS[number::3].drop(columns="label"))
        write(f"labels/{number}.csv", EVENTS[number::3][["id", "label"]])
        write(f"reference/{number}.csv", EVENTS[number::3])
    labels = "--labels=labels/[01].csv", "--labels=labels/2.csv"
    assert values(report("scores", *labels, "--id=id")) == expected()
    write("one.csv", EVENTS)
    in_parts, whole = (
        report("scores", f"--reference={path}")["series"][0]["estimated_roc_auc"]
        for path in ("reference", "one.csv")
    )
    assert in_parts == pytest.approx(whole, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("1.parquet", content(EVENTS, "a.parquet")[:-9], "cut short"),
        ("1.parquet", EVENTS.drop(columns="score"), "'score'"),
        ("1.csv", EVENTS.drop(columns="score"), "'score'"),
        ("1.csv.gz", content(EVENTS, "a.csv.gz")[:-9], "cut short"),
    ],
    ids=range(4),
)
def test_a_part_that_cannot_be_read_is_named(report, name, bad, cause):
    for good in "02":
        write(f"lake/{good}{name[1:]}", EVENTS)
    write(f"lake/{name}", bad)
    assert f"lake/{name}: " in (error := report("lake")) and cause in error


def test_a_path_that_stands_for_nothing_is_named(report):
    write("lake/_SUCCESS", b"")
    write("a.csv", EVENTS)
    assert "lake: the directory holds no data files" in report("lake")
    assert "*.parquet: no file matches" in report("a.csv", "*.parquet")
    assert "b.csv: No such file" in report("a.csv", "b.csv")


def test_a_named_pipe_is_read_as_a_stream(report):
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", EVENTS), daemon=True).start()
    assert values(report("pipe")) == expected()


@pytest.fixture(scope="module")
def s3():
    """A local S3 server. The environment names it, so that no other host is ever looked for."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]

    def answers():
        try:
            return urllib.request.urlopen(f"{endpoint}/moto-api/").status == 200
        except OSError:
            return False

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(answers)
                files = fs.S3FileSystem(
                    access_key="test",
                    secret_key="test",
                    region="us-east-1",
                    endpoint_override=endpoint,
                    allow_bucket_creation=True,
                )
                files.create_dir("lake")

                def put(name, events):
                    with files.open_output_stream(f"lake/{name}", compression=None) as file:
                        file.write(content(events, name))

                yield put
            finally:
                server.kill()
                parts._file_system.cache_clear()


def test_a_bucket(report, s3):
    for number, (region, part) in enumerate(EVENTS.groupby("region")):
        name = ("a.parquet", "a.csv.gz", "a.jsonl")[number]
        s3(f"events/region={region}/{name}", part.drop(columns="region"))
    s3("events/_temporary/a.csv", EVENTS)
    s3("one.parquet", EVENTS)
    for path in "events", "events/", "events/region=*/a.*", "e?ents/**/a.*", "one.parquet":
        assert values(report(f"s3://lake/{path}", "--by=region")) == expected(by="region")
    assert "s3://lake/absent: " in report("s3://lake/absent")
    assert "s3://absent/a: " in report("s3://absent/a")
    assert "sesame" not in report("s3://key:sesame@lake/events")


def test_the_service_follows_a_bucket_across_a_restart(s3, tmp_path):
    s3("followed/b.parquet", EVENTS[:400])
    for start in 400, 800:
        with Service(tmp_path, "serve", "s3://lake/followed", "--window=all") as service:
            service.wait_for().metrics_after(start)
            s3(f"followed/a-{start}.csv", EVENTS[start : start + 400])
            found = service.metrics_after(start + 400)
            assert found.value("roc_auc") == auc_of(EVENTS[: start + 400])
            assert service.stop() == 0
