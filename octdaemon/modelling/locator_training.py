"""Training the locator on scenes whose boundaries an earlier locator traced on clean scans."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import Dataset

from octdaemon.domain.frame_kind import FrameKind
from octdaemon.domain.preprocessing import FRAME_SIZE
from octdaemon.imaging.arrays import Floats
from octdaemon.inference.locator import POOLING, Locator, LocatorLogits, get_cell_centres, pool_frames
from octdaemon.modelling.batches import Example, compute_draw_chances, load_batches
from octdaemon.modelling.fitting import fast_in_bfloat16, get_cosine_factor
from octdaemon.modelling.recipe import LocatorSchedule
from octdaemon.modelling.synthesis.device_simulation import Rendering, render_scenes
from octdaemon.modelling.synthesis.scenes import UNLABELLED, Scene, Variation, draw_rejected_scene, draw_retina_scene
from octdaemon.modelling.synthesis.traced_scan import TracedScan

_KIND_SHARES = {
    FrameKind.MACULA: 0.6,
    FrameKind.DISC: 0.07,
    FrameKind.CIRCLE: 0.035,
    FrameKind.ANTERIOR_SEGMENT: 0.04,
    FrameKind.OTHER_IMAGE: 0.13,
    FrameKind.LOW_SIGNAL: 0.015,
    FrameKind.BLINK: 0.025,
    FrameKind.CUT_OFF: 0.03,
    FrameKind.ROTATED: 0.025,
    FrameKind.FALSE_COLOUR: 0.03,
}
# Of the macular scenes. Gross disease is rare, and is what a gate most easily takes for something else.
_GROSS_DISEASE_SHARE = 0.22
_VARIATION = Variation(off_centre=0.5, lesions=0.12, harmless_marks=0.15)
# Drawing a scene costs far more than rendering it, so each step renders one new batch and some recent ones.
_REPLAYED_BATCHES = 4
_RECENT_BATCHES = 200


class _Scenes(Dataset[Scene]):
    def __init__(self, examples: Sequence[Example], count: int, seed: int) -> None:
        self._examples, self._count, self._seed = examples, count, seed
        chances = compute_draw_chances(examples)
        healthy = chances * [example.target == 0 for example in examples]
        self._any_scan, self._healthy_scan, self._diseased_scan = np.cumsum(
            [chances, healthy, chances - healthy], axis=1
        )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Scene:
        random = np.random.default_rng([self._seed, index])
        kind = FrameKind(int(random.choice(list(_KIND_SHARES), p=list(_KIND_SHARES.values()))))
        is_peripapillary = kind in (FrameKind.DISC, FrameKind.CIRCLE)
        example, scan = self._draw_scan(self._healthy_scan if is_peripapillary else self._any_scan, random)
        if kind is FrameKind.MACULA and random.random() < _GROSS_DISEASE_SHARE:
            candidates = [self._draw_scan(self._diseased_scan, random) for _ in range(5)]
            example, scan = max(candidates, key=lambda pair: _measure_distortion(pair[1]))
        if kind is FrameKind.MACULA or is_peripapillary:
            return draw_retina_scene(scan, _VARIATION, random, is_diseased=example.target != 0, kind=kind)
        return draw_rejected_scene(scan, kind, random)

    def _draw_scan(self, cumulative_chances: Floats, random: Generator) -> tuple[Example, TracedScan]:
        example = self._examples[int(np.searchsorted(cumulative_chances, random.random() * cumulative_chances[-1]))]
        return example, TracedScan.load(example.path)


def _measure_distortion(scan: TracedScan) -> float:
    """High for a large swelling, and for a scan that the last locator could not trace."""
    return float(np.ptp(scan.surface[FRAME_SIZE // 8 : -FRAME_SIZE // 8]) + 2 * (1 - scan.weights.mean()))


def fit_locator(
    locator: Locator,
    examples: Sequence[Example],
    schedule: LocatorSchedule,
    *,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> None:
    """Trains in place."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    locator.to(device, memory_format=torch.channels_last).train().requires_grad_()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(locator.parameters(), weight_decay=0.02, fused=True)
    batches = load_batches(_Scenes(examples, schedule.steps * schedule.batch_size, seed), schedule.batch_size, device)
    recent: deque[Scene] = deque(maxlen=_RECENT_BATCHES)
    for step, batch in enumerate(progress.track(batches, description="Training the locator")):
        recent.append(Scene(*(field.to(device, non_blocking=True) for field in batch)))
        chosen = [recent[-1], *(recent[index] for index in random.integers(len(recent), size=_REPLAYED_BATCHES))]
        scenes = Scene(*(torch.cat(fields) for fields in zip(*chosen, strict=True)))
        rendering = render_scenes(scenes, 0.8)
        with torch.autocast(device.type, torch.bfloat16, enabled=fast_in_bfloat16(device)):
            logits = locator(pool_frames(rendering.frames.float()[:, None] / 255))
        losses = _compute_losses(logits, scenes, rendering)
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * get_cosine_factor(step / schedule.steps)
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(locator.parameters(), 5.0)
        optimiser.step()
        if (step + 1) % 500 == 0:
            summary = ", ".join(f"{name} {loss.item():.3f}" for name, loss in losses.items())
            progress.console.print(f"locator, step {step + 1} of {schedule.steps}, loss: {summary}")
    locator.eval()


