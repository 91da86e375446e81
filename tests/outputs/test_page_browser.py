"""The page in Chromium, on snapshots that the tests make."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn import metrics

from rocstream import Monitor
from rocstream.commands.http import Reply, Server
from rocstream.outputs.page import LivePage, offline_page
from rocstream.outputs.report import Report
from tests.outputs.browsing import expect_figures, tile
from tests.outputs.simulated import START, incident, sample, with_fields

MARKUP = ["</script><b>x", "<!--<script>", "%{x} $a$ &amp;", '<a href="x">y</a>', "__proto__"]


@pytest.fixture
def site():
    """A live page of `site.snapshot`, under a path prefix as a proxy would put it."""
    page, site = LivePage("Simulated <b>data</b>"), SimpleNamespace(snapshot=None)

    def show(request):
        report = Report("", site.snapshot)
        found = page.get(request.path.removeprefix("/under"), request.query, report)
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


def troubled():
    """Two models in 24 countries, with an incident of the second in one of them."""
    y_true, y_score = sample(4800)
    monitor, countries = Monitor(["all", 500]), ["de", *(f"c{number}" for number in range(23))]
    monitor.update_many(
        y_true,
        {"churn": y_score.round(1), "fraud": y_score},
        segment=[f"country={name}" for name in countries] * 200,
        time=START + np.arange(4800),
    )
    return replace(with_fields(monitor.snapshot()), incidents=(incident(),))


@pytest.fixture(params=["live", "offline"])
def troubled_url(request, site, tmp_path):
    site.snapshot, path = troubled(), tmp_path / "page.html"
    if request.param == "live":
        return site.url
    path.write_text(offline_page(Report("events", site.snapshot)), encoding="utf-8")
    return path.as_uri()


def point_at(tab, selector):
    tab.locator(selector).first.scroll_into_view_if_needed()
    box = tab.locator(selector).first.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def set_hidden(tab, hidden):
    script = """value => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    tab.evaluate(script, hidden)


def test_zoom_hover_and_choices_outlast_a_refresh(tab, site):
    monitor = two_models()
    site.snapshot = monitor.snapshot()
    tab.goto(site.url)
    expect(tab.locator("#note")).to_have_text("Simulated <b>data</b>")
    tab.get_by_role("link", name="new").click()
    expect(tab.locator("#subject h2")).to_have_text("new")
    tab.locator("#pr").scroll_into_view_if_needed()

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
    expect(tab.locator("tr[aria-current] th")).to_have_text("new")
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
    assert sorted(tab.locator("#ranking .ytick").all_text_contents()) == sorted(MARKUP)
    assert sorted(tab.locator("th a").all_text_contents()) == sorted(MARKUP[:2] + 2 * MARKUP)
    tab.locator("#classes a").nth(2).click()
    expect(tab.locator("#classes tr[aria-current] th")).to_have_text(MARKUP[2])
    tab.locator("#reliability summary").click()
    expect(tab.locator("#reliability caption")).to_have_text(MARKUP[2])
    point_at(tab, "#reliability .scatterlayer .point")
    expect(tab.locator("#reliability .hovertext")).to_contain_text(MARKUP[2])
    assert tab.locator("main a[href=x], main b").count() == 0


def test_it_follows_the_size_and_the_theme_and_rests_while_hidden(tab, site):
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


