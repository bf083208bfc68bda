"""An image of text only, for a key image that has no B-scan to show."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np

from octdaemon.imaging.arrays import Bytes

_COLUMNS = 800
_MARGIN = 20
_LINE_HEIGHT = 36
_LINE_CHARACTERS = 64


def render_text_image(title: str, paragraphs: Sequence[str]) -> Bytes:
    """White on black, in RGB. The text must be ASCII."""
    lines = [title, "", *(line for paragraph in paragraphs for line in textwrap.wrap(paragraph, _LINE_CHARACTERS))]
    image = np.zeros((_LINE_HEIGHT * len(lines) + 2 * _MARGIN, _COLUMNS, 3), np.uint8)
    for index, line in enumerate(lines):
        origin, scale = (_MARGIN, _MARGIN + _LINE_HEIGHT * (index + 1) - 10), 0.6 if index else 0.85
        cv2.putText(image, line, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return image
