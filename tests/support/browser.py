"""Helpers for tests that drive Chromium."""

from octdaemon.store.reading import passes


def see(page, selector, text=""):
    page.locator(selector, has_text=text).filter(visible=True).first.wait_for()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def log_in(page, web, name="reader", role="reader"):
    secret = web.secret(name, role, passes.Kind.LOGIN)
    page.context.add_cookies([{"name": f"octdaemon-{web.settings.http_port}", "value": secret, "url": web.url}])


def pause_clock(page):
    """The page's timers then run only in `page.clock.run_for`, whatever the load on the machine."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)
