"""A real B-scan with its boundaries, as synthesis takes it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Bytes, Floats, sampled_rows
from octdaemon.imaging.foveal_pit import measure_pit_depths

COLUMNS = np.arange(FRAME_SIZE, dtype=np.float32)
# Intensity is stored in bytes as FLOOR_LEVEL + CONTRAST_LEVELS * relative intensity.
FLOOR_LEVEL = 30
CONTRAST_LEVELS = 160
# In retinal thicknesses. A healthy pit is about 0.3 deep, and 0.13 at half a millimetre from its centre.
MIN_FOVEAL_PIT_DEPTH = 0.12
MAX_OFF_CENTRE_PIT_DEPTH = 0.055
_LEVEL_DEPTH_BELOW = 2.2


@dataclass(frozen=True, kw_only=True)
class TracedScan:
    image: Floats  # FRAME_SIZE columns; empty space is near 0, and the brightest layer near 1
    wall: Floats  # its row in each column
    thickness: float  # in rows
    boundaries: Floats  # surface, epithelium and Bruch's membrane: heights above the wall, in thicknesses
    weights: Floats  # how far each point of `boundaries` is to be trusted, from 0 to 1
    pit_column: float
    pit_depth: float  # in thicknesses

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            image, curves, thickness = decode_intensity(arrays["image"]), arrays["curves"], float(arrays["thickness"])
        curves = np.asarray(cv2.resize(curves, (FRAME_SIZE, len(curves))), np.float32)
        boundaries = (curves[0] - curves[1:4]) / thickness
        margin = FRAME_SIZE // 5
        depths = measure_pit_depths(boundaries[0] - boundaries[2])[margin:-margin]
        return cls(
            image=image,
            wall=curves[0],
            thickness=thickness,
            boundaries=boundaries,
            weights=curves[4:],
            pit_column=float(margin + depths.argmax()),
            pit_depth=float(depths.max()),
        )

    @property
    def surface(self) -> Floats:
        return np.asarray(self.boundaries[0])

    @property
    def heights(self) -> Floats:
        """Of each row of a level scan above the wall, in thicknesses."""
        return np.asarray((self.wall[0] - np.arange(len(self.image), dtype=np.float32))[:, None] / self.thickness)

    def sample_heights(self, heights: Floats) -> Floats:
        return sampled_rows(self.image, self.wall - heights * self.thickness)

    def reflect_into_vitreous(self, rows: Floats) -> Floats:
        """Rows above the image become rows of its vitreous, so that its top edge does not show."""
        depth = 0.6 * (self.wall - self.surface * self.thickness).min()
        if depth < 8:
            return rows
        phase = rows / (2 * depth)
        return np.where(rows < 0, 2 * depth * np.abs(phase - np.rint(phase)), rows)

    def redraw(self, image: Floats, surface: Floats | None = None) -> Self:
        boundaries = self.boundaries if surface is None else np.vstack([surface, self.boundaries[1:]])
        return replace(self, image=image.astype(np.float32, copy=False), boundaries=boundaries.astype(np.float32))


class Tracing(NamedTuple):
    """What `TracedScan.load` reads. The curves are in rows, at any number of columns."""

    image: Floats
    wall: Floats
    thickness: float
    boundary_rows: Floats
    weights: Floats

    def save(self, path: Path) -> None:
        curves = np.vstack([self.wall, self.boundary_rows, self.weights]).astype(np.float32)
        np.savez(path, image=encode_intensity(self.image), curves=curves, thickness=self.thickness)


def encode_intensity(image: Floats) -> Bytes:
    levels = cv2.addWeighted(image, CONTRAST_LEVELS, image, 0, FLOOR_LEVEL, dtype=cv2.CV_8U)
    return np.asarray(levels, np.uint8)


def decode_intensity(levels: Bytes) -> Floats:
    return (levels.astype(np.float32) - FLOOR_LEVEL) / CONTRAST_LEVELS


def level_scan(scan: TracedScan) -> TracedScan:
    """With a horizontal wall, and space above the retina for a lesion."""
    wall = (max(float(scan.surface.max()), 1.5) + 1.3) * scan.thickness
    offsets = np.arange(int(wall + _LEVEL_DEPTH_BELOW * scan.thickness), dtype=np.float32) - wall
    image = sampled_rows(scan.image, scan.reflect_into_vitreous(scan.wall + offsets[:, None]))
    return replace(scan, image=image, wall=np.full(FRAME_SIZE, wall, np.float32))


def find_lesion_columns(scan: TracedScan) -> Floats:
    """1 where the retina of a diseased eye is plainly swollen or its epithelium lifted."""
    surface, epithelium, bruch = scan.boundaries
    middle = slice(FRAME_SIZE // 10, -FRAME_SIZE // 10)
    lesion = np.zeros(FRAME_SIZE, np.float32)
    thickness = (surface - bruch)[middle]
    lesion[middle] = (thickness > 1.42 * np.quantile(thickness, 0.25)) | ((epithelium - bruch)[middle] > 0.22)
    return lesion
