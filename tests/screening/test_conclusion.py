import math
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import FrameScore, Provenance
from octdaemon.domain.scan import Kind, Pattern, Place, Refusal, ScoredFile, ScoredFrame
from octdaemon.screening.evidence import NOT_FETCHED, FetchState, SeriesEvidence
from octdaemon.screening.pipeline import conclude, failed_file

PROVENANCE = Provenance(bundle="b", bundle_hash="0", runtime="r", threshold=0.5, device="d", validated_on_device=False)
WELL, SUSPECT, ILL, BLINK = 0.05, 0.7, 0.99, Reason.LOW_SIGNAL
INCOMPLETE = SeriesEvidence(instances=(), fetch_state=FetchState.FAILED)
_numbers = count(1)


def frame(number, value, place):
    if isinstance(value, Reason):
        return ScoredFrame(number=number, place=place, refusal=Refusal(reason=value))
    score = FrameScore(probability=value, votes={"net": value}, findings={"amd": value * 0.9, "dme": value * 0.1})
    return ScoredFrame(number=number, place=place, probability=value, score=score, is_foveal=True)


def file(values=(), side="R", places=None, refusal=None, **fields):
    """Each value is a B-scan's probability, or the reason that it was skipped."""
    number = next(_numbers)
    places = places or [Place(laterality=side)] * len(values)
    return ScoredFile(
        **{"tomogram": True, "instance_number": number, "shape": (1, 1)} | fields,
        source=f"file {number}",
        sop_instance_uid=str(number),
        provenance=PROVENANCE,
        sides=tuple(dict.fromkeys(place.laterality for place in places)) or (side,),
        frames=tuple(map(frame, count(1), values, places)),
        refusal=refusal and Refusal(reason=refusal),
    )


def stack(size, changes):
    return [changes.get(index, WELL) for index in range(size)]


def outcomes(*files, **options):
    return {eye.laterality: eye.reason or eye.outcome for eye in conclude(files, **options)}


def rows(offsets):
    return [Place(laterality="R", line=(offset, 0, offset, 100)) for offset in offsets]


def spokes(size):
    ends = [(50 * math.sin(math.pi * index / size), 50 * math.cos(math.pi * index / size)) for index in range(size)]
    return [Place(laterality="R", line=(-y, -x, y, x)) for y, x in ends]


def test_the_worst_line_decides_and_is_named():
    (eye,) = conclude([file([WELL, ILL, 0.2])])
    assert (eye.outcome, eye.probability, eye.finding, eye.votes) == ("abnormal", ILL, "amd", {"net": ILL})
    assert [driver.number for driver in eye.driving_frames] == [2]


def test_a_score_at_the_threshold_is_abnormal():
    assert outcomes(file([0.5])) == {"R": "abnormal"}


def test_scores_stored_at_different_thresholds_are_compared_on_one_scale():
    below_its_threshold = replace(file([0.55]), provenance=replace(PROVENANCE, threshold=0.61))
    (eye,) = conclude([below_its_threshold, file([0.52])])
    assert (eye.outcome, eye.probability, eye.provenance.threshold) == ("abnormal", pytest.approx(0.52), 0.5)


def test_votes_of_a_volume_are_discounted_with_its_probability():
    (eye,) = conclude([file(stack(25, {0: SUSPECT}), pattern=Pattern.RASTER)])
    assert (eye.outcome, eye.votes) == ("normal", {"net": pytest.approx(eye.probability)})


def test_each_eye_has_its_own_outcome_even_within_one_file():
    places = [Place(laterality=side) for side in ("L", "R", None)]
    assert outcomes(file([ILL, WELL, BLINK], places=places)) == {"R": "normal", "L": "abnormal", None: BLINK}


def test_companions_and_our_own_output_have_no_outcome_and_spoil_none():
    others = [file(kind=Kind.COMPANION, refusal=Reason.UNREADABLE), file(kind=Kind.OWN_OUTPUT)]
    assert outcomes(*others) == {}
    assert outcomes(*others, file([WELL])) == {"R": "normal"}


