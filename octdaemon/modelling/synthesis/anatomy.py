"""Healthy anatomy that foveal training scans lack, drawn into level scans: other slices, the disc, vessels."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Floats, blurred
from octdaemon.imaging.foveal_pit import measure_pit_depths
from octdaemon.modelling.synthesis.noise import draw_curve, draw_texture
from octdaemon.modelling.synthesis.traced_scan import COLUMNS, TracedScan

_MAX_PIT_RADIUS = 65  # columns


def offset_slice(scan: TracedScan, offset_columns: float, side: int, random: Generator) -> TracedScan:
    """The parallel slice `offset_columns` from the fovea, if the retina were the scan's `side` (-1 or 1) all round."""
    reach = 0.92 * (FRAME_SIZE - 1 - scan.pit_column if side > 0 else scan.pit_column)
    centre = FRAME_SIZE * random.uniform(0.35, 0.65)
    across = np.abs(COLUMNS - centre)
    offset_columns = min(offset_columns, 0.75 * reach)

    def get_source_columns(radii: Floats) -> Floats:
        nearest = min(offset_columns + 40, 0.6 * reach)  # a reflection at the scan's edge must not reach the pit
        beyond = np.abs((radii - nearest + (reach - nearest)) % (2 * (reach - nearest)) - (reach - nearest))
        return np.asarray(scan.pit_column + side * np.where(radii < nearest, radii, nearest + beyond))

    # The radial mapping smears texture near the middle, so fine detail and the choroid are mapped at their own scale.
    radial, plain = (get_source_columns(radii) for radii in (np.hypot(across, offset_columns), across + offset_columns))
    radial_indices, plain_indices = radial.round().astype(int), plain.round().astype(int)
    smooth = cv2.blur(scan.image, (5, 1))
    retina = smooth.take(radial_indices, axis=1) + (scan.image - smooth).take(plain_indices, axis=1)
    image = np.where(scan.heights > -0.1, retina, scan.image.take(plain_indices, axis=1))
    boundaries, weights = (
        np.stack([np.interp(radial, COLUMNS, curve) for curve in curves]).astype(np.float32)
        for curves in (scan.boundaries, scan.weights)
    )
    # Any dip beyond the pit's rim is an artefact of the reflection, or thickening toward the disc.
    depth = float(measure_pit_depths(boundaries[0] - boundaries[2])[int(centre)]) * (offset_columns < _MAX_PIT_RADIUS)
    sliced = replace(scan, image=image, boundaries=boundaries, weights=weights, pit_column=centre, pit_depth=depth)
    return stretch_retina(sliced, 1 + 0.03 * draw_curve(random, FRAME_SIZE, 3))


def stretch_retina(scan: TracedScan, factors: Floats) -> TracedScan:
    image = scan.sample_heights(np.where(scan.heights > 0, scan.heights / factors, scan.heights))
    return scan.redraw(image, scan.surface * factors)


def sample_vitreous(scan: TracedScan) -> Floats:
    """An image of nothing but the scan's own vitreous, so that a cavity filled with it has the noise of the rest."""
    return scan.sample_heights(np.abs(scan.heights) % 0.4 + scan.surface + 0.2)


def add_nerve_fibres(scan: TracedScan, added_height: Floats, random: Generator) -> TracedScan:
    """The nerve fibre layer is thick and bright in the arcades and around the disc."""
    surface = scan.surface + added_height
    below_top = np.clip((surface - scan.heights) * scan.thickness / 1.5 + 0.5, 0, 1)
    above_base = np.clip((scan.heights - scan.surface + 0.06) / 0.04, 0, 1) * np.clip(added_height / 0.03, 0, 1)
    fibres = random.uniform(0.6, 1.05) + random.uniform(0.02, 0.09) * draw_texture(random, scan.image.shape, (90, 160))
    return scan.redraw(scan.image + below_top * above_base * (fibres - scan.image), surface)


def add_vessels(scan: TracedScan, columns: Floats, max_radius: float, random: Generator) -> TracedScan:
    """Each is a bright spot in the inner retina with a shadow under it."""
    image, surface = scan.image.copy(), scan.surface.copy()
    for column in np.clip(columns, 0, FRAME_SIZE - 1).astype(int):
        radius = random.uniform(1.2, max_radius)
        near = slice(max(column - 20, 0), column + 20)
        profile = np.exp(-(np.abs((COLUMNS[near] - column) / radius) ** 3))
        height = surface[column] - random.uniform(0.03, 0.22)
        image[:, near] *= 1 - random.uniform(0.25, 0.85) * profile * np.clip((height - scan.heights) / 0.3, 0, 1)
        spot = profile * np.exp(-(((scan.heights - height) / (0.022 * radius + 0.02)) ** 4))
        image[:, near] += spot * (random.uniform(0.55, 0.95) - image[:, near])
    return scan.redraw(image)


def add_arcades(scan: TracedScan, random: Generator) -> TracedScan:
    """As toward the top and bottom of a macular volume: thicker fibres and large vessels, most of all nasally."""
    nasal = (COLUMNS / FRAME_SIZE)[:: random.choice([-1, 1])] ** random.uniform(0.3, 4)
    added = random.uniform(0, 0.45) * nasal * np.exp(0.25 * draw_curve(random, FRAME_SIZE, 7))
    vessels = random.uniform(0, FRAME_SIZE, random.integers(1, 9))
    return add_vessels(add_nerve_fibres(scan, added, random), vessels, 7, random)


