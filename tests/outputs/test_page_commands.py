"""The page in Chromium, from the real commands."""

import json
import shlex
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn import metrics

from tests.outputs.browsing import events, expect_figures, tile
from tests.outputs.simulated import START, sample
from tests.serving import Service, json_lines, run


def test_serve_shows_events_as_they_come_and_says_when_it_is_gone(tab, tmp_path):
    y_true, y_score = sample(900)
    with Service(tmp_path, "serve", "--by", "shop", "--no-state") as service:
        reply = tab.goto(service.wait_for("/healthz").url + "/")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        expect(tab.locator("#lead h2")).to_have_text("No event has come yet")
        service.post([*events(y_true, y_score), {"label": 1, "score": "high"}])
        auc = tile(tab, "ROC AUC")
        expect(auc).to_have_text(f"{metrics.roc_auc_score(y_true, y_score):.4f}")
        expect_figures(tab)
        expect(tab.locator("#notes")).to_have_text("Skipped: 1 bad_score.")
        assert tab.errors == []
    expect(tab.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    tab.close()
    tab.errors.clear()


def test_a_report_opens_offline(tab, tmp_path):
    y_true, y_score = sample(900)
    (tmp_path / "events.jsonl").write_bytes(json_lines(events(y_true, y_score)))
    options = "--by", "shop", "--window", 100, "--html", "page.html"
    done = run("report", "events.jsonl", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    tab.context.set_offline(True)
    tab.goto((tmp_path / "page.html").as_uri())
    expect_figures(tab)
    auc = tile(tab, "ROC AUC")
    expect(auc).to_have_text(f"{metrics.roc_auc_score(y_true, y_score):.4f}")
    tab.get_by_label("Window").select_option("100")
    expect(auc).to_have_text(f"{metrics.roc_auc_score(y_true[-100:], y_score[-100:]):.4f}")
    with tab.expect_download() as saved:
        tab.locator("#roc .modebar-btn").first.click()
    assert saved.value.path().read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options",
    [
        ("--label", "truth", "--pos-label", "fraud", "--by-each", "country", "--weight", "amount"),
        ("--classes", "cat,dog,fox"),
    ],
)
def test_the_command_on_an_empty_page_works(tab, tmp_path, options):
    with Service(tmp_path, "serve", "--no-state", *options) as service:
        tab.goto(service.wait_for("/healthz").url + "/")
        *_, body, url = shlex.split(tab.locator("#lead pre").text_content())
        assert url == service.url + "/events"
        assert service.post([json.loads(body)])[1]["accepted"] == 1
        expect(tile(tab, "Labelled events")).to_have_text("1")
        tab.close()


def a_fault_in_one_country():
    """From an hour ago to now. In the last sixth, the scores of one country mean nothing."""
    size = 60_000
    y_true, y_score = sample(size)
    countries = np.resize(["de", "fr", "it"], size)
    broken = (countries == "de") & (np.arange(size) > 50_000)
    y_score[broken] = y_score[broken][::-1]
    times = time.time() - np.linspace(3600, 0, size)
    columns = y_true.tolist(), y_score.tolist(), countries.tolist(), times.tolist()
    return [
        {"label": label, "score": score, "country": country, "timestamp": at}
        for label, score, country, at in zip(*columns, strict=True)
    ]


def test_from_kafka_an_incident_leads_to_its_cause_and_is_accepted(tab, broker, tmp_path):
    topic = broker.create_topic(2)
    options = "--kafka", broker.address, "--topic", topic, "--by-each", "country"
    with Service(tmp_path, "serve", *options, env={"ROCSTREAM_TOKEN": "sesame"}) as service:
        tab.goto(service.wait_for("/healthz").url + "/")
        expect(tab.locator("#lead")).to_contain_text(f"Produce events to the topic {topic}")
        broker.produce(topic, a_fault_in_one_country())
        expect(tab.locator("#status")).to_contain_text("60,000 events")
        expect(tab.locator("#lead .sentence")).to_contain_text("country de")
        tab.locator("#lead").get_by_role("link", name="country de").click()
        expect(tile(tab, "State")).to_have_text("Incident")
        expect(tab.locator("#subject h2")).to_have_text("score, country de")
        expect(tab.locator("#history .legendtext")).to_contain_text(["usual range", "incident"])

        tab.get_by_role("button", name="Accept as the new normal").click()
        dialog = tab.get_by_role("dialog")
        dialog.get_by_role("button", name="Accept").click()
        expect(dialog).to_contain_text("needs its token")
        assert service.metrics().value("incident") == 1
        assert ["401" in error for error in tab.errors] == [True]
        tab.errors.clear()
        dialog.get_by_label("Token").fill("sesame")
        dialog.get_by_label("Token").press("Enter")
        expect(tile(tab, "State")).to_have_text("Accepted")
        assert service.metrics().value("incident") == 0
        tab.close()


def test_a_report_shows_versions_periods_and_requirements(tab, tmp_path):
    logged = [
        event | {"timestamp": START + 60 * row, "model_version": f"v{row // 1500}"}
        for row, event in enumerate(events(*sample(3000)))
    ]
    (tmp_path / "events.jsonl").write_bytes(json_lines(logged))
    options = "--period", "day", "--require", "roc_auc>=0.99", "--html", "page.html"
    assert run("report", "events.jsonl", *options, cwd=tmp_path).returncode == 3
    tab.goto((tmp_path / "page.html").as_uri())
    expect(tab.locator("#requirements td.alarm")).to_have_text("failed")
    expect(tab.locator("#periods tbody th").first).to_have_text("2023-11-14")
    expect(tab.locator("#history .textpoint").filter(has_text="v1")).to_be_attached()
    tab.get_by_role("link", name="version v1").click()
    expect(tile(tab, "Labelled events")).to_have_text("1,500")
