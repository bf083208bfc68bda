"""Images that are no retinal B-scan. Each is FRAME_SIZE square, with empty space near 0 and bright tissue near 1."""

import cv2
import numpy as np
from numpy.random import Generator

from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Floats, blurred, resized
from octdaemon.modelling.synthesis.noise import draw_curve, draw_log_uniform, draw_texture
from octdaemon.modelling.synthesis.overlays import draw_fundus, draw_page
from octdaemon.modelling.synthesis.traced_scan import COLUMNS

_SHAPE = (FRAME_SIZE, FRAME_SIZE)
_ROWS = COLUMNS[:, None]
_ACROSS = 2 * COLUMNS / FRAME_SIZE - 1
# Black or navy, through green and red, to white or dark red.
_COLOUR_MAP_GREYS = (
    [0.06, 0.11, 0.7, 0.59, 0.89, 0.3, 0.15],
    [0, 0.1, 0.55, 0.6, 0.88, 0.3, 1],
    [0, 0.59, 0.89, 0.3, 1],
)


def draw_anterior_segment(random: Generator) -> Floats:
    """A cornea at any magnification, with or without a contact lens, an iris and the lens."""
    thickness = draw_log_uniform(random, 14, 230)
    arch = random.uniform(0, 260) * (_ACROSS - random.normal(0, 0.3)) ** 2 * random.choice([0.15, 0.5, 1])
    top = random.uniform(10, 220) + arch + random.normal(0, 40) * _ACROSS
    depth = (_ROWS - top) / (thickness * (1 + random.uniform(0, 0.8) * _ACROSS**2))
    stroma = random.uniform(0.3, 0.9) * (1 - random.uniform(-0.2, 0.6) * depth) * (depth > 0) * (depth < 1)
    grain = draw_texture(random, _SHAPE, (int(random.integers(80, 400)), int(random.integers(30, 300))))
    image = stroma * (1 + random.uniform(0, 0.3) * grain) * (1 - random.uniform(0, 0.7) * (depth < 0.1))
    for line in [0, 0.1, 1, *random.uniform(-1.3, 0, random.choice([0, 0, 2, 3]))]:
        image += random.uniform(0, 1) ** 1.5 * np.exp(-(((depth - line) * thickness / random.uniform(1, 3)) ** 2))
    if thickness < 70 and random.random() < 0.7:
        pupil, row = random.uniform(0.1, 0.45), top.min() + thickness + random.uniform(40, 170)
        below = _ROWS - row - 6 * draw_curve(random, FRAME_SIZE, 14) - random.uniform(-30, 40) * np.abs(_ACROSS)
        in_pupil = np.abs(_ACROSS) < pupil
        image += (below > 0) * np.exp(-np.abs(below) / random.uniform(10, 40)) * ~in_pupil
        image += (below > 0) * (below < random.uniform(20, 260)) * in_pupil * random.uniform(0, 0.5)
    image += random.choice([0, 0.7]) * np.exp(-(((COLUMNS - top.argmin()) / 3) ** 2))  # the reflex at the apex
    return np.asarray(image * np.exp(-random.uniform(0, 1.5) * _ACROSS**2))


def draw_other_image(bscan: Floats, random: Generator) -> Floats:
    """`bscan` is a real one, for pages that show several and for scrambled pixels."""
    choices = (
        _draw_photograph,
        _draw_shapes,
        _draw_tissue,
        _draw_tissue,
        _draw_report,
        _draw_grid,
        _draw_grid,
        *[_scramble] * 5,
    )
    return choices[int(random.integers(len(choices)))](bscan, random)


def apply_false_colour(bscan: Floats, random: Generator) -> Floats:
    """The grey levels of a rainbow colour map, which do not rise with intensity."""
    greys = np.array(_COLOUR_MAP_GREYS[int(random.integers(len(_COLOUR_MAP_GREYS)))])
    knots = np.linspace(0, 255, len(greys)) + random.normal(0, 7, len(greys))
    table = np.interp(np.arange(256), np.sort(knots), greys + random.normal(0, 0.03, len(greys))).astype(np.float32)
    noisy = bscan + random.uniform(0, 0.08) * random.standard_normal(_SHAPE, np.float32)
    floor = random.uniform(0, 60)
    levels = np.clip(floor + noisy * (random.uniform(150, 270) - floor), 0, 255).astype(np.uint8)
    return np.asarray(table.take(levels))


def _draw_photograph(_bscan: Floats, random: Generator) -> Floats:
    return resized(draw_fundus(random), *_SHAPE) / np.float32(200)


