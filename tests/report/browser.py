"""Opening a report in headless Chromium. `python -m tests.report.browser FILE...` checks any."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

VIEWS = [(width, scheme) for width in (1200, 360) for scheme in ("light", "dark")]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@contextmanager
def opened(browser, path, width=1200, scheme="light", **options):
    """The page. Leaving the block fails on any console message, dialog or further request."""
    page = browser.new_page(
        viewport={"width": width, "height": 800}, color_scheme=scheme, **options
    )
    noticed = []
    page.on("console", lambda message: noticed.append(message.text))
    page.on("pageerror", noticed.append)
    page.on("dialog", lambda dialog: (noticed.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: noticed.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert noticed == [path.as_uri()], noticed


def check(browser, path):
    """In every view, with all its panels open, the page fits its window and draws its charts."""
    for width, scheme in VIEWS:
        with opened(browser, path, width, scheme) as page:
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator(".chart > svg:visible").count() == 1
            paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (paper == "rgb(255, 255, 255)") == (scheme == "light")


if __name__ == "__main__":
    with chromium() as launched:
        for name in sys.argv[1:]:
            check(launched, Path(name).resolve())
            print(f"{name}: no console message, no request, no overflow")
