"""One random training frame from a traced scan, with everything that is known about it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from octdaemon.domain.frame_kind import FrameKind
from octdaemon.domain.preprocessing import BOUNDARY_COLUMNS, FRAME_SIZE
from octdaemon.imaging.arrays import Floats, blurred, resampled
from octdaemon.modelling.synthesis import anatomy, negatives
from octdaemon.modelling.synthesis.lesions import add_lesion
from octdaemon.modelling.synthesis.noise import draw_curve, draw_log_uniform
from octdaemon.modelling.synthesis.overlays import Box, add_annotations, draw_layout
from octdaemon.modelling.synthesis.traced_scan import (
    COLUMNS,
    MAX_OFF_CENTRE_PIT_DEPTH,
    MIN_FOVEAL_PIT_DEPTH,
    TracedScan,
    encode_intensity,
    find_lesion_columns,
    level_scan,
)

UNLABELLED = -1
# Of the retina, as shares of the frame's height.
_USUAL_THICKNESS = (0.09, 0.24)
_ANY_THICKNESS = (0.04, 0.42)


class Scene(NamedTuple):
    """Arrays of one frame, or tensors of a batch. Rows and columns are shares of the frame's size."""

    signal: Any  # bytes, before any device's noise; see `encode_intensity`
    overlay: Any  # bytes that cover the signal where they are not 0
    boundaries: Any  # (3, BOUNDARY_COLUMNS)
    weights: Any  # (3, BOUNDARY_COLUMNS); 0 where a boundary is unknown
    lesion_columns: Any  # (BOUNDARY_COLUMNS,)
    thickness: Any
    top: Any  # of the B-scan
    kind: Any  # a FrameKind or UNLABELLED
    has_fovea: Any  # 0, 1 or UNLABELLED
    fovea_column: Any
    is_diseased: Any


@dataclass(frozen=True, kw_only=True)
class Variation:
    """The shares of scenes that get each change."""

    off_centre: float
    lesions: float  # of healthy scans
    harmless_marks: float


def draw_retina_scene(
    scan: TracedScan, variation: Variation, random: Generator, *, is_diseased: bool, kind: FrameKind = FrameKind.MACULA
) -> Scene:
    """`kind` is MACULA, DISC or CIRCLE. The last two need a healthy scan."""
    is_off_centre = kind is not FrameKind.MACULA or random.random() < variation.off_centre
    has_lesion = kind is FrameKind.MACULA and not is_diseased and random.random() < variation.lesions
    has_marks, has_side_disc = random.random(2) < [variation.harmless_marks, 0.25 * variation.off_centre]
    curvature: Floats = np.zeros(FRAME_SIZE, np.float32)
    if is_off_centre or has_lesion or has_marks or has_side_disc:
        curvature = (scan.wall - scan.wall.mean()) / scan.thickness
        scan = level_scan(scan)
    if is_off_centre:
        scan = _move_off_centre(scan, kind, random, is_diseased=is_diseased)
    if has_marks:
        scan = anatomy.add_harmless_marks(scan, random)
    if has_lesion:
        scan = add_lesion(scan, random)
    is_diseased = is_diseased or has_lesion
    lesion_columns = find_lesion_columns(scan) * is_diseased
    if kind is FrameKind.CIRCLE:
        curvature = random.uniform(0, 1.3) * np.cos(2 * np.pi * (COLUMNS / FRAME_SIZE + random.random()))
    elif has_side_disc and kind is FrameKind.MACULA:
        column = FRAME_SIZE / 2 + random.choice([-1, 1]) * random.uniform(215, 290)
        scan = anatomy.add_disc(scan, float(column), random.uniform(25, 55), random)

    scene = _place_scan(scan, curvature, lesion_columns, random)
    if scan.pit_depth >= MIN_FOVEAL_PIT_DEPTH and kind is FrameKind.MACULA:
        has_fovea = 1
    else:
        is_flat = scan.pit_depth <= MAX_OFF_CENTRE_PIT_DEPTH and not is_diseased
        has_fovea = 0 if is_flat or kind is not FrameKind.MACULA else UNLABELLED
    return scene._replace(kind=int(kind), has_fovea=has_fovea, is_diseased=is_diseased)


