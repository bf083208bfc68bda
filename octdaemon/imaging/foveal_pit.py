"""The foveal pit in a B-scan's thickness profile."""

import cv2
import numpy as np

from octdaemon.imaging.arrays import Floats, blurred

# Shares of the scan's width.
_RIM_DISTANCE = 0.195
_SMOOTHING = 0.008


def measure_pit_depths(thickness: Floats) -> Floats:
    """How much thinner each column is than the lower of the rims on its two sides."""
    smooth = blurred(thickness[None], down=0.1, across=_SMOOTHING * len(thickness))
    kernel = np.ones((1, round(_RIM_DISTANCE * len(thickness))), np.uint8)
    rims = [cv2.dilate(smooth, kernel, anchor=(anchor, 0)) for anchor in (0, kernel.size - 1)]
    return np.asarray((np.minimum(*rims) - smooth)[0])
