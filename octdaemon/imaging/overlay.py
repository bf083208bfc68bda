"""Pictures for people: a B-scan with a heat map or outlines on it. Colours are in OpenCV's order."""

import cv2
import numpy as np

from octdaemon.imaging.arrays import Bytes, Floats, Pixels, resized
from octdaemon.imaging.features import SEGMENT_EDGES, SEGMENT_FRAME, segment_masks
from octdaemon.imaging.frame import convert_to_grey, stretch_to_bytes

# Orange and blue stay apart for colour-blind readers.
_ORANGE = np.array([0, 130, 255])
_BLUE = np.array([255, 150, 40])
_OPACITY = 0.6


def with_heat(picture: Bytes, heat: Floats) -> Bytes:
    """Orange where `heat`, which has the grey picture's size, is near 1, and blue where it is near -1."""
    share = (_OPACITY * np.minimum(np.abs(heat), 1)).astype(np.float32)
    colour = np.array([_BLUE, _ORANGE], np.uint8).take(heat > 0, axis=0)
    return np.asarray(cv2.blendLinear(cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR), colour, 1 - share, share))


def with_segments(pixels: Pixels, *, mirror: bool) -> Bytes:
    """The five areas that the checkup paper's forest reads."""
    side = np.s_[:, :: -1 if mirror else 1]
    areas = np.zeros(SEGMENT_FRAME, np.float32)
    masks = segment_masks(np.ascontiguousarray(plain(pixels)[side]))
    areas[:, SEGMENT_EDGES[0] : SEGMENT_EDGES[-1]] = np.hstack([m * 0.6 * (-1) ** i for i, m in enumerate(masks)])
    return with_heat(plain(pixels), resized(areas, *pixels.shape[:2])[side])


def with_boundaries(pixels: Pixels, box: Floats, boundaries: Floats, *, mirror: bool) -> Bytes:
    """The inner surface, the pigment epithelium and Bruch's membrane, as the locator gives them."""
    image = np.dstack([plain(pixels)] * 3)
    count = boundaries.shape[1]
    across = box[0] + (np.arange(count) + 0.5) / count * (box[1] - box[0])
    for curve, colour in zip(boundaries, (_BLUE, _ORANGE, _BLUE), strict=True):
        points = np.c_[(1 - across if mirror else across) * image.shape[1], curve * image.shape[0]]
        cv2.polylines(image, [points.astype(np.int32)], False, colour.tolist(), 1, cv2.LINE_AA)
    return image


def project_view(view: Floats, box: Floats, window: Floats, shape: tuple[int, ...], *, mirror: bool) -> Floats:
    """A map over the networks' view, such as a heat map, in the geometry of its frame at the size `shape`."""
    rows, columns = ((np.arange(count, dtype=np.float32) + 0.5) / count for count in shape[:2])
    across = ((columns[::-1] if mirror else columns) - box[0]) / max(box[1] - box[0], 1e-3)
    top, bottom = (
        np.interp(across * len(edge) - 0.5, np.arange(len(edge)), edge).astype(np.float32) for edge in window
    )
    down = (rows[:, None] - top) / np.maximum(bottom - top, 1e-3)
    map_columns = np.tile(across * view.shape[1] - 0.5, (len(rows), 1)).astype(np.float32)
    projected = cv2.remap(
        view.astype(np.float32), map_columns, down * len(view) - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(projected * ((down > 0) & (down < 1) & (across > 0) & (across < 1)), np.float32)


def plain(pixels: Pixels) -> Bytes:
    return stretch_to_bytes(convert_to_grey(pixels))
