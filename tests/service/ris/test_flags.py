"""Every way in which a study's flag changes, as a RIS sees it."""

from dataclasses import replace
from datetime import date, timedelta
from unittest import mock

import pytest

from octdaemon.domain.fragment import Fragment
from octdaemon.domain.origin import Origin
from octdaemon.domain.results import Outcome
from octdaemon.screening.conclusion import conclude
from octdaemon.service.ris.announcer import Announcer
from octdaemon.store import held, jobs, unreceived
from octdaemon.store.fetching import fetches, holdings
from octdaemon.store.readouts import readouts
from tests.support import scans
from tests.support.reading import listed
from tests.support.ris import Ris, ack, announce, strictly_parsed
from tests.support.studies import DAY, eye, visit

TODAY = date(2023, 11, 14)  # by the site's clock


@pytest.fixture
def ris():
    with Ris() as ris:
        yield ris


@pytest.fixture
def site(new_site, ris):
    with new_site(hl7=[ris.address]) as site:
        yield site


def screen(site, *series):
    site.send(*(scan for each in series for scan in each))
    announce(site)


def fail_its_jobs(site):
    for _ in range(2 * jobs.MAX_ATTEMPTS):
        site.clock.now += 5
        with site.database.write() as tx:
            for job in jobs.claim(tx, "doomed", max_frames=9):
                jobs.fail(tx, job, "it broke")


def rescreen(site, study):
    with site.database.write() as tx:
        holdings.screen_again(tx, study.uid, fresh=())
    announce(site)


def test_both_eyes_make_one_message_and_a_resend_or_rescreen_none(site, ris):
    study = visit(TODAY, patient_name="Yamada^Tarou=山田^太郎")
    screen(site, right := eye(study), eye(study, "L"))
    screen(site, right)
    rescreen(site, study)
    (message,) = ris.messages
    strictly_parsed(message.data)
    assert (message.flag, message.eyes, message["OBR-18"]) == ("N", ("Normal", "Normal"), study.accession_number)
    assert message["PID-5"] == "Yamada^Tarou^^^^^L^A~山田^太郎^^^^^L^I"


def test_a_late_eye_raises_the_flag_and_never_lowers_it(site, ris):
    study = visit()
    screen(site, eye(study))
    screen(site, eye(study, "L", lesion="fluid"))
    screen(site, eye(study, "L"))  # a healthy second take
    assert ris.story == ["N P", "A P"]
    assert [message.eyes for message in ris.messages] == [("Normal", "Not scanned"), ("Normal", "Abnormal")]


@pytest.mark.parametrize(("lesion", "at_once", "in_the_end"), [(None, [], ["N P"]), ("fluid", ["A P"], ["A P", "A P"])])
def test_only_abnormal_is_told_while_part_is_outstanding(site, ris, lesion, at_once, in_the_end):
    study = visit()
    site.send(*eye(study, lesion=lesion))
    site.clock.now += 1
    site.send(*eye(study, "L"))
    announce(site, 1)
    assert ris.story == at_once
    announce(site, 1)
    assert ris.story == in_the_end


def test_a_normal_that_waited_is_held_back_once_more_has_come(site, ris):
    study = visit()
    site.send(*eye(study))
    site.after(2)
    Announcer(site.settings, site.database).step()
    site.send(*eye(study, "L", lesion="fluid"))
    site.deliver_all()
    announce(site)
    assert ris.story == ["A P"]


def test_a_corrected_side_or_name_is_told(site, ris):
    (scan,) = eye(lesion="fluid")
    screen(site, [scan])
    other_side = scans.changed(scan, ImageLaterality="L", PatientName="Tanaka^Jirou")
    other_side.SharedFunctionalGroupsSequence[0].FrameAnatomySequence[0].FrameLaterality = "L"
    screen(site, [other_side])
    assert ris.story == ["A P", "A P"]
    assert ris.messages[1].eyes == ("Not scanned, or no result", "Abnormal")
    assert ris.messages[1]["PID-5"].startswith("Tanaka^Jirou")


def test_a_failed_job_takes_normal_back_until_it_is_retried(site, ris):
    study = visit()
    screen(site, eye(study))
    site.send(*eye(study, "L"))
    fail_its_jobs(site)
    announce(site)
    announce(site, 30)
    with site.database.write() as tx:
        jobs.retry_failed(tx)
    announce(site)
    assert ris.story == ["N P", "IND P", "N P"]
    assert ris.messages[1].observations("121106")[0][5] == "Screening failed for part of it."


def test_a_held_series_takes_normal_back_and_its_release_is_told_for_its_own_patient(site, ris):
    study = visit()
    screen(site, eye(study))
    screen(site, [scans.changed(scan, PatientID="OTHER") for scan in eye(study, "L", lesion="fluid")])
    announce(site, 30)
    assert ris.story == ["N P", "IND P"]
    with site.database.write() as tx:
        held.release(tx, held.groups(tx)[0].number, "tester")
    announce(site)
    last = {message["PID-3"].split("^")[0]: message.flag for message in ris.messages}
    assert last == {study.patient_id: "N", "OTHER": "A"}


def test_normal_waits_for_a_fetch_that_has_seen_more(site, ris):
    study = visit()
    with site.database.write() as tx:
        fetches.add(tx, Origin.LIVE, "PACS", study.uid, None, None)
        fetches.postpone(tx, fetch := fetches.next_live(tx, "PACS"), 30, "more")
    screen(site, eye(study))
    assert ris.story == []
    with site.database.write() as tx:
        fetches.finish(tx, fetch, skipped=True)
    announce(site)
    assert ris.story == ["N P"]


