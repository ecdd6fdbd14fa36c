"""A real browser for tests of pages: `from browser import browser, page  # noqa: F401`, then ask for `page`."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium(*arguments):
    """Headless Chromium, with more command-line arguments. The test is skipped where there is none."""
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking", *arguments])


@contextmanager
def checked_page(browser, **options):
    """A tab whose scripts must raise no error."""
    errors = []
    with browser.new_context(**({"viewport": {"width": 1280, "height": 800}} | options)) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with checked_page(browser) as tab:
        yield tab
