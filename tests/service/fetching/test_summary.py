"""What a backfill does about B-scans stored as Secondary Capture, and says about its abnormal studies."""

import json
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from pydicom import uid

from octdaemon.dicom.pacs.modalities import describes_eye_scan
from octdaemon.service.fetching.polling import Poller
from octdaemon.store.fetching.backfills import Choice, ChosenBy
from tests.support import scans
from tests.support.daemon import command
from tests.support.peers import outcomes
from tests.support.ris import Ris, announce
from tests.support.studies import DAY, days, eye, visit
from tests.support.waiting import until


def make_capture(study, description):
    (scan,) = eye(study, lesion="fluid")
    attributes = {"Modality": "OT", "SeriesDescription": description, "BodyPartExamined": None, "ProtocolName": None}
    return scans.as_class(scan, uid.SecondaryCaptureImageStorage, **attributes)


def add_captures(orthanc, day):
    """Returns the two that belong to an eye, and the one that nothing identifies."""
    described, unidentified = make_capture(visit(day), "OCT macula"), make_capture(visit(day), "Export")
    beside_opt, dose_sheet = make_capture(oct_study := visit(day), "Export"), make_capture(ct_study := visit(day), "")
    pdf = scans.document(*eye(visit(day)), Modality="OT")
    ct_image = scans.tiny(study=ct_study, Modality="CT")
    orthanc.add(described, unidentified, beside_opt, *eye(oct_study, "L"), dose_sheet, ct_image, pdf)
    return [described, beside_opt], unidentified


def get_abnormal_study_uids(site):
    return sorted(report.StudyInstanceUID for report in site.after(600) if "abnormal" in outcomes(report).values())


@pytest.mark.parametrize("protocol", ["DIMSE", "DICOMweb"])
def test_backfill_screens_captures_of_an_eye_and_counts_unidentified_ones(site, orthanc, tmp_path, protocol):
    screened, unidentified = add_captures(orthanc, DAY)
    site.backfill(orthanc.peer if protocol == "DIMSE" else orthanc.url, days())
    assert get_abnormal_study_uids(site) == sorted(capture.StudyInstanceUID for capture in screened)
    summary = command("backfill", "status", "--data-dir", tmp_path).output
    assert "1 PASSED OVER" in summary
    assert f"Was passed over: {unidentified.StudyInstanceUID}: modality OT" in summary
    assert "`modalities`" in summary


def test_listing_ot_in_modalities_screens_every_capture(new_site, orthanc):
    orthanc.add(capture := make_capture(visit(), "Export"))
    with new_site(modalities=["OPT", "OT"]) as site:
        assert site.backfill(orthanc.peer, days()).passed_over == 0
        assert get_abnormal_study_uids(site) == [capture.StudyInstanceUID]


def test_polling_screens_captures_of_an_eye_and_lists_unidentified_ones(new_site, orthanc):
    with new_site(sources=[orthanc.peer]) as site:
        screened, unidentified = add_captures(orthanc, datetime.fromtimestamp(site.clock.now, UTC).date())
        with closing(Poller(site.settings, site.database, site.intake, str(orthanc.peer), threading.Event())) as poller:
            poller.poll()
            for _ in range(2):  # a study is retrieved once it has been seen unchanged
                until(lambda: not poller.fetch_next(), pause=0)
                site.clock.now += site.settings.idle_seconds
        assert get_abnormal_study_uids(site) == sorted(capture.StudyInstanceUID for capture in screened)
        assert site.overview().fetching.passed_over == [f"{unidentified.StudyInstanceUID}: modality OT"]


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        *((text, True) for text in ("OCT_R", "3D-OCT", "B-Scan", "Macula Line", "NIDEK RS-3000", "EYE", "黄斑")),
        *((text, False) for text in ("", "Doctor's letter", "Scanned 12-OCT-2020", "Oct 3", "Meyer Medical")),
    ],
)
def test_description_identifies_an_eye_scan(description, expected):
    assert describes_eye_scan(description) is expected


@pytest.mark.parametrize("chosen_by", [ChosenBy.DAYS, ChosenBy.ACCESSION_NUMBERS])
def test_summary_counts_abnormal_studies_that_are_too_old_for_hl7(new_site, orthanc, tmp_path, caplog, chosen_by):
    today = datetime.now(UTC).date()
    old, healthy, recent = visit(today - timedelta(9)), visit(today - timedelta(9)), visit(today)
    orthanc.add(*eye(old, lesion="fluid"), *eye(healthy), *eye(recent, lesion="fluid"))
    by_number = Choice(by=chosen_by, entries=tuple(study.accession_number for study in (old, healthy, recent)))
    with Ris() as ris, new_site(hl7=[ris.address]) as site:
        site.clock.now = datetime.now(UTC).timestamp()
        site.record_settings()
        site.backfill(orthanc.peer, days(today - timedelta(9), today) if chosen_by is ChosenBy.DAYS else by_number)
        announce(site)
    assert [message.value("113014") for message in ris.messages] == [recent.uid]
    assert f"1 abnormal studies are older than the backlog_days of {ris.address}" in caplog.text
    summary = command("backfill", "status", "--data-dir", tmp_path).output
    assert "Abnormal: 2 studies. They are on the worklist at /?view=all&flag=abnormal" in summary
    assert f"NOT SENT to {ris.address}: 1 of those, which are older than its backlog_days = 7." in summary
    found = json.loads(command("backfill", "status", "--json", "--data-dir", tmp_path).output)
    assert (found["abnormal"], found["abnormal_too_old_for"]) == ([recent.uid, old.uid], {ris.address: [old.uid]})
