"""Array types and the one way that pictures are resized."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


def resized(image: Pixels, rows: int, columns: int) -> Pixels:
    """Average along an axis that shrinks, so that speckle is not aliased, and interpolate along one that grows."""
    shrunk = (min(columns, image.shape[1]), min(rows, image.shape[0]))
    if shrunk != image.shape[1::-1]:
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    if shrunk != (columns, rows):
        image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_LINEAR)
    return image


def blurred(image: Pixels, *, down: float, across: float) -> Pixels:
    return cv2.GaussianBlur(image, (0, 0), sigmaX=across, sigmaY=down, borderType=cv2.BORDER_REPLICATE)


def resampled(values: Floats, count: int) -> Floats:
    """A curve over the columns of one picture, over those of another of the same field."""
    return np.interp((np.arange(count) + 0.5) * len(values) / count - 0.5, np.arange(len(values)), values)


def sampled_rows(image: Pixels, rows: Floats) -> Pixels:
    """Move each column up or down: the result at (r, c) is the image at (rows[r, c], c), or 0 outside it."""
    return cv2.remap(image, _column_numbers(*rows.shape), rows.astype(np.float32, copy=False), cv2.INTER_LINEAR)


@lru_cache(maxsize=8)
def _column_numbers(rows: int, columns: int) -> Floats:
    return np.tile(np.arange(columns, dtype=np.float32), (rows, 1))


def percentile(values: Floats, percent: float) -> float:
    return float(percentiles(values.ravel(), [percent])[0])


def percentiles(values: Floats, percents: Sequence[float]) -> Floats:
    """Along the first axis, as `np.percentile` gives them. That is five times slower, and a B-scan needs twenty."""
    ordered, last = np.sort(values, axis=0), len(values) - 1
    places = (divmod(percent / 100 * last, 1) for percent in percents)
    return np.array([(1 - part) * ordered[int(at)] + part * ordered[min(int(at) + 1, last)] for at, part in places])


def to_bytes(image: Floats) -> Bytes:
    """From the range 0 to 1."""
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)
