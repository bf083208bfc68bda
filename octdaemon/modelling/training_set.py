"""Reading labelled scans once, into a working folder that training draws from."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from octdaemon.domain.errors import ConfigError, UnusableError
from octdaemon.inference.manifest import NORMAL, TrainingData
from octdaemon.modelling.batches import Example
from octdaemon.modelling.identity import KnownScan, identified, linked_groups, were_seen
from octdaemon.modelling.labels import LabelledScan, class_of
from octdaemon.modelling.recipe import Recipe
from octdaemon.modelling.splits import assign_folds, kept_together
from octdaemon.modelling.views import ViewSampler
from octdaemon.screening.frame_gate import assess_frames
from octdaemon.screening.preparation import get_oriented_grey
from octdaemon.screening.reader import ScanReader

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingScan:
    known: KnownScan
    fold: int
    example: Example | None  # None if the gate refuses it, or the recipe has no class for its label


def read_training_set(
    scans: Iterable[LabelledScan],
    recipe: Recipe,
    *,
    folder: Path,
    seen_before: TrainingData,
    reader: ScanReader,
    sampler: ViewSampler,
) -> list[TrainingScan]:
    known_scans, examples = [], []
    classless: Counter[str] = Counter()
    for index, scan in enumerate(scans):
        known, frame = identified(scan, reader)
        name, example = class_of(scan.label, recipe.classes), None
        try:
            if isinstance(frame, UnusableError):
                raise frame
            if name is None:
                classless[scan.label] += 1
            else:
                pixels = get_oriented_grey(frame)
                located, tracing = sampler.trace_frame(pixels)
                if refusal := assess_frames(located)[0].refusal:
                    raise UnusableError(refusal.reason, refusal.detail)
                path, stratum = folder / f"{index}-{known.image}.npz", f"{scan.device} {scan.label}"
                example = Example(path=path, target=list(recipe.classes).index(name), stratum=stratum)
                tracing.save(path)
                np.save(example.frame_path, pixels)
        except UnusableError as error:
            logger.warning("Not training on %s: %s", scan.place, error)
        known_scans.append(known)
        examples.append(example)

    for label, count in classless.items():
        logger.warning("Not training on %d scans labelled %s: the recipe has no class for it", count, label)
    if anonymous := sum(not known.scan.patient for known in known_scans):
        logger.warning("%d scans have no patient ID, so validation may share patients with training", anonymous)
    labels = [known.scan.label for known in known_scans]
    folds = assign_folds([known.group for known in known_scans], labels, recipe.validation, recipe.seed)
    # What the starting bundle has seen can be trained on again, but never validated or tested on.
    folds[were_seen(seen_before, known_scans)] = recipe.validation.folds
    folds = kept_together(folds, linked_groups(known_scans))
    rows = zip(known_scans, folds.tolist(), examples, strict=True)
    return [TrainingScan(known=known, fold=fold, example=example) for known, fold, example in rows]


def examples_of(scans: Iterable[TrainingScan], purpose: str) -> list[Example]:
    examples = [scan.example for scan in scans if scan.example]
    normal = sum(example.target == 0 for example in examples)
    if not 0 < normal < len(examples):
        raise ConfigError(
            f"There are {normal} {NORMAL} and {len(examples) - normal} abnormal scans to {purpose}; both kinds are "
            "needed. Add patients, or lower the recipe's folds."
        )
    return examples
