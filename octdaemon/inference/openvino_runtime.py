"""The compiled CPU runtime."""

import io
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.inference.bundle import Bundle, Precision
from octdaemon.inference.graph import load_front_end_graph, whole_graph
from octdaemon.inference.runtime import Images, Located, Outputs, Values, abnormal, cached_engine, joined

# Importing OpenVINO reports usage to its maker unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

_DEVICE = "CPU"
_CORES = len(os.sched_getaffinity(0))


class CompiledGraph[T: (Located, Outputs)]:
    """Runs one scan on one core, which is faster than a batch over all cores. Any thread may call it."""

    def __init__(self, compiled: openvino.CompiledModel, result_type: type[T]) -> None:
        self._compiled = compiled
        self._result_type: type[T] = result_type
        self._own = threading.local()
        # OpenVINO's bindings deadlock if two threads make the process's first call together.
        compiled.create_infer_request().infer(
            [np.zeros(each.shape, each.element_type.to_dtype()) for each in compiled.inputs]
        )

    def __call__(self, *inputs: Images | Values) -> T:
        if not hasattr(self._own, "request"):
            self._own.request = self._compiled.create_infer_request()
        results = self._own.request.infer([array[None] for array in inputs])
        return self._result_type(*(results[name] for name in self._result_type._fields))


class OpenVinoRuntime:
    def __init__(self, bundle: Bundle, cache_dir: Path, precision: Precision) -> None:
        if precision == "int8" and bundle.manifest.int8_margin is None:
            raise RuntimeUnavailableError("this bundle's networks lose too much in INT8")
        self._manifest = bundle.manifest
        self._first = load_ensemble(bundle, cache_dir, precision)
        self._exact = load_ensemble(bundle, cache_dir, "fp32") if precision == "int8" else None
        self._front_end = load_front_end(bundle, cache_dir)
        self._cores = ThreadPoolExecutor(_CORES)
        self.batch_size = 16 * _CORES

    def run(self, frames: Images, areas: Values | None) -> tuple[Located, Outputs]:
        def run_frame(index: int) -> tuple[Located, Outputs]:
            located = self._front_end(frames[index])
            return located, self._classify_view(
                located.images[0], located.features[0] if areas is None else areas[index]
            )

        located, outputs = zip(*self._cores.map(run_frame, range(len(frames))), strict=True)
        return joined(located), joined(outputs)

    def classify(self, images: Images, features: Values) -> Outputs:
        return joined(list(self._cores.map(self._classify_view, images, features)))

    def _classify_view(self, image: Images, features: Values) -> Outputs:
        outputs = self._first(image, features)
        if self._exact and self._manifest.too_close_for_int8(abnormal(outputs.vote).item()):
            return self._exact(image, features)
        return outputs


def compile_graph(graph: bytes, precision: Precision) -> openvino.CompiledModel:
    core = openvino.Core()
    model = core.read_model(graph)
    model.reshape({port.any_name: [1, *list(port.partial_shape)[1:]] for port in model.inputs})
    return core.compile_model(model, _DEVICE, _hints(precision))


def load_ensemble(bundle: Bundle, cache_dir: Path, precision: Precision) -> CompiledGraph[Outputs]:
    key = (f"openvino-{precision}", bundle.content_hash)
    return CompiledGraph(_load_cached(cache_dir, key, precision, lambda: whole_graph(bundle, precision)), Outputs)


def load_front_end(bundle: Bundle, cache_dir: Path) -> CompiledGraph[Located]:
    """Always in fp32: bf16 cannot tell neighbouring rows apart."""
    key = ("openvino-locator", bundle.content_hash, bundle.locator_bundle.content_hash)
    return CompiledGraph(_load_cached(cache_dir, key, "fp32", lambda: load_front_end_graph(bundle)), Located)


def _hints(precision: Precision) -> dict[str, str | bool]:
    return {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": str(_CORES),
        "ENABLE_CPU_PINNING": False,
        # Unasked, OpenVINO lowers the precision on some processors. With INT8 layers, bf16 crashes it on AMD Zen 5.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
    }


def _load_cached(
    cache_dir: Path, key: tuple[str, ...], precision: Precision, load_graph: Callable[[], bytes]
) -> openvino.CompiledModel:
    core = openvino.Core()
    abilities = core.get_property(_DEVICE, "OPTIMIZATION_CAPABILITIES")
    if precision == "bf16" and "BF16" not in abilities:
        raise RuntimeUnavailableError("this processor has no bf16")

    def build() -> bytes:
        blob = io.BytesIO()
        compile_graph(load_graph(), precision).export_model(blob)
        return blob.getvalue()

    hints = _hints(precision)
    processor = (core.get_property(_DEVICE, "FULL_DEVICE_NAME"), *abilities)
    key = (*key, openvino.get_version(), *processor, repr(hints))
    return core.import_model(io.BytesIO(cached_engine(cache_dir, key, build)), _DEVICE, hints)
