import cv2
import numpy as np
import pytest

from octdaemon.domain.reasons import Reason
from octdaemon.imaging.phantom import phantom
from tests.support import export_styles, spoilt
from tests.support.front_end import assess, find_refusal_reason
from tests.support.outside import SHARED_DATA, real_scans


def read_scan(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def list_check_files(pattern):
    real_scans("external")
    return sorted((SHARED_DATA / "checks").glob(pattern))


@pytest.fixture(scope="module")
def healthy_scans():
    return [read_scan(row["path"]) for row in real_scans("external", source="tvhl", label="NORMAL")[::8]]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (spoilt.upside_down, Reason.WRONG_ORIENTATION),
        (spoilt.sideways, Reason.WRONG_ORIENTATION),
        (spoilt.faint, Reason.LOW_SIGNAL),
        (spoilt.blink, Reason.MACULA_OBSCURED),
        (spoilt.half_black, Reason.MACULA_OBSCURED),
        (spoilt.top_cut_off, Reason.MACULA_OBSCURED),
        (spoilt.shuffled_tiles, Reason.NOT_A_BSCAN),
        (spoilt.colour_fundus, Reason.NOT_A_BSCAN),
        (spoilt.flow_overlay, Reason.NOT_A_BSCAN),
        (export_styles.make_false_colour, Reason.NOT_A_BSCAN),
        (export_styles.make_grey_false_colour, Reason.NOT_A_BSCAN),
        (spoilt.cornea, Reason.NOT_MACULA),
        (lambda scan, _: scan * 0, Reason.NO_RETINA),
        (lambda scan, _: scan[:40, :40], Reason.NOT_A_BSCAN),
    ],
)
def test_the_reason_names_what_is_wrong(spoil, reason):
    assert find_refusal_reason(spoil(phantom(0), np.random.default_rng(0))) == reason


def test_at_most_one_real_scan_in_a_hundred_is_refused():
    rows = real_scans("train")[::6] + real_scans("external", source="tvhl")
    assert sum(assess(read_scan(row["path"])).refusal is not None for row in rows) <= 0.01 * len(rows)


def test_real_single_shot_scans_are_screened():
    assert [path.name for path in list_check_files("pairs/*_raw.jpg") if assess(read_scan(path)).refusal] == []


@pytest.mark.parametrize("style", export_styles.READABLE_STYLES)
def test_exported_healthy_scans_keep_their_fovea(style, healthy_scans):
    random = np.random.default_rng(0)
    assessments = [assess(style(scan, random)) for scan in healthy_scans]
    assert [own.quality for own in assessments if own.refusal_unless_abnormal or not own.is_foveal] == []


@pytest.mark.parametrize("spoil", spoilt.SPOILERS)
def test_spoilt_scans_of_real_healthy_eyes_cannot_be_normal(spoil, healthy_scans):
    random = np.random.default_rng(0)
    images = [spoil(scan, random) for scan in healthy_scans]
    assert [
        index for index, image in enumerate(images) if not find_refusal_reason(image) and assess(image).is_foveal
    ] == []


def test_no_real_disc_circle_or_anterior_segment_is_foveal():
    assert [path.name for path in list_check_files("not_macula/*/*") if assess(read_scan(path)).is_foveal] == []


@pytest.mark.parametrize("volume", ["eval001", "eval004"])
def test_only_central_frames_of_a_real_volume_are_foveal(volume):
    is_foveal = [assess(read_scan(path)).is_foveal for path in list_check_files(f"volumes/{volume}/*")]
    indices = np.flatnonzero(is_foveal)
    assert len(indices) >= 3
    assert np.abs(indices - len(is_foveal) // 2).max() <= 7
