import pytest

from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.inference.vote import eye_vote, likeliest_finding


def volume(count, suspicious, probability=0.97):
    return [probability if index in suspicious else 0.03 for index in range(count)]


def test_any_abnormal_b_scan_flags_a_radial_scan():
    vote = eye_vote([0.02, None, 0.9, 0.1], volume=False)
    assert (vote.probability, vote.frames[0]) == (0.9, 2)


@pytest.mark.parametrize(("count", "lesion"), [(128, range(62, 66)), (49, range(20, 22)), (49, [24]), (25, [12])])
def test_a_small_central_lesion_flags_a_volume(count, lesion):
    vote = eye_vote(volume(count, lesion), volume=True)
    assert vote.probability > 0.5
    assert set(vote.frames) & set(lesion)


def test_scattered_false_alarms_do_not_flag_a_volume():
    assert eye_vote(volume(128, range(0, 128, 9), 0.85), volume=True).probability < 0.25


def test_the_edge_of_a_volume_needs_stronger_evidence():
    central, edge, gross = (volume(128, range(first, first + 4), p) for first, p in ((60, 0.7), (0, 0.7), (0, 0.98)))
    assert [eye_vote(scores, volume=True).probability > 0.5 for scores in (central, edge, gross)] == [True, False, True]


def test_a_skipped_slice_does_not_split_a_lesion():
    scores = volume(128, range(60, 65))
    scores[62] = None
    assert eye_vote(scores, volume=True).probability == pytest.approx(0.97)


def test_a_finding_is_named_only_when_it_stands_out():
    assert likeliest_finding({"AMD": 0.6, "DME": 0.2, "ERM": 0.1}) == "AMD"
    assert likeliest_finding({"AMD": 0.4, "DME": 0.3, "ERM": 0.25}) == "unspecified"


def test_calibration_is_linear_in_the_log_odds():
    assert OperatingPoint().calibrated(0.3) == pytest.approx(0.3)
    assert OperatingPoint(slope=2).calibrated(0.75) == pytest.approx(0.9)
