"""All that `evaluate` reports, as plain data."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, precision_recall_fscore_support, roc_auc_score, roc_curve
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

from octdaemon.domain.results import Outcome
from octdaemon.imaging.features import SEGMENTS
from octdaemon.inference.bundle import Bundle
from octdaemon.inference.manifest import NORMAL, UNSPECIFIED
from octdaemon.inference.operating_point import THRESHOLD
from octdaemon.modelling.cases import Case
from octdaemon.modelling.statistics import (
    estimate,
    missed_where_unscored,
    paired_p_value,
    screening_draws,
    screening_estimates,
)
from octdaemon.modelling.voting import Scores, Truth

Evaluation = dict[str, Any]

ENSEMBLE = "ensemble"
EVERYTHING = "all scans"
_CALIBRATION_BINS = 10
_SEGMENT_FOLDS = 3
_FEW_PATIENTS = 30


def evaluate(cases: Sequence[Case], bundle: Bundle, prevalence: float) -> Evaluation:
    scorers = [ENSEMBLE, *bundle.manifest.members]
    groups, aucs = {}, {}
    for name, group in _groups(cases).items():
        abnormal, patients = _truth(group), [case.group for case in group]
        groups[name] = {"scans": len(group), "abnormal": int(abnormal.sum()), "patients": len(set(patients))}
        for scorer in scorers:
            scores = _scores(group, scorer)
            flagged = np.array([case.eye.outcome is Outcome.ABNORMAL for case in group])
            if scorer != ENSEMBLE:
                flagged = scores >= THRESHOLD
            draws = screening_draws(scores, flagged, abnormal, patients, prevalence)
            groups[name][scorer] = screening_estimates(draws, abnormal, patients)  # type: ignore[assignment]
            if name == EVERYTHING:
                aucs[scorer] = draws["auc"]

    both_kinds = 0 < _truth(cases).sum() < len(cases)
    return {
        "bundle": bundle.name,
        "bundle_hash": bundle.content_hash,
        "initial_weights": bundle.manifest.initial_weights,
        "runtime": cases[0].eye.provenance.runtime,
        "thresholds": {case.eye.provenance.device: case.eye.provenance.threshold for case in cases},
        "prevalence": prevalence,
        "scorers": scorers,
        "labels": {case.known.scan.label: case.truth for case in cases},
        "caveats": _caveats(cases),
        "groups": groups,
        "roc": {scorer: _roc(cases, scorer) for scorer in scorers if both_kinds},
        "auc_comparisons": _comparisons(aucs) if both_kinds else [],
        "findings": _findings(cases),
        "calibration": _calibration(cases),
        "not_analysed": Counter(case.eye.reason.value for case in cases if case.eye.reason),
        "segments": _segments([case for case in cases if case.areas is not None]),
        "scans": [
            {
                "file": str(case.known.scan.path),
                "label": case.known.scan.label,
                "outcome": case.eye.outcome,
                "probability": case.eye.probability,
                "finding": case.eye.finding,
                "reason": case.eye.reason,
                "votes": case.eye.votes,
            }
            for case in cases
        ],
    }


def worst_errors(cases: Sequence[Case], count: int) -> list[Case]:
    """The most confident misses, then the most confident false alarms."""
    ranked = sorted(cases, key=lambda case: case.eye.probability or 0)
    misses = [case for case in ranked if case.abnormal and case.eye.outcome is Outcome.NORMAL]
    false_alarms = [case for case in reversed(ranked) if not case.abnormal and case.eye.outcome is Outcome.ABNORMAL]
    return misses[:count] + false_alarms[:count]


def _truth(cases: Sequence[Case]) -> Truth:
    return np.array([case.abnormal for case in cases], dtype=bool)


def _scores(cases: Sequence[Case], scorer: str) -> Scores:
    scores = [case.eye.probability if scorer == ENSEMBLE else case.eye.votes.get(scorer) for case in cases]
    return np.array(scores, dtype=float)


def _groups(cases: Sequence[Case]) -> dict[str, list[Case]]:
    groups = {EVERYTHING: list(cases)}
    for case in cases:
        groups.setdefault(f"device {case.known.scan.device or case.eye.provenance.device}", []).append(case)
    for truth in sorted({case.truth for case in cases} - {NORMAL}):
        groups[f"{truth} against normal"] = [case for case in cases if case.truth in (truth, NORMAL)]
    return groups


def _caveats(cases: Sequence[Case]) -> list[str]:
    caveats = []
    if anonymous := sum(not case.known.scan.patient for case in cases):
        caveats.append(
            f"{anonymous} of {len(cases)} scans have no patient ID. Each counts as a patient, so the intervals are "
            "too narrow, and other scans of these patients may have been trained on."
        )
    for kind, abnormal in (("abnormal", True), ("normal", False)):
        patients = len({case.group for case in cases if case.abnormal == abnormal})
        if patients < _FEW_PATIENTS:
            caveats.append(f"The {kind} scans are from only {patients} patients, too few for a firm figure.")
    return caveats


def _roc(cases: Sequence[Case], scorer: str) -> dict[str, list[float]]:
    false_alarms, hits, _ = roc_curve(_truth(cases), missed_where_unscored(_scores(cases, scorer), _truth(cases)))
    return {"false_positive_rate": false_alarms.tolist(), "sensitivity": hits.tolist()}


def _comparisons(aucs: dict[str, Scores]) -> list[dict[str, Any]]:
    pairs = list(combinations(aucs, 2))
    return [
        {
            "first": first,
            "second": second,
            "difference": estimate(aucs[first] - aucs[second]),
            "p_bonferroni": min(paired_p_value(aucs[first] - aucs[second]) * len(pairs), 1),
        }
        for first, second in pairs
    ]


def _findings(cases: Sequence[Case]) -> dict[str, Any]:
    """How well the likeliest finding names each class."""
    truths = [case.truth for case in cases]
    said = [case.eye.finding or case.eye.outcome.value for case in cases]
    classes = sorted(set(truths), key=lambda name: (name != NORMAL, name))
    precision, recall, f1, _ = precision_recall_fscore_support(
        truths, said, labels=classes, average=None, zero_division=0
    )
    forced = [_among(case, classes) for case in cases]
    counts = Counter(zip(truths, said, strict=True))
    answers = classes + sorted(set(said) - set(classes))
    return {
        "confusion": {truth: {answer: counts[truth, answer] for answer in answers} for truth in classes},
        "classes": {
            name: {"precision": precision[i], "recall": recall[i], "f1": f1[i]} for i, name in enumerate(classes)
        },
        "macro_f1": f1.mean(),
        "macro_f1_among_labels": f1_score(truths, forced, labels=classes, average="macro", zero_division=0),
    }


def _among(case: Case, classes: Sequence[str]) -> str:
    """The answer if a flagged eye must be given one of `classes`, as in papers that know no other disease."""
    if case.eye.outcome is not Outcome.ABNORMAL:
        return case.eye.outcome.value
    deciding = case.eye.driving_frames[0].number
    (findings,) = (frame.score.findings for frame in case.scored.frames if frame.score and frame.number == deciding)
    return max(findings.keys() & classes, key=findings.__getitem__, default=UNSPECIFIED)


def _calibration(cases: Sequence[Case]) -> dict[str, Any] | None:
    analysed = [case for case in cases if case.eye.probability is not None]
    if not analysed:
        return None
    scores, abnormal = _scores(analysed, ENSEMBLE), _truth(analysed)
    bins = np.minimum(scores * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return {
        "brier_score": np.mean((scores - abnormal) ** 2),
        "bins": [
            {"scans": int(inside.sum()), "probability": scores[inside].mean(), "abnormal": abnormal[inside].mean()}
            for inside in (bins == index for index in np.unique(bins))
        ],
    }


def _segments(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """The checkup paper's second experiment. Its forests are fitted here, in folds by patient."""
    abnormal, patients = _truth(cases), [case.group for case in cases]
    if min(len({case.group for case in cases if case.abnormal == kind}) for kind in (True, False)) < 2 * _SEGMENT_FOLDS:
        return []
    areas = np.array([case.areas for case in cases])
    forest = RandomForestClassifier(100, max_depth=5, class_weight="balanced", random_state=0)
    folds = StratifiedGroupKFold(_SEGMENT_FOLDS, shuffle=True, random_state=0)

    def forest_figures(features: Scores) -> dict[str, float]:
        scores = cross_val_predict(forest, features, abnormal, groups=patients, cv=folds, method="predict_proba")[:, 1]
        return {"forest_auc": roc_auc_score(abnormal, scores), "forest_accuracy": np.mean((scores >= 0.5) == abnormal)}

    return [
        {
            "segment": name,
            "median_normal": np.median(area[~abnormal]).item(),
            "median_abnormal": np.median(area[abnormal]).item(),
            "p_bonferroni": min(float(mannwhitneyu(area[abnormal], area[~abnormal]).pvalue) * len(SEGMENTS), 1),
            **forest_figures(area[:, None]),
        }
        for name, area in zip(SEGMENTS, areas.T, strict=True)
    ] + [{"segment": "all five", **forest_figures(areas)}]
