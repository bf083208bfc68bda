import json
from copy import deepcopy

import pytest
from pydicom import uid

from octdaemon.screening.pipeline import Screener
from octdaemon.store import held
from tests.support.daemon import octdaemon, series
from tests.support.peers import outcomes, predecessor


@pytest.fixture
def scan(site):
    """A healthy right eye that has been reported."""
    (scan,) = series()
    site.send(scan)
    assert len(site.after(2)) == 1
    return scan


def encoded_as(scan, syntax):
    copy = deepcopy(scan)
    if syntax.is_compressed:
        copy.compress(syntax, generate_instance_uid=False)
    else:
        copy.file_meta.TransferSyntaxUID = syntax
    return copy


def document(beside, sop_class):
    (other,) = series()
    del other.PixelData, other.Rows
    other.SOPClassUID, other.StudyInstanceUID = sop_class, beside.StudyInstanceUID
    return other


def test_a_resend_changes_nothing_in_any_lossless_syntax(site, scan):
    syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
    for syntax in [*syntaxes, uid.JPEG2000Lossless]:
        assert site.send(encoded_as(scan, syntax)) == [0]
    assert len(site.after(60)) == 1
    assert len(site.files()) == 1
    assert site.overview().held == []


def test_a_corrected_name_and_side_supersede_the_report(site, scan):
    scan.PatientName = "Yamada^Hanako=山田^花子"
    site.send(scan)
    first, second = site.after(2)
    assert (second.PatientName, predecessor(second)) == (scan.PatientName, first.SOPInstanceUID)

    scan.ImageLaterality = scan.SharedFunctionalGroupsSequence[0].FrameAnatomySequence[0].FrameLaterality = "L"
    site.send(scan)
    *_, third = site.after(2)
    assert (outcomes(third), predecessor(third)) == ({"L": "normal"}, second.SOPInstanceUID)
    (study,) = site.overview().studies
    assert (study.right, study.left) == (None, "normal")


def test_a_good_export_replaces_one_that_could_not_be_read(site):
    (good,) = series()
    damaged = deepcopy(good)
    damaged.PixelData = good.PixelData[:1000]
    site.send(damaged)
    site.after(2)
    site.send(good)
    assert list(map(outcomes, site.after(2))) == [{"R": "not_analysed"}, {"R": "normal"}]


def test_other_pixels_are_held_until_released_and_then_reported_apart(site, scan):
    scan.PixelData = series(lesion="drusen")[0].PixelData
    site.send(scan, encoded_as(scan, uid.JPEG2000Lossless))
    assert len(site.after(300)) == 2
    (group,) = site.overview().held
    assert group.objects == 1
    at_site = ("--data-dir", site.settings.data_dir)
    shown = octdaemon("status", *at_site).stdout
    assert "pixels differ" in shown
    assert "NOT ANALYSED" in shown
    assert scan.PatientID not in shown

    assert octdaemon("held", "release", group.number, *at_site).returncode == 0
    site.clock.now = 2**32  # the command ran on the real clock
    has_predecessor = {outcomes(report)["R"]: "PredecessorDocumentsSequence" in report for report in site.after(0)[2:]}
    assert has_predecessor == {"normal": True, "abnormal": False}
    assert site.overview().studies[0].outcome == "abnormal"


def test_a_second_patient_in_a_study_is_held_and_deleted_only_when_the_operator_confirms(site, scan):
    (intruder,) = series()
    intruder.StudyInstanceUID, intruder.PatientID = scan.StudyInstanceUID, "SOMEONE-ELSE"
    assert site.send(intruder) == [0]
    assert len(site.after(60)) == 1
    at_site = ("--data-dir", site.settings.data_dir)
    group = json.loads(octdaemon("held", "list", "--json", *at_site).stdout)
    assert (group["patient_id"], group["cause"]) == ("SOMEONE-ELSE", "other_patient")

    for answer, files_left in [("n", 2), ("y", 1)]:
        octdaemon("held", "discard", group["number"], *at_site, input=answer)
        assert len(site.files()) == files_left
    assert intruder.SOPInstanceUID in octdaemon("held", "history", *at_site).stdout
    assert site.overview().studies[0].outcome == "normal"


