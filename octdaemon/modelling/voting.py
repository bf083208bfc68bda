"""Fitting the vote's weights and the map from scores to probabilities, on scans that the members have not seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from octdaemon.inference.operating_point import OperatingPoint

Scores = NDArray[np.floating[Any]]
Truth = NDArray[np.bool_]

# Pulls the weights toward equal. Validation sets are small, and a member that adds little on familiar devices
# may add more on others.
_PULL_TO_EQUAL = 0.008


def _weights_for(abnormal: Truth, prevalence: float) -> Scores:
    share = float(abnormal.mean())
    return np.where(abnormal, prevalence / share, (1 - prevalence) / (1 - share))


def fit_vote_weights(votes: Scores, abnormal: Truth, min_weights: Sequence[float]) -> list[float]:
    """`votes` is each member's probability of abnormal, as (scans, members)."""
    balance = _weights_for(abnormal, 0.5)
    right = np.where(abnormal[:, None], votes, 1 - votes)

    def get_weights(preferences: Scores) -> Scores:
        return np.asarray(min_weights + (1 - sum(min_weights)) * softmax(preferences))

    def loss(preferences: Scores) -> float:
        surprise = -np.log(np.maximum(right @ get_weights(preferences), 1e-6))
        return float(np.mean(balance * surprise) + _PULL_TO_EQUAL * np.sum(preferences**2))

    return [float(weight) for weight in get_weights(minimize(loss, np.zeros(votes.shape[1])).x)]


def fit_calibration(scores: Scores, abnormal: Truth, prevalence: float) -> OperatingPoint | None:
    """Platt's method, for a population with that prevalence. None if higher scores do not mean more disease."""
    log_odds = logit(np.clip(scores, 1e-6, 1 - 1e-6))[:, None]
    fitted = LogisticRegression().fit(log_odds, abnormal, sample_weight=_weights_for(abnormal, prevalence))
    slope = float(fitted.coef_[0, 0])
    return OperatingPoint(slope=slope, intercept=float(fitted.intercept_[0])) if slope > 0 else None


def balanced_threshold(scores: Scores, abnormal: Truth) -> float | None:
    """Where a miss and a false alarm are equally likely. A fitted curve is steadier than a corner of the ROC."""
    curve = fit_calibration(scores, abnormal, 0.5)
    return round(float(np.clip(expit(-curve.intercept / curve.slope), 0.01, 0.99)), 3) if curve else None
