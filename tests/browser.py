"""A real Chromium, which opens reports."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def opened(browser, file):
    """Gives the page once it is drawn, and fails if that logs an error or asks for anything."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: line.type in ("error", "warning") and faults.append(line.text))
    page.on(
        "request",
        lambda asked: (
            asked.url.startswith((file.as_uri(), "blob:", "data:")) or faults.append(asked.url)
        ),
    )
    try:
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-shown]")
        yield page
    finally:
        page.close()
        assert faults == []
