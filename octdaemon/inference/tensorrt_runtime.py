"""TensorRT: front end and ensemble back to back on an NVIDIA GPU. PyTorch only lends them memory and a stream."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.inference.bundle import Bundle, Precision
from octdaemon.inference.graph import load_front_end_graph, whole_graph
from octdaemon.inference.runtime import INPUTS, Located, Outputs, cached_engine, gpu_batch_size
from octdaemon.inference.tensor_runtime import TensorRuntime

# The data-centre edition if it is installed, else the one for workstation cards. They share this much of the API.
EDITION = "tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx"
trt: Any = importlib.import_module(EDITION)
_LOGGER = trt.Logger(trt.Logger.ERROR)


def build_plan(graph: bytes, batch_size: int) -> bytes:
    """The network is strongly typed: its precision is that of the ONNX graph."""
    builder = trt.Builder(_LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _LOGGER)
    if not parser.parse(graph):
        faults = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise RuntimeUnavailableError(f"TensorRT cannot read the bundle's graph: {faults}")

    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        scan = tuple(tensor.shape)[1:]
        profile.set_shape(tensor.name, (1, *scan), (batch_size, *scan), (batch_size, *scan))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    # TF32 keeps ten bits of what the graph asks for in single precision.
    config.clear_flag(trt.BuilderFlag.TF32)
    if EDITION == "tensorrt_rtx" and torch.cuda.is_available():
        # Its default is a list of recent GeForce generations, which leaves out Turing and the data-centre GPUs.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RuntimeUnavailableError("TensorRT could not build an engine; its own messages above say why")
    return bytes(engine)


class LoadedPlan:
    def __init__(self, plan: bytes, outputs: tuple[str, ...]) -> None:
        """`outputs` names the plan's outputs."""
        self._outputs = outputs
        self._runtime = trt.Runtime(_LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = self._engine and self._engine.create_execution_context()
        if not self._context:
            raise RuntimeUnavailableError(f"{EDITION} {trt.__version__} cannot run its engine on this GPU")

    def enqueue(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """On the current CUDA stream. The caller keeps `inputs` until it has waited for the outputs."""
        for name, tensor in inputs.items():
            self._context.set_input_shape(name, tuple(tensor.shape))
        outputs = {name: self._allocate_output(name) for name in self._outputs}
        for name, tensor in {**inputs, **outputs}.items():
            self._context.set_tensor_address(name, tensor.data_ptr())
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeUnavailableError("TensorRT could not run a batch; its own messages above say why")
        return list(outputs.values())

    def _allocate_output(self, name: str) -> Tensor:
        shape = tuple(self._context.get_tensor_shape(name))
        if self._engine.get_tensor_dtype(name) == trt.uint8:
            return torch.zeros(shape, dtype=torch.uint8, device="cuda")
        # NaN, so that an output that was never written cannot pass for a score.
        return torch.full(shape, torch.nan, device="cuda")


class TensorRtRuntime(TensorRuntime):
    def __init__(self, bundle: Bundle, cache_dir: Path, precision: Precision) -> None:
        super().__init__("cuda", gpu_batch_size(bundle.manifest.preprocessing))

        def load_plan(key: str, load_graph: Callable[[], bytes], outputs: tuple[str, ...]) -> LoadedPlan:
            full_key = (EDITION, bundle.content_hash, trt.__version__, torch.cuda.get_device_name(), key)
            return LoadedPlan(
                cached_engine(cache_dir, full_key, lambda: build_plan(load_graph(), self.batch_size)), outputs
            )

        self._front_end = load_plan(
            bundle.locator_bundle.content_hash, partial(load_front_end_graph, bundle), Located._fields
        )
        self._ensemble = load_plan(precision, partial(whole_graph, bundle, precision), Outputs._fields)

    def run_tensors(self, frames: Tensor, areas: Tensor | None) -> Sequence[Tensor]:
        located = self._front_end.enqueue({"frames": frames})
        return [*located, *self.classify_tensors(located[0], located[1] if areas is None else areas)]

    def classify_tensors(self, images: Tensor, features: Tensor) -> Sequence[Tensor]:
        return self._ensemble.enqueue(dict(zip(INPUTS, (images, features), strict=True)))
