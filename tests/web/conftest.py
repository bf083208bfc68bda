import pytest

from tests.support import outside
from tests.support.web import serving

TIMEOUT_MS = 120_000
CHROMIUM_ARGUMENTS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path) as web:
        yield web


@pytest.fixture(scope="module")
def browser():
    outside.module("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=outside.program("chromium"), args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1366, "height": 660}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
    assert errors == []
