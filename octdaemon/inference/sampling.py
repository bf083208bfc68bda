"""Resampling and order statistics in operators that ONNX, TensorRT and OpenVINO all have."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def sample_strips(
    images: Tensor, columns: Tensor, top: Tensor, bottom: Tensor, positions: Tensor, padding: str = "border"
) -> Tensor:
    """`images` (frames, channels, h, w) down each of `columns`, at `positions` (r,) from its `top` to its `bottom`.

    `columns`, `top` and `bottom` are (frames, c). All coordinates are from 0 to 1.
    """
    # Interleaving the coordinates before they are broadcast is several times faster than after.
    start = torch.stack([2 * columns - 1, 2 * top - 1], dim=2).flatten(1)[:, None]
    span = torch.stack([torch.zeros_like(top), 2 * (bottom - top)], dim=2).flatten(1)[:, None]
    grid = (start + positions[:, None] * span).unflatten(2, (-1, 2))
    return nn.functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def sample_curves(curves: Tensor, columns: Tensor) -> Tensor:
    """`curves` (frames, channels, w) at `columns` (frames, c), from 0 to 1."""
    grid = torch.stack([2 * columns - 1, torch.zeros_like(columns)], dim=2)[:, None]
    return nn.functional.grid_sample(curves[:, :, None], grid, padding_mode="border", align_corners=False)[:, :, 0]


def compute_percentiles(values: Tensor, percents: Sequence[float]) -> Tensor:
    """Along the last axis, by nearest rank."""
    indices = [round(percent / 100 * (values.shape[-1] - 1)) for percent in percents]
    return values.sort(dim=-1).values.index_select(-1, torch.tensor(indices, device=values.device))


def smooth_curves(curves: Tensor, sigmas: Sequence[float]) -> Tensor:
    """From (frames, w) to (frames, len(sigmas), w), by a Gaussian of each sigma in columns."""
    radius = round(3 * max(sigmas))
    offsets = torch.arange(-radius, radius + 1, dtype=curves.dtype, device=curves.device)
    kernels = (-0.5 * (offsets / torch.tensor(sigmas, device=curves.device)[:, None]) ** 2).softmax(dim=1)
    return nn.functional.conv1d(nn.functional.pad(curves[:, None], (radius, radius), "replicate"), kernels[:, None])
