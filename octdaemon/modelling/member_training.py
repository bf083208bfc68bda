"""Fitting the members and their vote to prepared examples."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress
from sklearn.metrics import roc_auc_score
from torch import Tensor

from octdaemon.domain.errors import ConfigError
from octdaemon.inference.bundle import Bundle
from octdaemon.inference.ensemble import Ensemble
from octdaemon.inference.manifest import FOREST, Manifest
from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.inference.runtime import abnormal
from octdaemon.modelling.batches import AugmentedScans, Example, draw_epoch, load_batches
from octdaemon.modelling.fitting import fit_networks
from octdaemon.modelling.forest import fit_forest, forest_arrays
from octdaemon.modelling.initial_weights import continued_network, initial_network
from octdaemon.modelling.recipe import Recipe
from octdaemon.modelling.views import ViewSampler
from octdaemon.modelling.voting import Scores, balanced_threshold, fit_vote_weights

logger = logging.getLogger(__name__)

_FEW_ABNORMAL = 30
_BATCH_SIZE = 32
Weights = dict[str, dict[str, Tensor]]


@dataclass(frozen=True, kw_only=True)
class Run:
    recipe: Recipe
    work_dir: Path  # checkpoints, and the labels of the test patients
    device: torch.device
    progress: Progress
    start: Bundle | None = None
    weights_dir: Path | None = None


class ViewBatch(NamedTuple):
    images: Tensor
    features: Tensor
    targets: Tensor
    is_augmented: bool


class ValidationScores(NamedTuple):
    """What the members say of scans that they were not trained on."""

    votes: Scores  # (scans, members)
    is_abnormal: NDArray[np.bool_]
    is_augmented: NDArray[np.bool_]


def fit_members(run: Run, sampler: ViewSampler, examples: Sequence[Example], name: str) -> Weights:
    recipe = run.recipe
    torch.manual_seed(recipe.seed)
    networks = [
        continued_network(member, list(recipe.classes), run.start)
        if run.start and not member.teacher
        else initial_network(member, len(recipe.classes), run.weights_dir)
        for member in recipe.members
    ]
    checkpoint = _get_checkpoint_path(run, examples, name)
    fit_networks(networks, examples, recipe, sampler=sampler, checkpoint=checkpoint, progress=run.progress)
    pairs = zip(recipe.members, networks, strict=True)
    weights = {member.name: network.state_dict() for member, network in pairs if not member.teacher}
    if recipe.forest:
        batches = iterate_views(run, sampler, examples, recipe.forest.copies, f"Measuring {name} for the forest")
        features, targets = _concatenate([(batch.features, batch.targets) for batch in batches])
        forest = fit_forest(features, targets, recipe.forest, recipe.seed)
        weights[FOREST] = {
            key: torch.tensor(array) for key, array in forest_arrays(forest, len(recipe.classes)).items()
        }
    return weights


def _get_checkpoint_path(run: Run, examples: Sequence[Example], name: str) -> Path:
    """Named for all that the networks depend on, so that a changed run never resumes an old one."""
    settings = run.recipe.model_dump_json(exclude={"name", "forest", "vote"})
    inputs = [(example.path.name, example.target) for example in examples]
    digest = hashlib.sha256(repr((settings, inputs, run.start and run.start.content_hash)).encode()).hexdigest()
    return run.work_dir / f"{name}-{digest[:8]}.pt"


def iterate_views(
    run: Run, sampler: ViewSampler, examples: Sequence[Example], copies: int, task: str
) -> Iterator[ViewBatch]:
    """Each scan as it is screened, then `copies` times as many augmented scans, drawn as for training."""
    recipe = run.recipe
    for batch in run.progress.track(list(batched(examples, _BATCH_SIZE)), description=task):
        images, features, _ = sampler.sample_frames([np.load(example.frame_path) for example in batch])
        yield ViewBatch(images, features, torch.tensor([example.target for example in batch]), False)
    random = np.random.default_rng(recipe.seed)
    torch.manual_seed(recipe.seed)
    drawn = [example for _ in range(copies) for example in draw_epoch(examples, recipe.schedule.balance, random)]
    for scenes, targets in load_batches(AugmentedScans(drawn, recipe, [recipe.seed]), _BATCH_SIZE, run.device):
        images, features, _ = sampler.sample_scenes(scenes, recipe.augmentation.other_devices)
        yield ViewBatch(images, features, targets, True)


def score_validation(
    run: Run, sampler: ViewSampler, ensemble: Ensemble, examples: Sequence[Example]
) -> ValidationScores:
    ensemble.to(run.device)
    rows = [
        (
            ensemble(batch.images, batch.features)[1],
            batch.targets > 0,
            torch.full(batch.targets.shape, batch.is_augmented),
        )
        for batch in iterate_views(run, sampler, examples, run.recipe.vote.copies, "Validating")
    ]
    members, is_abnormal, is_augmented = _concatenate(rows)
    return ValidationScores(abnormal(members), is_abnormal, is_augmented)


def _concatenate(rows: Sequence[tuple[Tensor, ...]]) -> list[NDArray[Any]]:
    return [torch.cat(column).cpu().numpy() for column in zip(*rows, strict=True)]


def fit_vote(draft: Manifest, recipe: Recipe, folds: Sequence[ValidationScores]) -> Manifest:
    votes, truth, is_augmented = (np.concatenate(column) for column in zip(*folds, strict=True))
    weights = list(draft.vote_weights.values())
    if recipe.vote.weights == "fitted":
        min_weights = {member.name: member.min_vote_weight for member in recipe.members}
        weights = fit_vote_weights(votes, truth, [min_weights.get(name, 0) for name in draft.members])
    scores = votes @ weights
    threshold = balanced_threshold(scores, truth) if recipe.vote.threshold == "fitted" else recipe.vote.threshold
    if threshold is None:
        raise ConfigError(
            "The members do no better than chance on the validation scans. Check the labels, or train longer."
        )

    real = ~is_augmented
    if recipe.vote.threshold == "fitted" and threshold > 0.5 and (count := truth[real].sum()) < _FEW_ABNORMAL:
        logger.warning("Only %d validation scans are abnormal, too few to raise the threshold above 0.5", count)
        threshold = 0.5
    scorers = {"vote": scores, **dict(zip(draft.members, votes.T, strict=True))}
    figures = {
        "validation_scans": real.sum(),
        "validation_sensitivity": np.mean(scores[real & truth] >= threshold),
        "validation_specificity": np.mean(scores[real & ~truth] < threshold),
        **{f"validation_auc_{name}": roc_auc_score(truth[real], values[real]) for name, values in scorers.items()},
    }
    return draft.model_copy(
        update={
            "vote_weights": dict(zip(draft.members, weights, strict=True)),
            "default": OperatingPoint(threshold=threshold),
            "figures": {name: round(float(value), 4) for name, value in figures.items()},
        }
    )
