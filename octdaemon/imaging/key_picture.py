"""A B-scan beside its heat map, captioned so that it needs nothing else to be understood."""

from collections.abc import Sequence

import cv2
import numpy as np

from octdaemon.imaging.arrays import Bytes

# Devices cover much the same field with very different numbers of rows, so one shape suits them all.
PANEL_SIZE = _ROWS, _COLUMNS = 420, 640
_GAP = 8
_MARGIN = 12
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE, _GREY = (255, 255, 255), (200, 200, 200)


def key_picture(scan: Bytes, heat: Bytes, title: str, labels: tuple[str, str], footnotes: Sequence[str]) -> Bytes:
    """In RGB, from a grey `scan` and `heat` in OpenCV's order, both of PANEL_SIZE. No text covers either."""
    left = cv2.cvtColor(scan, cv2.COLOR_GRAY2RGB)
    right = cv2.cvtColor(heat, cv2.COLOR_BGR2RGB)
    gap, width = np.zeros((_ROWS, _GAP, 3), np.uint8), 2 * _COLUMNS + _GAP
    return np.vstack(
        [
            _line(title, 46, width, 0.95, _WHITE),
            np.hstack([_line(labels[0], 28, _COLUMNS + _GAP, 0.6), _line(labels[1], 28, _COLUMNS, 0.6)]),
            np.hstack([left, gap, right]),
            *(_line(footnote, 26, width, 0.55) for footnote in footnotes),
        ]
    )


def _line(text: str, rows: int, columns: int, scale: float, colour: tuple[int, int, int] = _GREY) -> Bytes:
    text = text.encode("ascii", errors="replace").decode()  # all that the font is sure to have
    (length, _), _ = cv2.getTextSize(text, _FONT, scale, 1)
    scale *= min(1, (columns - 2 * _MARGIN) / max(length, 1))
    strip = np.zeros((rows, columns, 3), np.uint8)
    cv2.putText(strip, text, (_MARGIN, round(0.72 * rows)), _FONT, scale, colour, 1, cv2.LINE_AA)
    return strip
