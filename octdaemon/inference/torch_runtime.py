"""PyTorch: the reference on a CPU, and the fallbacks on a GPU that TensorRT does not run on."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from octdaemon.inference.bundle import Bundle, Precision
from octdaemon.inference.runtime import Images, Located, Outputs, Values, gpu_batch_size
from octdaemon.inference.screening_model import ScreeningModel
from octdaemon.inference.tensor_runtime import TensorRuntime

PRECISIONS: dict[Precision, torch.dtype] = {"fp32": torch.float32, "fp16": torch.float16}


class TorchRuntime(TensorRuntime):
    def __init__(self, bundle: Bundle, device: str, precision: Precision) -> None:
        super().__init__(device, 8 if device == "cpu" else gpu_batch_size(bundle.manifest.preprocessing))
        torch.backends.cudnn.allow_tf32 = False  # it keeps ten bits of the locator's single precision
        self._model = ScreeningModel(bundle, PRECISIONS[precision])
        self._model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._forward: Callable[..., tuple[Tensor, ...]] = self._model

    def run_tensors(self, frames: Tensor, areas: Tensor | None) -> Sequence[Tensor]:
        return self._forward(frames, areas)

    def classify_tensors(self, images: Tensor, features: Tensor) -> Sequence[Tensor]:
        return tuple(self._model.ensemble(images, features))


class CompiledTorchRuntime(TorchRuntime):
    """The weights folded into fused kernels, which are replayed as one CUDA graph of one batch size."""

    def __init__(self, bundle: Bundle, device: str, precision: Precision, cache_dir: Path) -> None:
        super().__init__(bundle, device, precision)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_dir / "torch")
        options: dict[str, Any] = {"freezing": True, "triton.cudagraphs": True}
        self._forward = torch.compile(self._forward, fullgraph=True, dynamic=False, options=options)
        # PyTorch keeps its CUDA graphs for each thread.
        self._thread = ThreadPoolExecutor(1)

    def run(self, frames: Images, areas: Values | None) -> tuple[Located, Outputs]:
        return self._thread.submit(super().run, frames, areas).result()

    def run_tensors(self, frames: Tensor, areas: Tensor | None) -> Sequence[Tensor]:
        filled = torch.arange(self.batch_size, device=self.device) % len(frames)
        outputs = self._forward(frames[filled], None if areas is None else areas[filled])
        return [output[: len(frames)] for output in outputs]
