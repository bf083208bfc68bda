"""Rendering scenes as some device would: sharpness, tone, speckle, noise floor, artefacts and display style.

It is in PyTorch so that it runs where the networks train, and one scene can be rendered many times.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from octdaemon.domain.frame_kind import FrameKind
from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.inference.locator import get_cell_centres
from octdaemon.modelling.synthesis.scenes import Scene
from octdaemon.modelling.synthesis.traced_scan import CONTRAST_LEVELS, FLOOR_LEVEL

_BLUR_RADIUS = 4


class Rendering(NamedTuple):
    frames: Tensor  # as `prepare_frame` gives them
    is_inverted: Tensor
    is_linear: Tensor


class _Sampler:
    """Draws one value for each frame."""

    def __init__(self, like: Tensor) -> None:
        self._shape, self._device = (len(like), 1, 1), like.device

    def uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self._shape, device=self._device)

    def chance(self, probability: float | Tensor) -> Tensor:
        return self.uniform(0, 1) < probability

    def curve(self, knot_count: int) -> Tensor:
        """Of about unit size, across the columns."""
        knots = torch.randn(self._shape[0], 1, knot_count, device=self._device)
        return nn.functional.interpolate(knots, FRAME_SIZE, mode="linear")


def render_scenes(scenes: Scene, other_device_share: float | Tensor) -> Rendering:
    """`other_device_share` is the probability of more than a change of brightness; one value, or (frames, 1, 1)."""
    signal = (scenes.signal.float() - FLOOR_LEVEL) / CONTRAST_LEVELS
    draw = _Sampler(signal)
    kinds = scenes.kind.view(-1, 1, 1)
    is_faint, is_false_colour = kinds == FrameKind.LOW_SIGNAL, kinds == FrameKind.FALSE_COLOUR
    changed = (draw.chance(other_device_share) | is_faint) & ~is_false_colour
    rows = get_cell_centres(FRAME_SIZE, signal)[:, None]

    image = _change_optics(signal, scenes, rows, draw) * torch.where(is_faint, draw.uniform(0, 0.08), 1)
    image = _add_artefacts(image, rows - scenes.top.view(-1, 1, 1), draw)
    noise = torch.where(is_faint, draw.uniform(0.1, 0.25), draw.chance(0.8) * draw.uniform(0, 0.27))
    # Raw exports clip the signal's range, and keep strong, even noise on a grey floor.
    is_raw = changed & ~is_faint & draw.chance(0.2)
    clipped = (image - draw.uniform(-0.05, 0.1)).clamp(min=0) * draw.uniform(0.8, 1.3)
    raw = clipped.minimum(draw.uniform(0.95, 1.4)) + draw.uniform(0.12, 0.3) * torch.randn_like(image)
    image = torch.where(is_raw, raw, torch.where(changed, _add_speckle(image, noise, draw), signal))

    # A device may clip the noise floor to black, or leave it grey.
    black = torch.where(draw.chance(0.6) & ~is_raw, draw.uniform(-0.25, 0.08), draw.uniform(-0.9, -0.1))
    black = black * ~is_false_colour
    image = ((image - black) / (draw.uniform(0.95, 1.6) + 0.5 * is_raw - black)).clamp(0, 1)
    is_linear = draw.chance(0.04) & ~is_faint & ~is_false_colour & (black > -0.5)
    is_inverted = draw.chance(0.08) & ~is_linear & ~is_false_colour
    image = torch.where(is_linear, (image**4 * 255).round() / 255, image)
    overlay = scenes.overlay.float() / 255
    image = torch.where(is_inverted, 1 - image, image)
    image = torch.where(overlay > 0, torch.where(is_inverted & draw.chance(0.6), 1 - overlay, overlay), image)

    darkest, brightest = image.amin(dim=(1, 2), keepdim=True), image.amax(dim=(1, 2), keepdim=True)
    frames = (255 * (image - darkest) / (brightest - darkest).clamp(min=1e-3)).round().to(torch.uint8)
    return Rendering(frames, is_inverted.flatten(), is_linear.flatten())


def _change_optics(signal: Tensor, scenes: Scene, rows: Tensor, draw: _Sampler) -> Tensor:
    """Resolution, tone curve, roll-off with depth, penetration into the choroid, and uneven illumination."""
    thickness = scenes.thickness.view(-1, 1, 1)
    softness = draw.chance(0.55) * draw.uniform(0, 1)
    image: Tensor = _blur(signal, softness * thickness * FRAME_SIZE * 0.02, softness * draw.uniform(0, 1.6))
    image = image.sign() * image.abs() ** draw.uniform(-0.45, 0.4).exp()
    image = image + draw.uniform(-0.05, 0.05) * (2 * math.pi * image.clamp(0, 1)).sin()

    bruch: Tensor = nn.functional.interpolate(scenes.boundaries[:, 2:], FRAME_SIZE, mode="linear")
    depth = (rows - bruch) / thickness
    gain = draw.uniform(-0.25, 0.25) * depth.clamp(-1.3, 0) + draw.uniform(-0.4, 0.35) * (4 * depth).clamp(0, 1)
    shadows = draw.chance(0.4) * draw.uniform(0, 0.25) * (draw.curve(120) - 1.2).clamp(min=0)
    return image * torch.exp(gain + 0.08 * draw.curve(5) - shadows)


def _add_artefacts(image: Tensor, rows_below_top: Tensor, draw: _Sampler) -> Tensor:
    """A bright zero-delay band, a background that fades with depth, and the lines of fixed-pattern noise."""
    band = draw.chance(0.25) * draw.uniform(0.3, 1.8) * (-rows_below_top.abs() / draw.uniform(0.002, 0.025)).exp()
    haze = draw.chance(0.4) * draw.uniform(0, 0.45) * (-rows_below_top.abs() / draw.uniform(0.1, 0.9)).exp()
    lines = draw.chance(0.15) * draw.uniform(0, 0.5) * (draw.curve(FRAME_SIZE // 2) - 1.9).clamp(min=0).transpose(1, 2)
    streaks = draw.chance(0.15) * draw.uniform(0, 0.2) * (draw.curve(200) - 1.3).clamp(min=0)
    # A raised noise floor hides what is fainter than itself, and leaves brighter layers as they are.
    return torch.maximum(image + 0.4 * haze, image.clamp(max=0) + haze) + band + lines + streaks


def _add_speckle(image: Tensor, deviation: Tensor, draw: _Sampler) -> Tensor:
    """Without averaging, faint layers sink into the noise floor. Speckle is additive once intensity is logarithmic."""
    floor = deviation * draw.uniform(0, 1.3)
    image = (torch.logaddexp(8 * image, 8 * floor) / 8 - floor - 0.08).where(deviation > 0, image) / (1 - floor)
    skewed = (torch.empty_like(image).exponential_().clamp(min=1e-3).log() + 0.577) / 1.283
    grain = draw.uniform(0, 1) ** 2
    speckle = _blur(skewed, grain * draw.uniform(0, 1), grain * draw.uniform(0, 1.5))
    speckle = speckle / speckle[:, ::8, ::8].std(dim=(1, 2), keepdim=True)
    # Coarse grain is not averaged away by resizing, so less of it leaves a scan as readable.
    return image + speckle * deviation * (1 - 0.35 * grain) * (1 + draw.uniform(-0.5, 0.3) * image.clamp(0, 1))


def _blur(images: Tensor, sigma_down: Tensor, sigma_across: Tensor) -> Tensor:
    """By a Gaussian of each image's own sigmas, in pixels."""
    offsets = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    down, across = ((-0.5 * (offsets / (sigma + 0.1)) ** 2).softmax(dim=2) for sigma in (sigma_down, sigma_across))
    blurred = nn.functional.conv2d(images[None], down[..., None], padding=(_BLUR_RADIUS, 0), groups=len(images))
    return nn.functional.conv2d(blurred, across[:, None], padding=(0, _BLUR_RADIUS), groups=len(images))[0]