def test_an_incomplete_series_can_be_abnormal_but_not_normal():
    right, left = conclude([file([WELL]), file([ILL], "L")], evidence=INCOMPLETE)
    assert (right.reason, right.detail, right.probability) == (Reason.INCOMPLETE, NOT_FETCHED, None)
    assert (left.outcome, NOT_FETCHED in left.detail) == ("abnormal", True)


@pytest.mark.parametrize("fault", [Reason.UNREADABLE, Reason.TOO_LARGE, Reason.FAILED])
def test_an_unread_instance_spoils_every_eye_that_it_may_be_of(fault):
    eyes = file([WELL]), file([WELL], "L")
    assert outcomes(*eyes, file(refusal=fault)) == {"R": fault, "L": "normal"}
    assert outcomes(*eyes, file(side=None, refusal=fault)) == {"R": fault, "L": fault, None: fault}
    assert outcomes(file([ILL]), file(refusal=fault)) == {"R": "abnormal"}
    assert outcomes(file([WELL], refusal=fault)) == {"R": fault}


def test_a_job_that_failed_for_good_is_not_analysed():
    assert outcomes(failed_file(Path("gone"), None, PROVENANCE)) == {None: Reason.FAILED}


def test_a_disc_scan_or_photograph_spoils_nothing_but_alone_is_not_analysed():
    disc, photograph = file(refusal=Reason.NOT_MACULA), file([Reason.NO_RETINA], None, tomogram=False, shape=(2, 2))
    assert outcomes(disc, photograph, file([WELL])) == {"R": "normal"}
    assert outcomes(photograph, file([WELL], tomogram=False)) == {"R": "normal"}
    assert outcomes(disc, file([WELL], "L")) == {"R": Reason.NOT_MACULA, "L": "normal"}
    assert outcomes(photograph) == {None: Reason.NO_RETINA}


@pytest.mark.parametrize("tomogram", [True, False])
@pytest.mark.parametrize("lost", [BLINK, Reason.NOT_A_BSCAN])
def test_a_lost_arm_of_a_cross_matters(tomogram, lost):
    assert outcomes(file([WELL], tomogram=tomogram), file([lost], tomogram=tomogram)) == {"R": lost}


def test_a_lost_arm_of_another_shape_matters():
    assert outcomes(file([WELL]), file([BLINK], shape=(2, 2))) == {"R": BLINK}


@pytest.mark.parametrize(
    ("pattern", "size", "skipped", "expected"),
    [
        (Pattern.RASTER, 128, [0, 1, 20, 64, 100], "normal"),
        (Pattern.RASTER, 128, range(61, 67), BLINK),
        (Pattern.RASTER, 128, range(0, 39, 3), BLINK),
        (Pattern.RASTER, 49, [22, 23, 25, 26], BLINK),
        (Pattern.UNKNOWN, 49, [22, 23, 25, 26], BLINK),
        (Pattern.RASTER, 25, [1, 12, 20], "normal"),
        (Pattern.RASTER, 25, [12, 13], BLINK),
        (Pattern.RASTER, 5, [0], "normal"),
        (Pattern.RASTER, 5, [2], BLINK),
        (Pattern.UNKNOWN, 16, [2, 14], "normal"),
        (Pattern.RADIAL, 12, [6], "normal"),
        (Pattern.RADIAL, 12, [1, 5, 9], BLINK),
        (Pattern.CROSS, 10, [0], BLINK),
    ],
)
def test_a_few_skipped_slices_allow_normal_unless_they_hide_the_centre(pattern, size, skipped, expected):
    (eye,) = conclude([file(stack(size, dict.fromkeys(skipped, BLINK)), pattern=pattern)])
    assert (eye.reason or eye.outcome) == expected
    assert (eye.frames_screened, eye.frames_skipped) == (size - len(skipped), len(skipped))
    assert f"{len(skipped)} of {size}" in eye.detail


