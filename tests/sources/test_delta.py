"""Only the current files of a Delta table are read."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rocstream.decode.errors import InputError
from rocstream.sources.parts import find_parts

FILES = ["day=1/old.parquet", "day=1/new.parquet", "day=a b/kept.parquet", "day=1/unlogged.parquet"]


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*FILES, "_delta_log/_last_checkpoint"]:
        (path := tmp_path / "table" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "table/_delta_log"


def commit(log, version, *actions):
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def names(path):
    return [part.name.rpartition("/")[2] for part in find_parts([path])]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_replaced_and_uncommitted_files_are_passed_over(log, checkpoint):
    first = [{"add": {"path": FILES[0]}}, {"add": {"path": "day=a%20b/kept.parquet"}}]
    if checkpoint:
        pq.write_table(pa.Table.from_pylist(first), log / f"{9:020}.checkpoint.parquet")
    else:
        commit(log, 9, {"commitInfo": {}}, *first)
    assert names("table") == ["old.parquet", "kept.parquet"]
    commit(log, 10, {"add": {"path": FILES[1]}}, {"remove": {"path": FILES[0]}})
    assert names("table") == names("./table/*/*.parquet") == ["new.parquet", "kept.parquet"]
    assert names("table/day=1/") == ["new.parquet"]
    assert names(f"table/{FILES[0]}") == ["old.parquet"]


def test_rows_that_are_only_marked_as_deleted_are_refused(log):
    commit(log, 0, {"add": {"path": FILES[0], "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="marks single rows as deleted"):
        names("table")
