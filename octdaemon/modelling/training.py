"""From labelled scans and a recipe to a bundle."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from octdaemon.domain.errors import ConfigError
from octdaemon.inference.bundle import LOCATOR_WEIGHTS_FILE, STARTER, Bundle, load_bundle
from octdaemon.inference.ensemble import Ensemble
from octdaemon.inference.manifest import FOREST, Manifest, TrainingData
from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.modelling.batches import Example, draw_epoch
from octdaemon.modelling.export import copy_locator, write_bundle, write_locator
from octdaemon.modelling.identity import also_seen, nothing_seen
from octdaemon.modelling.labels import LabelledScan, labels_text
from octdaemon.modelling.locator_training import fit_locator
from octdaemon.modelling.member_training import Run, fit_members, fit_vote, iterate_views, score_validation
from octdaemon.modelling.quantisation import Sample, samples_wanted
from octdaemon.modelling.recipe import Recipe
from octdaemon.modelling.splits import TEST
from octdaemon.modelling.training_set import TrainingScan, examples_of, read_training_set
from octdaemon.modelling.views import ViewSampler
from octdaemon.screening.reader import ScanReader

TEST_LABELS_FILE = "test.csv"


def train(scans: Sequence[LabelledScan], run: Run, out: Path, reader: ScanReader) -> Bundle:
    recipe, frames_dir = run.recipe, run.work_dir / "frames"
    seen = run.start.manifest.training_data if run.start else nothing_seen()
    run.work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    frames_dir.mkdir(mode=0o700, exist_ok=True)
    locator_source = run.start or load_bundle(STARTER)
    sampler = ViewSampler(locator_source.load_locator_weights(), recipe.preprocessing, run.device)
    try:
        read = run.progress.track(scans, description="Reading scans")
        everything = read_training_set(
            read, recipe, folder=frames_dir, seen_before=seen, reader=reader, sampler=sampler
        )
        _require_patients(everything, recipe.validation.folds)
        _write_test_labels(run.work_dir / TEST_LABELS_FILE, [scan for scan in everything if scan.fold == TEST])
        kept = [scan for scan in everything if scan.fold != TEST]
        draft = draft_manifest(recipe, _also_trained_on(seen, kept, recipe), run.start)

        folds = range(recipe.validation.folds if recipe.validation.cross_validate else 1)
        held_out = [examples_of((s for s in kept if s.fold == fold), f"validate fold {fold} on") for fold in folds]
        examples = examples_of(kept, "train on")
        out.mkdir(parents=True, exist_ok=True)
        if recipe.locator:
            locator = sampler.front_end.locator
            fit_locator(locator, examples, recipe.locator, seed=recipe.seed, device=run.device, progress=run.progress)
            write_locator(out, locator.state_dict())
            sampler = ViewSampler(load_file(out / LOCATOR_WEIGHTS_FILE), recipe.preprocessing, run.device)
        else:
            copy_locator(locator_source, out)
        scores = []
        for fold in folds:
            others = examples_of((scan for scan in kept if scan.fold != fold), "train on")
            weights = fit_members(run, sampler, others, f"fold-{fold}")
            scores.append(score_validation(run, sampler, Ensemble(draft, weights), held_out[fold]))
        if recipe.validation.cross_validate:
            weights = fit_members(run, sampler, examples, "all")
        samples = draw_int8_samples(run, sampler, examples)
    finally:
        shutil.rmtree(frames_dir)
    task = run.progress.add_task("Exporting", total=None)
    write_bundle(out, fit_vote(draft, recipe, scores), weights, samples)
    run.progress.update(task, total=1, completed=1)
    return load_bundle(out.absolute())


def _require_patients(scans: Sequence[TrainingScan], folds: int) -> None:
    if (patients := len({scan.known.group for scan in scans})) < folds:
        raise ConfigError(
            f"The {len(scans)} scans are of too few patients, {patients}, for {folds} folds. "
            "If an export gave everyone the same ID, give a labels file with a `patient` column."
        )


def _write_test_labels(path: Path, scans: Sequence[TrainingScan]) -> None:
    path.write_bytes(labels_text(scan.known.scan.as_row() for scan in scans).encode())


def _also_trained_on(seen: TrainingData, scans: Sequence[TrainingScan], recipe: Recipe) -> TrainingData:
    counts = Counter(list(recipe.classes)[scan.example.target] for scan in scans if scan.example)
    return also_seen(seen, [scan.known for scan in scans]).model_copy(update={"scans_per_class": counts})


def draft_manifest(recipe: Recipe, training_data: TrainingData, start: Bundle | None = None) -> Manifest:
    """With an equal vote and a threshold of one half."""
    members = [member.name for member in recipe.voting_members] + [FOREST] * bool(recipe.forest)
    origin = start and f"the bundle {start.name} ({start.content_hash[:12]})"
    return Manifest(
        name=recipe.name,
        classes=list(recipe.classes),
        labels=recipe.classes,
        preprocessing=recipe.preprocessing,
        networks=[member.architecture for member in recipe.voting_members],
        initial_weights={member.name: origin or member.weights for member in recipe.voting_members},
        forest_depth=recipe.forest.depth if recipe.forest else None,
        vote_weights=dict.fromkeys(members, 1 / len(members)),
        default=OperatingPoint(),
        training_data=training_data,
    )


def draw_int8_samples(run: Run, sampler: ViewSampler, examples: Sequence[Example]) -> list[Sample]:
    """As many normal scans as abnormal ones, and as many augmented ones if the vote is fitted on copies."""
    random, copies = np.random.default_rng(run.recipe.seed), min(run.recipe.vote.copies, 1)
    chosen = draw_epoch(examples, "undersample", random)[: samples_wanted(run.recipe.preprocessing) // (1 + copies)]
    samples = [
        sample
        for batch in iterate_views(run, sampler, chosen, copies, "Sampling for INT8")
        for sample in zip(batch.images.to(torch.uint8).cpu().numpy(), batch.features.cpu().numpy(), strict=True)
    ]
    return [samples[index] for index in random.permutation(len(samples))]
