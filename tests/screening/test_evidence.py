"""Files that must not give a normal outcome, through the path that `screen` takes."""

import io
import struct

import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate, generate_frames
from pydicom.tag import Tag

from octdaemon.dicom.header import read_header
from octdaemon.dicom.pixels import decode_frames
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.reasons import Reason
from octdaemon.screening.batch import group_files, screen_groups
from tests.support import scans
from tests.support.labelled import LabelledScreener, make_series
from tests.support.scans import changed, item, retina, save, save_all


def screen_labelled(paths):
    screener = LabelledScreener()
    return list(screen_groups(screener, group_files(screener, paths)))


def get_outcomes(paths):
    return [(eye.laterality, eye.reason or eye.outcome) for _, eyes in screen_labelled(paths) for eye in eyes]


def encode_jpeg(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def with_codestreams(dataset, syntax, codestreams, **options):
    dataset = changed(dataset, PixelData=encapsulate(codestreams, **options))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset


def test_volume_without_numbers_41_to_100_is_incomplete(tmp_path):
    instances = make_series(128)
    assert get_outcomes(save_all(instances[:40] + instances[100:], tmp_path)) == [("R", Reason.INCOMPLETE)]


def test_file_without_series_uid_makes_the_series_of_its_study_incomplete(tmp_path):
    healthy, diseased = make_series(2, diseased=[1])
    paths = save_all([healthy, changed(diseased, SeriesInstanceUID=None)], tmp_path)
    assert group_files(LabelledScreener(), paths)[0].evidence.unreceived_count == 1


@pytest.mark.parametrize("declared_count", [None, 1])
def test_undeclared_jpeg_frames_are_not_analysed(screen, tmp_path, declared_count):
    dataset = scans.scan(NumberOfFrames=declared_count, **scans.NO_FRAME_GROUPS)
    codestreams = [encode_jpeg(retina(0, lesion)) for lesion in (None, None, "fluid")]
    (eye,) = screen(save(with_codestreams(dataset, uid.JPEGBaseline8Bit, codestreams, has_bot=False), tmp_path / "a"))
    assert (eye.reason, eye.detail) == (Reason.UNREADABLE, "it holds more frames than the 1 that it declares")


@pytest.mark.parametrize("syntax", ["RLE", "JPEG lossless", "JPEG-LS", "JPEG 2000"])
@pytest.mark.filterwarnings("ignore:The decoded RLE segment")
def test_undeclared_frames_are_detected_in_every_codec(tmp_path, syntax):
    dataset = dcmread(scans.transcoded(save(scans.scan(), tmp_path / "one.dcm"), syntax))
    (codestream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    dataset = with_codestreams(dataset, dataset.file_meta.TransferSyntaxUID, [codestream] * 2, has_bot=False)
    with pytest.raises(UnusableError):
        list(decode_frames(save(dataset, tmp_path / "two.dcm")))


def test_one_jpeg_frame_in_several_fragments_is_decoded(tmp_path):
    options = {"fragments_per_frame": 3, "has_bot": False}
    dataset = with_codestreams(scans.scan(), uid.JPEGBaseline8Bit, [encode_jpeg(retina())], **options)
    assert [frame.shape for frame in decode_frames(save(dataset, tmp_path / "a"))] == [retina().shape]


def test_healthy_file_does_not_replace_a_partly_damaged_abnormal_one(screen, tmp_path):
    healthy = scans.scan([retina()] * 2)
    codestreams = [encode_jpeg(retina(0, "fluid")), b"\xff\xd8\xff\xe0 damaged"]
    first, second = screen(*save_all([with_codestreams(healthy, uid.JPEGBaseline8Bit, codestreams), healthy], tmp_path))
    assert (first.outcome, second.reason) == ("abnormal", Reason.CONFLICT)


def test_lines_acquired_with_circles_are_not_of_the_macula(tmp_path):
    (dataset,) = make_series(27, per_instance=None, has_stack=True, SeriesDescription="IR")
    for index, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        orientation = "LINEAR" if index < 24 else "NONLINEAR"
        groups.OphthalmicFrameLocationSequence = [item(OphthalmicImageOrientation=orientation)]
    assert get_outcomes(save_all([dataset], tmp_path)) == [("R", Reason.NOT_MACULA)]


def test_laterality_given_as_right_left_right_ends_as_right(tmp_path):
    (instance,) = make_series(1)
    assert get_outcomes(save_all([changed(instance, ImageLaterality=side) for side in "RLR"], tmp_path)) == [
        ("R", "normal")
    ]


def test_disc_scan_gets_a_report_only_if_its_eye_has_no_macular_scan(tmp_path):
    study = scans.Study()
    discs = [make_series(1, study=study, laterality=side, SeriesDescription="Disc")[0] for side in "RL"]
    results = screen_labelled(save_all([*discs, *make_series(1, study=study)], tmp_path))
    assert [(eye.laterality, eye.reason, group.gets_report) for group, (eye,) in results] == [
        ("R", None, True),
        ("R", Reason.NOT_MACULA, False),
        ("L", Reason.NOT_MACULA, True),
    ]


@pytest.mark.parametrize("keyword", ["ReferencedImageSequence", "PerFrameFunctionalGroupsSequence"])
@pytest.mark.parametrize("is_length_undefined", [False, True])
def test_sequence_of_60000_items_is_rejected(tmp_path, keyword, is_length_undefined):
    def save_with_items(item_count):
        dataset = dcmread(save(scans.tiny(), tmp_path / "a.dcm"))
        value = struct.pack("<HHL", 0xFFFE, 0xE000, 0) * item_count
        length = 0xFFFFFFFF if is_length_undefined else len(value)
        dataset[keyword] = RawDataElement(Tag(keyword), "SQ", length, value, 0, False, True)
        dataset.save_as(tmp_path / "a.dcm")
        return tmp_path / "a.dcm"

    assert read_header(save_with_items(1)).frame_count == 1
    with pytest.raises(UnusableError, match="more than 50,000 items"):
        read_header(save_with_items(60_000))


@pytest.mark.parametrize(
    ("histories", "expected"),
    [
        (["RL", "RL"], ["normal"]),
        (["RL", "LR"], ["normal"] * 2),
        (["RL", "R"], [Reason.INCOMPLETE] * 2),
        (["RLR", "RL"], [Reason.INCOMPLETE] * 2),
        (["RLR", "L"], [Reason.INCOMPLETE] * 2),
    ],
    ids=["corrected", "swapped", "partly corrected", "partly reverted", "partly reverted after more arrived"],
)
def test_laterality_correction_must_cover_the_whole_scan(tmp_path, histories, expected):
    instances = make_series(2)
    versions = [
        changed(instance, ImageLaterality=side)
        for instance, history in zip(instances, histories, strict=True)
        for side in history
    ]
    assert [outcome for _, outcome in get_outcomes(save_all(versions, tmp_path))] == expected
