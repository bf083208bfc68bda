"""The checkup paper's five areas. It measures them at 1176 x 1024, so they are not computed in the engine."""

import cv2
import numpy as np

from octdaemon.imaging.arrays import Bytes, Floats, resized

SEGMENTS = ("peripheral temporal", "temporal perimacular", "central", "nasal perimacular", "peripheral nasal")
SEGMENT_FRAME = (1176, 1024)
# A fifth of the width is left out at each side, as the disc may lie there.
SEGMENT_EDGES = 204 + 123 * np.arange(len(SEGMENTS) + 1)
# The paper gives no size; this one closes the nuclear layers and choroidal vessels at 1.7 micrometres a row.
_CLOSING = cv2.getStructuringElement(cv2.MORPH_RECT, (15, 51))


def segment_masks(frame: Bytes) -> list[Bytes]:
    """Retina and choroid in each segment, by Otsu's threshold and a closing."""
    frame = resized(frame, *SEGMENT_FRAME)
    strips = np.hsplit(frame, SEGMENT_EDGES)[1:-1]
    masks = (cv2.threshold(strip, 0, 1, cv2.THRESH_BINARY + cv2.THRESH_OTSU)[1] for strip in strips)
    return [cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _CLOSING).astype(np.uint8) for mask in masks]


def segment_areas(frame: Bytes) -> Floats:
    return np.array([np.count_nonzero(mask) for mask in segment_masks(frame)], dtype=np.float32)
