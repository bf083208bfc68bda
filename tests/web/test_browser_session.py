"""Logout, the login timeout and repeated forms, in Chromium."""

import pytest

from octdaemon.store.reading import passes, tables, users
from tests.support.browser import log_in, pause_clock, see
from tests.support.reading import read, screened

POLL_MS = 3000


@pytest.fixture(autouse=True)
def prepare_page(web, page):
    log_in(page, web, "boss", "admin")
    pause_clock(page)


def count_passes(web, kind):
    with web.database.read() as tx:
        return len(tx.execute(tables.passes.select().where(tables.passes.c.kind == kind)).all())


def submit_form(page, button_text):
    """Return the request, so that a test can repeat it as a browser's "resend" does."""
    with page.expect_request(lambda request: request.method == "POST") as submission:
        page.get_by_role("button", name=button_text).last.click()
    see(page, "#secret")
    page.wait_for_load_state()
    return submission.value


def test_logout_from_a_tab_of_an_earlier_login_ends_the_current_login(web, page):
    page.goto(f"{web.url}/audit")
    log_in(page, web, "boss", "admin")
    page.click("text=Log out")
    see(page, "h1", "Log in")
    page.goto(f"{web.url}/audit")
    assert page.url == f"{web.url}/login?then=/audit"


@pytest.mark.parametrize("is_offline", [False, True])
def test_audit_page_is_cleared_after_the_login_timeout(web, page, is_offline):
    with web.changing() as tx:
        screened(tx, "ID-7731", "R abnormal")
        read(tx, "ID-7731")
    page.goto(f"{web.url}/audit")
    see(page, "td", "ID-7731")
    if is_offline:
        page.route("**/session", lambda route: route.abort())
    else:
        with web.database.write() as tx:
            tx.execute(tables.passes.update().values(used_at=tx.now - 31 * 60))
    page.clock.fast_forward(32 * 60_000 if is_offline else POLL_MS)
    see(page, "h1", "Log in")
    assert "ID-7731" not in page.content()
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_reload_repeats_neither_a_password_reset_nor_a_new_token(web, page):
    user = web.add_user("reader")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{web.url}/users")
    reset_request = submit_form(page, "Reset password")
    with web.database.write() as tx:
        users.update(tx, user, is_disabled=True)
    page.reload()
    assert page.locator("#secret").count() == 0
    page.goto(f"{web.url}/account")
    page.fill("[name=label]", "RIS")
    token_request = submit_form(page, "Make a token")
    assert page.reload().request.method == "GET"

    for request in (reset_request, token_request):
        assert "was not executed again" in page.request.fetch(request).text()
    assert "is disabled" in web.logged_in("boss", "admin").submit("/users", deed="reset", name="reader").text
    with web.database.read() as tx:
        assert users.named(tx, "reader").is_disabled
    assert count_passes(web, passes.Kind.TOKEN) == 1
