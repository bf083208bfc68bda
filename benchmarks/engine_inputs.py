"""Real B-scans as the engines take them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.inference.runtime import Images, Values
from octdaemon.screening.files import Frame
from octdaemon.screening.preparation import prepare_engine_input


class EngineBatch(NamedTuple):
    frames: Images
    areas: Values | None


def prepare_batch(images: Sequence[np.ndarray], preprocessing: Preprocessing, count: int) -> EngineBatch:
    """`images` are repeated up to `count`."""
    frames = (Frame(pixels=images[index % len(images)], number=1, laterality=None, device="") for index in range(count))
    inputs = [prepare_engine_input(frame, preprocessing) for frame in frames]
    areas = None if inputs[0].areas is None else np.stack([engine_input.areas for engine_input in inputs])
    return EngineBatch(np.stack([engine_input.frame for engine_input in inputs]), areas)


def prepare_labelled_batch(rows: Sequence[dict], preprocessing: Preprocessing) -> tuple[EngineBatch, np.ndarray]:
    """Of rows of a labels file, with whether each is abnormal."""
    images = [cv2.imread(str(row["path"]), cv2.IMREAD_GRAYSCALE) for row in rows]
    return prepare_batch(images, preprocessing, len(rows)), np.array([row["label"] != "NORMAL" for row in rows])
