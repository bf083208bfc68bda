"""Random curves and textures."""

import cv2
import numpy as np
from numpy.random import Generator

from octdaemon.imaging.arrays import Floats


def draw_texture(random: Generator, shape: tuple[int, ...], knots: tuple[int, int]) -> Floats:
    """Smooth noise of about unit size, with `knots` independent values down and across."""
    coarse = random.standard_normal(knots, np.float32)
    return np.asarray(cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), np.float32)


def draw_curve(random: Generator, length: int, knot_count: int) -> Floats:
    return np.asarray(draw_texture(random, (1, length), (1, knot_count))[0])


def draw_log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))
