import os
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from octdaemon.dicom.header import read_header
from octdaemon.domain.errors import ConfigError
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import ScoredFile
from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.screening.pipeline import Screener, conclude, failed_file
from tests.support import scans, spoilt
from tests.support.outside import real_scans
from tests.support.scans import item, retina, save, save_all, scan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.dcm"


def test_every_path_gets_its_own_record_in_order_whatever_lies_between(screener, tmp_path):
    good = save_all([scan([retina(seed)] * frames) for seed, frames in enumerate((1, 3, 1))], tmp_path)
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    paths = [good[0], tmp_path / "missing", tmp_path / "empty", good[1], tmp_path, tmp_path / "pipe", good[2]]
    together = list(screener.score(paths))
    assert [file.source for file in together] == list(map(str, paths))
    assert [len(file.frames) or file.refusal.reason for file in together] == [
        *(1, "unreadable", "unreadable", 3, "unreadable", "unreadable", 1)
    ]
    (alone,) = screener.score(good[2:])
    assert together[-1].frames[0].probability == pytest.approx(alone.frames[0].probability, abs=1e-5)


def test_paths_are_taken_only_a_little_ahead_of_the_results(screener, path):
    paths = iter([save(scans.tiny(), path)] * 1000)
    next(screener.score(paths))
    assert 1000 - len(list(paths)) <= 3 * (screener.engine.batch_size + 8)


def test_a_record_round_trips_as_json_and_names_no_patient(screener, path):
    located = item(OphthalmicFrameLocationSequence=[item(ReferenceCoordinates=[1, 2, 3, 4])])
    patient = {"PatientName": "Secret^Name", "PatientID": "SECRET", "PatientBirthDate": "19500102"}
    save(scan([retina(), scans.blink()], **patient, PerFrameFunctionalGroupsSequence=[located] * 2), path)
    (file,) = screener.score([path])
    adapter = TypeAdapter(ScoredFile)
    text = adapter.dump_json(file).decode()
    assert adapter.validate_json(text) == file
    assert not any(value in text for value in patient.values())


def test_a_devices_own_calibration_and_threshold_are_used(screener, path, monkeypatch):
    (before,) = conclude(screener.score([save(scan(), path)]))
    point = OperatingPoint(threshold=0.001, intercept=12)
    monkeypatch.setitem(screener.bundle.manifest.devices, "Acme Tomo 1", point)
    (after,) = conclude(screener.score([path]))
    assert after.probability > before.probability
    assert (before.outcome, after.outcome, after.provenance.threshold) == ("normal", "abnormal", 0.5)


def test_the_frames_of_a_file_can_be_had_for_showing(screener, path):
    (frame,) = screener.reader.frames(save(scan(laterality="L"), path))
    assert frame.mirror
    np.testing.assert_array_equal(frame.pixels, retina())


def test_a_failed_file_keeps_its_place_in_its_series(screener, path):
    header = read_header(save(scan(laterality="L"), path))
    (eye,) = conclude([failed_file(path, header, screener.provenance())])
    assert (eye.reason, eye.laterality, eye.series_uid) == (Reason.FAILED, "L", header.series_uid)


def test_an_unknown_character_set_is_an_error_at_the_start():
    with pytest.raises(ConfigError):
        Screener.open(bundle="starter", character_set="klingon")


def test_frames_of_both_eyes_in_one_instance_are_told_apart(screen, tmp_path):
    sides = [item(FrameAnatomySequence=[item(FrameLaterality=side)]) for side in "LR"]
    frames = [retina(1, "fluid"), retina(2)]
    both = scan(frames, laterality=None, ImageLaterality="B", PerFrameFunctionalGroupsSequence=sides)
    together, right, left = save_all([both, scan(frames[1:]), scan(frames[:1], laterality="L")], tmp_path)
    assert {eye.laterality: eye.probability for eye in screen(together)} == pytest.approx(
        {eye.laterality: eye.probability for eye in screen(right, left)}, abs=1e-5
    )