def test_the_keyboard_reaches_every_segment_and_keeps_its_place(tab, troubled_url):
    y_true, y_score = sample(4800)
    tab.goto(troubled_url)
    expect(tab.locator("#subject h2")).to_have_text("fraud")
    names = tab.locator("#segments tbody th")
    expect(names.first).to_have_text("country de")
    tab.get_by_role("button", name="Show all 24").press("Enter")
    tab.locator("#segments").get_by_role("button", name="ROC AUC").press("Enter")
    aucs = [metrics.roc_auc_score(y_true[at::24], y_score[at::24]) for at in range(24)]
    countries = ["de", *(f"c{number}" for number in range(23))]
    expect(names).to_have_text([f"country {countries[at]}" for at in np.argsort(aucs)])

    tab.locator("#segments [type=search]").press_sequentially("C17")
    expect(names).to_have_text(["country c17"])
    names.get_by_role("link").press("Enter")
    expect(tile(tab, "ROC AUC")).to_have_text(f"{aucs[18]:.4f}")
    expect(names.get_by_role("link")).to_be_focused()
    tab.reload()
    expect(tab.locator("#subject h2")).to_have_text("fraud, country c17")
    tab.locator("#roc summary").press("Enter")
    expect(tab.locator("#roc .values tbody tr").first).to_contain_text("above every score")

    churn = tab.locator("#models").get_by_role("link", name="churn")
    churn.press("Enter")
    expect(tab.locator("#subject h2")).to_have_text("churn")
    expect(churn).to_be_focused()
    expect(tab.locator("#lead h2").first).to_have_text("Incident in fraud")

    for link, said, shown in (
        ("model=spam", "no model “spam”", "fraud|churn"),
        ("model=churn&field=country&segment=xx", "no segment “xx”", "churn"),
    ):
        tab.goto(f"{troubled_url}#{link}")
        expect(tab.locator("#notes")).to_contain_text(said)
        expect(tab.locator("#subject h2")).to_have_text(re.compile(f"^({shown})$"))


def test_a_threshold_is_chosen_for_a_goal_or_on_a_curve_and_copied(tab, site):
    site.snapshot, (y_true, y_score) = troubled(), sample(4800)
    tab.context.grant_permissions(["clipboard-read"])
    tab.goto(site.url)
    field = tab.get_by_label("Chosen threshold")

    def shown(name):
        return tab.locator(f"#threshold tr:has(th:text-is('{name}')) td").last.text_content()

    def check_counts():
        flagged = y_score >= float(field.input_value())
        assert shown("true positives") == f"{flagged[y_true].sum():,}"
        assert shown("precision") == f"{metrics.precision_score(y_true, flagged):.4f}"
        assert shown("F1") == f"{metrics.f1_score(y_true, flagged):.4f}"
        return field.input_value()

    tab.get_by_label("Goal").select_option("Precision at least 0.8")
    for_goal = check_counts()
    precision, recall, _ = metrics.precision_recall_curve(y_true, y_score)
    assert float(shown("recall")) == pytest.approx(recall[precision >= 0.8].max(), abs=2e-3)

    tab.locator("#roc .plot").scroll_into_view_if_needed()
    box = tab.locator("#roc .nsewdrag").bounding_box()
    fpr, tpr, _ = metrics.roc_curve(y_true, y_score)
    x, y = 0.4, np.interp(0.4, fpr, tpr)
    tab.locator("#roc .legendtoggle").first.click()  # hides churn, whose curve lies close by
    tab.wait_for_function("() => document.querySelector('#roc .plot').data[1].visible")
    tab.mouse.move(box["x"] + x * box["width"], box["y"] + (1 - y) * box["height"], steps=2)
    expect(tab.locator("#roc .hovertext")).to_contain_text("fraud")
    tab.mouse.down()
    tab.mouse.up()
    expect(field).not_to_have_value(for_goal)
    clicked = check_counts()
    assert float(shown("false positive rate")) == pytest.approx(0.4, abs=0.03)

    tab.get_by_label("Point of the curve").press("ArrowLeft")
    assert float(check_counts()) > float(clicked)
    tab.get_by_role("button", name="Copy").click()
    assert tab.evaluate("navigator.clipboard.readText()") == field.input_value()


BROKEN_OR_HIDDEN = """() => {
    const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const node = texts.currentNode;
        if (node.parentElement.closest("svg, script")) continue;
        for (const number of node.data.matchAll(/[-+]?\\d[\\d.,:TZ-]*/g)) {
            const range = new Range();
            range.setStart(node, number.index);
            range.setEnd(node, number.index + number[0].length);
            const boxes = [...range.getClientRects()];
            if (boxes.length > 1 || boxes[0]?.right > innerWidth) found.push(number[0]);
        }
    }
    return found;
}"""


@pytest.mark.parametrize("width", [360, 390])
def test_on_a_phone_nothing_breaks_or_hides(tab, site, width):
    site.snapshot = troubled()
    tab.set_viewport_size({"width": width, "height": 740})
    tab.goto(site.url)
    expect_figures(tab)
    expect(tab.locator("#lead .sentence").first).to_be_in_viewport(ratio=1)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate(BROKEN_OR_HIDDEN) == []
    assert tab.locator(".modebar-btn").count() == 0
