"""Networks, forest and soft vote as one PyTorch module."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from octdaemon.inference.bundle import Bundle
from octdaemon.inference.manifest import FOREST, Manifest
from octdaemon.inference.network import Network

_HEAT_STRIDE = 16


class Forest(nn.Module):
    """All trees descend together, one level a step. A leaf is its own child, so it waits for the deeper ones."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    left: Tensor
    right: Tensor
    shares: Tensor

    def __init__(self, arrays: Mapping[str, Tensor], depth: int) -> None:
        super().__init__()
        self.depth = depth
        for name, array in arrays.items():
            self.register_buffer(name, array.float() if array.is_floating_point() else array.long())

    def forward(self, features: Tensor) -> Tensor:
        nodes = self.roots.expand(features.shape[0], -1)
        for _ in range(self.depth):
            goes_left = features.gather(1, self.feature[nodes]) <= self.threshold[nodes]
            nodes = torch.where(goes_left, self.left[nodes], self.right[nodes])
        return self.shares[nodes].mean(dim=1)


class Ensemble(nn.Module):
    vote_weights: Tensor

    def __init__(self, manifest: Manifest, weights: Mapping[str, Mapping[str, Tensor]]) -> None:
        super().__init__()
        self.members = nn.ModuleDict()
        for architecture in manifest.networks:
            self.members[architecture.name] = Network(architecture, len(manifest.classes))
            self.members[architecture.name].load_state_dict(weights[architecture.name])
        if manifest.forest_depth is not None:
            self.members[FOREST] = Forest(weights[FOREST], manifest.forest_depth)
        self.register_buffer("vote_weights", torch.tensor([manifest.vote_weights[name] for name in self.members]))
        self.heat_size = (manifest.preprocessing.rows // _HEAT_STRIDE, manifest.preprocessing.columns // _HEAT_STRIDE)
        self.eval().requires_grad_(False)

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        weights = {
            name: {key: torch.from_numpy(array) for key, array in bundle.weights(name).items()}
            for name in bundle.manifest.members
        }
        return cls(bundle.manifest, weights)

    def with_networks_in(self, precision: torch.dtype) -> Self:
        """The forest and the vote stay in single precision, as a rounded threshold changes a tree's answer."""
        for name, member in self.members.items():
            if name != FOREST:
                member.to(precision)
        return self

    def forward(self, images: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vote (scans, classes), its members (scans, members, classes) and heat (scans, networks, h, w)."""
        images = images.float()[:, None]
        opinions, heat = [], []
        for name, member in self.members.items():
            if name == FOREST:
                opinions.append(member(features))
            else:
                probabilities, heat_map = member(images)
                opinions.append(probabilities)
                heat.append(nn.functional.interpolate(heat_map[:, None], self.heat_size, mode="bilinear"))
        members = torch.stack(opinions, dim=1)
        return (members * self.vote_weights[:, None]).sum(dim=1), members, torch.cat(heat, dim=1)
