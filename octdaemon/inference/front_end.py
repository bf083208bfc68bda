"""From resized frames to what the networks and the forest see. Screening and training both come through here."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from octdaemon.inference.geometry import WINDOW_ABOVE, WINDOW_BELOW, Geometry, compute_geometry, get_box_columns
from octdaemon.inference.layer_features import compute_layer_features
from octdaemon.inference.locator import Locator, LocatorLogits, get_cell_centres, pool_frames
from octdaemon.inference.sampling import sample_curves, sample_strips
from octdaemon.inference.view import ViewGrid


class FrontEnd(nn.Module):
    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.locator = Locator()
        self.locator.load_state_dict({name: torch.as_tensor(array) for name, array in weights.items()})
        self.eval().requires_grad_(False)

    def locate(self, frames: Tensor) -> tuple[LocatorLogits, Geometry]:
        pixels = frames.float()[:, None] / 255
        logits = self.locator(pool_frames(pixels))
        return logits, compute_geometry(pixels, logits)

    def forward(self, frames: Tensor, rows: Tensor, columns: Tensor, flatten: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Located`, from (frames, 512, 512) bytes and the fields of a `ViewGrid`."""
        return describe_frames(*self.locate(frames), ViewGrid(rows, columns, flatten))


def describe_frames(logits: LocatorLogits, geometry: Geometry, grid: ViewGrid[Tensor]) -> tuple[Tensor, ...]:
    """The fields of `Located`."""
    fovea_columns = get_cell_centres(logits.fovea_column.shape[1], geometry.box)
    fovea_column = (logits.fovea_column.softmax(dim=1) * fovea_columns).sum(dim=1)
    return (
        sample_view(geometry, grid).round().to(torch.uint8),
        compute_layer_features(geometry),
        logits.kinds.softmax(dim=1),
        torch.stack([logits.has_fovea.sigmoid(), fovea_column], dim=1),
        geometry.box,
        geometry.boundaries,
        geometry.confidence,
        compute_window(geometry, grid.flatten),
    )


def compute_window(geometry: Geometry, flatten: Tensor) -> Tensor:
    """The frame rows of the view's top and bottom edges, as (frames, 2, 128)."""
    offsets = torch.tensor([[-WINDOW_ABOVE], [WINDOW_BELOW]], device=flatten.device)
    around_retina = geometry.wall[:, None] + offsets * geometry.window_unit[:, None]
    return flatten * around_retina + (1 - flatten) * geometry.box[:, 2:, None]


def sample_view(geometry: Geometry, grid: ViewGrid[Tensor]) -> Tensor:
    """The networks' input, as (frames, rows, columns) from 0 to 255."""
    # The samples that are averaged lie on outer axes, where the mean is vectorised.
    positions = grid.columns.T.flatten().expand(geometry.box.shape[0], -1)
    curves = torch.cat([compute_window(geometry, grid.flatten), geometry.boundaries], dim=1)
    top, bottom, surface, _, bruch = sample_curves(curves, positions).unbind(dim=1)
    columns = get_box_columns(geometry.box, positions)
    samples = sample_strips(geometry.pixels, columns, top, bottom, grid.rows.T.flatten())
    samples = samples[:, 0].unflatten(1, (grid.rows.shape[1], -1)).mean(dim=1)

    row_positions = grid.rows.mean(dim=1)
    rows = top[:, None] + row_positions[:, None] * (bottom - top)[:, None]
    # Within the retina nothing is masked, so that a bright lesion cannot be erased as text.
    in_retina = ((rows > surface[:, None].clamp(min=0)) & (rows < bruch[:, None].clamp(max=1))).float()
    mask = torch.maximum(sample_strips(geometry.scanned, columns, top, bottom, row_positions, "zeros")[:, 0], in_retina)

    relative = mask * (samples - geometry.floor[:, None]) / geometry.contrast[:, None]
    # The range leaves space for noise below the floor and for specks brighter than the brightest layer.
    view: Tensor = grid.flatten * (0.08 + 0.74 * relative) + (1 - grid.flatten) * samples
    return 255 * torch.unflatten(view, 2, (grid.columns.shape[1], -1)).mean(dim=2).clamp(0, 1)
