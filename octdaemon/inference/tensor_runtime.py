"""What the runtimes that keep their data in PyTorch tensors share: copying to and from the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from octdaemon.inference.runtime import Images, Located, Outputs, Values


class TensorRuntime(ABC):
    def __init__(self, device: str, batch_size: int) -> None:
        self.device = torch.device(device)
        self.batch_size = batch_size
        self._stream = torch.cuda.Stream() if self.device.type == "cuda" else None

    @abstractmethod
    def run_tensors(self, frames: Tensor, areas: Tensor | None) -> Sequence[Tensor]:
        """The fields of `Located`, then those of `Outputs`."""

    @abstractmethod
    def classify_tensors(self, images: Tensor, features: Tensor) -> Sequence[Tensor]:
        """The fields of `Outputs`."""

    def run(self, frames: Images, areas: Values | None) -> tuple[Located, Outputs]:
        arrays = self.call_on_device(self.run_tensors, frames, areas)
        return Located(*arrays[: len(Located._fields)]), Outputs(*arrays[len(Located._fields) :])

    def classify(self, images: Images, features: Values) -> Outputs:
        return Outputs(*self.call_on_device(self.classify_tensors, images, features))

    def call_on_device(self, function: Callable[..., Sequence[Tensor]], *arrays: NDArray[Any] | None) -> list[Any]:
        with torch.no_grad(), torch.cuda.stream(self._stream):
            inputs = [None if array is None else torch.tensor(array, device=self.device) for array in arrays]
            return [output.cpu().numpy() for output in function(*inputs)]
