"""Training the networks. They learn side by side from the same batches, so each scan is augmented once."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import ConcatDataset

from octdaemon.domain.errors import ConfigError
from octdaemon.inference.network import Network, abnormal_log_odds, pool_cells
from octdaemon.modelling.augmentation import augment_images
from octdaemon.modelling.batches import AugmentedScans, Example, draw_epoch, load_batches
from octdaemon.modelling.recipe import Member, Recipe, Schedule
from octdaemon.modelling.synthesis.scenes import Scene
from octdaemon.modelling.views import ViewSampler

_WARM_UP = 0.04  # of the whole run
_CELL_LOSS_WEIGHT = 0.5
_binary_loss = nn.functional.binary_cross_entropy_with_logits


class _Batch(NamedTuple):
    """With a consistency loss, its second half holds the scans of the first as another device would take them."""

    images: Tensor
    lesions: Tensor
    targets: Tensor


class _Learner:
    def __init__(self, network: Network, member: Member, schedule: Schedule, device: torch.device) -> None:
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.member, self.schedule = member, schedule
        for name in member.frozen:
            try:
                network.get_submodule(name).requires_grad_(False).eval()
            except AttributeError as error:
                raise ConfigError(f"The member {member.name!r} has no module {name!r} to freeze.") from error
        self.learning = [weights for weights in network.parameters() if weights.requires_grad]
        self.optimiser = torch.optim.AdamW(self.learning, weight_decay=schedule.weight_decay, fused=True)

    def run_step(self, batch: _Batch, share_done: float, teacher_logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The loss on abnormal against normal, and the logits."""
        schedule, device = self.schedule, batch.images.device
        self.optimiser.param_groups[0]["lr"] = self.member.learning_rate * get_rate_factor(schedule, share_done)
        with torch.autocast(device.type, torch.bfloat16, enabled=fast_in_bfloat16(device)):
            maps = self.network.feature_maps(batch.images)
            if self.member.teacher:  # ConvNeXt and transformers leave their last normalisation to the head
                maps = nn.functional.normalize(maps, dim=1) * math.sqrt(maps.shape[1])
            cells = self.network.classify_cells(maps) if self.network.has_attention else None
            logits = self.network.logits(maps).float() if cells is None else pool_cells(cells)
        log_odds, smoothing = abnormal_log_odds(logits), schedule.label_smoothing
        screening = _binary_loss(log_odds, (batch.targets > 0).float() * (1 - smoothing) + smoothing / 2)
        loss = nn.functional.cross_entropy(logits, batch.targets, label_smoothing=smoothing)
        loss = loss + schedule.screening_loss * screening
        if cells is not None:
            loss = loss + _CELL_LOSS_WEIGHT * _compute_cell_loss(abnormal_log_odds(cells), batch)
        if schedule.consistency_loss:
            clean, noisy = log_odds.chunk(2)
            loss = loss + schedule.consistency_loss * _binary_loss(noisy, clean.detach().sigmoid())
        if teacher_logits is not None:
            loss = loss + nn.functional.cross_entropy(logits, teacher_logits.softmax(dim=1))
            loss = loss + schedule.screening_loss * _binary_loss(log_odds, abnormal_log_odds(teacher_logits).sigmoid())
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.learning, 10.0)
        self.optimiser.step()
        return screening.detach(), logits.detach()


def _compute_cell_loss(log_odds: Tensor, batch: _Batch) -> Tensor:
    """Every cell of a normal scan is normal, and every cell of a swelling abnormal, so heat maps cover the lesion."""
    in_lesion = nn.functional.adaptive_avg_pool2d(batch.lesions, (log_odds.shape[1], log_odds.shape[2])) > 0.5
    in_normal = (batch.targets == 0).view(-1, 1, 1).expand_as(in_lesion)
    losses = _binary_loss(log_odds, in_lesion.float(), reduction="none")
    return torch.stack([(losses * cells).sum() / cells.sum().clamp(min=1) for cells in (in_lesion, in_normal)]).sum()


def fast_in_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()


def get_cosine_factor(share_done: float) -> float:
    return min(share_done / _WARM_UP + 0.02, 1) * (1 + math.cos(math.pi * share_done)) / 2


def get_rate_factor(schedule: Schedule, share_done: float) -> float:
    if schedule.decay == "cosine":
        return get_cosine_factor(share_done)
    if schedule.decay == "halve":
        return 0.5 ** sum(share_done >= share for share in schedule.halve_at)
    return 1.0


