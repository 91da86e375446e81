"""The page in Chromium."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn import metrics

from rocstream import Monitor
from rocstream.commands.http import Reply, Server
from rocstream.outputs.page import LivePage, offline_page
from rocstream.outputs.report import Report
from tests.outputs.simulated import sample
from tests.serving import Service, json_lines, run
from tests.support import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
FIGURES = ["history", "roc", "pr", "distribution", "reliability", "segments"]
MARKUP = ["</script><b>x", "<!--<script>", "%{x} $a$ &amp;", '<a href="x">y</a>', "__proto__"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def tab(browser):
    """A page that may log no error and ask for nothing outside the address it was given."""
    page = browser.new_page(viewport={"width": 1300, "height": 1700})
    page.errors, page.asked = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("request", lambda request: page.asked.append(request.url))
    yield page
    page.close()
    assert page.errors == []
    assert [url for url in page.asked if not url.startswith((page.asked[0], "blob:"))] == []


@pytest.fixture
def site():
    """A live page of `site.snapshot`, under a path prefix as a proxy would put it."""
    page, site = LivePage("Simulated <b>data</b>"), SimpleNamespace(snapshot=None)

    def show(request):
        found = page.get(request.path.removeprefix("/under"), request.query, site.snapshot)
        return Reply(found.body, found.content_type, headers=found.headers)

    with Server(("127.0.0.1", 0)) as server:
        server.gets = {"/under" + path: show for path in page.paths}
        site.url = server.url + "/under/"
        yield site


def two_models():
    y_true, y_score = sample(2000)
    monitor = Monitor(["all", 500])
    monitor.update_many(
        y_true, {"old": y_score, "new": y_score.round(1)}, segment=["a", "b"] * 1000
    )
    return monitor


def events(y_true, y_score):
    return [
        {"label": bool(label), "score": score, "shop": f"shop {row % 3}"}
        for row, (label, score) in enumerate(zip(y_true, y_score.tolist(), strict=True))
    ]


def expect_figures(tab):
    for name in FIGURES:
        expect(tab.locator(f"#{name} .scatterlayer .trace path").first).to_be_attached()


def point_at(tab, selector):
    box = tab.locator(selector).first.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def set_hidden(tab, hidden):
    script = """value => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    tab.evaluate(script, hidden)


def test_serve_shows_events_as_they_come_and_says_when_it_is_gone(tab, tmp_path):
    y_true, y_score = sample(900)
    with Service(tmp_path, "serve", "--by", "shop", "--no-state") as service:
        reply = tab.goto(service.wait_for("/healthz").url + "/")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        expect(tab.locator("main")).to_have_text("No event has come yet.")
        service.post([*events(y_true, y_score), {"label": 1, "score": "high"}])
        auc = tab.locator(".tile .value").first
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
    auc = tab.locator(".tile .value").first
    expect(auc).to_have_text(f"{metrics.roc_auc_score(y_true, y_score):.4f}")
    tab.get_by_label("Window").select_option("100")
    expect(auc).to_have_text(f"{metrics.roc_auc_score(y_true[-100:], y_score[-100:]):.4f}")
    with tab.expect_download() as saved:
        tab.locator("#roc .modebar-btn").first.click()
    assert saved.value.path().read_bytes().startswith(b"\x89PNG")


def test_zoom_hover_and_choices_outlast_a_refresh(tab, site):
    monitor = two_models()
    site.snapshot = monitor.snapshot()
    tab.goto(site.url)
    expect(tab.locator("#note")).to_have_text("Simulated <b>data</b>")
    tab.get_by_role("button", name="new").click()
    expect(tab.locator("#threshold .caption")).to_have_text("new")

    box = tab.locator("#pr .nsewdrag").bounding_box()
    tab.mouse.move(box["x"] + 40, box["y"] + 40)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 150, box["y"] + 150, steps=3)
    tab.mouse.up()
    zoom = "document.querySelector('#pr .plot').layout.xaxis.range"
    zoomed = tab.evaluate(zoom)
    assert 0.05 < zoomed[0] < zoomed[1] < 0.7
    tab.locator("#roc .legendtoggle").nth(1).click()
    hidden = "() => document.querySelector('#roc .plot').data.some(t => t.visible == 'legendonly')"
    tab.wait_for_function(hidden)
    point_at(tab, "#roc .scatterlayer .point")
    expect(tab.locator("#roc .hovertext")).to_contain_text("threshold 0.")
    tab.evaluate("getSelection().selectAllChildren(document.querySelector('#threshold h2'))")

    monitor.update_many([1, 0], {"old": [0.9, 0.1], "new": [0.9, 0.1]}, segment="a")
    site.snapshot = monitor.snapshot()
    expect(tab.locator("#status")).to_have_text("2,002 events")
    expect(tab.locator("#roc .hovertext")).to_contain_text("threshold 0.")
    expect(tab.locator("tr.chosen th")).to_have_text("new")
    assert tab.evaluate(zoom) == zoomed and tab.evaluate(hidden)
    assert tab.evaluate("String(getSelection())") == "Threshold"


def test_names_stay_text(tab, tmp_path):
    rng, monitor = np.random.default_rng(0), Monitor(["all"], classes=MARKUP)
    y_true, y_score = rng.choice(MARKUP, 500), rng.dirichlet([1] * 5, 500)
    monitor.update_many(y_true, y_score, model=MARKUP[:2] * 250, segment=MARKUP * 100)
    path = tmp_path / "page.html"
    path.write_text(offline_page(Report("</title>$head", monitor.snapshot())), encoding="utf-8")
    tab.goto(path.as_uri())
    expect_figures(tab)
    assert tab.title() == "rocstream: </title>$head"
    assert tab.locator("#roc .legendtext").all_text_contents()[:5] == MARKUP
    assert sorted(tab.locator("#segments .ytick").all_text_contents()) == sorted(MARKUP)
    assert tab.locator("th button").all_text_contents() == sorted(MARKUP[:2]) + MARKUP
    tab.locator("#classes button").nth(2).click()
    expect(tab.locator("#threshold .caption")).to_contain_text(MARKUP[2])
    point_at(tab, "#reliability .scatterlayer .point")
    expect(tab.locator("#reliability .hovertext")).to_contain_text(MARKUP[2])
    assert tab.locator("main a, main b").count() == 0


def test_on_a_phone_it_fits_follows_the_theme_and_rests_while_hidden(tab, site):
    site.snapshot = two_models().snapshot()
    tab.goto(site.url)
    expect_figures(tab)
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.emulate_media(color_scheme="dark")
    expect(tab.locator("#roc .main-svg").first).to_have_css("background-color", "rgb(26, 30, 36)")
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    assert tab.locator("#roc .nsewdrag").bounding_box()["width"] > 230

    set_hidden(tab, True)
    tab.wait_for_timeout(200)  # a request made just before may not have been reported yet
    asked = len(tab.asked)
    tab.wait_for_timeout(2500)
    assert len(tab.asked) == asked
    with tab.expect_request("**/view.json*"):
        set_hidden(tab, False)
