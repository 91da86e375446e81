"""What the tests of the page in Chromium share."""

from playwright.sync_api import expect

FIGURES = ["history", "roc", "pr", "distribution", "reliability", "ranking", "precision-history"]


def events(y_true, y_score):
    return [
        {"label": bool(label), "score": score, "shop": f"shop {row % 3}"}
        for row, (label, score) in enumerate(zip(y_true, y_score.tolist(), strict=True))
    ]


def expect_figures(tab):
    for name in FIGURES:
        expect(tab.locator(f"#{name} .scatterlayer .trace path").first).to_be_attached()


def tile(tab, label):
    return tab.locator(f".tile:has(.label:text-is('{label}')) .value")
