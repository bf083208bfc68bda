import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from octdaemon.domain.fragment import Fragment
from octdaemon.domain.origin import Origin
from octdaemon.store import jobs, outbox, tables, unreceived
from octdaemon.store.fetching import backfills, fetches
from octdaemon.store.reading import listing, readings, tallies
from tests.support.postgres import postgres_server
from tests.support.reading import read, screened
from tests.support.records import admit, eye, publish
from tests.support.studies import days
from tests.support.waiting import until
from tests.support.web import serving

MARKUP = '<img src=x>"&'


def words(answer):
    assert answer.is_success, answer.text
    return " ".join(re.sub(r"<[^>]+>", " ", answer.text).split())


def form_of(page):
    return dict(re.findall(r'name="(version|follows)" value="(\w+)"', page.text))


def test_a_search_reaches_no_address_or_log_and_a_senders_text_stays_text(web, caplog, monkeypatch):
    caplog.set_level("DEBUG")
    with web.changing() as tx:
        screened(tx, "wanted", "R normal", patient_id="ID-7731", accession_number=MARKUP)
        screened(tx, "other", "R abnormal")
    reader = web.logged_in()
    found = reader.submit("/search", text="ID-7731", flag="", status="", first_day="", last_day="")
    assert re.findall(r'id="study-(\d+)"', found.text) == ["1"]
    for page in (found, reader.get("/studies/1"), reader.submit("/search", text=MARKUP)):
        assert ("&lt;img src=x&gt;" in page.text, MARKUP in page.text) == (True, False)
        assert page.text.count("not a cleared medical device") == 1
    monkeypatch.setattr(listing, "page", lambda _, __, search: int(search))
    assert reader.submit("/search", text="ID-7731").status_code == 500
    until(lambda: "ValueError" in caplog.text, "the fault to be logged, which follows the answer")
    assert "ID-7731" not in caplog.text


def test_an_eye_is_not_called_unscanned_while_it_may_be_in_the_queue(web):
    reader = web.logged_in()

    def shown():
        return [
            re.search("no result yet|not scanned", words(reader.get(each)).lower())[0] for each in ("/", "/studies/1")
        ]

    with web.changing() as tx:
        screened(tx, "s", "R abnormal")
    assert shown() == ["not scanned"] * 2
    with web.changing() as tx:
        admit(tx, study_uid="s", patient_id="s")
    assert shown() == ["no result yet"] * 2


def test_an_empty_list_points_to_past_studies_that_wait(web):
    reader = web.logged_in()
    assert "Nothing is waiting" in words(reader.get("/"))
    with web.changing() as tx:
        screened(tx, "s", "R abnormal", origin=Origin.BACKFILL)
    assert "studies are waiting in Past studies" in words(reader.get("/"))


def test_a_calibrated_threshold_and_what_is_near_it_are_not_rounded_away(web):
    with web.changing() as tx:
        result = eye("R", "abnormal")
        made_by = replace(result.provenance, threshold=0.00132)
        series_id = screened(tx, "s", "R abnormal")
        publish(tx, series_id, replace(result, probability=0.0021, provenance=made_by))
    assert re.search(r"Abnormal 0\.0021 .*threshold 0\.0013 ", words(web.logged_in().get("/studies/1")))


def test_probability_below_the_threshold_is_not_rounded_up_to_it(web):
    with web.changing() as tx:
        publish(tx, screened(tx, "s", "R normal"), replace(eye("R", "normal"), probability=0.497))
    assert "Normal 0.49 " in words(web.logged_in().get("/studies/1"))


def test_an_admin_dismisses_an_image_and_its_study_stays_not_analysed(web):
    with web.changing() as tx:
        screened(tx, "s", "R normal")
        unreceived.note(tx, Fragment(uid="1.2", series_uid="1.3", study_uid="s"), "it broke off")
    admin = web.logged_in("admin", "admin")
    assert 'name="uid" value="1.2"' in admin.get("/operations").text
    assert "it broke off" not in words(admin.submit("/operations/unreceived/dismiss", uid="1.2"))
    assert "A series of it did not arrive" in words(admin.get("/studies/1"))
    assert "dismissed 1 images" in words(admin.get("/audit"))


def test_bad_input_is_refused_with_advice(web):
    with web.changing() as tx:
        screened(tx, "s", "R abnormal", "L normal")
    reader = web.logged_in()
    addresses = ("/studies/2", f"/studies/{10**30}", "/?after=x", "/?first_day=x", "/studies/1/images/9/1", "/nowhere")
    assert [reader.get(each).status_code for each in addresses] == [404, 422, 400, 422, 404, 404]
    shown = form_of(reader.get("/studies/1"))
    assert "exactly these eyes: L, R" in reader.submit("/studies/1", **shown, **{"verdict-R": "normal"}).text
    assert reader.submit("/studies/1", **shown, **{"verdict-R": "fine", "verdict-L": "normal"}).status_code == 422
    with web.database.read() as tx:
        assert readings.of_study(tx, 1) == []


