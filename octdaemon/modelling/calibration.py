"""Setting each device's threshold from a site's labelled scans, and validating it on other patients."""

import math
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import binom

from octdaemon.domain.results import Outcome
from octdaemon.inference.bundle import MANIFEST_FILE, Bundle, bundle_files, seal
from octdaemon.inference.manifest import FORMAT_VERSION
from octdaemon.inference.operating_point import OperatingPoint, ValidationResult, is_identified, shift_log_odds
from octdaemon.modelling.cases import Case
from octdaemon.modelling.identity import also_seen
from octdaemon.modelling.splits import select_held_out_patients
from octdaemon.modelling.statistics import Estimate, exact_share

# The probability that the true sensitivity is below the target.
_RISK = 0.05
MIN_NORMAL_PATIENTS = 30
# Of each class, abnormal and normal.
MIN_HELD_OUT_PATIENTS = 30
_HELD_OUT_SHARE = 1 / 3
_USUAL_TARGETS = (0.99, 0.95, 0.9)
# In log odds between the threshold and the nearest scan, so that another runtime's rounding keeps its outcome.
_ROUNDING_MARGIN = 0.05
# A few diseased eyes that are labelled normal must not raise the threshold.
_SUFFICIENT_SPECIFICITY = 0.95
_LISTED_SCAN_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class Targets:
    sensitivity: float
    min_specificity: float


@dataclass(frozen=True, kw_only=True)
class Sample:
    """An analysed eye."""

    patient: str
    has_patient_id: bool
    is_abnormal: bool
    score: float  # the ensemble's, before any calibration
    was_flagged: bool  # by the bundle that is being calibrated
    location: str


@dataclass(frozen=True, kw_only=True)
class Performance:
    abnormal_patient_count: int
    normal_patient_count: int
    sensitivity: Estimate
    specificity: Estimate
    sensitivity_before: float
    specificity_before: float

    def __str__(self) -> str:
        return (
            f"sensitivity {self.sensitivity_before:.3f} -> {self.sensitivity}, "
            f"specificity {self.specificity_before:.3f} -> {self.specificity}, "
            f"on {self.abnormal_patient_count} abnormal and {self.normal_patient_count} normal patients"
        )


@dataclass(frozen=True, kw_only=True)
class Calibration:
    point: OperatingPoint
    performance: Performance
    is_held_out: bool  # False if `performance` is of the patients that set the threshold
    not_validated_reason: str  # empty if validated


@dataclass(frozen=True)
class Rejection:
    reason: str


def calibrate_devices(cases: Sequence[Case], bundle: Bundle, targets: Targets) -> dict[str, Calibration | Rejection]:
    samples: dict[str, list[Sample]] = {case.eye.provenance.device: [] for case in cases}
    for case in cases:
        # An eye that is not analysed goes to a reader at any threshold.
        if (score := case.probability_at(OperatingPoint())) is not None:
            sample = Sample(
                patient=case.group,
                has_patient_id=bool(case.known.scan.patient),
                is_abnormal=case.abnormal,
                score=score,
                was_flagged=case.eye.outcome is Outcome.ABNORMAL,
                location=case.known.scan.place,
            )
            samples[case.eye.provenance.device].append(sample)
    default_threshold = bundle.manifest.default.threshold
    return {device: calibrate_device(device, samples[device], default_threshold, targets) for device in samples}


