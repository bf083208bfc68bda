"""From the locator's logits to where the retina lies in each frame. Coordinates are shares of the frame's size."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octdaemon.domain.preprocessing import BOUNDARY_COLUMNS
from octdaemon.inference.locator import LocatorLogits, get_cell_centres, pool_frames
from octdaemon.inference.sampling import compute_percentiles, sample_curves, sample_strips

# The networks' window, in retinal thicknesses above and below the wall.
WINDOW_ABOVE = 1.85
WINDOW_BELOW = 0.65
# The wall runs through the bright outer band, this many thicknesses above Bruch's membrane.
_WALL_OFFSET = 0.08
_MIN_THICKNESS = 0.01
_MIN_CONTRAST = 0.02
_FLOOR_PERCENTILE = 15
_QUARTIC_BASIS = np.linalg.qr(np.vander(np.linspace(-1, 1, BOUNDARY_COLUMNS), 5))[0].tolist()


class Geometry(NamedTuple):
    pixels: Tensor  # (frames, 1, 512, 512): bright on dark with logarithmic intensity, from 0 to 1
    pooled_pixels: Tensor  # (frames, 1, 256, 128)
    scanned: Tensor  # (frames, 1, 256, 128): 1 on the B-scan, 0 on padding, text and other panels
    box: Tensor  # (frames, 4): left, right, top and bottom of the B-scan
    boundaries: Tensor  # (frames, 3, 128), from the box's left to its right
    confidence: Tensor  # (frames, 3, 128), from 0 to 1
    wall: Tensor  # (frames, 128): where the pigment epithelium would lie without drusen or detachments
    thickness: Tensor  # (frames, 1): typical; the unit of depth, as pixel spacing is often absent or wrong
    window_unit: Tensor  # (frames, 1): the thickness, raised if the window would cut the top off a swelling
    floor: Tensor  # (frames, 1): the intensity of empty space
    contrast: Tensor  # (frames, 1): of the brightest layer over the floor


def compute_geometry(pixels: Tensor, logits: LocatorLogits) -> Geometry:
    pixels = torch.where(logits.is_inverted.view(-1, 1, 1, 1) > 0, 1 - pixels, pixels)
    pixels = torch.where(logits.is_linear.view(-1, 1, 1, 1) > 0, pixels.sqrt().sqrt(), pixels)
    pooled, scanned = pool_frames(pixels), logits.scanned.sigmoid()
    box = torch.cat([_find_extent(scanned.mean(dim=(1, 2))), _find_extent(scanned.mean(dim=(1, 3)))], dim=1)
    columns = get_box_columns(box, get_cell_centres(BOUNDARY_COLUMNS, box))

    boundaries, deviations = sample_curves(_decode_boundaries(logits.boundaries), columns).chunk(2, dim=1)
    surface, bruch = boundaries[:, 0], boundaries[:, 2]
    depth = compute_percentiles(bruch - surface, [45]).clamp(min=_MIN_THICKNESS)
    confidence = 1 / (1 + (deviations / (0.1 * depth[:, None] + 0.004)) ** 4)
    thickness = depth / (1 + _WALL_OFFSET)
    wall = _fit_quartic(bruch, confidence[:, 2], 0.1 * thickness) - _WALL_OFFSET * thickness
    swelling = compute_percentiles((wall - surface) * (2 * confidence[:, 0]).clamp(max=1), [97])

    floor = _measure_floor(pooled, scanned)
    layers = sample_strips(pooled, columns, wall - 1.1 * thickness, wall + 0.2 * thickness, get_cell_centres(48, wall))
    layers = nn.functional.avg_pool2d(layers, 3, 1)
    return Geometry(
        pixels=pixels,
        pooled_pixels=pooled,
        scanned=scanned,
        box=box,
        boundaries=boundaries,
        confidence=confidence,
        wall=wall,
        thickness=thickness,
        window_unit=torch.maximum(thickness, swelling / (WINDOW_ABOVE - 0.15)),
        floor=floor,
        contrast=(compute_percentiles(layers.amax(dim=(1, 2)), [65]) - floor).clamp(min=_MIN_CONTRAST),
    )


def get_box_columns(box: Tensor, positions: Tensor) -> Tensor:
    """From shares of the box's width to shares of the frame's."""
    return box[:, :1] + positions * (box[:, 1:2] - box[:, :1])


def _find_extent(occupancy: Tensor) -> Tensor:
    """The start and end of the occupied lines. It is continuous, so runtimes that round differently agree."""
    inside = (5 * occupancy / occupancy.amax(dim=1, keepdim=True).clamp(min=1e-3) - 2).clamp(0, 1)
    count = inside.cumsum(dim=1)
    start = 1 - count.clamp(max=1).mean(dim=1)
    end = (count[:, -1:] - count + inside).clamp(0, 1).mean(dim=1)
    return torch.stack([start, end], dim=1)


def _decode_boundaries(logits: Tensor) -> Tensor:
    """Each boundary's row, then each one's standard deviation. Sharpening keeps the mean on the likeliest mode."""
    rows = get_cell_centres(logits.shape[2], logits)
    probabilities = (2 * logits).transpose(2, 3).softmax(dim=3)
    mean = probabilities @ rows
    return torch.cat([mean, (probabilities @ rows**2 - mean**2).clamp(min=1e-8).sqrt()], dim=1)


def _fit_quartic(curve: Tensor, weights: Tensor, max_residual: Tensor) -> Tensor:
    """Robust to bumps, so that flattening cannot level a druse that the boundary followed."""
    basis = torch.tensor(_QUARTIC_BASIS, device=curve.device)
    fitted = curve @ basis @ basis.T
    for _ in range(6):
        residual = torch.maximum(torch.minimum(curve - fitted, max_residual), -max_residual)
        fitted = fitted + 1.5 * (weights * residual) @ basis @ basis.T
    return fitted


def _measure_floor(pooled: Tensor, scanned: Tensor) -> Tensor:
    blocks, shares = (nn.functional.avg_pool2d(maps, (8, 4)).flatten(1) for maps in (pooled, scanned))
    inside = (shares > 0.9).float()
    ordered = (blocks + 2 * (1 - inside)).sort(dim=1).values
    return ordered.gather(1, (inside.sum(dim=1, keepdim=True) * (_FLOOR_PERCENTILE / 100)).long()).clamp(max=1)