def draw_rejected_scene(scan: TracedScan, kind: FrameKind, random: Generator) -> Scene:
    """Of any kind but MACULA, DISC and CIRCLE."""
    zeros = np.zeros(FRAME_SIZE, np.float32)
    scene = _place_scan(scan, zeros, zeros, random, kind)
    if kind is FrameKind.ROTATED:
        turns = int(random.choice([1, 2, 2, 3]))
        scene = scene._replace(
            signal=np.rot90(scene.signal, turns).copy(), overlay=np.rot90(scene.overlay, turns).copy()
        )
    has_fovea = UNLABELLED if kind in (FrameKind.BLINK, FrameKind.CUT_OFF, FrameKind.FALSE_COLOUR) else 0
    return scene._replace(kind=int(kind), has_fovea=has_fovea, weights=0 * scene.weights)


def _move_off_centre(scan: TracedScan, kind: FrameKind, random: Generator, *, is_diseased: bool) -> TracedScan:
    side = int(random.choice([-1, 1]))
    if is_diseased:
        # Diseased scans are mirrored too, or symmetry would mean health; but only if the lesion stays in view.
        distances = side * (COLUMNS - scan.pit_column)
        stays = find_lesion_columns(scan)[(distances > 25) & (distances < 130)].sum() > 25
        return anatomy.offset_slice(scan, random.uniform(0, 25), side, random) if stays else scan
    if kind is FrameKind.MACULA:
        offset = random.uniform(0, 60) if random.random() < 0.35 else random.uniform(60, 220)
        scan = anatomy.offset_slice(scan, offset, side, random)
        return anatomy.add_arcades(scan, random) if random.random() < offset / 160 else scan
    scan = anatomy.offset_slice(scan, random.uniform(130, 240), side, random)
    if kind is FrameKind.CIRCLE:
        return anatomy.add_circle_profile(scan, random)
    if random.random() < 0.3:
        return anatomy.add_disc_margin(scan, FRAME_SIZE * random.uniform(0.35, 0.65), random)
    return anatomy.add_disc(scan, FRAME_SIZE * random.uniform(0.3, 0.7), random.uniform(22, 105), random)


def _place_scan(
    scan: TracedScan,
    curvature: Floats,
    lesion_columns: Floats,
    random: Generator,
    kind: FrameKind = FrameKind.MACULA,
) -> Scene:
    """`curvature` is the shape, in thicknesses, to give a level scan's wall."""
    is_plain, is_cut_off = kind is FrameKind.OTHER_IMAGE, kind is FrameKind.CUT_OFF
    overlay, box = (np.zeros((FRAME_SIZE, FRAME_SIZE), np.uint8), Box()) if is_plain else draw_layout(random)
    across = (COLUMNS + 0.5 - box.left) / (box.right - box.left)
    # Shorter scans keep the middle, where a labelled lesion nearly always is. Longer ones reflect the sides.
    start, end = random.random(2) ** 2 * random.choice([0.2, 0.2, -0.3]) * [FRAME_SIZE, -FRAME_SIZE] + [0, FRAME_SIZE]
    if random.random() < 0.5:
        start, end = end, start
    last = FRAME_SIZE - 1
    source = np.clip(last - np.abs(last - np.abs(start + across * (end - start))), 0, last).astype(np.float32)

    def get_at_source(curve: Floats) -> Floats:
        return np.asarray(np.interp(source, COLUMNS, curve), np.float32)

    source_wall = get_at_source(scan.wall)
    # The wall's shape is stretched and not reflected, which would put a corner in it.
    shape_columns = np.interp(across, [0, 1], np.clip([start, end], 0, last))
    shape = np.interp(shape_columns, COLUMNS, (scan.wall - scan.wall.mean()) / scan.thickness + curvature)
    heights = np.stack([get_at_source(curve) for curve in scan.boundaries])
    thickness, wall = _draw_wall(shape, heights[0], np.clip(across, 0, 1), box, random, is_cut_off=is_cut_off)
    source_rows = np.float32(scan.thickness / thickness) * (COLUMNS[:, None] - wall) + source_wall
    if random.random() < 0.85:
        source_rows = scan.reflect_into_vitreous(source_rows).astype(np.float32, copy=False)
    image = cv2.remap(scan.image, np.tile(source, (FRAME_SIZE, 1)), source_rows, cv2.INTER_LINEAR)
    visibility = _draw_visibility(across, random, is_blink=kind is FrameKind.BLINK)
    image = _replace_signal(image * visibility, kind, box, random)

    rows = wall - heights * thickness
    add_annotations(overlay, box, rows[::2], random)
    weights = np.stack([get_at_source(curve) for curve in scan.weights])
    weights *= (rows > box.top) & (rows < box.bottom) & (across > 0) & (across < 1) & (visibility > 0.25)
    fovea_column = ((scan.pit_column - start) / (end - start) * (box.right - box.left) + box.left) / FRAME_SIZE
    curves = np.stack(
        [resampled(curve, BOUNDARY_COLUMNS) for curve in (*rows, *weights, get_at_source(lesion_columns))]
    )
    return Scene(
        signal=encode_intensity(image.astype(np.float32, copy=False)),
        overlay=overlay,
        boundaries=((curves[:3] + 0.5) / FRAME_SIZE).astype(np.float32),
        weights=curves[3:6].astype(np.float32),
        lesion_columns=curves[6].astype(np.float32),
        thickness=np.float32(thickness / FRAME_SIZE),
        top=np.float32(box.top / FRAME_SIZE),
        kind=int(kind),
        has_fovea=UNLABELLED,
        fovea_column=np.float32(fovea_column),
        is_diseased=False,
    )


