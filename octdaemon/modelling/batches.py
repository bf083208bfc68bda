"""Which scans make up an epoch, and their augmented batches. Every draw follows from the seed and the epoch."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from octdaemon.inference.manifest import UNSPECIFIED
from octdaemon.modelling.augmentation import crop_frame
from octdaemon.modelling.recipe import Recipe
from octdaemon.modelling.synthesis.scenes import Variation, draw_retina_scene
from octdaemon.modelling.synthesis.traced_scan import TracedScan

# About half of what is drawn is abnormal once some normal scans have been given lesions.
_NORMAL_SHARE = 0.55


@dataclass(frozen=True, kw_only=True)
class Example:
    path: Path  # of its traced scan
    target: int
    stratum: str = ""  # its device and label

    @property
    def frame_path(self) -> Path:
        """Of the grey frame at its own size, mirrored if of a left eye."""
        return self.path.with_suffix(".npy")


def compute_draw_chances(examples: Sequence[Example]) -> NDArray[np.float64]:
    """Small strata are favoured, so that neither a rare finding nor one device's healthy eyes are swamped."""
    counts = Counter((example.target, example.stratum) for example in examples)
    weights = np.array([counts[example.target, example.stratum] ** -0.5 for example in examples])
    normal = np.array([example.target == 0 for example in examples])
    shares = np.where(normal, _NORMAL_SHARE / weights[normal].sum(), (1 - _NORMAL_SHARE) / weights[~normal].sum())
    return np.asarray(weights * shares)


def draw_epoch(examples: Sequence[Example], balance: str, random: Generator) -> list[Example]:
    order = random.permutation(len(examples))
    if balance == "undersample":
        normal = np.array([examples[index].target == 0 for index in order])
        count = min(normal.sum(), (~normal).sum())
        order = np.hstack([order[normal][:count], order[~normal][:count]])
    elif balance == "weighted":
        # Evenly spaced draws: each scan comes up as often as its chance says, give or take one.
        points = (np.arange(len(examples)) + random.random()) / len(examples)
        order = order[np.searchsorted(np.cumsum(compute_draw_chances(examples)[order])[:-1], points)]
    return [examples[index] for index in random.permutation(order)]


class AugmentedScans(Dataset[tuple[Any, int]]):
    """A scene for the view "retina", or an image for the view "frame"; and its class, which a drawn lesion changes."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, seed: Sequence[int]) -> None:
        self._examples, self._recipe, self._seed = examples, recipe, seed

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        example, augmentation = self._examples[index], self._recipe.augmentation
        random = np.random.default_rng([*self._seed, index + 1])
        if self._recipe.preprocessing.view == "frame":
            return crop_frame(np.load(example.frame_path), self._recipe, random), example.target
        variation = Variation(
            off_centre=augmentation.off_centre,
            lesions=augmentation.made_up_lesions,
            harmless_marks=augmentation.harmless_marks,
        )
        scene = draw_retina_scene(TracedScan.load(example.path), variation, random, is_diseased=example.target != 0)
        has_drawn_lesion = scene.is_diseased and example.target == 0
        return scene, list(self._recipe.classes).index(UNSPECIFIED) if has_drawn_lesion else example.target


def load_batches[T](dataset: Dataset[T], batch_size: int, device: torch.device, **options: Any) -> DataLoader[T]:
    return DataLoader(
        dataset,
        batch_size,
        num_workers=len(os.sched_getaffinity(0)) - 1,
        worker_init_fn=_use_one_thread,
        pin_memory=device.type == "cuda",
        **options,
    )


def _use_one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)