def _prepare_batch(scans: Any, targets: Tensor, recipe: Recipe, sampler: ViewSampler) -> _Batch:
    targets = targets.to(sampler.device, non_blocking=True)
    if isinstance(scans, Scene):
        shares = torch.full((len(targets), 1, 1), recipe.augmentation.other_devices, device=sampler.device)
        if recipe.schedule.consistency_loss:
            scans = Scene(*(torch.cat([field.to(sampler.device, non_blocking=True)] * 2) for field in scans))
            shares, targets = torch.cat([shares / 4, shares]), targets.repeat(2)
        images, _, lesions = sampler.sample_scenes(scans, shares, misplace=True)
    else:
        images = scans.to(sampler.device).float()
        lesions = torch.zeros_like(images)
    images, lesions = augment_images(images, lesions, recipe.augmentation)
    return _Batch(images.contiguous(memory_format=torch.channels_last), lesions, targets)


def fit_networks(
    networks: Sequence[Network],
    examples: Sequence[Example],
    recipe: Recipe,
    *,
    sampler: ViewSampler,
    checkpoint: Path,
    progress: Progress,
) -> None:
    """Trains in place, from the last whole epoch in `checkpoint` if there is one."""
    device, schedule = sampler.device, recipe.schedule
    pairs = zip(networks, recipe.members, strict=True)
    learners = sorted((_Learner(*pair, schedule, device) for pair in pairs), key=lambda own: not own.member.teacher)
    parts = [part for learner in learners for part in (learner.network, learner.optimiser)]
    first_epoch = 0
    if checkpoint.exists():
        first_epoch, states = torch.load(checkpoint, map_location=device, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    remaining = range(first_epoch, schedule.epochs)
    orders = [
        draw_epoch(examples, schedule.balance, np.random.default_rng([recipe.seed, epoch])) for epoch in remaining
    ]
    if orders:
        batch_size = min(schedule.batch_size, len(orders[0]))
        step_count = len(orders[0]) // batch_size
        scans = [
            AugmentedScans(order[: step_count * batch_size], recipe, [recipe.seed, epoch])
            for epoch, order in zip(remaining, orders, strict=True)
        ]
        # One loader for all epochs, as starting its processes takes as long as a short epoch.
        batches = iter(load_batches(ConcatDataset(scans), batch_size, device))

    task = progress.add_task(f"Training {checkpoint.stem}", total=schedule.epochs, completed=first_epoch)
    # Small networks scale badly over threads, so on a CPU each takes its own share of the cores.
    thread_count = max(len(os.sched_getaffinity(0)) // len(learners), 1)
    with ThreadPoolExecutor(len(learners), initializer=torch.set_num_threads, initargs=(thread_count,)) as pool:
        for epoch in remaining:
            torch.manual_seed(recipe.seed + epoch)
            losses = torch.zeros(len(learners), device=device)
            for index, (batch, targets) in enumerate(islice(batches, step_count)):
                share_done = (epoch + index / step_count) / schedule.epochs
                prepared = _prepare_batch(batch, targets, recipe, sampler)
                losses += _run_steps(learners, prepared, share_done, pool) / step_count
                progress.update(task, completed=share_done * schedule.epochs)
            torch.save((epoch + 1, [part.state_dict() for part in parts]), checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            summary = ", ".join(f"{own.member.name} {loss:.3f}" for own, loss in zip(learners, losses, strict=True))
            progress.console.print(f"{checkpoint.stem}, epoch {epoch + 1} of {schedule.epochs}, loss: {summary}")
    progress.update(task, completed=schedule.epochs)
    for network in networks:
        network.eval()


def _run_steps(learners: Sequence[_Learner], batch: _Batch, share_done: float, pool: ThreadPoolExecutor) -> Tensor:
    """Each learner's loss. A teacher comes first, and the others imitate what it makes of the cleaner copies."""
    results, logits = [], None
    if learners[0].member.teacher:
        results.append(learners[0].run_step(batch, share_done))
        logits = results[0][1].chunk(2)[0].repeat(2, 1) if learners[0].schedule.consistency_loss else results[0][1]
    run_each = pool.map if batch.images.device.type == "cpu" else map
    results += run_each(lambda learner: learner.run_step(batch, share_done, logits), learners[len(results) :])
    return torch.stack([loss for loss, _ in results])