def test_a_study_with_nothing_to_screen_is_not_analysed_unless_its_scans_follow(site, ris):
    lonely, early, nameless = eye(), eye(), eye()
    screen(site, [scans.document(scan) for scan in (*lonely, *early)], [scans.document(*nameless, PatientID="")])
    screen(site, early, nameless)
    announce(site, 30)
    told = {message.value("113014"): (message.flag, message["PID-5"][:6]) for message in ris.messages}
    assert [told[scan.StudyInstanceUID] for (scan,) in (lonely, early)] == [("IND", "Yamada"), ("N", "Yamada")]
    assert len(ris.messages) == 3


def test_a_healthy_eye_in_a_study_of_its_own_does_not_lower_the_orders_flag(site, ris):
    first = visit()
    screen(site, eye(first, lesion="fluid"))
    for days in (0, 1, 30):  # the last is a new visit under a number that was used again
        same = {"patient_id": first.patient_id, "accession_number": first.accession_number}
        screen(site, eye(visit(DAY + timedelta(days), **same), "L"))
    screen(site, eye(visit(accession_number=first.accession_number)))  # another patient's
    assert ris.story == ["A P", "A P", "A P", "N P", "N P"]


def test_a_message_that_is_refused_again_and_again_grows_old_in_the_metrics(site, ris):
    ris.reply = lambda message: ack("AE", message["MSH-10"])
    screen(site, eye(lesion="fluid"))
    announce(site, 1000)
    with site.database.read() as tx:
        assert [waiting.age_seconds >= 1000 for waiting in readouts(tx).undelivered.values()] == [True]


def test_a_not_analysed_that_waited_does_not_lower_the_orders_flag(site, ris):
    first, accept = visit(), ris.reply
    ris.reply = lambda message: ack("AE" if message.flag == "IND" else "AA", message["MSH-10"])
    site.send(*eye(first))
    fail_its_jobs(site)
    for _ in range(8):  # its pause grows with each refusal
        announce(site, 40)
    screen(site, eye(visit(patient_id=first.patient_id, accession_number=first.accession_number), "L", lesion="fluid"))
    ris.reply = accept
    announce(site, 900)
    announce(site)
    assert [message.flag for message in ris.messages[-3:]] == ["IND", "A", "A"]


def test_a_series_that_never_came_takes_normal_back_though_another_was_short_already(site, ris):
    study = visit()
    retake = [scans.changed(scan, SeriesDescription="Macula line") for scan in eye(study)]
    screen(site, eye(study), retake)
    for image, series_uid in (("1.1", retake[0].SeriesInstanceUID), ("2.1", "2")):
        assert ris.messages[-1].flag == "N"
        with site.database.write() as tx:
            unreceived.note(tx, Fragment(uid=image, series_uid=series_uid, study_uid=study.uid), "it broke off")
        announce(site)
        announce(site, site.settings.incomplete_seconds + site.settings.idle_seconds)
    assert ris.story[-1] == "IND P"


def test_history_is_told_only_to_a_listener_that_asks_for_it(new_site, ris):
    with Ris() as keen, new_site(hl7=[ris.address, f"{keen.address}?backlog_days=inf"]) as site:
        for study in (visit(date(2023, 11, 1)), recent := visit(date(2023, 11, 10))):
            (scan,) = eye(study)
            with site.database.write() as tx:
                fetches.add(tx, Origin.BACKFILL, "PACS", study.uid, None, None)
                fetches.begin(tx, fetch := fetches.next_live(tx, "PACS"), {scan.SeriesInstanceUID: True}, None)
            site.send(scan)
            with site.database.write() as tx:
                fetches.arrived(tx, study.uid, None)
                fetches.finish(tx, fetch, skipped=False)
            announce(site)
        assert site.origins() == ["backfill"] * 2
    assert [message.value("113014") for message in ris.messages] == [recent.uid]
    assert len(keen.messages) == 2


def test_a_study_that_is_wholly_held_is_not_analysed_for_readers_and_for_its_order(site, ris):
    first = visit(TODAY)
    (right,) = eye(first)
    screen(site, [right])
    second = visit(TODAY, patient_id=first.patient_id, accession_number=first.accession_number)
    screen(site, [scans.changed(*eye(second, "L", lesion="fluid"), SOPInstanceUID=right.SOPInstanceUID)])
    announce(site, 30)
    assert ris.story == ["N P", "IND P"]
    assert ris.messages[1]["PID-5"].startswith("Yamada")
    assert list(listed(site.database)) == [second.uid]
    with site.database.write() as tx:
        held.release(tx, held.groups(tx)[0].number, "tester")
    announce(site)
    assert ris.story[2:] == ["A P"]


def test_a_series_whose_report_fails_for_good_is_not_analysed_for_readers_and_the_ris(site, ris):
    study = visit()
    screen(site, eye(study))
    site.send(*eye(study, "L", lesion="fluid"))
    with mock.patch("octdaemon.service.reporting.build_report", side_effect=ValueError):
        for _ in range(jobs.MAX_ATTEMPTS + 1):
            announce(site, 30)
    assert (ris.story, ris.messages[1].eyes) == (["N P", "IND P"], ("Normal", "Not scanned, or no result"))
    assert [failure.kind for failure in site.overview().failures] == ["report"]
    assert list(listed(site.database)) == [study.uid]


def test_an_old_study_is_corrected_only_if_a_rescreen_changes_the_flag_that_was_told(site, ris):
    screen(site, eye(study := visit()))
    site.clock.now += 30 * 86400
    for change, story in (({"probability": 0.123}, ["N P"]), ({"outcome": Outcome.ABNORMAL}, ["N P", "A P"])):

        def by_another_bundle(*files, change=change, **doubts):
            return [replace(each, **change) for each in conclude(*files, **doubts)]

        with mock.patch("octdaemon.service.reporting.conclude", by_another_bundle):
            rescreen(site, study)
        assert ris.story == story
