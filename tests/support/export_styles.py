"""A grey B-scan as clinics save it. Each function takes the scan and a random generator."""

import cv2
import numpy as np

from tests.support.spoilt import grey_fundus


def add_caption(scan, random):
    captioned = scan.copy()
    for row, text in ((20, "YAMADA^HANAKO  ID 004711  OS"), (42, "2026/04/01 Macula Cross  Q 7")):
        cv2.putText(captioned, text, (10, row), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255)
    return captioned


def add_scale_bar(scan, random):
    marked = scan.copy()
    marked[-62:-12, 12:15] = marked[-15:-12, 12:34] = 255
    cv2.putText(marked, "200 um", (40, len(scan) - 12), cv2.FONT_HERSHEY_SIMPLEX, 0.45, 255)
    return marked


def add_fundus_panel(scan, random):
    """A Spectralis export: the fundus at the left with a green scan line, and a footer."""
    page = np.zeros((596, 1264, 3), np.uint8)
    page[:496, :496] = cv2.resize(grey_fundus(scan, random), (496, 496))[..., None]
    page[:496, 496:] = cv2.resize(scan, (768, 496))[..., None]
    page[247:249, 6:490] = (0, 255, 0)
    cv2.putText(page, "01.04.2026, OD   IR&OCT 30 ART", (10, 550), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255))
    return page


def invert(scan, random):
    return 255 - scan


def make_linear(scan, random):
    return np.rint((scan / 255) ** 4 * 65535).astype(np.uint16)


def make_single_shot(scan, random):
    """Unaveraged noise on a grey floor, with a bright zero-delay band."""
    floor, peak = np.percentile(scan, [30, 99.5])
    image = 68 + 85 * np.clip((cv2.resize(scan, (1000, 512)) - floor) / (peak - floor), 0, 1.2)
    image[:4] = np.linspace(185, 100, 4)[:, None]
    return np.clip(image + random.normal(0, 25, image.shape), 0, 255).astype(np.uint8)


def make_false_colour(scan, random):
    return cv2.applyColorMap(scan, cv2.COLORMAP_JET)[..., ::-1]


def make_grey_false_colour(scan, random):
    return cv2.cvtColor(cv2.applyColorMap(scan, cv2.COLORMAP_JET), cv2.COLOR_BGR2GRAY)


READABLE_STYLES = (add_caption, add_scale_bar, add_fundus_panel, invert, make_linear, make_single_shot)