def _compute_losses(logits: LocatorLogits, scenes: Scene, rendering: Rendering) -> dict[str, Tensor]:
    rows = get_cell_centres(logits.boundaries.shape[2], logits.boundaries)[:, None]
    log_probabilities = logits.boundaries.log_softmax(dim=2)
    expected = (-0.5 * ((rows - scenes.boundaries[:, :, None]) * len(rows) / 0.7) ** 2).softmax(dim=2)
    predicted_rows = ((2 * logits.boundaries).softmax(dim=2) * rows).sum(dim=2)
    row_errors = (predicted_rows - scenes.boundaries).abs() / scenes.thickness.view(-1, 1, 1)

    # Grown by a pixel, so that no rim of white padding or text is left in the view.
    covered = nn.functional.max_pool2d((scenes.overlay[:, None] > 0).float(), POOLING)
    scanned = 1 - nn.functional.max_pool2d(covered, (3, 1), 1, (1, 0))
    is_macula = scenes.kind == FrameKind.MACULA
    columns = get_cell_centres(logits.fovea_column.shape[1], rows)
    fovea = (-0.5 * ((columns - scenes.fovea_column[:, None]) * len(columns) / 0.6) ** 2).softmax(dim=1)

    binary_loss = nn.functional.binary_cross_entropy_with_logits
    has_fovea_loss = binary_loss(logits.has_fovea, scenes.has_fovea.clamp(min=0).float(), reduction="none")
    return {
        "boundaries": _average(-(expected * log_probabilities).sum(dim=2), scenes.weights),
        "rows": 5 * _average(row_errors.clamp(max=0.3), scenes.weights),
        "scanned": 10 * _average(binary_loss(logits.scanned, scanned, reduction="none").mean(dim=(1, 2, 3)), is_macula),
        "kind": 2 * nn.functional.cross_entropy(logits.kinds, scenes.kind, label_smoothing=0.002),
        "fovea": 1.5 * _average(has_fovea_loss, scenes.has_fovea != UNLABELLED),
        "fovea column": 0.2
        * _average(-(fovea * logits.fovea_column.log_softmax(dim=1)).sum(dim=1), scenes.has_fovea > 0),
        "inverted": _average(
            binary_loss(logits.is_inverted, rendering.is_inverted.float(), reduction="none"), is_macula
        ),
        "linear": _average(binary_loss(logits.is_linear, rendering.is_linear.float(), reduction="none"), is_macula),
    }


def _average(values: Tensor, weights: Any) -> Tensor:
    mean: Tensor = (values * weights).sum() / weights.sum().clamp(min=1)
    return mean