def _draw_wall(
    shape: Floats, surface: Floats, across: Floats, box: Box, random: Generator, *, is_cut_off: bool
) -> tuple[float, Floats]:
    """The retina's thickness and its wall's rows in the frame."""
    centred = 2 * across - 1
    if random.random() < 0.6:
        shape = (
            shape * random.uniform(0.3, 1.2)
            + random.laplace(0, 0.45) * centred
            - random.normal(0.15, 0.45) * centred**2
        )
    if random.random() < 0.2:  # the eye moved during the scan
        shape = shape + random.uniform(0, 0.03) * draw_curve(random, FRAME_SIZE, int(random.integers(6, 20)))
    middle = np.abs(centred) < 0.7
    highest, lowest = float((shape - surface)[middle].min()), float(shape[middle].max()) + 0.15
    height = box.bottom - box.top
    thickness = height * min(
        draw_log_uniform(random, *(_USUAL_THICKNESS if random.random() < 0.5 else _ANY_THICKNESS)),
        0.95 / (lowest - highest),
    )
    offset = box.top - highest * thickness + random.beta(1.3, 1.8) * (height - (lowest - highest) * thickness)
    if is_cut_off and random.random() < 0.6:
        offset = box.top - (float(np.median((shape - surface)[middle])) + random.uniform(0.25, 1.1)) * thickness
    elif is_cut_off:
        offset = box.bottom - (float(np.median(shape[middle])) - random.uniform(0.12, 0.8)) * thickness
    return thickness, (offset + shape * thickness).astype(np.float32)


def _draw_visibility(across: Floats, random: Generator, *, is_blink: bool) -> Floats:
    """The share of the signal in each column. The pupil's edge may hide the sides; a blink hides the middle."""
    if is_blink:
        radius = draw_log_uniform(random, 0.07, 0.5)
        distance = np.abs(across - 0.5 - random.uniform(-1, 1) * (radius + 0.05)) - radius
        return np.clip(distance / random.uniform(0.002, 0.05), random.uniform(0, 0.08), 1).astype(np.float32)
    if random.random() < 0.2:
        from_edge = np.minimum(across - random.uniform(-0.3, 0.1), random.uniform(0.9, 1.3) - across)
        return np.asarray(np.clip(from_edge / random.uniform(0.02, 0.2), 0, 1), np.float32)
    return np.ones(FRAME_SIZE, np.float32)


def _replace_signal(image: Floats, kind: FrameKind, box: Box, random: Generator) -> Floats:
    if kind is FrameKind.ANTERIOR_SEGMENT:
        return negatives.draw_anterior_segment(random)
    if kind is FrameKind.OTHER_IMAGE:
        return negatives.draw_other_image(image, random)
    if kind is FrameKind.FALSE_COLOUR:
        return negatives.apply_false_colour(image, random)
    if random.random() < 0.12:
        # The mirror image of a spectrometer, or the reflection of a lens: faint, blurred and upside down.
        ghost = blurred(image[::-1], down=random.uniform(1, 5), across=1) * random.uniform(0.08, 0.35)
        shift = int(random.integers(-100, 250)) + box.top
        return np.maximum(image, cv2.warpAffine(ghost, np.array([[1.0, 0, 0], [0, 1, shift]]), image.shape))
    return image
