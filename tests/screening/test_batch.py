import shutil

import pytest
from pydicom import uid

from octdaemon.dicom.export import new_uid
from octdaemon.dicom.header import read_header
from octdaemon.domain.reasons import Reason
from octdaemon.screening.batch import group_files
from tests.support import scans
from tests.support.scans import beside, changed, retina, save_all, scan


@pytest.fixture
def saved(tmp_path):
    return lambda *datasets: save_all(datasets, tmp_path)


def doubted(eye, reason):
    """An abnormal eye is reported whatever the doubt, which is then in its detail."""
    return eye.reason is reason or (eye.outcome == "abnormal" and reason.explain().partition(".")[0] in eye.detail)


def test_a_series_is_gathered_from_wherever_its_files_lie(screen, saved):
    first, second = scans.series([retina(0), retina(1)], per_instance=1)
    paths = saved(second, scan(), first)
    assert [eye.sources for eye in screen(*paths)] == [(str(paths[2]), str(paths[0])), (str(paths[1]),)]


def test_a_copy_or_a_resend_in_another_syntax_counts_once(screen, saved):
    (path,) = saved(scan())
    paths = [path, shutil.copy(path, path.with_name("copy")), scans.transcoded(path, "JPEG-LS")]
    (eye,) = screen(*paths)
    assert (eye.frames_screened, eye.sources) == (1, tuple(map(str, paths)))


def test_a_later_copy_with_a_corrected_side_supersedes(screen, saved):
    wrong = scan(laterality=None, ImageLaterality="R")
    (eye,) = screen(*saved(wrong, changed(wrong, ImageLaterality="L")))
    assert (eye.laterality, eye.frames_screened, len(eye.sources)) == ("L", 1, 2)


@pytest.mark.parametrize(
    "rival",
    [
        lambda first: scans.with_pixels(first, retina(5)),
        lambda first: changed(first, PatientID="OTHER"),
        lambda first: beside(first, PatientID="OTHER", SeriesInstanceUID=new_uid()),
    ],
    ids=["other pixels", "other patient", "same study, other patient"],
)
def test_a_conflicting_file_is_held_apart_and_gets_no_report(screen, screener, saved, rival):
    first = scan()
    paths = saved(first, rival(first))
    kept, held = screen(*paths)
    is_same_image = read_header(paths[1]).patient_id == first.PatientID
    assert doubted(kept, Reason.INCOMPLETE) if is_same_image else [kept] == screen(paths[0])
    assert held.sources == (str(paths[1]),)
    assert doubted(held, Reason.CONFLICT)
    assert [group.gets_report for group in group_files(screener, paths)] == [True, False]


@pytest.mark.parametrize("elsewhere", [{"PatientID": "OTHER"}, {"StudyInstanceUID": "1.2.3"}])
def test_a_series_split_between_two_patients_or_studies_is_normal_for_neither(screen, saved, elsewhere):
    first = scan()
    kept, held = screen(*saved(first, beside(first, InstanceNumber=2, **elsewhere)))
    assert doubted(kept, Reason.INCOMPLETE)
    assert doubted(held, Reason.CONFLICT)


def test_a_gap_in_a_series_is_found(screen, saved):
    first, _, third = scans.series([retina()] * 3, per_instance=1)
    (eye,) = screen(*saved(first, third))
    assert doubted(eye, Reason.INCOMPLETE)


def test_companions_need_no_outcome_unless_their_study_has_nothing_else(screen, screener, saved):
    bscan = scan()
    photograph = scans.as_class(
        beside(bscan), uid.OphthalmicPhotography8BitImageStorage, ImageType=["", "", "LOCALIZER"]
    )
    paths = saved(bscan, photograph, scans.document(bscan, SeriesInstanceUID=new_uid()))
    assert screen(*paths) == screen(paths[0])
    assert [eye.reason for eye in screen(paths[2])] == [Reason.NOT_A_BSCAN]
    assert not group_files(screener, paths[2:])[0].gets_report


def test_a_file_of_the_series_whose_header_is_refused_makes_it_incomplete(screen, saved):
    first = scan()
    kept, lost = screen(*saved(first, beside(first, InstanceNumber=2, StudyInstanceUID=None)))
    assert (kept.reason, lost.reason) == (Reason.INCOMPLETE, Reason.UNREADABLE)


def test_a_readable_export_replaces_a_damaged_one(screen, saved):
    good = scan()
    (eye,) = screen(*saved(changed(good, PixelData=good.PixelData[:1000]), good))
    assert (eye.frames_screened, len(eye.sources)) == (1, 2)


def test_a_document_without_a_patient_id_does_not_contest_the_study(screen, saved):
    bscan = scan()
    paths = saved(scans.document(bscan, SeriesInstanceUID=new_uid(), PatientID=""), bscan)
    assert screen(*paths) == screen(paths[1])
