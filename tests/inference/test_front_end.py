import contextlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from octdaemon.domain.errors import UnusableError
from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.imaging.features import segment_areas
from octdaemon.imaging.overlay import project_view
from octdaemon.imaging.phantom import phantom
from tests.support import export_styles
from tests.support.front_end import locate
from tests.support.outside import SHARED_DATA, real_scans

FRAME = Preprocessing(view="frame", rows=224, columns=224, forest_features="segment_areas")
SCAN = phantom(1, lesion="drusen")


def measure_difference(pixels, preprocessing=None):
    """In grey levels, from the clean scan's view, with the speckle smoothed away."""
    views = [locate(image, preprocessing).images[0] for image in (SCAN, pixels)]
    return np.abs(np.subtract(*(cv2.blur(view.astype(float), (5, 5)) for view in views))).mean()


def test_the_measure_of_difference_tells_two_eyes_apart():
    assert measure_difference(phantom(1, lesion="fluid")) > 10


@given(gain=st.integers(1, 250), offset=st.integers(0, 1500), preprocessing=st.sampled_from([None, FRAME]))
def test_bit_depth_and_range_do_not_change_the_view(gain, offset, preprocessing):
    assert measure_difference(SCAN.astype(np.uint16) * gain + offset, preprocessing) < 1


@given(margins=st.tuples(*[st.integers(0, 60)] * 4), shade=st.sampled_from([0, 128, 255]))
def test_plain_margins_do_not_change_the_view(margins, shade):
    assert measure_difference(cv2.copyMakeBorder(SCAN, *margins, cv2.BORDER_CONSTANT, value=shade)) < 8


@given(rows=st.integers(400, 1200), columns=st.integers(500, 1536))
def test_the_retina_looks_the_same_at_any_frame_size(rows, columns):
    assert measure_difference(cv2.resize(SCAN, (columns, rows))) < 4


@given(shift=st.integers(-80, 60), tilt=st.floats(-0.1, 0.1))
def test_the_retina_looks_the_same_wherever_it_lies(shift, tilt):
    motion = np.array([[1, 0, 0], [tilt, 1, shift - tilt * 384]])
    assert measure_difference(cv2.warpAffine(SCAN, motion, SCAN.shape[::-1], borderMode=cv2.BORDER_REFLECT)) < 4


def test_white_wedges_and_a_coloured_icon_are_ignored():
    image = np.dstack([SCAN] * 3)
    for wedge in ([[0, 0], [767, 0], [0, 70]], [[0, 511], [767, 511], [767, 450]]):
        cv2.fillPoly(image, [np.array(wedge)], (255, 255, 255))
    cv2.arrowedLine(image, (690, 40), (750, 40), (0, 255, 0), 4)
    assert measure_difference(image) < 2


@pytest.mark.parametrize("style", export_styles.READABLE_STYLES[:-1])
def test_export_style_does_not_change_the_view(style):
    assert measure_difference(style(SCAN, np.random.default_rng(0))) < 6


@pytest.mark.parametrize("style", [export_styles.invert, export_styles.add_fundus_panel])
def test_whole_frame_view_shows_the_bscan_alone(style):
    assert measure_difference(style(SCAN, np.random.default_rng(0)), FRAME) < 10


@given(
    arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6))),
    st.tuples(st.integers(1, 600), st.integers(1, 600)),
    st.sampled_from([cv2.INTER_NEAREST, cv2.INTER_CUBIC]),
    st.sampled_from([None, FRAME]),
)
def test_any_image_is_refused_or_gives_finite_outputs(seed, size, interpolation, preprocessing):
    with contextlib.suppress(UnusableError):
        located = locate(cv2.resize(seed, size, interpolation=interpolation), preprocessing)
        assert all(np.isfinite(array).all() for array in located)


@pytest.mark.parametrize("preprocessing", [None, FRAME])
@pytest.mark.parametrize("mirror", [False, True])
def test_the_view_maps_back_onto_the_frame(preprocessing, mirror):
    frame = np.pad(phantom(2, shape=(1176, 1024), lesion="drusen"), ((30, 0), (90, 10)))
    located = locate(frame[:, :: -1 if mirror else 1], preprocessing)
    projected = project_view(located.images[0], located.box[0], located.window[0], frame.shape, mirror=mirror)
    assert np.corrcoef(projected[projected > 0], cv2.blur(frame, (5, 5))[projected > 0])[0, 1] > 0.97


def test_central_thickness_is_within_10_micrometres_of_the_owners_delineations():
    real_scans("external")
    errors = []
    for path in sorted((SHARED_DATA / "checks" / "volume_masks").glob("*/024.png")):
        mask = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        image_path = SHARED_DATA / "checks" / "volumes" / path.parent.name / "024.jpg"
        surface, _, bruch = locate(cv2.imread(str(image_path), cv2.IMREAD_GRAYSCALE)).boundaries[0]
        expected = np.array_split(np.isin(mask, range(1, 9)).sum(axis=0), 5)[2].mean()
        errors.append(3.87 * (np.array_split(bruch - surface, 5)[2].mean() * len(mask) - expected))
    assert len(errors) == 6
    assert np.mean(np.abs(errors)) < 10


def test_segment_areas_count_the_band_with_its_dark_layers_closed():
    frame = np.zeros((1176, 1024), np.uint8)
    frame[400:600] = 200
    frame[480:510] = 0
    frame[350:400, 450:573] = 200
    assert segment_areas(frame).tolist() == [200 * 123, 200 * 123, 250 * 123, 200 * 123, 200 * 123]
