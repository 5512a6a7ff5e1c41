"""Open a report's page in chromium, and check its layout."""

import shutil
from contextlib import contextmanager

import pytest

_SCROLLING = """() => [...document.querySelectorAll(".scroll")]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText.slice(0, 80))"""
_OVERFULL = """() => [...document.querySelectorAll("td, th, .tile")]
    .filter(cell => cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.innerText)"""
_BROKEN_NUMBERS = """() => [...document.querySelectorAll("td > span, td > strong")]
    .filter(text => /^[-+−]?[\\d.,]+%?$/.test(text.innerText) && text.getClientRects().length > 1)
    .map(text => text.innerText)"""


@contextmanager
def opened(path):
    """Yield the page, and then check that it had no error and asked for no other file."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    address, requests, errors = path.absolute().as_uri(), [], []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(address)
        yield page
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def assert_fits(page):
    """Nothing scrolls sideways on a laptop. On a phone, only single tables and figures do."""
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    for width in (1185, 375):  # A window of 1,200 pixels may have a scroll bar.
        page.set_viewport_size({"width": width, "height": 700})
        faults = page.evaluate(_OVERFULL) + page.evaluate(_BROKEN_NUMBERS)
        if width > 375:
            faults += page.evaluate(_SCROLLING)
        assert not faults, (width, faults[:5])
        assert page.evaluate("document.documentElement.scrollWidth") == width, width
