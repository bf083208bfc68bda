"""The locator: one small U-Net that finds the B-scan, its boundaries and the fovea, and classifies the frame."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from octdaemon.domain.frame_kind import FrameKind

# Frames are averaged over blocks of this many rows and columns first. Layers are thin and nearly horizontal.
POOLING = (2, 4)
_WIDTHS = (16, 32, 64, 96, 128)
_BOUNDARY_COUNT = 3


class LocatorLogits(NamedTuple):
    boundaries: Tensor  # (frames, 3, 256, 128): inner surface, pigment epithelium and Bruch's membrane, over rows
    scanned: Tensor  # (frames, 1, 256, 128): the pixel is of the B-scan, and not padding, text or another panel
    fovea_column: Tensor  # (frames, 32)
    kinds: Tensor  # (frames, FrameKind)
    has_fovea: Tensor  # (frames,)
    is_inverted: Tensor  # (frames,)
    is_linear: Tensor  # (frames,)


def _build_convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_build_convolution(width, width))

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self[0](maps)
        return maps + change


class Locator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.stem = nn.Sequential(_build_convolution(1, _WIDTHS[0], 4, 2), _Residual(_WIDTHS[0]))
        self.encoder = nn.ModuleList(
            nn.Sequential(_build_convolution(fine, coarse, 3, 2), *(_Residual(coarse) for _ in range(1 + (fine > 32))))
            for fine, coarse in steps
        )
        self.summary = nn.Sequential(nn.Linear(2 * (_WIDTHS[-1] + _WIDTHS[-2]), _WIDTHS[-1]), nn.ReLU())
        self.projections = nn.ModuleList(_build_convolution(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.decoder = nn.ModuleList(_build_convolution(fine, fine) for fine, _ in reversed(steps))
        self.pixel_head = nn.Sequential(nn.Conv2d(_WIDTHS[0], 4 * (_BOUNDARY_COUNT + 1), 3, 1, 1), nn.PixelShuffle(2))
        self.fovea_head = nn.Conv2d(_WIDTHS[1], 1, 1)
        self.frame_head = nn.Linear(_WIDTHS[-1], len(FrameKind) + 3)

    def forward(self, pooled_frames: Tensor) -> LocatorLogits:
        """From (frames, 1, 256, 128) with values from 0 to 1."""
        levels = [self.stem(pooled_frames - 0.5)]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        statistics = [pool(maps, dim=(2, 3)) for maps in levels[-2:] for pool in (torch.mean, torch.amax)]
        summary = self.summary(torch.cat(statistics, dim=1))

        decoded = [levels.pop() + summary[:, :, None, None]]
        for projection, stage in zip(self.projections, self.decoder, strict=True):
            decoded.append(stage(nn.functional.interpolate(projection(decoded[-1]), scale_factor=2.0) + levels.pop()))
        pixels, frame = self.pixel_head(decoded[-1]).float(), self.frame_head(summary).float()
        return LocatorLogits(
            boundaries=pixels[:, :_BOUNDARY_COUNT],
            scanned=pixels[:, _BOUNDARY_COUNT:],
            fovea_column=self.fovea_head(decoded[-2]).float().amax(dim=(1, 2)),
            kinds=frame[:, :-3],
            has_fovea=frame[:, -3],
            is_inverted=frame[:, -2],
            is_linear=frame[:, -1],
        )


def pool_frames(frames: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(frames, POOLING)


def get_cell_centres(count: int, like: Tensor) -> Tensor:
    """Of `count` equal cells between 0 and 1."""
    return (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / count
