"""Diseases that the training data lacks, drawn into level scans of healthy eyes."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Floats, Mask, blurred
from octdaemon.modelling.synthesis.anatomy import sample_vitreous, stretch_retina
from octdaemon.modelling.synthesis.noise import draw_curve, draw_log_uniform
from octdaemon.modelling.synthesis.traced_scan import COLUMNS, TracedScan


def add_lesion(scan: TracedScan, random: Generator) -> TracedScan:
    lesions = (_add_detachment, _add_outer_atrophy, _add_outer_atrophy, _add_hole, _add_scar, _add_elevation)
    return lesions[int(random.integers(len(lesions)))](scan, random)


def _get_foveal_distance(scan: TracedScan) -> Floats:
    """Of each column, signed, as a share of the width."""
    return (COLUMNS - scan.pit_column) / FRAME_SIZE


def _draw_dome(scan: TracedScan, random: Generator, min_radius: float, max_radius: float) -> Floats:
    centre = np.clip(random.normal(0, 0.1), -0.18, 0.18).item()
    distance = (_get_foveal_distance(scan) - centre) / random.uniform(min_radius, max_radius)
    return np.asarray(np.clip(1 - distance**2, 0, 1) ** random.uniform(1, 2))


def _fill_with_vitreous(scan: TracedScan, image: Floats, cavity: Mask) -> Floats:
    share = blurred(cavity.astype(np.float32), down=0.9, across=0.9)
    return np.asarray(image * (1 - share) + sample_vitreous(scan) * share)


def _lift_layers(scan: TracedScan, split: float, lift: Floats) -> TracedScan:
    """Fluid at the height `split` raises all that is above it."""
    raised = scan.sample_heights(np.where(scan.heights > split, np.maximum(scan.heights - lift, split), scan.heights))
    cavity = (scan.heights > split) & (scan.heights < split + lift)
    return scan.redraw(_fill_with_vitreous(scan, raised, cavity), scan.surface + lift)


def _add_detachment(scan: TracedScan, random: Generator) -> TracedScan:
    """Fluid lifts the retina off its epithelium, as in central serous chorioretinopathy or a tear."""
    lift = _draw_dome(scan, random, 0.07, 0.55) * draw_log_uniform(random, 0.15, 1.5)
    return _lift_layers(scan, random.uniform(0.0, 0.06), lift)


def _add_elevation(scan: TracedScan, random: Generator) -> TracedScan:
    """A serous detachment of the pigment epithelium."""
    size = draw_log_uniform(random, 0.2, 1.8)
    lift = _draw_dome(scan, random, 0.1 * size, 0.2 * size) ** 0.5 * size
    lifted = _lift_layers(scan, -0.08, lift)
    return replace(lifted, boundaries=lifted.boundaries + np.array([[0], [1], [0]], np.float32) * lift)


def _add_outer_atrophy(scan: TracedScan, random: Generator) -> TracedScan:
    """The photoreceptors are lost around a central island, as in retinitis pigmentosa, or at the centre."""
    if random.random() < 0.7:
        distance = np.abs(_get_foveal_distance(scan))
        extent = np.clip((distance - random.uniform(-0.05, 0.17)) / random.uniform(0.05, 0.15), 0, 1)
    else:
        extent = np.minimum(2 * _draw_dome(scan, random, 0.08, 0.3), 1)
    lost = extent * random.uniform(0.24, 0.42) * np.minimum(scan.surface, 1.1)
    image = scan.sample_heights(scan.heights + lost * np.clip((scan.heights - 0.01) / 0.04, 0, 1))
    fading = np.exp(-((scan.heights / 0.1) ** 2)) * random.uniform(0, 0.3)
    transmission = (scan.heights < -0.1) * np.float32(random.uniform(0, 0.4))
    return scan.redraw(image * (1 + extent * (transmission - fading)), scan.surface - lost)


def _add_hole(scan: TracedScan, random: Generator) -> TracedScan:
    """A full-thickness gap at the fovea, with swollen edges. The surface bridges it."""
    radius, distance = random.uniform(0.012, 0.05), np.abs(_get_foveal_distance(scan))
    swollen = stretch_retina(scan, 1 + random.uniform(0.2, 0.9) * np.exp(-((distance / (2.5 * radius)) ** 2)))
    waist = radius * (1 + random.uniform(0.5, 2.5) * (scan.heights - 0.6) ** 2)
    cavity = (scan.heights > 0.05) & (scan.heights < 1.8) & (distance < waist)
    return swollen.redraw(_fill_with_vitreous(scan, swollen.image, cavity))


def _add_scar(scan: TracedScan, random: Generator) -> TracedScan:
    """A stretch of retina thins and loses its layers."""
    extent = np.minimum(2 * _draw_dome(scan, random, 0.08, 0.35), 1)
    loss = np.clip(random.uniform(0.25, 0.55) + 0.06 * draw_curve(random, FRAME_SIZE, 40), 0, 0.7)
    thin = stretch_retina(scan, 1 - extent * loss)
    inside = (scan.heights > 0) & (scan.heights < thin.surface)
    layers = blurred(thin.image, down=1.5, across=3) - blurred(thin.image, down=0.15 * scan.thickness, across=3)
    return thin.redraw(thin.image - layers * inside * extent * random.uniform(0.5, 1))
