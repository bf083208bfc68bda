"""Screening figures, with intervals from resampling patients. A scan that was not analysed counts as a miss."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import beta

from octdaemon.modelling.voting import Scores, Truth

BOOTSTRAPS = 1000


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def resamplings(patients: Sequence[str]) -> Iterator[Scores]:
    """How often each scan counts: once each, then in each bootstrap. Seeded, so that scorers can be paired."""
    names, owners = np.unique(patients, return_inverse=True)
    random = np.random.default_rng(0)
    yield np.ones(len(owners))
    for _ in range(BOOTSTRAPS):
        yield np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[owners].astype(float)


def estimate(draws: Scores) -> Estimate | None:
    """From a figure's value in each of the `resamplings`. None if the data does not define it."""
    if np.isnan(draws[0]):
        return None
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return Estimate(float(draws[0]), float(low), float(high))


def exact_share(share: float, patients: int) -> Estimate:
    """Clopper and Pearson's interval, counting each patient once however many scans they have."""
    hits = share * patients
    low = beta.ppf(0.025, hits, patients - hits + 1) if share > 0 else 0.0
    high = beta.ppf(0.975, hits + 1, patients - hits) if share < 1 else 1.0
    return Estimate(share, float(low), float(high))


def missed_where_unscored(scores: Scores, abnormal: Truth) -> Scores:
    return np.where(np.isnan(scores), np.where(abnormal, -1.0, 2.0), scores)


def compute_predictive_values(
    sensitivity: ArrayLike, specificity: ArrayLike, prevalence: float
) -> tuple[Scores, Scores]:
    """Positive, then negative. NaN where nothing, or everything, is flagged."""
    true_positives = prevalence * np.asarray(sensitivity, dtype=float)
    false_positives = (1 - prevalence) * (1 - np.asarray(specificity, dtype=float))
    positives = true_positives + false_positives
    with np.errstate(invalid="ignore"):
        return true_positives / positives, (1 - prevalence - false_positives) / (1 - positives)


def screening_draws(
    scores: Scores, flagged: Truth, abnormal: Truth, patients: Sequence[str], prevalence: float
) -> dict[str, Scores]:
    """Each figure in each of the `resamplings`. A score of NaN is a scan that was not analysed."""
    analysed = ~np.isnan(scores)
    ranks = np.unique(missed_where_unscored(scores, abnormal), return_inverse=True)[1]
    caught, cleared = abnormal & analysed & flagged, ~abnormal & analysed & ~flagged
    tallies = np.stack([caught, abnormal, cleared, ~abnormal, ~analysed]).astype(float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0 / 0 is the NaN that is meant
        rows = [
            (*tallies @ counts, _auc(ranks, abnormal, counts), _auc(ranks, abnormal, counts * analysed))
            for counts in resamplings(patients)
        ]
        hits, ill, passes, well, refused, auc, auc_of_analysed = np.array(rows).T
        sensitivity, specificity = hits / ill, passes / well
        both = np.where(ill * well > 0, 1, np.nan)
        positive_value, negative_value = compute_predictive_values(sensitivity, specificity, prevalence)
        return {
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": both * hits / (hits + well - passes),
            "f1": both * 2 * hits / (hits + ill + well - passes),
            "auc": auc,
            "auc_of_analysed": auc_of_analysed,
            "not_analysed": refused / (ill + well),
            "positive_predictive_value": positive_value,
            "negative_predictive_value": negative_value,
        }


def screening_estimates(
    draws: dict[str, Scores], abnormal: Truth, patients: Sequence[str]
) -> dict[str, Estimate | None]:
    estimates = {name: estimate(values) for name, values in draws.items()}
    # With no error to resample, the bootstrap would claim certainty.
    for name, among in (("sensitivity", abnormal), ("specificity", ~abnormal)):
        if (found := estimates[name]) and found.value in (0, 1):
            estimates[name] = exact_share(found.value, len(set(np.array(patients)[among])))
    return estimates


def paired_p_value(differences: Scores) -> float:
    """Two-sided, from how often the bootstraps fall on each side of no difference."""
    draws = differences[1:][~np.isnan(differences[1:])]
    return min(2 * (int(min(np.sum(draws <= 0), np.sum(draws >= 0))) + 1) / (len(draws) + 1), 1.0)


def _auc(ranks: NDArray[np.intp], abnormal: Truth, counts: Scores) -> float:
    ill, well = np.bincount(ranks, counts * abnormal), np.bincount(ranks, counts * ~abnormal)
    return float(ill @ (np.cumsum(well) - well / 2) / (ill.sum() * well.sum()))
