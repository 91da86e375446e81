"""Following files. The source is driven by hand, and each event's score tells it from the rest."""

import gzip
import json
import os
import random
import threading
import time
from contextlib import closing
from itertools import pairwise

import pandas as pd
import pytest

from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.packing import pack, unpack
from rocstream.pipeline.store import StateError
from rocstream.sources import following, ledger
from rocstream.sources.following import FollowedFiles
from tests.serving import Service
from tests.streams import NOON, auc_of, stream
from tests.support import eventually

HEADER = "label,timestamp,note,score\n"


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.setattr(following, "_LOOK_S", 0.001)
    monkeypatch.setattr(following, "_LOOK_SHARE", 1)
    monkeypatch.setattr(ledger, "_RIPEN_S", 0)
    monkeypatch.setattr(ledger, "SHORT_STILL_S", 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def between_looks(monkeypatch):
    """A lock. These tests leave a new part no time to ripen, so a copy must not be seen early."""
    lock, look = threading.Lock(), ledger.Ledger.look

    def locked(self):
        with lock:
            return look(self)

    monkeypatch.setattr(ledger.Ledger, "look", locked)
    return lock


def rows(numbers, form="csv", note="plain"):
    if form == "csv":
        return "".join(f"{n % 2},{NOON + n},{note},{n}\n" for n in numbers)
    events = ({"label": n % 2, "timestamp": NOON + n, "score": n} for n in numbers)
    return "".join(json.dumps(event) + "\n" for event in events)


def write(name, text, mode="w"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, mode + "b") as file:
        file.write(text.encode() if isinstance(text, str) else text)


class Follower:
    def __init__(self, *paths):
        self.paths, self.scores, self.rejected = paths, [], 0
        self.source = FollowedFiles("events", paths, Fields(), by_time=False)

    def close(self):
        self.source.close()

    def restart(self, *paths):
        position = unpack("position", pack("position", self.source.position()), dict)
        self.close()
        self.source = FollowedFiles("events", paths or self.paths, Fields(), by_time=False)
        self.source.resume(position)

    def step(self):
        """Whether it has paused."""
        deliveries = self.source.read(60)
        for delivery in deliveries or ():
            self.scores += delivery.decoded.batch.scores[0].tolist()
            self.rejected += len(delivery.decoded.rejections)
        return deliveries is None

    def catch_up(self):
        """A last row takes a look of its own, and one look may have been under way."""
        for _ in range(4):
            while not self.step():
                pass
        return self.scores


@pytest.mark.parametrize("form", ["csv", "quoted", "crlf", "json"])
@pytest.mark.parametrize("path", ["logs/a.log", "logs"])
def test_a_file_written_in_any_pieces_counts_each_row_once_across_restarts(form, path):
    text = {
        "csv": HEADER + rows(range(2000)),
        "quoted": HEADER + rows(range(2000), note='"a,\n""b""\n1,2"'),
        "crlf": (HEADER + rows(range(2000))).replace("\n", "\r\n"),
        "json": rows(range(2000), "json"),
    }[form]
    rng, start = random.Random(0), text.index("\n", text.index(str(NOON + 1)) + 25) + 1
    cuts = [start, *sorted(rng.sample(range(start, len(text)), 40)), len(text)]
    write("logs/a.log", text[:start])
    with closing(Follower(path)) as follower:
        follower.catch_up()
        for first, last in pairwise(cuts):
            write("logs/a.log", text[first:last], "a")
            for _ in range(rng.randrange(6)):
                follower.step()
            if rng.random() < 0.3:
                follower.restart()
        assert (follower.catch_up(), follower.rejected) == ([*range(2000)], 0)


def test_a_file_with_the_newest_rows_first_is_sorted_and_then_followed():
    write("a", HEADER + rows(reversed(range(2000))))
    with closing(Follower("a")) as follower:
        while not follower.scores:
            follower.step()
        follower.restart()
        write("a", rows([2001, 2000]), "a")
        assert follower.catch_up() == [*range(2000), 2001, 2000]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_last_row_with_no_line_end_counts_once(form):
    write("a", HEADER * (form == "csv") + rows(range(3), form).rstrip())
    with closing(Follower("a")) as follower:
        assert follower.catch_up() == [0, 1, 2] and not follower.source.not_ready()
        follower.restart()
        write("a", "\n" + rows([3, 4], form).rstrip(), "a")
        assert (follower.catch_up(), follower.rejected) == ([0, 1, 2, 3, 4], 0)


@pytest.mark.parametrize("cut", [1, 5, 14, 19, 21])
def test_half_a_row_at_the_start_waits_for_its_rest(cut):
    last = f"1,{NOON + 9},plain,9.5\n"
    write("a", HEADER + rows([0]) + last[:cut])
    with closing(Follower("a")) as follower:
        assert follower.catch_up() == [0] and not follower.source.not_ready()
        write("a", last[cut:], "a")
        assert (follower.catch_up(), follower.rejected) == ([0, 9.5], 0)


def test_it_is_not_ready_while_a_last_row_is_about_to_count(monkeypatch):
    monkeypatch.setattr(ledger, "SHORT_STILL_S", 600)
    write("a", HEADER + rows([0, 1]).rstrip())
    with closing(Follower("a")) as follower:
        assert follower.catch_up() == [0] and follower.source.not_ready()
        monkeypatch.setattr(ledger, "SHORT_STILL_S", 0)
        assert follower.catch_up() == [0, 1] and not follower.source.not_ready()


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("change", ["mended", "shortened", "replaced"])
def test_a_change_to_counted_rows_is_refused(change, running):
    write("a.csv", text := HEADER + rows(range(150_000)))
    with closing(Follower("a.csv")) as follower:
        follower.catch_up()
        before, mended = os.stat("a.csv"), text.replace(f"0,{NOON + 70_000}", f"1,{NOON + 70_000}")
        if change == "replaced":
            write("b", mended + rows([1]))
            os.replace("b", "a.csv")
        else:
            write("a.csv", mended if change == "mended" else text[:-1000])
            os.utime("a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(StateError, match="csv is not the file"):
            follower.catch_up() if running else follower.restart()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("way", ["rename", "copy", "compress"])
@pytest.mark.parametrize("path", ["logs/a.log", "logs", "logs/a.log*"])
def test_a_rotated_log_is_read_to_its_end_and_not_again(path, way, restart, between_looks):
    write("logs/a.log", rows(range(10), "json"))
    with closing(Follower(path)) as follower:
        for start in 10, 20, 30:
            follower.catch_up()
            old = open("logs/a.log").read()  # noqa: SIM115
            suffix, late = (".gz", 0) if way == "compress" else ("", 5)
            with between_looks:
                if start > 10:
                    os.replace(f"logs/a.log.1{suffix}", f"logs/a.log.2{suffix}")
                if way == "rename":
                    os.rename("logs/a.log", "logs/a.log.1")
                else:
                    write(f"logs/a.log.1{suffix}", gzip.compress(old.encode()) if suffix else old)
                write(f"logs/a.log.1{suffix}", rows(range(start, start + late), "json"), "a")
                write("logs/a.log", rows(range(start + late, start + 10), "json"))
            if restart:
                follower.restart()
        assert follower.catch_up() == [*range(40)]


def test_a_rotation_just_after_the_listing_is_no_change_of_counted_rows(monkeypatch):
    write("logs/a.log", rows(range(10), "json"))
    find_parts, due = ledger.find_parts, threading.Event()

    def list_and_rotate(*paths, **options):
        if not due.is_set():
            return find_parts(*paths, **options)
        due.clear()
        write("logs/a.log", rows([10], "json"), "a")
        found = find_parts(*paths, **options)
        os.rename("logs/a.log", "logs/a.log.1")
        write("logs/a.log", rows(range(11, 30), "json"))
        return found

    monkeypatch.setattr(ledger, "find_parts", list_and_rotate)
    with closing(Follower("logs")) as follower:
        follower.catch_up()
        due.set()
        assert follower.catch_up() == [*range(30)]


def table(numbers):
    return pd.DataFrame({"label": 1, "timestamp": [NOON + n for n in numbers], "score": numbers})


def test_new_parts_count_once_in_order_of_time_whatever_their_names():
    os.mkdir("lake")
    with closing(Follower("lake")) as follower:
        assert follower.catch_up() == [] and not follower.source.not_ready()
        table([0, 2, 4]).to_parquet("lake/z.parquet")
        table([1, 3]).to_csv("lake/a.csv.gz", index=False)
        follower.catch_up()
        os.remove("lake/z.parquet")
        write("lake/day=2/part-0.csv", HEADER + rows([5]))
        write("lake/_temporary/part-1.csv", HEADER + rows([99]))
        follower.restart()
        assert follower.catch_up() == [0, 1, 2, 3, 4, 5]
        assert not follower.source.can_start_over()
        os.rename("lake", "moved")
        follower.restart("moved")
        write("moved/a.csv.gz", gzip.compress(b"1,%d,6\n" % (NOON + 6)), "a")
        assert follower.catch_up() == [*range(7)]
        write("other/a.csv", HEADER + rows([7]))
        with pytest.raises(StateError, match="other is not the file"):
            follower.restart("other")


def test_parts_that_are_written_again_under_new_names_are_refused():
    os.mkdir("lake")
    table([*range(40)]).to_parquet("lake/part-a.parquet")
    with closing(Follower("lake")) as follower:
        follower.catch_up()
        os.remove("lake/part-a.parquet")
        for part in range(2):
            write(f"lake/part-b{part}.csv", HEADER + rows(range(part, 50, 2)))
        with pytest.raises(StateError, match="counted already"):
            follower.catch_up()
        assert follower.scores == [*range(40)]


@pytest.mark.parametrize("dated", [True, False])
def test_a_compaction_is_refused_while_the_old_parts_are_still_there(dated):
    def part(numbers):
        return table([*numbers]).drop(columns=[] if dated else ["timestamp"])

    os.mkdir("lake")
    for start in range(0, 400, 50):
        part(range(start, start + 50)).to_parquet(f"lake/{start:03}.parquet")
    with closing(Follower("lake")) as follower:
        follower.catch_up()
        part([*range(395, 450)]).to_parquet("lake/400.parquet")  # a few rows twice are let through
        counted = [*follower.catch_up()]
        assert len(counted) == 455
        follower.restart()
        part([*range(900, 950), *range(100, 300)]).to_csv("compacted.csv", index=False)
        os.rename("compacted.csv", "lake/compacted.csv")
        with pytest.raises(StateError, match=r"counted already.*compacted"):
            follower.catch_up()
        assert follower.scores == counted


def test_parts_with_few_distinct_events_are_not_taken_for_each_other():
    os.mkdir("lake")
    draws = random.Random(0)
    with closing(Follower("lake")) as follower:
        for part in range(6):
            scores = draws.choices([0, 1, 2], [50, 1, 1], k=300)
            write(f"lake/{part}.csv", "label,score\n" + "".join(f"1,{it}\n" for it in scores))
            assert len(follower.catch_up()) == 300 * (part + 1)


def test_a_followed_file_must_keep_to_its_first_header():
    write("a.csv", "label,score\n1,0\n")
    with closing(Follower("a.csv")) as follower:
        follower.catch_up()
        write("a.csv", "score,label\n1,0\n", "a")
        assert follower.catch_up() == [0]
        assert "second header" in follower.source.not_ready()


def test_a_restart_within_a_round_goes_on_after_its_last_event(monkeypatch):
    monkeypatch.setattr("rocstream.sources.sorting._BLOCK_EVENTS", 10)
    monkeypatch.setattr("rocstream.sources.sorting._BATCH_EVENTS", 10)
    for part in range(3):
        write(f"lake/{part}.csv", HEADER + rows(range(part, 90, 3)) + "bad\n")
    with closing(Follower("lake")) as follower:
        follower.step()
        for newer in range(90, 96):
            follower.step()
            write(f"lake/0-{newer}.csv", HEADER + rows([newer]))
            follower.restart()
        assert 0 < len(follower.scores) < 90
        assert (follower.catch_up(), follower.rejected) == ([*range(96)], 3)


def test_a_part_that_cannot_be_read_is_left_until_it_can(caplog):
    whole = table([1]).to_parquet()
    write("lake/a.csv", "label,score\n1,0\n")
    write("lake/b.parquet", whole[:-5])
    with closing(Follower("lake")) as follower:
        assert follower.catch_up() == [0] and not follower.source.not_ready()
        assert caplog.text.count("b.parquet: the Parquet file is damaged") == 1
        os.utime("lake/b.parquet", (time.time() - 3600,) * 2)
        follower.catch_up()
        assert "b.parquet" in follower.source.not_ready()
        write("lake/b.parquet", whole[-5:], "a")
        assert follower.catch_up() == [0, 1] and not follower.source.not_ready()


def test_a_missing_file_or_field_is_an_error_at_the_start():
    with pytest.raises(InputError, match="absent: No such file"):
        Follower("absent")
    write("a.csv", "label,proba\n1,0.5\n")
    with closing(Follower("a.csv")) as follower, pytest.raises(InputError, match="proba"):
        follower.catch_up()


def test_the_service_joins_parts_as_they_come_and_are_killed(tmp_path):
    events = stream(3000).drop(columns="timestamp")
    arguments = "serve", "scores", "--labels=labels/*.csv", "--id=id", "--window=all"
    os.mkdir("scores")
    os.mkdir("labels")
    for start in 0, 1000, 2000:
        part = events[start : start + 1000]
        part[["id", "score"]].to_parquet(f"scores/{start}.parquet")
        with Service(tmp_path, *arguments) as service:
            service.wait_for()
            part[["id", "label"]].to_csv(f"labels/{start}.csv", index=False)
            eventually(lambda n=start + 1000: service.metrics().value("window_events") == n)
            found = service.metrics_after(2 * start + 2000)
            assert found.value("roc_auc") == auc_of(events[: start + 1000], tolerance=1e-4)
            if not start:
                assert service.stop() == 0
