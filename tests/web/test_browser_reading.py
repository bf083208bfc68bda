"""A reader's input is neither lost nor falsified, in Chromium."""

import cv2
import pytest

from octdaemon.domain.results import Laterality
from octdaemon.store import tables
from octdaemon.store.reading import readings
from octdaemon.web.pictures import Picture, Pictures
from tests.support.browser import log_in, pause_clock, press, see
from tests.support.reading import read, screened
from tests.support.records import admit
from tests.support.scans import retina

MIN_DISPLAY_MS = 1000
POLL_MS = 3000
IMAGE_URLS = "**/images/**"


@pytest.fixture(autouse=True)
def prepare_page(web, page, monkeypatch):
    """The studies here have rows but no files. test_browser.py covers real ones."""
    image = Picture(cv2.imencode(".png", retina())[1].tobytes(), "image/png")
    monkeypatch.setattr(Pictures, "picture", lambda *_, **__: image)
    log_in(page, web)
    pause_clock(page)


def add_scans(web, study_uid, *eyes):
    with web.changing() as tx:
        for eye in eyes:
            screened(tx, study_uid, eye, laterality=Laterality(eye[0]), frame_count=5)


def wait_until_savable(page):
    page.wait_for_load_state()
    for scan in page.locator(".scan:not([hidden])").all():
        scan.and_(page.locator("[data-image-state]")).wait_for(state="attached")
    page.clock.run_for(MIN_DISPLAY_MS)
    see(page, "#save:enabled")


def open_study(web, page, study_id=1):
    page.goto(f"{web.url}/studies/{study_id}")
    wait_until_savable(page)


def save_reading(page):
    with page.expect_navigation():
        press(page, "Enter")


def enter_override(page):
    press(page, "l", "a", "f", "e", "Escape", "t")
    page.keyboard.type("<b>membrane")


def get_stored(web, study_id=1):
    """The latest reading in effect, as (verdict and finding by eye, note)."""
    with web.database.read() as tx:
        history = readings.of_study(tx, study_id)
    if not history:
        return None
    decisions = history[0].decisions.items()
    return {key: f"{each.verdict} {each.finding or ''}".strip() for key, each in decisions}, history[0].note


def is_in_viewport(page, selector):
    box, viewport = page.locator(selector).first.bounding_box(), page.viewport_size
    return all(0 <= box[axis] <= viewport[size] - box[size] for axis, size in (("x", "width"), ("y", "height")))


def test_override_stands_when_a_series_of_the_other_eye_arrives(web, page):
    add_scans(web, "P1", "R not_analysed", "L normal")
    open_study(web, page)
    enter_override(page)
    save_reading(page)
    add_scans(web, "P1", "R abnormal")
    open_study(web, page)
    assert page.inner_text("#eye-L .change") == "reader read it as abnormal ERM."
    assert "as ungradable. This eye has changed since, so the verdict is reset" in page.inner_text("#eye-R .change")
    save_reading(page)
    assert get_stored(web) == ({"R": "abnormal", "L": "abnormal ERM"}, "<b>membrane")


def test_rejected_save_keeps_all_input(web, page):
    add_scans(web, "P1", "R normal", "L normal")
    open_study(web, page)
    enter_override(page)
    with web.changing() as tx:
        read(tx, "P1", "colleague", note="faint scan", R="ungradable")
    press(page, "Enter")
    see(page, ".notice", "colleague has just read this study")
    see(page, ".notice", "Note by colleague: faint scan")
    assert page.is_checked("[name=verdict-R][value=ungradable]")  # the model's normal was not the reader's input
    wait_until_savable(page)

    with web.changing() as tx:
        admit(tx, study_uid="P1")
    press(page, "Enter")
    see(page, ".notice", "This study is being screened")
    add_scans(web, "P1", "R abnormal")
    press(page, "Enter")
    see(page, "#eye-R .change", "You had it as ungradable. This eye has changed since, so the verdict is reset.")
    wait_until_savable(page)

    add_scans(web, "P1", "R normal")
    press(page, "Enter")
    see(page, ".notice", "changed while it was open")
    wait_until_savable(page)

    add_scans(web, "P1", "L normal")
    page.clock.run_for(POLL_MS)
    page.click("#refresh")
    see(page, "#eye-L .change", "You had it as abnormal ERM. This eye has changed since.")
    wait_until_savable(page)
    save_reading(page)
    assert get_stored(web) == ({"R": "abnormal", "L": "abnormal ERM"}, "<b>membrane")


def test_second_enter_does_not_confirm_the_next_patient_and_a_save_can_be_undone(web, page):
    add_scans(web, "<i>P1", "R abnormal", "L normal")
    add_scans(web, "P2", "R abnormal", "L normal")
    open_study(web, page)
    enter_override(page)
    save_reading(page)
    for key in "RL":
        see(page, f"#eye-{key} [data-image-state=displayed]")
    for _ in range(6):
        page.clock.run_for(250)
        press(page, "Enter")
    see(page, "#save-status", "Not saved: this study has only just appeared")
    assert get_stored(web, 2) is None
    assert "ID <i>P1 · Right eye (OD) abnormal · Left eye (OS) abnormal ERM" in page.inner_text("#saved")

    page.click("#undo")
    see(page, ".notice", "The reading was undone")
    assert get_stored(web) is None
    assert [study["status"] for study in web.with_token().get("/studies").json()["studies"]] == ["unread"] * 2
    wait_until_savable(page)
    save_reading(page)
    assert get_stored(web) == ({"R": "abnormal", "L": "abnormal ERM"}, "<b>membrane")


