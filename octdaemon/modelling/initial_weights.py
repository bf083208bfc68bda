"""The weights that a network starts training from. Nothing is ever substituted for what was asked."""

from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from safetensors.torch import load_file

from octdaemon.domain.errors import ConfigError
from octdaemon.inference.bundle import Bundle
from octdaemon.inference.network import Network
from octdaemon.modelling.recipe import RANDOM, Member


def initial_network(member: Member, classes: int, weights_dir: Path | None) -> Network:
    """Weights come by name from the hub or, given a folder, from NAME.safetensors in it."""
    file = weights_dir / f"{member.weights}.safetensors" if weights_dir else None
    try:
        if member.weights == RANDOM:
            return Network(member.architecture, classes)
        if member.backbone == "alexnet":
            return _alexnet(member, classes, file)
        published: Any = timm.get_pretrained_cfg(member.weights, allow_unregistered=False)
        overlay = {"file": str(file)} if file else None
        return Network(
            member.architecture, classes, pretrained=True, pretrained_cfg=published, pretrained_cfg_overlay=overlay
        )
    except Exception as error:  # hubs and their clients fail in many ways
        raise ConfigError(
            f"Cannot build the member {member.name!r} ({member.backbone}) with the weights {member.weights!r} from "
            f"{file or 'the hub'}: {error}\nPut {member.weights}.safetensors in a folder and give it as --weights-dir, "
            "or train --from-scratch."
        ) from error


def _alexnet(member: Member, classes: int, file: Path | None) -> Network:
    published = load_file(file) if file else torchvision.models.get_weight(member.weights).get_state_dict()
    network = Network(member.architecture, classes)
    with torch.no_grad():
        for ours, theirs in ((network.trunk, "features"), (network.head[:-1], "classifier")):
            for name, weights in ours.named_parameters():
                weights.copy_(published[f"{theirs}.{name}"])
    return network


def continued_network(member: Member, classes: list[str], bundle: Bundle) -> Network:
    """The bundle's member of the same name. Its last layer starts afresh if the classes differ."""
    # Pooling has no weights, so it may differ.
    known = [network.model_copy(update={"pooling": member.pooling}) for network in bundle.manifest.networks]
    if member.architecture not in known:
        raise ConfigError(f"The bundle {bundle.name} has no network like {member.name!r}. Use the recipe that made it.")
    network = Network(member.architecture, len(classes))
    weights = {name: torch.from_numpy(array) for name, array in bundle.weights(member.name).items()}
    if classes != bundle.manifest.classes:
        weights |= network.head[-1].state_dict(prefix=f"head.{len(network.head) - 1}.")
    network.load_state_dict(weights)
    return network