def calibrate_device(
    device: str, samples: Sequence[Sample], default_threshold: float, targets: Targets
) -> Calibration | Rejection:
    """Only the threshold moves: a fitted slope would also rescale the volume rule's discounts."""
    if rejection := _check_patient_counts(samples, targets.sensitivity):
        return rejection
    fitting, held_out, reason = _split_samples(device, samples, targets.sensitivity)
    threshold = _choose_threshold(fitting, default_threshold, targets)
    performance = _measure_performance(held_out or fitting, threshold)
    for measured in (_measure_performance(samples, threshold), performance):
        if regression := _describe_regression(measured, targets):
            return Rejection(f"{regression}: {measured}. {_describe_lowest_scores(samples)}")

    sensitivity, specificity = performance.sensitivity.value, performance.specificity.value
    if held_out and (sensitivity < targets.sensitivity or specificity < targets.min_specificity):
        reason = f"it needs a sensitivity of {targets.sensitivity:g} and a specificity of {targets.min_specificity:g}"
    validation = ValidationResult(
        abnormal_patient_count=performance.abnormal_patient_count,
        normal_patient_count=performance.normal_patient_count,
        sensitivity=sensitivity,
        specificity=specificity,
    )
    return Calibration(
        point=OperatingPoint(threshold=threshold, validation=None if reason else validation),
        performance=performance,
        is_held_out=bool(held_out),
        not_validated_reason=reason,
    )


def count_required_patients(sensitivity: float) -> int:
    """With fewer abnormal patients, even flagging all of them does not show `sensitivity`."""
    return math.ceil(math.log(_RISK) / math.log(sensitivity))


def _count_patients(samples: Sequence[Sample], *, is_abnormal: bool) -> int:
    return len({sample.patient for sample in samples if sample.is_abnormal == is_abnormal})


def _has_enough_patients(samples: Sequence[Sample], sensitivity: float) -> bool:
    return (
        _count_patients(samples, is_abnormal=True) >= count_required_patients(sensitivity)
        and _count_patients(samples, is_abnormal=False) >= MIN_NORMAL_PATIENTS
    )


def _check_patient_counts(samples: Sequence[Sample], sensitivity: float) -> Rejection | None:
    if _has_enough_patients(samples, sensitivity):
        return None
    lower_target = next((target for target in _USUAL_TARGETS if _has_enough_patients(samples, target)), None)
    return Rejection(
        f"too few patients with analysed scans: {_count_patients(samples, is_abnormal=True)} abnormal and "
        f"{_count_patients(samples, is_abnormal=False)} normal, where a sensitivity of {sensitivity:g} needs "
        f"{count_required_patients(sensitivity)} and {MIN_NORMAL_PATIENTS}."
        + (f" They are enough for --sensitivity {lower_target:g}." if lower_target else "")
    )


def _split_samples(
    device: str, samples: Sequence[Sample], sensitivity: float
) -> tuple[Sequence[Sample], Sequence[Sample], str]:
    """The samples that set the threshold, the held-out samples, and the reason if none can be held out."""
    if anonymous_count := sum(not sample.has_patient_id for sample in samples):
        return samples, [], f"{anonymous_count} scans have no patient ID, which also forbids raising the threshold"
    if not is_identified(device):
        return samples, [], "the files do not identify the device by its manufacturer and model"

    required_counts = {True: count_required_patients(sensitivity), False: MIN_NORMAL_PATIENTS}
    held_out_counts = {}
    for is_abnormal, required_count in required_counts.items():
        count = _count_patients(samples, is_abnormal=is_abnormal)
        held_out_counts[is_abnormal] = min(
            max(round(count * _HELD_OUT_SHARE), MIN_HELD_OUT_PATIENTS), count - required_count
        )
    patients = select_held_out_patients([(sample.patient, sample.is_abnormal) for sample in samples], held_out_counts)
    fitting = [sample for sample in samples if sample.patient not in patients]
    held_out = [sample for sample in samples if sample.patient in patients]
    if min(_count_patients(held_out, is_abnormal=is_abnormal) for is_abnormal in (True, False)) < MIN_HELD_OUT_PATIENTS:
        abnormal_count, normal_count = (count + MIN_HELD_OUT_PATIENTS for count in required_counts.values())
        return samples, [], f"holding patients out needs at least {abnormal_count} abnormal and {normal_count} normal"
    return fitting, held_out, ""


