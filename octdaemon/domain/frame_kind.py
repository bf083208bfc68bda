"""What the locator can take a frame for."""

from enum import IntEnum


class FrameKind(IntEnum):
    """The values index the locator's output, so their order is part of the bundle format."""

    MACULA = 0
    DISC = 1
    CIRCLE = 2
    ANTERIOR_SEGMENT = 3
    OTHER_IMAGE = 4  # a photograph, a page, several B-scans or scrambled pixels
    LOW_SIGNAL = 5
    BLINK = 6
    CUT_OFF = 7
    ROTATED = 8
    FALSE_COLOUR = 9
