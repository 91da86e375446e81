"""A fall in every segment, from the events to what Chromium shows."""

import numpy as np
from playwright.sync_api import expect

from rocstream import Monitor
from rocstream.outputs.page import offline_page
from rocstream.outputs.report import Report
from tests.outputs.simulated import START, sample

SHOPS = [f"shop {number}" for number in range(10)]


def test_it_is_one_incident_and_the_model_keeps_its_own_episodes(tab, tmp_path):
    (y_true, y_score), monitor = sample(60_000), Monitor(["all"])
    y_score[40_000:] = np.random.default_rng(1).permutation(y_score[40_000:])
    monitor.update_many(y_true, y_score, segment=SHOPS * 6000, time=START + np.arange(60_000))
    snapshot = monitor.snapshot()
    kinds = {
        series.key.segment: [episode.kind for episode in series.drift.episodes]
        for series in snapshot.series
    }
    assert all("roc_auc" in kinds[segment] for segment in [None, *SHOPS])

    path = tmp_path / "page.html"
    path.write_text(offline_page(Report("events", snapshot)), encoding="utf-8")
    tab.goto(path.as_uri())
    expect(tab.locator("#lead .alarm h2")).to_have_text(["Incident in default"])
    expect(tab.locator("#lead dt:text-is('where') + dd")).to_have_text("everywhere")
    expect(tab.locator("#segments [data-column=state]")).to_have_text(["incident"] * 10)
    episodes = tab.locator("#episodes tbody th")
    expect(episodes).to_have_text(["roc_auc", "calibration"])

    tab.locator("#segments").get_by_role("link", name="shop 3").click()
    expect(tab.locator("#episodes .caption")).to_contain_text("shop 3")
    expect(episodes).to_have_count(len(kinds["shop 3"]))