def _choose_threshold(samples: Sequence[Sample], default_threshold: float, targets: Targets) -> float:
    """`default_threshold`, lowered as far as the target sensitivity requires, or raised as far as it allows."""
    abnormal_scores = sorted(sample.score for sample in samples if sample.is_abnormal)
    patient_count = _count_patients(samples, is_abnormal=True)
    # The most patients that may be missed while the target holds. It is applied as a share of their scans.
    miss_count = int(np.sum(binom.cdf(np.arange(patient_count), patient_count, 1 - targets.sensitivity) <= _RISK)) - 1
    lowest_flagged = abnormal_scores[miss_count * len(abnormal_scores) // patient_count]
    upper_limit = shift_log_odds(lowest_flagged, -_ROUNDING_MARGIN)
    # Without patient IDs, the scans may all be of a few patients, and the confidence bound does not hold.
    if not all(sample.has_patient_id for sample in samples):
        return min(default_threshold, upper_limit)

    # Raising it risks lesions subtler than these, so it stops at the last false positive that is worth removing.
    normal_scores = sorted(sample.score for sample in samples if not sample.is_abnormal)
    cleared_count = math.ceil(max(_SUFFICIENT_SPECIFICITY, targets.min_specificity) * len(normal_scores))
    false_positives = [score for score in normal_scores[:cleared_count] if default_threshold <= score < upper_limit]
    threshold = shift_log_odds(false_positives[-1], _ROUNDING_MARGIN) if false_positives else default_threshold
    return min(threshold, upper_limit)


def _measure_performance(samples: Sequence[Sample], threshold: float) -> Performance:
    abnormal = np.array([sample.is_abnormal for sample in samples])
    flagged = np.array([sample.score >= threshold for sample in samples])
    flagged_before = np.array([sample.was_flagged for sample in samples])
    abnormal_count = _count_patients(samples, is_abnormal=True)
    normal_count = _count_patients(samples, is_abnormal=False)
    return Performance(
        abnormal_patient_count=abnormal_count,
        normal_patient_count=normal_count,
        sensitivity=exact_share(float(flagged[abnormal].mean()), abnormal_count),
        specificity=exact_share(float((~flagged[~abnormal]).mean()), normal_count),
        sensitivity_before=float(flagged_before[abnormal].mean()),
        specificity_before=float((~flagged_before[~abnormal]).mean()),
    )


def _describe_regression(performance: Performance, targets: Targets) -> str:
    """Empty unless a figure is below its target and the calibration is to blame, or does not improve it."""
    specificity = performance.specificity.value
    if specificity < targets.min_specificity and specificity <= performance.specificity_before:
        return (
            f"a sensitivity of {targets.sensitivity:g} leaves the specificity below "
            f"--min-specificity {targets.min_specificity:g}"
        )
    if performance.sensitivity.value < min(targets.sensitivity, performance.sensitivity_before):
        return f"the new threshold lowers the sensitivity below --sensitivity {targets.sensitivity:g}"
    return ""


def _describe_lowest_scores(samples: Sequence[Sample]) -> str:
    lowest = sorted((sample for sample in samples if sample.is_abnormal), key=lambda sample: sample.score)
    locations = "; ".join(sample.location for sample in lowest[:_LISTED_SCAN_COUNT])
    return f"Check the labels of the abnormal scans that score lowest: {locations}."


def write_calibrated(bundle: Bundle, points: dict[str, OperatingPoint], cases: Sequence[Case], out: Path) -> None:
    """A copy of the bundle that also counts these patients as seen, so that it is not evaluated on them."""
    # The thresholds hold only with this locator, so a format 1 bundle's copy gets its own.
    manifest = bundle.manifest.model_copy(update={"format_version": FORMAT_VERSION})
    out.mkdir(parents=True, exist_ok=True)
    for file in set(bundle_files(manifest)) - {MANIFEST_FILE}:
        shutil.copyfile(bundle.get_file_path(file), out / file)
    seen = also_seen(manifest.training_data, [case.known for case in cases if case.eye.provenance.device in points])
    # Named after its folder, or its results could be told from the original's only by the hash.
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", out.resolve().name).strip("-_")[:48] or manifest.name
    seal(out, manifest.model_copy(update={"name": name, "devices": manifest.devices | points, "training_data": seen}))