def add_circle_profile(scan: TracedScan, random: Generator) -> TracedScan:
    """A circle around the disc crosses both arcades, and every large vessel."""
    peaks = (np.array([0.2, 0.8]) + random.normal(0, 0.04, 2) + random.choice([0, 0, 0.5])) % 1 * FRAME_SIZE
    humps = sum(random.uniform(0.2, 0.5) * np.exp(-(((COLUMNS - at) / random.uniform(35, 75)) ** 2)) for at in peaks)
    added = (random.uniform(0.03, 0.18) + humps) * np.exp(0.12 * draw_curve(random, FRAME_SIZE, 24))
    vessels = random.choice(peaks, 14) + random.normal(0, 45, 14)
    return add_vessels(add_nerve_fibres(scan, added, random), vessels[: random.integers(7, 15)], 4.5, random)


def add_disc_margin(scan: TracedScan, column: float, random: Generator) -> TracedScan:
    """Just above or below the disc, fibres and vessels gather in one mound."""
    radius = random.uniform(35, 130)
    mound = random.uniform(0.3, 0.75) * np.exp(-(np.abs((COLUMNS - column) / radius) ** random.uniform(1, 2)))
    vessels = column + random.normal(0, 0.45 * radius, random.integers(4, 10))
    return add_vessels(add_nerve_fibres(scan, mound, random), vessels, 9, random)


def add_disc(scan: TracedScan, column: float, radius: float, random: Generator) -> TracedScan:
    """The layers end at an opening in Bruch's membrane, which holds tissue with no layers and often a cup."""
    distance = np.abs(COLUMNS - column)
    rim = np.where(column > COLUMNS, random.uniform(0.05, 0.75), random.uniform(0.05, 0.75)).astype(np.float32)
    rim = blurred(rim[None], down=0.1, across=radius / 2)[0]
    scan = add_nerve_fibres(scan, rim * np.exp(-np.maximum(distance - radius, 0) / random.uniform(25, 90)), random)

    cup_distance = np.abs(COLUMNS - column - random.uniform(-0.3, 0.3) * radius) / (radius * random.uniform(0.35, 0.9))
    cup_depth = max(random.uniform(-1.2, 3.0), 0) * min(radius / 60, 1)
    surface = scan.surface - cup_depth * np.exp(-(cup_distance ** random.uniform(1.5, 4)))
    surface = surface + 0.07 * draw_curve(random, FRAME_SIZE, 45) * np.exp(-((distance / radius) ** 4))
    depth = surface - scan.heights
    tissue = np.clip(depth * scan.thickness / 2, 0, 1) * np.exp(-np.maximum(depth, 0) / random.uniform(0.45, 1.5))
    texture = (
        1 + 0.2 * draw_texture(random, tissue.shape, (14, 50)) + 0.08 * draw_texture(random, tissue.shape, (90, 200))
    )
    inside = np.clip((radius * (1 + 0.25 * np.clip(scan.heights, 0, 1)) - distance) / random.uniform(3, 20), 0, 1)
    inside = np.maximum(
        inside * (scan.heights < scan.surface + 0.25), (depth < 0) * (scan.heights < scan.surface + 0.05)
    )
    disc = np.where(depth < 0, sample_vitreous(scan), random.uniform(0.5, 0.95) * tissue * texture)
    scan = scan.redraw(scan.image + inside * (disc - scan.image), surface)
    scan = replace(scan, weights=scan.weights * (distance > radius))
    return add_vessels(scan, column + radius * random.normal(0, 0.9, random.integers(1, 7)), 10, random)


def add_harmless_marks(scan: TracedScan, random: Generator) -> TracedScan:
    """What healthy eyes show and a clinic's tidy normal scans seldom do. Diseased scans get them too."""
    marks = [draw(scan, random) for draw in (_draw_reflex, _draw_hyaloid, _draw_floaters) if random.random() < 0.55]
    return scan.redraw(scan.image + sum(marks))


def _draw_line(scan: TracedScan, height: Floats, width: float) -> Floats:
    return np.exp(-(((scan.heights - height) / max(width, 0.7 / scan.thickness)) ** 2))


def _draw_reflex(scan: TracedScan, random: Generator) -> Floats:
    """The floor of the pit faces the beam, and shines."""
    across = np.exp(-(((COLUMNS - scan.pit_column) / random.uniform(2.5, 18)) ** 2))
    return _draw_line(scan, scan.surface - 0.015, random.uniform(0.012, 0.025)) * across * random.uniform(0.3, 0.8)


def _draw_hyaloid(scan: TracedScan, random: Generator) -> Floats:
    """With age the vitreous detaches, and its back shows as a faint line that pulls on nothing."""
    rim = np.maximum(blurred(scan.surface[None], down=0.1, across=FRAME_SIZE / 12)[0], scan.surface)
    gap = random.uniform(0.06, 0.6) * np.exp(0.5 * draw_curve(random, FRAME_SIZE, 4))
    visible = np.clip(0.6 + 0.6 * draw_curve(random, FRAME_SIZE, 6), 0, 1)
    return np.asarray(_draw_line(scan, rim + gap, 0.012) * visible * random.uniform(0.08, 0.35))


def _draw_floaters(scan: TracedScan, random: Generator) -> Floats:
    specks = (random.random(scan.image.shape, np.float32) < 1e-4).astype(np.float32)
    return np.asarray(blurred(specks, down=1, across=1.5) * (scan.heights > scan.surface + 0.15) * random.uniform(2, 6))
