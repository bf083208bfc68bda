from dataclasses import replace

import pytest

from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import EyeResult, Outcome, Provenance, combine_scans, probability_text, study_outcome
from tests.support.records import eye

NORMAL, ABNORMAL, NOT_ANALYSED = Outcome.NORMAL, Outcome.ABNORMAL, Outcome.NOT_ANALYSED


@pytest.mark.parametrize(
    ("parts", "as_scans_of_an_eye", "as_eyes_of_a_study"),
    [
        ([NORMAL, NOT_ANALYSED], NORMAL, NOT_ANALYSED),
        ([NORMAL, NOT_ANALYSED, ABNORMAL], ABNORMAL, ABNORMAL),
        ([NORMAL, NORMAL], NORMAL, NORMAL),
        ([], NOT_ANALYSED, NOT_ANALYSED),
    ],
)
def test_outcomes_roll_up(parts, as_scans_of_an_eye, as_eyes_of_a_study):
    assert (combine_scans([eye("R", part) for part in parts]), study_outcome(parts)) == (
        as_scans_of_an_eye,
        as_eyes_of_a_study,
    )


@pytest.mark.parametrize(
    "fields",
    [{"outcome": NORMAL}, {"outcome": NOT_ANALYSED}, {"outcome": NORMAL, "probability": 0.1, "reason": Reason.FAILED}],
)
def test_an_outcome_without_its_evidence_cannot_exist(fields):
    made_by = Provenance(bundle="b", bundle_hash="h", runtime="r", threshold=0.5, device="d", validated_on_device=False)
    with pytest.raises(ValueError, match="probability"):
        EyeResult(sources=(), series_uid=None, sop_instance_uids=(), laterality=None, provenance=made_by, **fields)


def test_a_small_probability_keeps_its_digits_and_has_no_exponent():
    assert list(map(probability_text, (0.9921, 0.00132, 2e-5))) == ["0.992", "0.001320", "0.000020"]


def test_probability_below_the_threshold_is_not_rounded_up_to_it():
    assert list(map(probability_text, (0.4996, 0.5))) == ["0.499", "0.500"]


@pytest.mark.parametrize(("unread_coverage", "expected"), [(0, NORMAL), (2, NORMAL), (3, NOT_ANALYSED)])
def test_unanalysed_scan_blocks_normal_only_if_it_covers_more(unread_coverage, expected):
    scans = [replace(eye("R", NORMAL), coverage=2), replace(eye("R", NOT_ANALYSED), coverage=unread_coverage)]
    assert combine_scans(scans) == expected