def test_a_decision_on_what_has_since_changed_or_been_read_is_not_saved(web):
    with web.changing() as tx:
        screened(tx, "s", "R normal")
    reader, normal = web.logged_in(), {"verdict-R": "normal"}
    shown = form_of(reader.get("/studies/1"))
    with web.changing() as tx:
        screened(tx, "s", "R abnormal")
    refused = reader.submit("/studies/1", **shown, **normal, note="my note")
    assert (refused.status_code, "changed while it was open" in refused.text, "my note" in refused.text) == (
        409,
        True,
        True,
    )
    with web.changing() as tx:
        read(tx, "s", "colleague")
    refused = reader.submit("/studies/1", **form_of(refused), **normal)
    assert "colleague has just read" in refused.text
    assert "Saved" in words(reader.submit("/studies/1", **form_of(refused), **normal))
    assert re.search("reader Right eye .OD.: normal .overrides abnormal.* colleague", words(reader.get("/studies/1")))
    with web.changing() as tx:
        admit(tx, study_uid="busy")
    assert "being screened" in reader.submit("/studies/2", **form_of(reader.get("/studies/2"))).text


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, tmp_path):
    options = {"shadow": True, "destinations": ["PACS@127.0.0.1:1"]}
    if request.param == "sqlite":
        with serving(tmp_path, **options) as web:
            yield web
    else:
        with postgres_server() as new_database, serving(tmp_path, database_url=new_database(), **options) as web:
            yield web


def test_the_api_and_the_pages_show_the_same_study_and_the_same_trouble(either):
    today = datetime.now(UTC).date()
    with either.changing() as tx:
        screened(tx, "s", "R abnormal", "? not_analysed", destinations=["PACS@127.0.0.1:1"], accession_number="A1")
        outbox.refused(tx, *outbox.due(tx, "PACS@127.0.0.1:1", limit=1), "Out of room.")
        jobs.schedule_report(tx, 1, due_at=tx.now)
        tx.execute(tables.jobs.update().values(state="failed", error="It broke."))
        admit(tx, "rival", study_uid="s", patient_id="another")
        number = backfills.add(tx, Origin.BACKFILL, "pacs", days(), ignores_window=True)
        fetches.add(tx, Origin.BACKFILL, "pacs", "to fetch", None, number)
        for ago, abnormal in ((2, 40), (30, 10)):
            day = f"{today - timedelta(ago):%Y%m%d}"
            tallies.move(
                tx, [], [(day, "OCT 2", "abnormal")] * abnormal + [(day, "OCT 2", "normal")] * (100 - abnormal)
            )
    admin, api = either.logged_in("admin", "admin"), either.with_token("admin")

    alert = "OCT 2: the abnormal rate was 40% in the last 7 days, against 10% before."
    expected = {
        "/": ["Shadow mode", alert, "Some scans are held", "Side unknown"],
        "/studies/1": ["Not delivered . Out of room.", "Objects of it are held.", "Left eye (OS) No result"],
        "/operations": [alert, "It broke.", "Out of room. 1 owed.", "for patient ID another", "Backfill 1"],
        "/audit?study=1": ["admin opened 1 s"],
    }
    for address, parts in expected.items():
        page = words(admin.get(address))
        assert [part for part in parts if part not in page] == [], page
    survey = api.get("/operations").json()
    assert (survey["alerts"], survey["peers"][0]["owed"], survey["is_shadow"]) == ([alert], 1, True)

    assert api.post("/studies/search", json={"text": "a1"}).json() == api.get("/studies?flag=abnormal").json()
    study = api.get("/studies/1").json()
    eyes = {"R": {"verdict": "abnormal", "finding": "ERM"}, "U1": {"verdict": "normal"}}
    reading = {"version": study["version"], "follows": study["follows"], "eyes": eyes, "note": "nul \0"}
    assert api.post("/studies/1/readings", json=reading).json()["status"] == "overridden"
    assert api.post("/studies/1/readings", json=reading).status_code == 409
    assert api.get("/studies").json()["studies"] == []
    assert (
        api.get("/audit?study=1").json()[0]["detail"] == "R abnormal (model: abnormal), U1 normal (model: not_analysed)"
    )

    admin.submit("/operations/retry")
    page = words(admin.submit("/operations/held/2/release"))
    assert ("It broke." in page, "for patient ID" in page) == (False, False)
