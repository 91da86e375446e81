"""Chromium, for the tests of the page."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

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
