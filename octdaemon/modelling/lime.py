"""LIME: which parts of a B-scan its score depends on, found by taking parts away."""

import numpy as np
from scipy.special import logit
from sklearn.linear_model import Ridge

from octdaemon.imaging.arrays import Bytes, Floats, resized
from octdaemon.inference.runtime import abnormal
from octdaemon.screening.explanation import Explanation

_LIME_STRIPS = 16
_LIME_SAMPLES = 250


def lime(explanation: Explanation) -> Bytes:
    return explanation.drawn(lime_weights(explanation), 0.5)


def lime_weights(explanation: Explanation) -> Floats:
    """What each strip adds to the log odds, from a linear fit to copies with random strips made featureless.

    Black patches, tiles and hard edges would look like lesions themselves. So whole strips fade into each row's
    median, which looks like plain layers.
    """
    image = explanation.located.images[0]
    rows, columns = image.shape
    featureless = np.median(image, axis=1, keepdims=True)
    random = np.random.default_rng(0)
    kept = random.random((_LIME_SAMPLES, _LIME_STRIPS)) < random.uniform(0.05, 0.8, (_LIME_SAMPLES, 1))
    fades = resized(kept.astype(np.float32), len(kept), columns)
    copies = np.stack([(featureless + fade * (image - featureless)).astype(np.uint8) for fade in fades])
    votes = explanation.screener.classify(copies, np.tile(explanation.forest_features, (len(copies), 1))).vote
    nearness = np.exp(-((1 - kept.mean(axis=1)) ** 2))
    fitted = Ridge().fit(kept, logit(np.clip(abnormal(votes), 1e-4, 1 - 1e-4)), sample_weight=nearness)
    return resized(fitted.coef_[None], rows, columns)
