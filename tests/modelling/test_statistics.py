import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, precision_score, roc_auc_score

from octdaemon.modelling.statistics import paired_p_value, screening_draws, screening_estimates
from octdaemon.modelling.voting import balanced_threshold, fit_calibration, fit_vote_weights

RANDOM = np.random.default_rng(0)
ABNORMAL = np.arange(200) % 2 == 0
SCORES = np.round(expit(RANDOM.normal(2 * ABNORMAL - 1)), 1)
PATIENTS = [str(n) for n in range(200)]


def figures(scores, abnormal=ABNORMAL, patients=PATIENTS):
    return screening_estimates(screening_draws(scores, scores >= 0.5, abnormal, patients, 0.1), abnormal, patients)


def test_the_figures_are_scikit_learns():
    found = figures(SCORES)
    assert found["auc"].value == pytest.approx(roc_auc_score(ABNORMAL, SCORES))
    assert found["f1"].value == pytest.approx(f1_score(ABNORMAL, SCORES >= 0.5))
    assert found["precision"].value == pytest.approx(precision_score(ABNORMAL, SCORES >= 0.5))
    at_a_tenth = precision_score(ABNORMAL, SCORES >= 0.5, sample_weight=np.where(ABNORMAL, 1, 9))
    assert found["positive_predictive_value"].value == pytest.approx(at_a_tenth)
    cleared = precision_score(~ABNORMAL, SCORES < 0.5, sample_weight=np.where(ABNORMAL, 1, 9))
    assert found["negative_predictive_value"].value == pytest.approx(cleared)


def test_more_scans_of_the_same_patients_do_not_narrow_the_interval():
    assert figures(np.tile(SCORES, 5), np.tile(ABNORMAL, 5), PATIENTS * 5)["auc"] == figures(SCORES)["auc"]


def test_a_scan_that_was_not_analysed_is_a_miss_whatever_its_label():
    found = figures(np.where(np.arange(200) < 20, np.nan, ABNORMAL))
    names = ("sensitivity", "specificity", "not_analysed", "auc", "auc_of_analysed")
    assert [found[name].value for name in names] == pytest.approx([0.9, 0.9, 0.1, 0.81, 1])


def test_a_perfect_score_still_has_an_interval():
    assert figures(ABNORMAL * 1.0)["sensitivity"].low == pytest.approx(0.9638, abs=1e-4)


def test_a_figure_that_the_data_cannot_give_is_absent():
    found = figures(SCORES, np.zeros(200, bool))
    assert (found["auc"], found["sensitivity"], found["precision"]) == (None, None, None)
    assert found["specificity"].value == np.mean(SCORES < 0.5)


def test_the_paired_test_tells_a_worse_scorer_from_an_equal_one():
    good, chance = (screening_draws(s, s > 0.5, ABNORMAL, PATIENTS, 0.1)["auc"] for s in (SCORES, RANDOM.random(200)))
    assert paired_p_value(good - chance) < 0.01
    assert paired_p_value(good - good) == 1


def test_the_better_member_gets_the_larger_vote():
    weights = fit_vote_weights(np.c_[SCORES, RANDOM.random(200)], ABNORMAL, [0, 0])
    assert weights[0] > 0.7
    assert sum(weights) == pytest.approx(1)


def test_calibration_recovers_the_true_odds_at_the_stated_prevalence():
    abnormal = np.arange(20000) % 4 > 0
    scores = expit(RANDOM.normal(2 * abnormal))  # the log likelihood ratio is 2 * (logit - 1)
    curve = fit_calibration(scores, abnormal, 0.1)
    assert (curve.slope, curve.intercept) == pytest.approx((2, -2 + np.log(1 / 9)), abs=0.15)
    assert balanced_threshold(scores, abnormal) == pytest.approx(expit(1), abs=0.02)
    assert fit_calibration(scores, ~abnormal, 0.1) is None
