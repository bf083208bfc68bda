import numpy as np
import pytest

from octdaemon.modelling.voting import fit_vote_weights


def test_min_weight_holds_for_a_member_that_adds_nothing():
    is_abnormal = np.arange(40) % 2 == 1
    votes = np.column_stack([np.full(40, 0.5), np.where(is_abnormal, 0.99, 0.01)])
    assert fit_vote_weights(votes, is_abnormal, [0, 0])[0] < 0.15
    weights = fit_vote_weights(votes, is_abnormal, [0.55, 0])
    assert weights[0] >= 0.55
    assert sum(weights) == pytest.approx(1)
