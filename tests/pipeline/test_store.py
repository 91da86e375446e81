"""The store holds the last tree that was saved, and does no work for what has not changed."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from rocstream.packing import Deferred
from rocstream.pipeline.store import Store


def reopened(store):
    store.close()
    with closing(Store(store.directory)) as again:
        return again.load()


def test_a_deferred_part_is_made_only_when_its_mark_changes(tmp_path):
    store, mark, make = Store(tmp_path), object(), Mock(return_value={"a": b"1", "b": b"2"})
    for other in b"x", b"y":
        store.save({"part": Deferred(mark, make), "other": other})
    assert make.call_count == 1
    make.return_value = {"a": b"3"}
    store.save({"part": Deferred(object(), make)})
    assert reopened(store) == {"part": {"a": b"3"}}


def test_a_part_is_made_again_after_a_save_that_failed(tmp_path):
    store = Store(tmp_path)
    store.save({"part": Deferred(object(), lambda: b"old")})
    part = Deferred(object(), lambda: b"new")
    with pytest.raises(MemoryError):
        store.save({"part": part, "other": Deferred(object(), Mock(side_effect=MemoryError))})
    store.save({"part": part})
    assert reopened(store) == {"part": b"new"}


def test_a_record_and_a_branch_can_take_each_others_place(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.save({"a": b"1", "b": {"c": {"d": b"2"}}, "e": {"f": b"3"}})
    store, tree = Store(tmp_path), {"a": {"c": b"1"}, "b": b"2"}
    store.load()
    store.save(tree)
    assert reopened(store) == tree
