"""One convolutional member, in PyTorch: class scores and a heat map from a single forward pass."""

from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from octdaemon.inference.manifest import Architecture

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_SPREAD = (0.229, 0.224, 0.225)
_ALEXNET_GRID = 6


class Network(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, architecture: Architecture, classes: int, **pretrained: Any) -> None:
        """`pretrained` goes to the library that builds the backbone; without it the weights are random."""
        super().__init__()
        self.trunk: Any
        self.has_attention = architecture.pooling == "attention"
        if architecture.backbone == "alexnet":
            alexnet = torchvision.models.alexnet(**pretrained)
            self.trunk, self.grid = alexnet.features, _ALEXNET_GRID
            self.head = nn.Sequential(*alexnet.classifier[:-1], nn.Linear(4096, classes))
        else:
            self.trunk = timm.create_model(
                architecture.backbone, in_chans=architecture.channels, num_classes=0, **pretrained
            )
            if architecture.last_stage is not None:
                self.trunk.prune_intermediate_layers([architecture.last_stage])
            self.grid = 1
            with torch.no_grad():
                width = self.trunk.eval().forward_features(torch.zeros(1, architecture.channels, 64, 64)).shape[1]
            self.head = nn.Sequential(nn.Linear(width, classes))
        for name, colours in (("mean", _IMAGENET_MEAN), ("spread", _IMAGENET_SPREAD)):
            values = torch.tensor(colours).view(architecture.channels, -1).mean(dim=1) * 255
            self.register_buffer(name, values.view(-1, 1, 1))

    def feature_maps(self, images: Tensor) -> Tensor:
        """From (scans, 1 or 3, rows, columns) with values from 0 to 255."""
        scaled = (images.to(self.mean.dtype) - self.mean) / self.spread
        maps: Tensor = getattr(self.trunk, "forward_features", self.trunk)(scaled)
        return maps

    def logits(self, maps: Tensor) -> Tensor:
        logits: Tensor = pool_cells(self.classify_cells(maps)) if self.has_attention else self.head(self._pooled(maps))
        return logits

    def classify_cells(self, maps: Tensor) -> Tensor:
        """Logits of each cell, as (scans, classes, rows, columns)."""
        logits: Tensor = self.head(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).float()
        return logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities, and the signed Grad-CAM of the log odds of abnormal.

        The head's gradient is worked out by hand, as compiled engines have no autograd. Under global pooling
        and a linear head this is the class activation map. Under attention it is each cell's positive log odds.
        """
        maps = self.feature_maps(images)
        if self.has_attention:
            cells = self.classify_cells(maps)
            return pool_cells(cells).softmax(dim=1), nn.functional.softplus(abnormal_log_odds(cells))
        outputs = [self._pooled(maps)]
        for layer in self.head:
            outputs.append(layer(outputs[-1]))
        logits = outputs[-1].float()
        gradient = torch.cat([-torch.ones_like(logits[:, :1]), logits[:, 1:].softmax(dim=1)], dim=1).to(maps.dtype)
        for layer, output in zip(reversed(self.head), reversed(outputs), strict=False):
            if isinstance(layer, nn.Linear):
                gradient = gradient @ layer.weight
            elif isinstance(layer, nn.ReLU):
                gradient = gradient * (output > 0).to(gradient.dtype)
        channel_weights = gradient.unflatten(1, (maps.shape[1], -1)).sum(dim=2)
        return logits.softmax(dim=1), (channel_weights[:, :, None, None] * maps).sum(dim=1).float()

    def _pooled(self, maps: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(maps, self.grid).flatten(1)


def abnormal_log_odds(logits: Tensor) -> Tensor:
    return logits[:, 1:].logsumexp(dim=1) - logits[:, 0]


def pool_cells(cell_logits: Tensor) -> Tensor:
    cell_logits = cell_logits.flatten(2)
    return (cell_logits * abnormal_log_odds(cell_logits).softmax(dim=1)[:, None]).sum(dim=2)
