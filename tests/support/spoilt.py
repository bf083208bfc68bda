"""Ways to spoil a B-scan, and pictures that are none. Each takes a grey scan and a random generator."""

import cv2
import numpy as np

from tests.support.front_end import locate


def _bytes(image):
    return np.clip(image, 0, 255).astype(np.uint8)


def _background(scan, random):
    level = np.percentile(scan, 20)
    return _bytes(random.normal(level + 4, 4, scan.shape))


def _retina_rows(scan):
    """The rows of the inner surface and of the wall, in the middle of the scan."""
    return [int(np.median(curve[50:78]) * len(scan)) for curve in locate(scan).boundaries[0, :2]]


def upside_down(scan, random):
    return scan[::-1]


def sideways(scan, random):
    return np.rot90(scan, random.choice([1, 3]))


def noise(scan, random):
    return _bytes(random.rayleigh(random.uniform(10, 60), scan.shape))


def faint(scan, random):
    return _bytes(scan * 0.03 + random.normal(30, 12, scan.shape))


def blink(scan, random):
    spoilt, width = scan.copy(), scan.shape[1]
    middle = np.s_[:, int(width * random.uniform(0.3, 0.44)) : int(width * random.uniform(0.56, 0.7))]
    spoilt[middle] = _background(scan, random)[middle] * random.integers(2)
    return spoilt


def half_black(scan, random):
    spoilt = scan.copy()
    spoilt[:, int(scan.shape[1] * 0.45) :] = 0
    return spoilt


def top_cut_off(scan, random):
    surface, wall = _retina_rows(scan)
    cut = int(surface + (wall - surface) * random.uniform(0.3, 0.8))
    return np.vstack([scan[cut:], _background(scan, random)[:cut]])


def bottom_cut_off(scan, random):
    surface, wall = _retina_rows(scan)
    cut = int(surface + (wall - surface) * random.uniform(0.4, 0.8))
    return np.vstack([_background(scan, random)[cut:], scan[:cut]])


def shuffled_tiles(scan, random):
    side = int(random.choice([16, 32, 64]))
    tiles = cv2.resize(scan, (512, 512)).reshape(-1, side, 512 // side, side).swapaxes(1, 2)
    shuffled = random.permutation(tiles.reshape(-1, side, side)).reshape(tiles.shape)
    return shuffled.swapaxes(1, 2).reshape(512, 512)


def shuffled_rows(scan, random):
    return random.permutation(scan)


def shuffled_columns(scan, random):
    return random.permutation(scan, axis=1)


def wrong_width(scan, random):
    return np.resize(scan, (scan.shape[0], scan.shape[1] + int(random.integers(5, 60))))


def garbage_over_the_retina(scan, random):
    spoilt = scan.copy()
    first = sum(_retina_rows(scan)) // 2
    spoilt[first:] = random.integers(0, 256, spoilt[first:].shape)
    return spoilt


def _vessels(random, size, count, width):
    image = np.zeros((size, size), np.uint8)
    for _ in range(count):
        heading = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.2, 40))
        path = random.uniform(0.2, 0.8, 2) * size + np.cumsum(12 * np.c_[np.cos(heading), np.sin(heading)], axis=0)
        cv2.polylines(image, [path.astype(np.int32)], False, 255, int(random.integers(1, width + 1)))
    return cv2.GaussianBlur(image, (0, 0), 1) / 255


def grey_fundus(scan, random):
    y, x = np.mgrid[-1:1:600j, -1:1:600j]
    image = (
        130 - 40 * (x**2 + y**2) + 110 * np.exp(-((x - 0.5) ** 2 + y**2) / 0.015) - 50 * np.exp(-(x**2 + y**2) / 0.04)
    )
    field = x**2 + y**2 < random.choice([0.9, 3])
    return _bytes((image - 45 * _vessels(random, 600, 14, 5) + random.normal(0, 4, x.shape)) * field)


def colour_fundus(scan, random):
    return _bytes(grey_fundus(scan, random)[..., None] * [1.3, 0.6, 0.25])


def en_face_angiogram(scan, random):
    y, x = np.mgrid[-1:1:400j, -1:1:400j]
    flow = 160 * _vessels(random, 400, 60, 3) + random.rayleigh(35, x.shape)
    return _bytes(flow * (x**2 + y**2 > 0.02))


def flow_overlay(scan, random):
    picture = np.dstack([scan] * 3)
    picture[(scan > np.percentile(scan, 80)) & (random.random(scan.shape) < 0.4)] = (255, 30, 0)
    return picture


def report_page(scan, random):
    paper = int(random.choice([0, 255]))
    page = np.full((900, 1200), paper, np.uint8)
    for line in range(7):
        cv2.putText(
            page, "Macula Thickness  OD  ILM-RPE 254 um  Signal 8/10", (40, 50 + 38 * line), 0, 0.9, 255 - paper, 2
        )
    page[340:600, 60:560] = page[340:600, 640:1140] = cv2.resize(scan, (500, 260))
    page[630:880, 180:430] = page[630:880, 760:1010] = cv2.resize(grey_fundus(scan, random), (250, 250))
    return page


def cornea(scan, random):
    y, x = np.mgrid[0:500, -1:1:700j]
    depth = y - random.uniform(40, 90) - random.uniform(130, 260) * x**2
    thickness = random.uniform(70, 130)
    tissue = ((depth > 0) & (depth < thickness)) * (85 + 90 * (depth < 5) + 40 * (depth > thickness - 4))
    return _bytes(15 + tissue * (1 - 0.4 * x**2) + random.normal(0, 6 + tissue / 5))


def optic_disc(scan, random):
    """The scan's own retina around a cup that sinks through the wall."""
    surface, wall = _retina_rows(scan)
    y, x = np.mgrid[: scan.shape[0], -1 : 1 : scan.shape[1] * 1j]
    sunk = (wall - surface) * random.uniform(1.6, 2.4) * np.exp(-((x / random.uniform(0.13, 0.2)) ** 4))
    return scan[np.clip(y - sunk, 12, None).astype(int), np.arange(scan.shape[1])]


SPOILERS = [
    upside_down,
    sideways,
    noise,
    faint,
    blink,
    half_black,
    top_cut_off,
    bottom_cut_off,
    shuffled_tiles,
    shuffled_rows,
    shuffled_columns,
    wrong_width,
    garbage_over_the_retina,
    grey_fundus,
    colour_fundus,
    en_face_angiogram,
    flow_overlay,
    report_page,
    cornea,
    optic_disc,
]
