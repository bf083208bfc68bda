"""Writes a recipe's bundle with random weights, so that its true architectures can be timed where theirs are missing.

It calls every scan normal. Never screen with it.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
import typer

from octdaemon.inference.bundle import STARTER, load_bundle
from octdaemon.inference.manifest import FOREST
from octdaemon.modelling.export import copy_locator, write_bundle
from octdaemon.modelling.forest import fit_forest, forest_arrays
from octdaemon.modelling.identity import nothing_seen
from octdaemon.modelling.initial_weights import initial_network
from octdaemon.modelling.recipe import adjusted, load_recipe
from octdaemon.modelling.training import draft_manifest
from octdaemon.modelling.views import ViewSampler
from tests.support.outside import real_scans


def main(recipe: str, out: Path) -> None:
    chosen = adjusted(load_recipe(recipe), name="untrained", epochs=None, seed=None, from_scratch=True)
    rows, starter = real_scans("train")[::220], load_bundle(STARTER)
    sampler = ViewSampler(starter.load_locator_weights(), chosen.preprocessing, torch.device("cpu"))
    scans = sampler.sample_frames([cv2.imread(str(row["path"]), cv2.IMREAD_GRAYSCALE) for row in rows])
    torch.manual_seed(chosen.seed)
    weights = {}
    for member in chosen.voting_members:
        network = initial_network(member, len(chosen.classes), None)
        # Statistics from real scans keep the activations in a usual range.
        torch.optim.swa_utils.update_bn([scans.images[:2, None]], network)
        # Scores at the threshold would all be redone in fp32, as few of a trained bundle's are.
        network.head[-1].bias.data[0] += 6
        weights[member.name] = network.state_dict()
    if chosen.forest:
        forest = fit_forest(
            scans.features.numpy(),
            np.array([int(row["label"] != "NORMAL") for row in rows]),
            chosen.forest,
            chosen.seed,
        )
        weights[FOREST] = {
            key: torch.tensor(array) for key, array in forest_arrays(forest, len(chosen.classes)).items()
        }
    samples = list(zip(scans.images.numpy(), scans.features.numpy(), strict=True))
    out.mkdir(parents=True, exist_ok=True)
    copy_locator(starter, out)
    write_bundle(out, draft_manifest(chosen, nothing_seen()), weights, samples)


if __name__ == "__main__":
    typer.run(main)