def test_save_is_blocked_until_failed_images_load(web, page):
    add_scans(web, "P1", "R normal", "L normal")
    page.route(
        IMAGE_URLS, lambda route: route.abort() if "/images/1/" in route.request.url else route.fulfill(status=502)
    )
    page.goto(f"{web.url}/studies/1")
    for key in "RL":
        see(page, f"#eye-{key} .instead", "The image did not load")
    page.clock.run_for(MIN_DISPLAY_MS)
    press(page, "Enter")
    see(page, "#save-status", "the image of Right eye (OD) has not loaded")
    assert (page.is_disabled("#save"), get_stored(web)) == (True, None)
    page.unroute(IMAGE_URLS)
    page.click("#eye-R .retry")
    see(page, "#eye-R img")
    assert page.is_hidden("#eye-L img")
    page.clock.run_for(POLL_MS)  # the automatic retry
    see(page, "#eye-L img")
    wait_until_savable(page)
    save_reading(page)
    assert get_stored(web) == ({"R": "normal", "L": "normal"}, "")


def test_eye_with_deleted_images_is_graded_only_after_viewing_it_in_the_pacs(web, page):
    add_scans(web, "P1", "R normal", "L not_analysed")
    with web.changing() as tx:
        tx.execute(tables.instances.update().values(deleted_at=tx.now))
    open_study(web, page)
    press(page, "Enter")
    see(page, "#save-status", "Right eye (OD) has no image")
    assert get_stored(web) is None
    press(page, "p")
    save_reading(page)
    assert get_stored(web) == ({"R": "normal", "L": "ungradable"}, "")


def test_reading_keys_act_after_a_control_was_used_with_the_mouse(web, page):
    add_scans(web, "P1", "R normal", "L normal")
    open_study(web, page)
    page.click("[name=verdict-L][value=abnormal]")
    press(page, "ArrowDown")
    for key in ("ArrowRight", "ArrowDown", "r"):
        page.dispatch_event("[name=finding-L]", "pointerdown")
        page.focus("[name=finding-L]")
        page.select_option("[name=finding-L]", "DME")
        press(page, key)
        assert page.input_value("[name=finding-L]") == "DME"
    see(page, "#eye-L figcaption", "B-scan 4 of 5")
    see(page, ".eye.active", "Right eye")
    save_reading(page)
    assert get_stored(web) == ({"R": "normal", "L": "abnormal DME"}, "")


def test_active_eye_and_eye_columns_are_visible_in_a_narrow_window(web, page):
    add_scans(web, "P1-" + "0" * 30, "R normal", "L abnormal")
    page.set_viewport_size({"width": 768, "height": 660})
    page.goto(web.url)
    assert [is_in_viewport(page, f"td.{column}") for column in ("eye-R", "eye-L", "status")] == [True] * 3
    open_study(web, page)
    see(page, ".eye.active", "Left eye")
    selectors = ("#eye-R img", "#eye-L img", "#eye-L .verdicts", "#save")
    assert [is_in_viewport(page, selector) for selector in selectors] == [True] * 4

    page.set_viewport_size({"width": 500, "height": 500})  # the eyes are stacked
    open_study(web, page)
    assert (is_in_viewport(page, "#eye-L img"), is_in_viewport(page, "#eye-R img")) == (True, False)
    press(page, "Enter")
    see(page, "#save-status", "Right eye (OD) had not been on the screen")
    assert (is_in_viewport(page, "#eye-R img"), get_stored(web)) == (True, None)
    press(page, "l")
    page.evaluate("scrollTo(0, 0)")
    press(page, "n")
    assert (is_in_viewport(page, "#eye-L img"), page.is_checked("[name=verdict-L][value=abnormal]")) == (True, True)


def test_correction_keeps_the_note_and_a_network_failure_keeps_the_input(web, page):
    add_scans(web, "P1", "R normal", "L normal")
    with web.changing() as tx:
        read(tx, "P1", note="call the patient")
    open_study(web, page)
    press(page, "l", "a")
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as leaving:
        press(page, "w")
    assert leaving.value.type == "beforeunload"

    page.context.set_offline(True)
    press(page, "Enter")
    see(page, "#save-status", "Your input is kept")
    page.context.set_offline(False)
    assert get_stored(web) == ({"R": "normal", "L": "normal"}, "call the patient")

    page.route("**/studies/1", lambda route: (route.fetch(), route.abort()), times=1)  # only the response is lost
    with page.expect_event("requestfailed"):
        press(page, "Enter")
    see(page, "#save:enabled")
    save_reading(page)
    assert get_stored(web) == ({"R": "normal", "L": "abnormal"}, "call the patient")
    assert len(web.with_token().get("/studies/1").json()["readings"]) == 2


def test_study_overridden_to_abnormal_is_found_by_flag_with_both_results(web, page):
    add_scans(web, "P1", "R normal", "L normal")
    add_scans(web, "P2", "R normal", "L normal")
    open_study(web, page)
    press(page, "l", "a")
    save_reading(page)
    page.goto(f"{web.url}/?view=all&flag=abnormal")
    assert [text.split() for text in page.locator("td.flag").all_inner_texts()] == [
        ["Reader:", "Abnormal", "Model:", "Normal"]
    ]
    api = web.with_token()
    (study,) = api.get("/studies?view=all&flag=abnormal").json()["studies"]
    assert (study["uid"], study["flag"], study["reader_flag"]) == ("P1", "normal", "abnormal")
    assert [(eye["outcome"], eye["verdict"]) for eye in study["eyes"]] == [("normal", None), ("normal", "abnormal")]
    assert [study["uid"] for study in api.get("/studies?view=all&flag=normal").json()["studies"]] == ["P2"]

    add_scans(web, "P1", "R normal")
    (study,) = api.get("/studies?flag=abnormal").json()["studies"]
    assert (study["status"], study["flag"], study["reader_flag"]) == ("changed", "normal", "abnormal")
