import io
import re
import subprocess
from pathlib import Path

import highdicom
import pytest
from pydicom import dcmread, uid
from pydicom.sr.codedict import codes as standard

from octdaemon.dicom import report_codes as codes
from octdaemon.dicom.header import read_header
from octdaemon.dicom.report import build_report
from octdaemon.dicom.report_reading import named, read_outcomes
from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import DISCLAIMER, SCOPE, DrivingFrame, EyeResult, Laterality, Outcome, Provenance
from octdaemon.domain.scan import Kind
from tests.support import scans
from tests.support.outside import program
from tests.support.scans import save, save_with_bytes, tiny

PROVENANCE = Provenance(
    bundle="starter", bundle_hash="ab" * 32, runtime="openvino", threshold=0.4, device="眼 1", validated_on_device=False
)


def eye_of(path, outcome=Outcome.ABNORMAL, side=Laterality.RIGHT):
    header = read_header(path)
    facts = {
        "sources": (str(path),),
        "series_uid": header.series_uid,
        "sop_instance_uids": (header.sop_instance_uid,),
        "laterality": side,
        "outcome": outcome,
        "provenance": PROVENANCE,
    }
    if outcome is Outcome.NOT_ANALYSED:
        return EyeResult(**facts, reason=Reason.LOW_SIGNAL, frames_skipped=1)
    abnormal = outcome is Outcome.ABNORMAL
    frame = DrivingFrame(source="", sop_instance_uid=header.sop_instance_uid, number=header.frame_count, probability=1)
    return EyeResult(
        **facts,
        probability=0.9 if abnormal else 1.234e-9,
        finding="vitreomacular_interface_disease" if abnormal else None,
        votes={"resnet": 0.95, "forest": 0.7},
        driving_frames=(frame,),
        frames_screened=2,
        frames_skipped=1,
        detail="1 of 3 B-scans were skipped.",
    )


def as_they_came(*paths):
    return {path: read_header(path) for path in paths}


def report_on(path, **options):
    return build_report(as_they_came(path), [eye_of(path)], **options)


def opened(report):
    return dcmread(io.BytesIO(report.data))


def assert_valid(report, folder):
    path = folder / "report.dcm"
    path.write_bytes(report.data)
    verdict = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace").stderr
    assert "ComprehensiveSR" in verdict
    assert [line for line in verdict.splitlines() if "Error" in line] == []
    dump = subprocess.run([program("dsrdump"), path], capture_output=True, text=True, errors="replace", check=True)
    # DCMTK warns that it cannot check text in multi-byte character sets.
    assert [line for line in dump.stderr.splitlines() if not re.match("W: .*Specific ?Character ?Set", line)] == []


@pytest.fixture
def path(tmp_path):
    return save(tiny(3), tmp_path / "scan.dcm")


def test_each_eye_has_a_group_with_its_own_outcome_side_and_images(tmp_path):
    right = tiny(3)
    capture = scans.as_class(scans.beside(tiny()), uid.SecondaryCaptureImageStorage)
    same_series = {"StudyInstanceUID": right.StudyInstanceUID, "SeriesInstanceUID": right.SeriesInstanceUID}
    sources = [right, scans.changed(capture, **same_series), scans.beside(right)]
    paths = scans.save_all(sources, tmp_path)
    sides, outcomes = (*Laterality, None), (Outcome.ABNORMAL, Outcome.NORMAL, Outcome.NOT_ANALYSED)
    report = build_report(as_they_came(*paths), list(map(eye_of, paths, outcomes, sides)))
    assert_valid(report, tmp_path)

    document = opened(report)
    eyes = read_outcomes(document)
    assert [(eye.laterality, eye.outcome, eye.probability) for eye in eyes] == [
        ("R", "abnormal", 0.9),
        ("L", "normal", 0.0),
        (None, "not_analysed", None),
    ]
    assert eyes[2].comment == Reason.LOW_SIGNAL.explain()
    assert document.SeriesDescription == "OCT: R ABNORMAL, L normal, side unknown not analysed"
    assert len(list(named(document, codes.NORMALITY))) == 3
    groups = highdicom.sr.srread(io.BytesIO(report.data)).content.get_image_measurement_groups()
    assert [[image.referenced_sop_instance_uid for image in group.source_images] for group in groups] == [
        [source.SOPInstanceUID] for source in sources
    ]


def test_the_longest_description_fits(path):
    eyes = [eye_of(path, Outcome.NOT_ANALYSED, side) for side in (*Laterality, None)]
    assert len(opened(build_report(as_they_came(path), eyes)).SeriesDescription) <= 64


