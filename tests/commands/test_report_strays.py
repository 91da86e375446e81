"""Stray times in the files of a report."""

import numpy as np
import pytest

from tests.commands.test_report import report  # noqa: F401
from tests.join.test_commands import DAY, labels_of, scored


@pytest.mark.parametrize("size", [200, 700, 20_000])
@pytest.mark.parametrize("way", ["in order", "shuffled", "joined", "no drift"])
def test_strays_add_no_periods(report, tmp_path, size, way):  # noqa: F811
    _, events = scored(size, days=4)
    options = ["--period=day", "--by=country", *["--no-drift"] * (way == "no drift")]
    events["label"] = events.truth
    if way == "joined":
        labels_of(events, 60).drop(columns="timestamp").to_csv(tmp_path / "labels.csv")
        options += ["--id=id", f"--labels={tmp_path}/labels.csv"]
        del events["label"]
    clean = report(events, *options)
    strays = np.linspace(size // 3, size - 40, 2 + size // 2000).astype(int)
    events.loc[strays, "timestamp"] += np.resize([-19_000, 900], len(strays)) * DAY
    found = report(events.sample(frac=1, random_state=0) if way == "shuffled" else events, *options)
    for ours, theirs in zip(found["series"], clean["series"], strict=True):
        assert [it["start"] for it in ours["periods"]] == [it["start"] for it in theirs["periods"]]
        assert ours["events"] == theirs["events"]
    assert sum(it["events"] for it in found["series"][0]["periods"]) == size - len(strays)
