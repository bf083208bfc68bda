"""The forest's measurements of the retina's layers."""

import torch
from torch import Tensor, nn

from octdaemon.domain.preprocessing import BOUNDARY_COLUMNS
from octdaemon.inference.geometry import Geometry, get_box_columns
from octdaemon.inference.locator import get_cell_centres
from octdaemon.inference.sampling import compute_percentiles, sample_strips, smooth_curves

# The disc may lie at either side.
_MIDDLE = slice(BOUNDARY_COLUMNS // 8, -BOUNDARY_COLUMNS // 8)
_BAND_COUNT = 15
_ROUGHNESS_SIGMAS = (0.5, 1.3, 3.3, 8.3)


def compute_layer_features(geometry: Geometry) -> Tensor:
    """Lengths are in retinal thicknesses and intensity is relative, so that they carry from device to device."""
    surface, epithelium = geometry.boundaries[:, 0], geometry.boundaries[:, 1]
    thickness = ((epithelium - surface) / geometry.thickness)[:, _MIDDLE]
    lift = (geometry.wall - epithelium) / geometry.thickness

    depths = torch.linspace(-0.3, 1.2, 2 * _BAND_COUNT, device=lift.device)
    columns = get_box_columns(geometry.box, get_cell_centres(BOUNDARY_COLUMNS, lift))
    layers = sample_strips(geometry.pooled_pixels, columns, surface, epithelium, depths)
    bands = nn.functional.avg_pool2d(layers, (2, 3), (2, 1), (0, 1))[:, 0, :, _MIDDLE]
    bands = (bands - geometry.floor[:, None]) / geometry.contrast[:, None]

    features = [
        compute_percentiles(thickness, [1, 5, 15, 70, 85, 95, 99]),
        nn.functional.avg_pool1d(thickness[:, 3:-3], 10),
        compute_percentiles(lift[:, _MIDDLE], [2, 50, 85, 95, 99.5]),
        _measure_roughness(lift),
        _measure_roughness((geometry.wall - surface) / geometry.thickness),
        compute_percentiles(bands, [3, 50, 97]).transpose(1, 2).flatten(1),
    ]
    return torch.cat(features, dim=1)


def _measure_roughness(curve: Tensor) -> Tensor:
    """Mean and maximum size of the curve's bumps, at three widths."""
    smooth = smooth_curves(curve, _ROUGHNESS_SIGMAS)[:, :, _MIDDLE]
    bumps = (smooth[:, 1:] - smooth[:, :-1]).abs()
    return torch.cat([bumps.mean(dim=2), bumps.amax(dim=2)], dim=1)