GARBAGE = np.random.default_rng(0).integers(0, 255, 400, dtype=np.uint8).tobytes()
DAMAGE = {
    "cut short": lambda data: data[: len(data) // 4 * 2],
    "cut short and closed": lambda data: data[: len(data) // 4 * 2] + b"\xff\xd9",
    "its header overwritten": lambda data: data[:6] + GARBAGE[:30] + data[36:],  # GDCM aborts on this baseline JPEG
    "scrambled": lambda data: bytes(byte ^ 0x5A if index % 7 == 0 else byte for index, byte in enumerate(data)),
}


def with_codestream(path, change):
    dataset = dcmread(path)
    dataset.PixelData = encapsulate([change(next(generate_frames(dataset.PixelData, number_of_frames=1)))])
    return save(dataset, path)


@pytest.mark.parametrize("syntax", ["RLE", "JPEG baseline", "JPEG lossless", "JPEG-LS", "JPEG 2000"])
def test_damaged_pixel_data_is_not_analysed_and_the_next_file_is(screen, tmp_path, syntax):
    damaged = [
        with_codestream(scans.transcoded(save(scan(), tmp_path / f"{name}.dcm"), syntax), change)
        for name, change in DAMAGE.items()
    ]
    results = screen(*damaged, save(scan(), tmp_path / "good.dcm"))
    assert [eye.reason for eye in results] == [*[Reason.UNREADABLE] * len(DAMAGE), None]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_a_damaged_picture_is_not_analysed(screen, path, file_format, damage):
    Image.fromarray(retina()).save(path, file_format)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [eye.reason for eye in screen(path)] == [Reason.UNREADABLE]


def test_a_tiff_that_has_lost_pages_is_not_normal(screener, path):
    page = Image.fromarray(retina())
    page.save(path, "TIFF", save_all=True, append_images=[page] * 2, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 6])
    assert next(screener.score([path])).refusal.reason is Reason.UNREADABLE


def test_a_codestream_far_larger_than_its_header_says_is_refused(screen, path):
    huge = struct.pack(">2L", 60000, 60000)
    small = scans.transcoded(save(scan(), path), "JPEG 2000")
    (eye,) = screen(with_codestream(small, lambda data: data[:8] + huge + data[16:24] + huge + data[32:]))
    assert eye.reason in (Reason.TOO_LARGE, Reason.UNREADABLE)


@pytest.mark.parametrize("side", [6000, 60000])
def test_a_picture_of_too_many_pixels_is_refused(screen, path, side):
    Image.new("L", (8, 8)).save(path, "BMP")
    data = path.read_bytes()
    path.write_bytes(data[:18] + struct.pack("<2L", side, side) + data[26:])
    assert [eye.reason for eye in screen(path)] == [Reason.TOO_LARGE]


@pytest.mark.parametrize("picture", [spoilt.colour_fundus, spoilt.grey_fundus, spoilt.report_page])
def test_a_photograph_or_page_is_not_analysed_alone_and_harmless_beside_bscans(screen, tmp_path, picture):
    pixels, bscan = picture(retina(), np.random.default_rng(0)), scan()
    capture = scans.as_class(scans.beside(bscan, InstanceNumber=2), uid.SecondaryCaptureImageStorage)
    paths = save_all(
        [bscan, scans.with_pixels(capture, pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2")], tmp_path
    )
    assert [eye.outcome for eye in screen(paths[1])] == ["not_analysed"]
    assert screen(*paths) == [replace(*screen(paths[0]), detail="Images that are not macular B-scans: 1.")]


def test_two_real_scans_in_one_picture_are_never_normal(screen, tmp_path):
    healthy, diseased = (real_scans("train", source="kermany", label=label)[::30] for label in ("NORMAL", "DME"))
    for number, rows in enumerate([*zip(healthy, diseased, strict=False), *zip(diseased, healthy, strict=False)]):
        halves = [cv2.resize(cv2.imread(str(row["path"]), cv2.IMREAD_GRAYSCALE), (640, 496)) for row in rows]
        cv2.imwrite(str(tmp_path / f"{number}.png"), cv2.vconcat(halves))
    assert {eye.outcome for eye in screen(*tmp_path.glob("*.png"))} <= {"abnormal", "not_analysed"}