def test_a_report_gives_its_evidence_and_what_made_it(path):
    document = opened(report_on(path))

    def numbers(name):
        return [item.MeasuredValueSequence[0].NumericValue for item in named(document, name)]

    def texts(name, within=document):
        return [item.TextValue for item in named(within, name)]

    assert (document.PreliminaryFlag, document.VerificationFlag) == ("PRELIMINARY", "UNVERIFIED")
    assert [numbers(name) for name in (codes.THRESHOLD, codes.SCREENED, codes.SKIPPED)] == [[0.4], [2], [1]]
    members = [texts(standard.DCM.AlgorithmName, vote)[0] for vote in named(document, codes.VOTE)]
    assert dict(zip(members, numbers(codes.VOTE), strict=True)) == {"resnet": 0.95, "forest": 0.7}
    assert texts(standard.DCM.AlgorithmName)[0] == "octdaemon starter"
    assert texts(standard.DCM.AlgorithmVersion)[0] == PROVENANCE.bundle_hash
    assert "runtime=openvino" in texts(standard.DCM.AlgorithmParameters)
    assert next(named(document, codes.VALIDATED)).ConceptCodeSequence[0].CodeMeaning == "No"
    assert "vitreomacular" in next(named(document, standard.DCM.Finding)).ConceptCodeSequence[0].CodeMeaning
    assert next(named(document, codes.DECIDING_FRAME)).ReferencedSOPSequence[0].ReferencedFrameNumber == 3
    assert texts(codes.SCOPE) == [f"{SCOPE} {DISCLAIMER}"]


def test_the_standard_codes_are_the_standards():
    ours = [code for code in vars(codes).values() if isinstance(code, codes.Code)]
    ours += [*codes.SIDES.values(), *codes.OUTCOMES.values(), *codes.YES_OR_NO.values()]
    for scheme in ("DCM", "SCT"):
        known = {(code.value, code.meaning.lower()) for code in getattr(standard, scheme).concepts.values()}
        used = {(code.value, code.meaning.lower()) for code in ours if code.scheme_designator == scheme}
        assert used
        assert {value for value, _ in used - known} <= {codes.PROCEDURE.value}  # which pydicom does not list


def test_pydicom_would_write_the_same_bytes(path):
    report = report_on(path, predecessor=report_on(path))
    document, written = opened(report), io.BytesIO()
    assert len(list(document.iterall())) > 200  # decodes each element, so that it is encoded anew
    document.save_as(written, enforce_file_format=True)
    assert written.getvalue() == report.data


def test_a_name_too_long_for_its_vr_does_not_damage_the_report(path):
    source = tiny(PatientName="A" * 70_000)
    source.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert read_outcomes(opened(report_on(save(source, path))))[0].outcome is Outcome.ABNORMAL


def test_a_report_is_in_its_sources_study_and_is_known_when_it_comes_back(tmp_path):
    patient = {"PatientID": "P1", "PatientBirthDate": "19500102", "PatientSex": "F", "IssuerOfPatientID": "Clinic"}
    source = tiny(**patient, AccessionNumber="A1")
    report = report_on(save(source, tmp_path / "scan.dcm"))
    document = opened(report)
    for keyword in (*patient, "PatientName", "AccessionNumber", "StudyInstanceUID", "StudyDate", "StudyTime"):
        assert document[keyword].value == source[keyword].value
    assert (document.SOPInstanceUID, document.SeriesInstanceUID) == (report.sop_instance_uid, report.series_uid)
    assert read_header(save(document, tmp_path / "back.dcm")).kind is Kind.OWN_OUTPUT


def test_a_replacement_names_its_predecessor_and_takes_the_latest_name(path, tmp_path):
    first = report_on(path)
    corrected = save(scans.beside(dcmread(path), PatientName="Corrected^Name"), tmp_path / "later.dcm")
    second = build_report(as_they_came(path, corrected), [eye_of(path)], predecessor=first)
    assert_valid(second, tmp_path)
    series = opened(second).PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.sop_instance_uid
    assert series.SeriesInstanceUID == first.series_uid != second.series_uid
    assert opened(second).PatientName == "Corrected^Name"