def test_a_lesion_is_reported_however_many_slices_were_skipped():
    assert outcomes(file([BLINK] * 60 + [ILL] * 4, pattern=Pattern.RASTER)) == {"R": "abnormal"}


@pytest.mark.parametrize(
    ("size", "fields", "as_volume"),
    [
        (128, {}, True),
        (25, {"pattern": Pattern.RASTER}, True),
        (25, {"places": rows(range(25))}, True),
        (48, {}, False),
        (50, {"places": rows(sorted([*range(5)] * 10))}, False),
        (21, {"pattern": Pattern.RASTER}, False),
        (96, {"pattern": Pattern.RADIAL}, False),
        (96, {"pattern": Pattern.RASTER, "places": spokes(96)}, False),
        (96, {"pattern": Pattern.LINE}, False),
    ],
)
def test_only_what_is_surely_a_dense_raster_may_outvote_one_suspect_slice(size, fields, as_volume):
    assert outcomes(file(stack(size, {0: SUSPECT}), **fields)) == {"R": "normal" if as_volume else "abnormal"}


def test_slices_in_unknown_order_are_not_voted_as_a_volume():
    files = [file([value], pattern=Pattern.RASTER) for value in stack(64, {30: SUSPECT})]
    assert outcomes(*files) == {"R": "normal"}
    assert outcomes(*(replace(one, instance_number=None) for one in files)) == {"R": "abnormal"}


@pytest.mark.parametrize(
    "place",
    [
        lambda at: Place(laterality="R", line=(at, 0, at, 9)),
        lambda at: Place(laterality="R", position=(1, 2, -at)),
        lambda at: Place(laterality="R", position=(0, 0, 0), stack_position=at + 1),
    ],
)
def test_coordinates_put_interleaved_slices_back_in_order(place):
    values = stack(128, dict.fromkeys(range(60, 64), SUSPECT))
    order = [index for start in range(4) for index in range(start, 128, 4)]
    assert outcomes(file([values[index] for index in order])) == {"R": "normal"}
    assert outcomes(file([values[index] for index in order], places=list(map(place, order)))) == {"R": "abnormal"}


def test_a_second_take_neither_dilutes_the_first_nor_is_spoilt_by_it():
    def take(changes):
        return file(stack(64, changes), places=rows(range(64)))

    assert outcomes(take(dict.fromkeys((31, 32), SUSPECT)), take({})) == {"R": "abnormal"}
    assert outcomes(take(dict.fromkeys(range(20, 40), BLINK)), take({})) == {"R": "normal"}


def test_one_repeated_position_does_not_cut_a_volume_in_two():
    places = rows([*range(64), *range(63, 127)])
    assert outcomes(file(stack(128, dict.fromkeys(range(64, 128), BLINK)), places=places)) == {"R": BLINK}


def test_stack_positions_that_start_again_in_each_instance_are_still_one_volume():
    places = [Place(laterality="R", stack_position=at) for at in range(1, 65)]
    assert outcomes(file([WELL] * 64, places=places), file([BLINK] * 64, places=places)) == {"R": BLINK}


@pytest.mark.parametrize("numbers", [(None, None), (1, 2)])
def test_two_takes_without_coordinates_hide_neither_a_lesion_nor_a_lost_centre(numbers):
    def takes(size, changes):
        return [file(stack(size, changes), pattern=Pattern.RASTER, acquisition_number=number) for number in numbers]

    assert outcomes(*takes(25, {12: 0.96})) == {"R": "abnormal"}
    assert outcomes(*takes(5, {2: BLINK})) == {"R": BLINK}


def test_a_secondary_capture_beside_a_tomogram_is_never_dropped_unsaid():
    assert outcomes(file([WELL]), file([Reason.WRONG_ORIENTATION], tomogram=False)) == {"R": Reason.WRONG_ORIENTATION}
    (eye,) = conclude([file([WELL]), file([Reason.NO_RETINA], tomogram=False)])
    assert (eye.outcome, eye.detail) == ("normal", "Images that are not macular B-scans: 1.")


