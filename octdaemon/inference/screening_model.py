"""Resized bytes in, the vote out: the whole model as one PyTorch module.

It is the reference. Its two stages are exported as two graphs, because the front end must stay in fp32 whatever the
precision of the networks, and because a format 1 bundle already holds the second.
"""

import torch
from torch import Tensor, nn

from octdaemon.inference.bundle import Bundle
from octdaemon.inference.ensemble import Ensemble
from octdaemon.inference.front_end import FrontEnd
from octdaemon.inference.view import ViewGrid, build_view_grid


class ScreeningModel(nn.Module):
    def __init__(self, bundle: Bundle, network_precision: torch.dtype) -> None:
        super().__init__()
        self.front_end = FrontEnd(bundle.load_locator_weights())
        self.ensemble = Ensemble.of(bundle).with_networks_in(network_precision)
        for name, array in build_view_grid(bundle.manifest.preprocessing)._asdict().items():
            self.register_buffer(f"grid_{name}", torch.from_numpy(array))

    def forward(self, frames: Tensor, areas: Tensor | None) -> tuple[Tensor, ...]:
        """The fields of `Located`, then those of `Outputs`."""
        located = self.front_end(frames, *(getattr(self, f"grid_{name}") for name in ViewGrid._fields))
        return *located, *self.ensemble(located[0], located[1] if areas is None else areas)
