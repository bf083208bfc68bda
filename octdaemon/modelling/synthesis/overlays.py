"""What viewers and exports put around and over a B-scan. In an overlay, 0 is transparent."""

import string
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Bytes, Floats, blurred, resized, to_bytes
from octdaemon.modelling.synthesis.noise import draw_curve, draw_texture

_CHARACTERS = list(string.ascii_letters + 2 * string.digits + "/:^.-" + 12 * " ")
_FUNDUS_SIZE = 192


class Box(NamedTuple):
    left: int = 0
    right: int = FRAME_SIZE
    top: int = 0
    bottom: int = FRAME_SIZE

    @property
    def region(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


def draw_layout(random: Generator) -> tuple[Bytes, Box]:
    """An overlay that is transparent where the B-scan goes."""
    if random.random() < 0.62:
        return np.zeros((FRAME_SIZE, FRAME_SIZE), np.uint8), Box()
    left, right, top, bottom = ((random.random(4) < 0.5) * random.random(4) * [40, 40, 70, 130]).astype(int).tolist()
    overlay = draw_page(random, line_count=int(random.integers(0, 25)))
    if random.random() < 0.65:
        width = int(random.integers(100, 260 - right // 2))
        panel = overlay[top : int(random.choice([FRAME_SIZE - bottom, random.integers(250, FRAME_SIZE)])), :width]
        panel[:] = np.maximum(resized(draw_fundus(random), *panel.shape), 1)
        left = width + int(random.choice([0, 0, 3, 10]))
    box = Box(left, FRAME_SIZE - right, top, FRAME_SIZE - bottom)
    overlay[box.region] = 0
    if random.random() < 0.3:
        return np.ascontiguousarray(overlay[:, ::-1]), Box(right, FRAME_SIZE - left, box.top, box.bottom)
    return overlay, box


def draw_page(random: Generator, line_count: int) -> Bytes:
    paper = int(random.choice([1, 1, 255, random.integers(1, 256)]))
    page = np.full((FRAME_SIZE, FRAME_SIZE), paper, np.uint8)
    for _ in range(line_count):
        _add_text(page, int(random.integers(FRAME_SIZE)), int(random.integers(400)), 255 if paper < 128 else 1, random)
    return page


def draw_fundus(random: Generator) -> Bytes:
    """A grey fundus image, an en face image or an angiogram."""
    shape = (_FUNDUS_SIZE, _FUNDUS_SIZE)
    y, x = np.ogrid[-1 : 1 : _FUNDUS_SIZE * 1j, -1 : 1 : _FUNDUS_SIZE * 1j]
    image = random.uniform(0.15, 0.8) * (1 - random.uniform(0, 0.45) * (x**2 + y**2))
    image = image + random.uniform(0, 0.35) ** 2 * draw_texture(random, shape, (6, 6))
    vessels, origin = np.zeros(shape, np.uint8), random.uniform(0, _FUNDUS_SIZE, 2)
    for _ in range(random.integers(4, 30)):
        angles = random.uniform(0, 2 * np.pi) + 0.5 * draw_curve(random, 30, 5)
        points = origin + 7 * np.cumsum(np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
        cv2.polylines(
            vessels, [points.astype(np.int32)], False, [int(random.integers(90, 256))], int(random.integers(1, 3))
        )
    cv2.circle(vessels, origin.astype(int).tolist(), int(random.integers(5, 20)), [200], -1)
    image = image + random.choice([-0.3, -0.2, 0.5]) * blurred(vessels, down=0.7, across=0.7) / 255
    image = image + random.uniform(0, 0.33) ** 2 * random.standard_normal(shape, np.float32)
    fundus = to_bytes(image * (x**2 + y**2 < random.choice([0.95, 3, 3])))
    first_row, last_row = random.uniform(20, _FUNDUS_SIZE - 20, 2)
    for row in np.linspace(first_row, last_row, int(random.choice([0, 1, 1, 5, 25]))).astype(int):
        fundus[row, 10:-10] = random.integers(120, 256)  # scan lines
    return fundus


def add_annotations(overlay: Bytes, box: Box, retina_rows: Floats, random: Generator) -> None:
    """Wedges left by alignment, captions, a scale bar, a ruler, an inset, an arrow or a border.

    `retina_rows` holds the retina's top and bottom in each column of the frame. Wedges at most graze it.
    """
    view = overlay[box.region]
    rows, columns = view.shape
    ink = int(random.choice([255, 255, random.integers(130, 256)]))
    if random.random() < 0.2:
        fill, tilt = int(random.choice([255, 255, 1])), random.normal(0, 0.1) * (np.arange(columns) - columns / 2)
        top, bottom = retina_rows[:, box.left : box.right] - box.top - tilt
        depths = random.uniform(-25, random.choice([50, 160]), 2)
        edges = min(depths[0], np.quantile(top, 0.15)), max(rows - depths[1], np.quantile(bottom, 0.85) + 10)
        levels = np.arange(rows)[:, None] - tilt
        view[(levels < edges[0]) | (levels > edges[1])] = fill
        view[:, : max(int(random.integers(-20, 12)), 0)] = fill
    if random.random() < 0.25:
        row, column = int(random.choice([4, rows - 60]) + random.integers(20)), int(random.choice([4, columns // 2]))
        for _ in range(random.integers(1, 4)):
            row += _add_text(view, row, column + int(random.integers(12)), ink, random)
    if random.random() < 0.15:
        row, column = rows - int(random.integers(5, 40)), int(random.choice([8, columns - 70]))
        corner = np.array([[column, row - random.integers(60)], [column, row], [column + random.integers(10, 60), row]])
        cv2.polylines(view, [corner], False, [ink], int(random.integers(1, 4)))
    if random.random() < 0.04:
        view[:: random.integers(8, 50), : random.integers(3, 10)] = ink
    if random.random() < 0.07:
        inset = view[:: random.choice([-1, 1]), :: random.choice([-1, 1])][: random.integers(40, 120), : columns // 6]
        inset[:] = np.maximum(resized(draw_fundus(random), *inset.shape), 1)
    if random.random() < 0.05:
        start = (int(random.choice([10, columns - 50])), int(random.integers(10, 60)))
        cv2.arrowedLine(view, start, (start[0] + 35, start[1]), [ink], 2, tipLength=0.3)
    if random.random() < 0.05:
        cv2.rectangle(view, (0, 0), (columns - 1, rows - 1), [ink], int(random.integers(1, 5)))


def _add_text(image: Bytes, row: int, column: int, ink: int, random: Generator) -> int:
    """Returns the line's height. It is stretched, as resizing a frame to a square stretches its captions."""
    text = "".join(random.choice(_CHARACTERS, random.integers(3, 32)))
    strip = np.zeros((28, 14 * len(text)), np.uint8)
    cv2.putText(strip, text, (0, 21), cv2.FONT_HERSHEY_SIMPLEX, 0.7, [255], int(random.integers(1, 3)))
    height = int(random.integers(9, 36))
    coverage = resized(strip, height, int(strip.shape[1] * random.uniform(0.3, 0.9)))
    region = image[row : row + height, column : column + coverage.shape[1]]
    coverage = coverage[: region.shape[0], : region.shape[1]] / np.float32(255)
    np.copyto(region, (region + coverage * (np.float32(ink) - region)).astype(np.uint8), where=coverage > 0.25)
    return height
