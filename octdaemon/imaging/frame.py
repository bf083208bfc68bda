"""From a frame as exported to the grey bytes that the engine takes."""

import cv2
import numpy as np

from octdaemon.domain.errors import UnusableError
from octdaemon.domain.preprocessing import FRAME_SIZE, Preprocessing
from octdaemon.domain.reasons import Reason
from octdaemon.imaging.arrays import Bytes, Pixels, resized

MIN_SIDE = 64
# Of a column's bright pixels. Photographs, false colour and flow overlays have far more than a drawn line.
_MAX_COLOURED_PIXEL_SHARE = 0.15
# A colour fundus image beside the B-scan fills up to half of the columns.
_MAX_COLOURED_COLUMN_SHARE = 0.56
# With linear intensity, the 93rd percentile is under this share of the brightest layer. It is near 0.5 otherwise.
_MAX_LINEAR_RATIO = 0.17


def prepare_frame(grey: Pixels) -> Bytes:
    """Raises UnusableError for a blank image."""
    frame = _compress_linear_intensity(grey)
    # Linear interpolation is several times faster than INTER_AREA, and averages alike up to a factor of two.
    while frame.shape != (FRAME_SIZE, FRAME_SIZE):
        rows, columns = (max((length + 1) // 2, FRAME_SIZE) for length in frame.shape)
        frame = cv2.resize(frame, (columns, rows), interpolation=cv2.INTER_LINEAR)
    frame = stretch_to_bytes(frame)
    if not frame.any():
        raise UnusableError(Reason.NO_RETINA, "a blank image")
    return frame


def convert_to_grey(pixels: Pixels) -> Pixels:
    """Raises UnusableError for a tiny or coloured image."""
    if min(pixels.shape[:2]) < MIN_SIDE:
        raise UnusableError(Reason.NOT_A_BSCAN, f"only {pixels.shape[1]} x {pixels.shape[0]} pixels")
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    if pixels.ndim == 2:
        return pixels
    sample = pixels[::3, :: pixels.shape[1] // MIN_SIDE].astype(np.float32)
    brightness = sample.max(axis=2)
    bright = brightness >= 0.25 * brightness.max()
    coloured = bright & (np.ptp(sample, axis=2) > 0.2 * brightness)
    if np.mean(coloured.sum(axis=0) > _MAX_COLOURED_PIXEL_SHARE * bright.sum(axis=0)) > _MAX_COLOURED_COLUMN_SHARE:
        raise UnusableError(
            Reason.NOT_A_BSCAN, "a colour photograph, or a B-scan in false colour, which must be exported in grey"
        )
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def stretch_to_bytes(frame: Pixels) -> Bytes:
    return np.asarray(cv2.normalize(frame, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), np.uint8)


def get_whole_frame(frame: Pixels, preprocessing: Preprocessing) -> Bytes:
    """A grey frame at the size that a paper's recipe states."""
    return resized(stretch_to_bytes(frame), *(preprocessing.frame_size or frame.shape))


def _compress_linear_intensity(frame: Pixels) -> Pixels:
    """The locator recognises linear intensity too, but rounding to bytes first would lose the dark layers."""
    if frame.dtype == np.uint8:
        return frame
    floor, tissue, peak = np.percentile(frame[::8, ::8], [15, 93, 99.5])
    if tissue - floor >= _MAX_LINEAR_RATIO * (peak - floor):
        return frame
    return np.asarray((frame - frame.min()).astype(np.float32) ** 0.25)
