"""The page in Chromium, by keyboard."""

import re
import subprocess
from contextlib import contextmanager

from octdaemon.store.reading import passes, tables
from tests.support.browser import press, see
from tests.support.daemon import COMMAND
from tests.support.reading import screened

VERDICTS = [
    ("healthy", "normal"),
    ("drusen", "abnormal"),
    ("fluid", "abnormal"),
    ("healthy", "normal"),
    ("blink", "not analysed"),
]


def opened(page, name):
    see(page, "h1", name)
    page.wait_for_load_state()
    see(page, "#save:enabled")
    page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")


@contextmanager
def demo():
    with subprocess.Popen(
        [*COMMAND, "demo", "--web"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            said = "".join(iter(lambda: "" if (line := run.stdout.readline()).startswith("Ctrl-C") else line, ""))
            found = re.search(r"worklist is at (\S+)\s+Name +(\S+)\s+Password +(\S+)", said)
            assert found, run.stderr.read()
            assert re.findall(r"synthetic: (\w+)  .*  (normal|abnormal|not analysed) ", said)[:5] == VERDICTS
            yield found.groups()
        finally:
            run.terminate()
            log = run.communicate()[1]
    assert (run.returncode, log.splitlines()[1:]) == (0, [])


def test_a_reader_works_through_the_demo_by_keyboard(page):
    with demo() as (url, name, password):
        page.goto(url)
        page.fill("[name=name]", name)
        page.fill("[name=password]", password)
        press(page, "Enter")
        see(page, ".list")
        page.wait_for_load_state()
        assert page.locator("td.flag .outcome").all_inner_texts() == [*["Abnormal"] * 3, "Not analysed", "Normal"]

        press(page, "s")
        opened(page, "Phantom 1")
        see(page, ".eye.active", "Left eye")
        page.keyboard.down("Enter")
        opened(page, "Phantom 2")
        page.keyboard.down("Enter")  # it repeats, and confirms nothing
        page.keyboard.up("Enter")
        press(page, "s")

        opened(page, "Phantom 4")
        assert page.locator("#save").bounding_box()["y"] < 630
        caption = "#eye-R figcaption"
        deciding = int(re.match(r"B-scan (\d+) of 31.*deciding", page.inner_text(caption))[1])
        press(page, "ArrowRight", "ArrowRight", "ArrowLeft")
        see(page, caption, f"B-scan {deciding + 1} of")
        page.click("#eye-R .scrubber svg", position={"x": 2, "y": 5})
        see(page, caption, "B-scan 1 of 31 · probability 0.")
        page.eval_on_selector("#eye-L .scan", "scan => scan.dataset.bundle = 'an older one'")
        press(page, "d", "h")
        see(page, caption, "deciding · heat map")
        see(page, "#eye-L .other-bundle")
        assert page.is_hidden("#eye-R .other-bundle")
        assert page.eval_on_selector("#eye-R img", "image => image.naturalWidth") == 1024
        press(page, "l", "a", "f", "e", "Escape", "t")
        page.keyboard.type("a small membrane")
        see(page, "#save", "Save override")
        press(page, "Enter")

        opened(page, "Phantom 3")
        see(page, "#eye-R", "too little signal")
        page.click("text=Reopen it")
        opened(page, "Phantom 4")
        see(page, "td", "Left eye (OS): abnormal ERM (overrides normal) a small membrane")
        see(page, "td", "Delivered")
        page.goto(f"{url}/?view=all")
        assert [text.split()[0] for text in page.locator(".list td:last-child").all_inner_texts()] == [
            *("Unread", "Overridden", "Unread", "Unread", "Confirmed")
        ]


def test_a_link_lets_a_reader_in_and_open_pages_follow_what_happens(web, page):
    page.clock.install()
    page.goto(f"{web.url}/welcome#{web.secret('reader', 'reader', passes.Kind.LINK)}")
    assert page.url == f"{web.url}/welcome"
    for field in ("password", "again"):
        page.fill(f"[name={field}]", "four words of test")
    press(page, "Enter")
    see(page, ".notice", "Your password is set")
    with web.changing() as tx:
        screened(tx, "first", "R not_analysed")
    page.goto(web.url)
    press(page, "j")
    with web.database.write() as tx:
        screened(tx, "second", "R abnormal")
    see(page, ".list tbody tr:first-child", "second")
    press(page, "Enter")  # on the row that had the focus, though it has moved
    see(page, ".eye.active", "Right eye")
    see(page, ".patient", "first")
    press(page, "l", "n")  # there is no left eye
    assert page.is_checked("[name=verdict-R][value=ungradable]")
    press(page, "r", "n")
    assert page.is_checked("[name=verdict-R][value=normal]")

    with web.database.write() as tx:
        screened(tx, "first", "L abnormal")
    page.clock.fast_forward(3000)
    see(page, "#changed")
    page.context.set_offline(True)
    page.clock.fast_forward(3000)
    see(page, "#offline")
    page.context.set_offline(False)
    with web.database.write() as tx:
        tx.execute(tables.passes.delete())
    page.clock.fast_forward(3000)
    see(page, "h1", "Log in")