KANJI = "Yamada^Tarou=山田^太郎=やまだ^たろう"
KANA = "ﾔﾏﾀﾞ^ﾀﾛｳ=山田^太郎"
KANA_BYTES = b"\xd4\xcf\xc0\xde^\xc0\xdb\xb3=\x1b$B;3ED\x1b(J^\x1b$BB@O:\x1b(J"
BACKSLASH_INSIDE = "宮本^倍"  # in JIS, one byte of each of two of these is the value separator


@pytest.mark.parametrize(
    ("declared", "configured", "encoded", "name"),
    [
        (b"\\ISO 2022 IR 87", None, KANJI.encode("iso2022_jp"), KANJI),
        (b"ISO 2022 IR 6\\ISO 2022 IR 87", None, BACKSLASH_INSIDE.encode("iso2022_jp"), BACKSLASH_INSIDE),
        (b"ISO 2022 IR 87", None, KANJI.encode("iso2022_jp"), KANJI),
        (b"ISO 2022 IR 13\\ISO 2022 IR 87", None, KANA_BYTES, KANA),
        (b"ISO_IR 13\\ISO 2022 IR 87", None, KANA_BYTES, KANA),
        (b"ISO_IR 13", None, KANA_BYTES[:8], KANA[:8]),
        (b"ISO_IR 192", "ISO_IR 100", KANJI.encode(), KANJI),
        (b"ISO IR 100", None, "Müller^Zoë".encode("latin-1"), "Müller^Zoë"),
        (b"", "\\ISO 2022 IR 87", KANJI.encode("iso2022_jp"), KANJI),
        (b"", "ISO_IR 192", KANJI.encode(), KANJI),
    ],
)
def test_a_name_reaches_the_report_byte_for_byte(path, tmp_path, declared, configured, encoded, name):
    save_with_bytes(tiny(), path, SpecificCharacterSet=declared, PatientName=encoded)
    report = report_on(path, character_set=configured)
    assert opened(report).get_item("PatientName").value.rstrip() == encoded
    assert opened(report).PatientName == name


@pytest.mark.parametrize("declared", [b"\\ISO 2022 IR 87", b"ISO_IR 192"])
def test_a_report_with_a_japanese_name_is_valid(path, tmp_path, declared):
    name = KANJI.encode("iso2022_jp" if b"87" in declared else "utf-8")
    assert_valid(report_on(save_with_bytes(tiny(), path, SpecificCharacterSet=declared, PatientName=name)), tmp_path)


@pytest.mark.parametrize("declared", [b"", b"SHIFT-JIS?"])
def test_an_undeclared_name_is_converted_if_its_encoding_is_configured_and_else_left_alone(path, declared):
    name = "髙橋^能"
    save_with_bytes(tiny(), path, SpecificCharacterSet=declared, PatientName=name.encode("cp932"))
    assert opened(report_on(path, character_set="cp932")).PatientName == name
    untouched = opened(report_on(path))
    assert untouched.get_item("PatientName").value.rstrip() == name.encode("cp932")
    assert "SpecificCharacterSet" not in untouched


def test_missing_attributes_do_not_stop_a_report(path, tmp_path):
    absent = ("AccessionNumber", "StudyID", "PatientBirthDate", "PatientSex", "PatientName", "PatientID", "StudyDate")
    save(tiny(**dict.fromkeys((*absent, "StudyTime", "ReferringPhysicianName", "Manufacturer", "Modality"))), path)
    assert_valid(report_on(path), tmp_path)


def test_malformed_attributes_are_mended_or_left_empty(path, tmp_path):
    bad = {"PatientSex": b"U", "PatientBirthDate": b"00000000", "StudyDate": b"2024-02-29", "StudyTime": b"noon"}
    report = report_on(save_with_bytes(tiny(), path, **bad))
    assert_valid(report, tmp_path)
    assert [opened(report)[keyword].value or "" for keyword in bad] == ["", "", "20240229", ""]


@pytest.mark.parametrize("keyword", ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"])
def test_a_uid_that_breaks_the_rules_is_kept_as_it_is(path, keyword):
    assert b"../1.02.x" in report_on(save_with_bytes(tiny(), path, **{keyword: b"../1.02.x"})).data


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: save(tiny(), path)], ids=["lost", "another object"])
def test_a_source_spoilt_since_it_came_is_reported_under_the_patient_that_it_came_with(path, spoil):
    came, eye = as_they_came(path), eye_of(path, Outcome.NOT_ANALYSED)
    spoil(path)
    document = opened(build_report(came, [eye]))
    assert (document.PatientID, document.PatientName) == (came[path].patient_id, "")
    assert read_outcomes(document)[0].outcome is Outcome.NOT_ANALYSED
