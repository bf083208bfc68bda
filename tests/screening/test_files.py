import subprocess
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from octdaemon.dicom.report import build_report
from octdaemon.domain.errors import OctdaemonError, UnusableError
from octdaemon.domain.results import Provenance
from octdaemon.domain.scan import Kind
from octdaemon.screening.files import describe, find_files, read_frames
from octdaemon.screening.pipeline import conclude, failed_file
from octdaemon.screening.profiles import load_profiles
from tests.support import scans
from tests.support.outside import program
from tests.support.scans import save, tiny

PROFILES = load_profiles()


def test_only_what_is_known_to_be_no_scan_is_passed_over(tmp_path):
    strays, others = ["Thumbs.db", ".DS_Store", "._a.dcm", "labels.CSV", "README"], ["a.dcm", "IM0001", "眼.e2e"]
    for name in strays + others:
        (tmp_path / name).write_bytes(b"junk")
    save(tiny(), tmp_path / "deep" / "misnamed.txt")
    found = find_files([tmp_path])
    assert {path.name for path in found.strays} == set(strays)
    assert {path.name for path in found.scans} == {*others, "misnamed.txt"}
    assert find_files([tmp_path / "Thumbs.db"]).scans == [tmp_path / "Thumbs.db"]


def test_a_file_is_found_once_however_it_is_reached(tmp_path):
    scan = save(tiny(), tmp_path / "a" / "scan")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(scan)
    assert find_files([tmp_path, scan, tmp_path / "a"]).scans == [scan]


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(OctdaemonError, match="nowhere"):
        find_files([tmp_path / "nowhere"])


def test_a_dicomdir_stands_for_its_export(tmp_path):
    scan = save(tiny(), tmp_path / "DICOM" / "IM000001")
    subprocess.run([program("dcmmkdir"), "+r", "+I", "DICOM"], cwd=tmp_path, check=True, capture_output=True)
    assert find_files([tmp_path / "DICOMDIR"]).scans == find_files([tmp_path]).scans == [scan]


def test_a_thumbnail_page_is_no_frame(tmp_path):
    page, thumbnail = Image.fromarray(scans.noise()), Image.new("L", (4, 4))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    page.save(tmp_path / "a.tif", save_all=True, append_images=[thumbnail, page])
    assert [frame.pixels.shape for frame in read_frames(tmp_path / "a.tif", PROFILES)] == [scans.noise().shape] * 2


def test_frames_are_not_read_from_a_scan_that_its_header_rules_out(tmp_path):
    with pytest.raises(UnusableError, match="optic disc"):
        next(read_frames(save(tiny(SeriesDescription="Disc"), tmp_path / "a"), PROFILES))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    clean = save(tiny(2), tmp_path_factory.mktemp("samples") / "clean.dcm")
    syntaxes = ("undefined lengths", "deflated", "no preamble, big endian", "RLE")
    return [clean, *(scans.transcoded(clean, syntax) for syntax in syntaxes)]


@settings(max_examples=300)
@given(st.data())
def test_any_corruption_gives_all_the_frames_or_a_refusal(samples, data):
    content = bytearray(data.draw(st.sampled_from(samples)).read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content) - 1))
        content[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(min_size=1, max_size=4))
    path = samples[0].with_name("corrupt")
    path.write_bytes(content)
    with suppress(UnusableError):
        assert len(list(read_frames(path, PROFILES))) == len(describe(path, PROFILES).places)


@settings(max_examples=100)
@given(st.data())
def test_a_file_cut_short_never_passes_for_whole(samples, data):
    content = data.draw(st.sampled_from(samples)).read_bytes()
    path = samples[0].with_name("short")
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with suppress(UnusableError):  # only what closes the pixel data can be spared
        pixels = [frame.pixels for frame in read_frames(path, PROFILES)]
        np.testing.assert_array_equal(pixels, [scans.noise(0), scans.noise(1)])


OPTIONAL = (
    *("SpecificCharacterSet", "PatientName", "PatientID", "PatientSex", "PatientBirthDate", "StudyDate", "StudyTime"),
    *("AccessionNumber", "ReferringPhysicianName", "Manufacturer", "ImageLaterality", "InstanceNumber", "ImageType"),
    *("StudyDescription", "AnatomicRegionSequence", "ScanPatternTypeCodeSequence", "SharedFunctionalGroupsSequence"),
)


@given(st.dictionaries(st.sampled_from(OPTIONAL), st.binary(max_size=80), min_size=1, max_size=4))
def test_no_value_of_an_optional_attribute_stops_reading_or_reporting(samples, values):
    path = scans.save_with_bytes(tiny(), samples[0].with_name("odd"), **values)
    scan = describe(path, PROFILES)
    assert scan.kind is Kind.IMAGE
    np.testing.assert_array_equal(next(read_frames(path, PROFILES)).pixels, scans.noise())
    made_by = Provenance(
        bundle="b", bundle_hash="0", runtime="r", threshold=0.5, device=scan.device, validated_on_device=False
    )
    eyes = conclude([failed_file(path, scan.header, made_by)])
    assert build_report({path: scan.header}, eyes).study_uid == scan.header.study_uid
