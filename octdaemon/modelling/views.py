"""The front end as training uses it: on real frames, and on scenes rendered as other devices would."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octdaemon.domain.preprocessing import BOUNDARY_COLUMNS, FRAME_SIZE, Preprocessing
from octdaemon.imaging.arrays import Pixels
from octdaemon.imaging.features import segment_areas
from octdaemon.imaging.frame import get_whole_frame, prepare_frame
from octdaemon.inference.front_end import FrontEnd, compute_window, describe_frames, sample_view
from octdaemon.inference.geometry import Geometry, get_box_columns
from octdaemon.inference.layer_features import compute_layer_features
from octdaemon.inference.locator import get_cell_centres
from octdaemon.inference.runtime import Located
from octdaemon.inference.sampling import sample_curves
from octdaemon.inference.view import ViewGrid, build_view_grid
from octdaemon.modelling.synthesis.device_simulation import render_scenes
from octdaemon.modelling.synthesis.scenes import Scene
from octdaemon.modelling.synthesis.traced_scan import Tracing


class Views(NamedTuple):
    images: Tensor  # (scans, rows, columns), from 0 to 255
    features: Tensor
    lesions: Tensor  # as `images`: 1 on swollen retina and lifted epithelium


class ViewSampler:
    def __init__(self, locator_weights: Mapping[str, Any], preprocessing: Preprocessing, device: torch.device) -> None:
        self.device, self._preprocessing = device, preprocessing
        self.front_end = FrontEnd(locator_weights).to(device)
        self._grid = ViewGrid(*(torch.from_numpy(array).to(device) for array in build_view_grid(preprocessing)))

    def sample_frames(self, frames: Sequence[Pixels]) -> Views:
        """Grey frames of any size, as screening sees them."""
        images, features = self.front_end(self._stack(frames), *self._grid)[:2]
        if self._preprocessing.forest_features == "segment_areas":
            areas = [segment_areas(get_whole_frame(frame, self._preprocessing)) for frame in frames]
            features = torch.from_numpy(np.stack(areas)).to(self.device)
        return Views(images, features, torch.zeros_like(images))

    def _stack(self, frames: Sequence[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack([prepare_frame(frame) for frame in frames])).to(self.device)

    def sample_scenes(self, scenes: Scene, other_device_share: float | Tensor, *, misplace: bool = False) -> Views:
        """With `misplace`, the window is where it might be found on a harder scan."""
        scenes = Scene(*(field.to(self.device, non_blocking=True) for field in scenes))
        geometry = self.front_end.locate(render_scenes(scenes, other_device_share).frames)[1]
        features = compute_layer_features(geometry)
        if misplace:
            geometry = _misplace_window(geometry)
        return Views(sample_view(geometry, self._grid), features, self._mark_lesions(scenes, geometry))

    def _mark_lesions(self, scenes: Scene, geometry: Geometry) -> Tensor:
        positions = self._grid.columns.mean(dim=1).expand(len(geometry.box), -1)
        known = torch.cat([scenes.boundaries, scenes.lesion_columns[:, None]], dim=1)
        surface, _, bruch, lesion = sample_curves(known, get_box_columns(geometry.box, positions)).chunk(4, dim=1)
        top, bottom = sample_curves(compute_window(geometry, self._grid.flatten), positions).chunk(2, dim=1)
        rows = top + self._grid.rows.mean(dim=1, keepdim=True) * (bottom - top)
        return lesion * (rows > surface) * (rows < bruch)

    def trace_frame(self, frame: Pixels) -> tuple[Located, Tracing]:
        """What screening makes of one grey frame, and its B-scan alone for synthesis."""
        frames = self._stack([frame])
        logits, geometry = self.front_end.locate(frames)
        located = Located(*(output.cpu().numpy() for output in describe_frames(logits, geometry, self._grid)))
        positions = get_cell_centres(FRAME_SIZE, geometry.box)[:, None]
        whole_box = ViewGrid(positions, positions, torch.zeros_like(self._grid.flatten))
        image, mask = (
            sample_view(geometry._replace(pixels=pixels), whole_box) / 255
            for pixels in (geometry.pixels, geometry.scanned)
        )
        top, bottom = located.box[0, 2:]
        scale = FRAME_SIZE / max(bottom - top, 0.1)
        return located, Tracing(
            image=(mask * (image - geometry.floor) / geometry.contrast)[0].cpu().numpy(),
            wall=(geometry.wall[0].cpu().numpy() - top) * scale - 0.5,
            thickness=geometry.thickness.item() * scale,
            boundary_rows=(located.boundaries[0] - top) * scale - 0.5,
            weights=located.confidence[0] * (located.confidence[0] > 0.6),
        )


def _misplace_window(geometry: Geometry) -> Geometry:
    shift, scale, waviness = torch.rand(3, *geometry.thickness.shape, device=geometry.wall.device) - 0.5
    knots = torch.randn(len(shift), 1, 4, device=shift.device)
    wave = nn.functional.interpolate(knots, BOUNDARY_COLUMNS, mode="linear", align_corners=True)[:, 0]
    return geometry._replace(
        wall=geometry.wall + (0.2 * shift + 0.08 * waviness * wave) * geometry.thickness,
        window_unit=geometry.window_unit * (0.3 * scale).exp(),
    )
