"""The result of `evaluate` as a notebook shows it: in a frame within another page."""

from playwright.sync_api import expect

from benchmarks.harness import labelled_scores
from rocstream import evaluate
from tests.outputs.browsing import tile


def test_the_page_draws_and_its_links_stay_in_the_frame(browser, tmp_path):
    y_true, y_score = labelled_scores(900)
    frame = {"label": y_true, "score": y_score, "shop": ["north", "south", "south"] * 300}
    result = evaluate(frame, by="shop")
    (tmp_path / "notebook.html").write_text(result._repr_html_(), encoding="utf-8")
    tab = browser.new_page()
    tab.goto((tmp_path / "notebook.html").as_uri())
    page = tab.frame_locator("iframe")
    expect(page.locator("#roc .scatterlayer .trace path").first).to_be_attached()
    page.get_by_role("link", name="north").first.click()
    expect(tile(page, "ROC AUC")).to_contain_text(
        f"{result.histogram(segment='north').roc_auc():.4f}"
    )
