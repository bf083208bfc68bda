import numpy as np
import pytest

from octdaemon.imaging.arrays import percentiles


@pytest.mark.parametrize("shape", [(1,), (2,), (101,), (288, 15)])
def test_percentiles_are_numpys(shape):
    values, percents = np.random.default_rng(0).normal(size=shape), [0, 1, 15, 50, 99.5, 100]
    np.testing.assert_allclose(percentiles(values, percents), np.percentile(values, percents, axis=0), atol=1e-12)
