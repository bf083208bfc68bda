"""The papers' augmentations: crop, tone, mirroring, rotation and shift."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from octdaemon.imaging.arrays import Bytes, Pixels, resized
from octdaemon.imaging.frame import get_whole_frame
from octdaemon.modelling.recipe import Augmentation, Recipe


def crop_frame(frame: Pixels, recipe: Recipe, random: Generator) -> Bytes:
    """The whole frame or its centre, at the networks' size."""
    image = get_whole_frame(frame, recipe.preprocessing)
    if (side := recipe.augmentation.centre_crop) and random.random() < 0.5:
        top, left = (max((length - side) // 2, 0) for length in image.shape)
        image = image[top : top + side, left : left + side]
    return np.ascontiguousarray(resized(image, recipe.preprocessing.rows, recipe.preprocessing.columns))


def augment_images(images: Tensor, masks: Tensor, augmentation: Augmentation) -> tuple[Tensor, Tensor]:
    """From (scans, rows, columns) to 1 channel, or 3 if the padding is coloured. `masks` move with the images."""
    count, rows, columns = images.shape

    def draw_uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, device=images.device)

    def draw_sign(may_flip: bool) -> Tensor:
        return torch.where(draw_uniform(0, 1) < 0.5 * may_flip, -1.0, 1.0)

    images = (images * draw_uniform(*augmentation.brightness)).clamp(max=255)
    mean = images.mean(dim=(1, 2), keepdim=True)
    images = ((images - mean) * draw_uniform(*augmentation.contrast) + mean).clamp(0, 255)

    angle = draw_uniform(-1, 1) * math.radians(augmentation.rotation_degrees)
    across, down = draw_sign(augmentation.mirror), draw_sign(augmentation.upside_down)
    shift_across, shift_down = (draw_uniform(-2, 2) * augmentation.shift_pixels / length for length in (columns, rows))
    matrix = [
        *(across * angle.cos(), -across * angle.sin() * rows / columns, shift_across),
        *(down * angle.sin() * columns / rows, down * angle.cos(), shift_down),
    ]
    layers = torch.stack([images, masks, torch.ones_like(images)], dim=1)
    grid = nn.functional.affine_grid(torch.cat(matrix, dim=2).view(-1, 2, 3), list(layers.shape), align_corners=False)
    images, masks, coverage = nn.functional.grid_sample(layers, grid, align_corners=False).chunk(3, dim=1)
    padding = augmentation.padding if len(set(augmentation.padding)) > 1 else augmentation.padding[:1]
    return images + (1 - coverage) * torch.tensor(padding, device=images.device).view(-1, 1, 1), masks[:, 0]