def _draw_shapes(_bscan: Floats, random: Generator) -> Floats:
    """Overlapping shapes have the statistics of photographs, and of other modalities' images."""
    image = np.full(_SHAPE, random.choice([0, random.random()]), np.float32)
    for _ in range(int(draw_log_uniform(random, 1, 80))):
        centre = random.integers(0, FRAME_SIZE, 2).tolist()
        axes = [int(draw_log_uniform(random, 3, 300)) for _ in range(2)]
        angle, width = float(random.choice([0, random.uniform(0, 180)])), int(random.choice([-1, -1, 2, 12]))
        cv2.ellipse(image, centre, axes, angle, 0, 360, [random.random()], width)
    knots = (int(draw_log_uniform(random, 2, 200)), int(draw_log_uniform(random, 2, 200)))
    image = blurred(image, down=random.uniform(0.3, 4), across=random.uniform(0.3, 4))
    return np.asarray(image + random.uniform(0, 0.3) * draw_texture(random, _SHAPE, knots) * (image + random.random()))


def _draw_tissue(_bscan: Floats, random: Generator) -> Floats:
    """Skin, sclera or a test target: a few layers in an order that no retina has."""
    top = random.uniform(20, 300) + random.uniform(0, 50) * draw_curve(random, FRAME_SIZE, int(random.integers(2, 9)))
    depth = (_ROWS - top) / draw_log_uniform(random, 15, 250)
    image = np.zeros(_SHAPE, np.float32)
    for start in np.sort(random.random(random.integers(0, 4))):
        image += random.normal(0, 0.3) * np.clip((depth - start) * 30, 0, 1)
    image = np.clip(image + random.uniform(0.5, 1), 0.05, 1.1) * (depth > 0)
    image *= np.exp(-(np.maximum(depth, 0) ** random.choice([1, 1, 6])) * random.uniform(0.3, 2))
    grain = draw_texture(random, _SHAPE, (int(random.integers(15, 200)), int(random.integers(15, 200))))
    return np.asarray(image * (1 + random.uniform(0, 0.3) * grain))


def _draw_report(bscan: Floats, random: Generator) -> Floats:
    """Its B-scans are too small to screen."""
    page = draw_page(random, line_count=int(random.integers(8, 45))) / np.float32(200)
    for _ in range(random.integers(0, 7)):
        top, left = random.integers(0, FRAME_SIZE - 60, 2)
        panel = page[top : top + random.integers(50, 170), left : left + random.integers(60, 180)]
        panel[:] = resized(bscan if random.random() < 0.5 else _draw_photograph(bscan, random), *panel.shape)
    return page


def _draw_grid(bscan: Floats, random: Generator) -> Floats:
    """Several B-scans, of which one could hide a lesion in another."""
    down, across = [(2, 1), (2, 1), *[(1, 2)] * 4, (2, 2), (3, 1), (5, 1), (3, 2)][int(random.integers(10))]
    is_report = random.random() < 0.6
    page = _draw_report(bscan, random) if is_report else np.zeros(_SHAPE, np.float32)
    left, gap = int(random.choice([0, 0, 20, 130])), int(random.choice([0, 0, 3, 20, 35]))
    top = int(random.integers(250)) if is_report and down == 1 else 0
    height, width = (
        int(random.integers(150, FRAME_SIZE - top)) if top else FRAME_SIZE // down,
        (FRAME_SIZE - left) // across,
    )
    for row, column in np.ndindex(down, across):
        tile = np.roll(bscan[:, :: random.choice([-1, 1])], random.integers(-50, 50), axis=0) * random.uniform(0.8, 1.1)
        panel = page[top + row * height :, left + column * width :][: height - gap, : width - gap]
        panel[:] = resized(tile + 0.06, *panel.shape)
    return page


def _scramble(bscan: Floats, random: Generator) -> Floats:
    """As a wrong row length, a vendor's obfuscation or a damaged stream leaves it."""
    choice = random.integers(5)
    if choice == 0:
        return np.asarray(random.permutation(bscan, axis=int(random.random() < 0.8)))
    if choice <= 2:
        width = FRAME_SIZE + int(random.choice([-1, 1]) * draw_log_uniform(random, 3, 80))
        return resized(np.resize(bscan, (FRAME_SIZE, width)), *_SHAPE)
    if choice == 3 and random.random() < 0.5:
        side = int(random.choice([16, 32, 64]))
        tiles = bscan.reshape(-1, side, FRAME_SIZE // side, side).swapaxes(1, 2)
        return random.permutation(tiles.reshape(-1, side, side)).reshape(tiles.shape).swapaxes(1, 2).reshape(_SHAPE)
    # From a row above the outer retina, a damaged stream decodes to noise or to one value.
    first_row = int(np.median(cv2.blur(bscan, (9, 9)).argmax(axis=0))) - int(random.integers(5, 45))
    damaged = bscan.copy()
    rows = damaged[max(first_row, 0) :][: random.choice([150, FRAME_SIZE])]
    noise = random.random((int(random.choice([8, 60, len(rows), len(rows)])), FRAME_SIZE), np.float32) - 0.5
    rows[:] = random.uniform(0.4, 0.9) + random.choice([0, 0.7, 1.5]) * resized(noise, *rows.shape)
    return damaged