def test_documents_beside_a_scan_are_kept_and_need_no_report(site, scan):
    pdf, raw = (document(scan, sop_class) for sop_class in (uid.EncapsulatedPDFStorage, uid.RawDataStorage))
    assert site.send(pdf, raw) == [0, 0]
    assert len(site.files()) == 3
    site.send(encoded_as(pdf, uid.ImplicitVRLittleEndian))
    assert len(site.after(60)) == 1
    found = site.overview()
    assert ([study.outcome for study in found.studies], found.held) == (["normal"], [])


def test_a_study_of_only_a_document_shows_as_not_analysed(site):
    site.send(document(series()[0], uid.EncapsulatedPDFStorage))
    assert site.after(60) == []
    assert [study.outcome for study in site.overview().studies] == ["not_analysed"]


def test_our_own_report_routed_back_causes_no_work(site, scan):
    assert site.send(*site.after(0)) == [0]
    assert not any(site.overview().jobs.values())
    assert len(site.after(60)) == 1


@pytest.mark.parametrize("fault", ["PatientID", "StudyInstanceUID", "SOPInstanceUID"])
def test_a_series_is_not_normal_while_one_of_its_images_is_held(site, fault):
    (first,), (second,) = series(), series(lesion="drusen")
    second.update({key: first.get(key) for key in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")})
    second.InstanceNumber = 2
    setattr(second, fault, first.SOPInstanceUID if fault == "SOPInstanceUID" else "1.2.3")
    assert site.send(first, second) == [0, 0]
    assert list(map(outcomes, site.after(300))) == [{"R": "not_analysed"}]

    with site.database.write() as tx:
        held.release(tx, site.overview().held[0].number, "operator")
    assert sorted(outcomes(report)["R"] for report in site.after(0)[1:]) == ["abnormal", "not_analysed"]


def test_a_series_is_not_normal_when_one_of_its_images_was_refused(site):
    (first,), (second,) = series(), series()
    second.SeriesInstanceUID = first.SeriesInstanceUID
    del second.StudyInstanceUID
    assert site.send(first, second) == [0, 0xC000]
    assert list(map(outcomes, site.after(300))) == [{"R": "not_analysed"}]


def test_a_document_without_a_patient_id_does_not_get_the_scans_held(site):
    (scan,) = series()
    pdf = document(scan, uid.EncapsulatedPDFStorage)
    pdf.PatientID = ""
    site.send(pdf, scan)
    assert list(map(outcomes, site.after(2))) == [{"R": "normal"}]


def test_original_resent_by_a_sender_that_missed_the_correction_does_not_undo_it(site, scan):
    corrected = deepcopy(scan)
    corrected.PatientName = "Right^Name"
    site.store(session := site.intake.welcome("PACS@127.0.0.1"), corrected)
    session.end(released=True)
    for version in (scan, encoded_as(scan, uid.ImplicitVRLittleEndian)):
        site.send(version)
        assert [report.PatientName for report in site.after(2)] == [scan.PatientName, "Right^Name"]


def test_a_corrected_anatomy_code_gets_the_scan_screened(site):
    (scan,) = series()
    scan.SeriesDescription = "Line"
    for code in ("81016008", "5665001"):
        scan.AnatomicRegionSequence[0].CodeValue = code
        site.send(scan)
        reports = site.after(30)
    assert list(map(outcomes, reports)) == [{"R": "not_analysed"}, {"R": "normal"}]


def test_a_refused_scan_is_screened_when_sent_again_after_its_profile_is_mended(site, tmp_path, cache_dir):
    (scan,) = series()
    scan.PixelData = scan.pixel_array[::-1].tobytes()
    for _ in range(2):
        site.send(scan)
        assert list(map(outcomes, site.after(2))) == [{"R": "not_analysed"}]

    (tmp_path / "mended.toml").write_text("flip = 'vertical'\n[[match]]\nmanufacturer = '.'\n")
    with Screener.open(bundle="starter", cache_dir=cache_dir, profiles_dir=tmp_path) as mended:
        site._get_screener = lambda: mended
        site.send(scan)
        assert outcomes(site.after(2)[-1]) == {"R": "normal"}