def test_normal_line_does_not_replace_a_blinked_volume_of_its_series():
    volume = file(stack(64, dict.fromkeys(range(20, 40), BLINK)), pattern=Pattern.RASTER)
    assert outcomes(volume, file([WELL], shape=(2, 2))) == {"R": BLINK}


def test_a_line_beside_a_cube_is_not_outvoted():
    assert outcomes(file(stack(128, {})), file([SUSPECT], shape=(2, 2))) == {"R": "abnormal"}


VALUES = st.lists(st.floats(0, 1) | st.just(BLINK), min_size=1, max_size=70)


@given(VALUES, st.integers(1, 70), st.sampled_from(Pattern), st.randoms(use_true_random=False))
def test_how_a_scan_is_split_and_in_what_order_it_comes_changes_nothing(values, step, pattern, shuffler):
    starts = range(0, len(values), step)
    pieces = [file(values[first : first + step], pattern=pattern, concatenation_number=first + 1) for first in starts]
    shuffler.shuffle(pieces)
    (whole,), (split,) = conclude([file(values, pattern=pattern)]), conclude(pieces)
    assert (split.outcome, split.probability, split.reason) == (whole.outcome, whole.probability, whole.reason)


@given(VALUES, st.sampled_from(Pattern))
def test_nothing_incomplete_is_ever_normal(values, pattern):
    assert outcomes(file(values, pattern=pattern), evidence=INCOMPLETE)["R"] in ("abnormal", Reason.INCOMPLETE)


DISC = {"is_foveal": False, "peripapillary_refusal": Refusal(reason=Reason.NOT_MACULA)}
OFF_CENTRE = {"is_foveal": False}


def change_frames(scored, changes, indices=None):
    indices = range(len(scored.frames)) if indices is None else indices
    frames = (replace(own, **changes) if index in indices else own for index, own in enumerate(scored.frames))
    return replace(scored, frames=tuple(frames))


@pytest.mark.parametrize("frame_count", [1, 5, 49])
def test_normal_requires_a_foveal_frame_and_abnormal_does_not(frame_count):
    healthy, diseased = (file([value] * frame_count, pattern=Pattern.RASTER) for value in (WELL, ILL))
    assert outcomes(change_frames(healthy, OFF_CENTRE)) == {"R": Reason.NO_FOVEA}
    assert outcomes(change_frames(healthy, {"is_foveal": None})) == {"R": Reason.NO_FOVEA}
    assert outcomes(change_frames(healthy, OFF_CENTRE, range(1, frame_count))) == {"R": "normal"}
    assert outcomes(change_frames(diseased, OFF_CENTRE)) == {"R": "abnormal"}


def test_disc_cube_is_not_analysed_whatever_its_scores():
    cube = change_frames(file([ILL] * 100, pattern=Pattern.RASTER), OFF_CENTRE)
    assert outcomes(change_frames(cube, DISC, range(35, 65))) == {"R": Reason.NOT_MACULA}
    assert outcomes(change_frames(cube, DISC, range(48, 52))) == {"R": "abnormal"}


def test_disc_frames_of_a_wide_volume_are_screened():
    healthy, diseased = (
        file(stack(100, changes), pattern=Pattern.RASTER) for changes in ({}, {40: ILL, 41: ILL, 42: ILL})
    )
    assert outcomes(change_frames(healthy, DISC, range(20, 48))) == {"R": "normal"}
    assert outcomes(change_frames(diseased, DISC, range(20, 48))) == {"R": "abnormal"}


@pytest.mark.parametrize("changes", [DISC, OFF_CENTRE])
def test_volume_of_another_region_does_not_block_a_foveal_line_scan(changes):
    volume = change_frames(file([WELL] * 49, pattern=Pattern.RASTER), changes)
    assert outcomes(volume, file([WELL], pattern=Pattern.LINE)) == {"R": "normal"}
