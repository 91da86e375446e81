"""The story that the demo tells."""

import json

import numpy as np

from rocstream.commands import demo
from rocstream.eventtime.times import iso_time
from tests.outputs.simulated import START
from tests.serving import run


def test_within_a_minute_a_swing_passes_and_one_country_fails_and_recovers(tmp_path):
    path = tmp_path / "demo.jsonl"
    path.write_bytes(demo.simulate(np.random.default_rng(0), START, -demo.HISTORY_S, 60))
    models = "--label=fraud", "--score=champion", "--score=challenger"
    done = run("report", path, *models, "--by-each=country", "--by-each=channel", "--json")
    (incident,) = json.loads(done.stdout)["incidents"]
    assert (incident["model"], incident["ended"]) == ("champion", "recovered")
    assert [(one["field"], one["segment"]) for one in incident["causes"]] == [("country", "de")]
    broken, repaired = START + demo.BROKEN_FROM_S, START + demo.BROKEN_TO_S
    assert iso_time(broken) <= incident["alarm_time"] <= iso_time(broken + 5)
    assert iso_time(repaired) <= incident["end_time"] <= iso_time(repaired + 10)
