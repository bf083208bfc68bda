from dataclasses import replace

import pytest

from octdaemon.inference.operating_point import ValidationResult
from octdaemon.modelling.calibration import Sample, Targets, calibrate_device
from octdaemon.modelling.splits import select_held_out_patients

DEFAULT_THRESHOLD = 0.6


def make_samples(abnormal_scores, normal_scores):
    rows = [(True, score) for score in abnormal_scores] + [(False, score) for score in normal_scores]
    return [
        Sample(
            patient=f"P{index}",
            has_patient_id=True,
            is_abnormal=is_abnormal,
            score=score,
            was_flagged=score >= DEFAULT_THRESHOLD,
            location=f"line {index}",
        )
        for index, (is_abnormal, score) in enumerate(rows)
    ]


def calibrate(samples, device="Acme Tomo 1", min_specificity=0.8):
    targets = Targets(sensitivity=0.95, min_specificity=min_specificity)
    return calibrate_device(device, samples, DEFAULT_THRESHOLD, targets)


def rescore_held_out(samples, score, count, *, is_abnormal):
    patients = select_held_out_patients([(s.patient, s.is_abnormal) for s in samples], {True: 30, False: 30})
    changed = [sample for sample in samples if sample.patient in patients and sample.is_abnormal == is_abnormal][:count]
    return [replace(s, score=score, was_flagged=score >= DEFAULT_THRESHOLD) if s in changed else s for s in samples]


@pytest.mark.parametrize(("count", "ending"), [(32, "enough for --sensitivity 0.9."), (20, "needs 59 and 30.")])
def test_too_few_patients_are_rejected_with_a_reachable_target(count, ending):
    assert calibrate(make_samples([0.9] * count, [0.1] * 30)).reason.endswith(ending)


def test_104_noisy_labels_are_rejected_with_both_specificities():
    samples = make_samples([0.03] + [0.95] * 63, [0.01] * 3 + [0.1] * 36 + [0.7])
    reason = calibrate(samples).reason
    assert "sensitivity 0.984 -> 1.000" in reason
    assert "specificity 0.975 -> 0.075" in reason
    assert "score lowest: line 0;" in reason
    assert calibrate(samples, min_specificity=0.05).performance.specificity.value == 0.075


@pytest.mark.parametrize(("abnormal_count", "normal_count"), [(59, 30), (88, 200), (200, 59)])
def test_patients_that_set_the_threshold_do_not_validate(abnormal_count, normal_count):
    result = calibrate(make_samples([0.9] * abnormal_count, [0.1] * normal_count))
    assert (result.point.validated, result.is_held_out) == (False, False)
    assert result.not_validated_reason.endswith("at least 89 abnormal and 60 normal")


def test_held_out_patients_validate_and_do_not_move_the_threshold():
    samples = make_samples([0.4] * 89, [0.1] * 60)
    result = calibrate(rescore_held_out(samples, 0.2, 1, is_abnormal=True))
    assert result.point.threshold == calibrate(samples).point.threshold == pytest.approx(0.388, abs=0.001)
    assert result.point.validated
    assert result.point.validation == ValidationResult(
        abnormal_patient_count=30, normal_patient_count=30, sensitivity=29 / 30, specificity=1
    )


def test_improvement_below_the_target_sensitivity_is_not_validated():
    result = calibrate(rescore_held_out(make_samples([0.4] * 89, [0.1] * 60), 0.2, 2, is_abnormal=True))
    assert (result.point.validated, result.performance.sensitivity.value) == (False, 28 / 30)


def test_improvement_below_the_minimum_specificity_is_not_validated():
    result = calibrate(rescore_held_out(make_samples([0.99] * 89, [0.7] * 60), 0.9, 9, is_abnormal=False))
    assert (result.point.validated, result.performance.specificity.value) == (False, 0.7)


def test_threshold_that_loses_held_out_sensitivity_is_rejected():
    result = calibrate(rescore_held_out(make_samples([0.99] * 89, [0.8] * 60), 0.7, 3, is_abnormal=True))
    assert "sensitivity 1.000 -> 0.900" in result.reason


@pytest.mark.parametrize("device", ["unknown", "Nidek RS-3000 (assumed)"])
def test_unidentified_device_is_not_validated(device):
    assert not calibrate(make_samples([0.9] * 89, [0.1] * 60), device).point.validated


def test_scans_without_patient_ids_neither_validate_nor_raise_the_threshold():
    samples = make_samples([0.99] * 89, [0.1] * 54 + [0.7] * 6)
    point = calibrate([replace(sample, has_patient_id=False) for sample in samples]).point
    assert (point.validated, point.threshold) == (False, DEFAULT_THRESHOLD)


@pytest.mark.parametrize(
    ("normal_scores", "expected"),
    [([0.1] * 40, DEFAULT_THRESHOLD), ([0.1] * 38 + [0.98] * 2, DEFAULT_THRESHOLD), ([0.1] * 20 + [0.7] * 20, 0.71)],
)
def test_threshold_rises_only_as_far_as_specificity_requires(normal_scores, expected):
    assert calibrate(make_samples([0.999] * 59, normal_scores)).point.threshold == pytest.approx(expected, abs=0.001)


def test_patient_with_an_eye_in_each_class_is_held_out_with_both():
    abnormal = make_samples([0.9] * 89, [])
    fellow_eyes = [replace(sample, is_abnormal=False, score=0.1, was_flagged=False) for sample in abnormal]
    samples = abnormal + fellow_eyes
    result = calibrate(samples)
    assert (result.performance.abnormal_patient_count, result.performance.normal_patient_count) == (30, 30)
    assert calibrate(samples[::-1]) == result
