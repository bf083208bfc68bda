"""Choosing a runtime for a bundle, proving it on the bundle's probes, and scoring with it."""

import ctypes
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs

from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.domain.results import FrameScore
from octdaemon.inference.bundle import Bundle, Precision
from octdaemon.inference.runtime import Images, Located, Outputs, Runtime, Values, abnormal, joined

logger = logging.getLogger(__name__)

AUTO = "auto"
# The most that any member's probability of any class may differ from the reference on a probe.
PROBE_TOLERANCE: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "bf16": 0.05, "int8": 0.2}
_LOCATOR_TOLERANCE = 0.005  # it runs in fp32 on every runtime


@dataclass(frozen=True)
class _Choice:
    library: Literal["tensorrt", "openvino", "torch", "torch-compiled"]
    device: Literal["cuda", "cpu"]
    precision: Precision


# Fastest first.
RUNTIMES = {
    "tensorrt": _Choice("tensorrt", "cuda", "fp16"),
    "tensorrt-fp32": _Choice("tensorrt", "cuda", "fp32"),
    "torch-compiled": _Choice("torch-compiled", "cuda", "fp16"),
    "torch-cuda": _Choice("torch", "cuda", "fp16"),
    "openvino-int8": _Choice("openvino", "cpu", "int8"),
    "openvino-bf16": _Choice("openvino", "cpu", "bf16"),
    "openvino": _Choice("openvino", "cpu", "fp32"),
    "torch": _Choice("torch", "cpu", "fp32"),
}


class Engine:
    def __init__(self, bundle: Bundle, name: str, runtime: Runtime) -> None:
        self.bundle = bundle
        self.runtime = name
        self.batch_size = runtime.batch_size
        self._runtime = runtime

    def run(self, frames: Images, areas: Values | None = None) -> tuple[Located, Outputs]:
        """From frames as `prepare_frame` gives them. A bundle whose forest reads segment areas needs `areas`."""
        located, outputs = zip(*self._run_batches(self._runtime.run, frames, areas), strict=True)
        return self._require_finite(joined(located)), self._require_finite(joined(outputs))

    def classify(self, images: Images, features: Values) -> Outputs:
        """The ensemble alone, on views that were not made by the front end."""
        return self._require_finite(joined(self._run_batches(self._runtime.classify, images, features)))

    def get_scores(self, outputs: Outputs) -> list[FrameScore]:
        manifest = self.bundle.manifest
        return [
            FrameScore(
                probability=float(abnormal(vote)),
                votes=dict(zip(manifest.members, abnormal(members).tolist(), strict=True)),
                findings=dict(zip(manifest.classes[1:], vote[1:].tolist(), strict=True)),
            )
            for vote, members in zip(outputs.vote, outputs.members, strict=True)
        ]

    def _run_batches[T](self, run: Callable[[Images, Any], T], pixels: Images, values: Values | None) -> list[T]:
        pixels = np.ascontiguousarray(pixels)
        values = None if values is None else np.ascontiguousarray(values, np.float32)
        batches = (slice(first, first + self.batch_size) for first in range(0, len(pixels), self.batch_size))
        try:
            return [run(pixels[batch], None if values is None else values[batch]) for batch in batches]
        except RuntimeError as error:  # such as a GPU out of memory; a runtime knows no patient, so it can be quoted
            raise RuntimeUnavailableError(f"The runtime {self.runtime} failed: {error}") from error

    def _require_finite[T: (Located, Outputs)](self, arrays: T) -> T:
        """NaN is below every threshold, and would read as normal."""
        if not all(np.isfinite(array).all() for array in arrays if array.dtype != np.uint8):
            raise RuntimeUnavailableError(f"The runtime {self.runtime} returned a score that is not a number.")
        return arrays


def open_engine(bundle: Bundle, runtime: str = AUTO, cache_dir: Path | None = None) -> Engine:
    if runtime != AUTO and runtime not in RUNTIMES:
        raise RuntimeUnavailableError(f"There is no runtime {runtime!r}. Choose from: {', '.join([AUTO, *RUNTIMES])}.")
    passed_over: dict[str, list[str]] = {}
    for name in RUNTIMES if runtime == AUTO else [runtime]:
        try:
            engine = Engine(bundle, name, _start(RUNTIMES[name], bundle, cache_dir))
            error = _check_probes(engine, PROBE_TOLERANCE[RUNTIMES[name].precision])
        except Exception as fault:  # each library fails in its own way
            passed_over.setdefault(str(fault).strip(), []).append(name)
            continue
        why = f"the fastest that runs here; {_listed(passed_over)}" if passed_over else f"as chosen by {runtime!r}"
        logger.info("Running the bundle %s on %s, within %.1e of its probes (%s)", bundle.name, name, error, why)
        return engine
    raise RuntimeUnavailableError(f"Cannot run the bundle {bundle.name}. {_listed(passed_over)}.")


def _listed(passed_over: dict[str, list[str]]) -> str:
    return "; ".join(f"{', '.join(names)}: {fault}" for fault, names in passed_over.items())


def _start(choice: _Choice, bundle: Bundle, cache_dir: Path | None) -> Runtime:
    cache_dir = cache_dir or platformdirs.user_cache_path("octdaemon")
    if choice.device == "cuda" and not has_gpu():
        raise RuntimeUnavailableError("no NVIDIA GPU was found")
    try:
        if choice.library == "tensorrt":
            from octdaemon.inference.tensorrt_runtime import TensorRtRuntime

            return TensorRtRuntime(bundle, cache_dir, choice.precision)
        if choice.library == "openvino":
            from octdaemon.inference.openvino_runtime import OpenVinoRuntime

            return OpenVinoRuntime(bundle, cache_dir, choice.precision)
        from octdaemon.inference.torch_runtime import CompiledTorchRuntime, TorchRuntime

        if choice.library == "torch-compiled":
            return CompiledTorchRuntime(bundle, choice.device, choice.precision, cache_dir)
        return TorchRuntime(bundle, choice.device, choice.precision)
    except ModuleNotFoundError as error:
        extra = "gpu" if choice.device == "cuda" else "train"
        raise RuntimeUnavailableError(f"{error.name} is not installed; it comes with the extra `{extra}`") from error


def has_gpu() -> bool:
    """Asks the driver, as importing PyTorch to ask takes seconds and hundreds of megabytes."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _check_probes(engine: Engine, tolerance: float) -> float:
    probes = engine.bundle.probes()
    outputs = engine.classify(probes["images"], probes["features"])
    error = float(max(np.abs(outputs.members - probes["members"]).max(), np.abs(outputs.vote - probes["vote"]).max()))
    if error > tolerance:
        raise RuntimeUnavailableError(f"it is off by {error:.3f} on the bundle's probes, where {tolerance} is allowed")
    _check_locator_probes(engine)
    return error


def _check_locator_probes(engine: Engine) -> None:
    expected = engine.bundle.load_locator_probes()
    frames = expected.pop("frames")
    reads_areas = engine.bundle.manifest.preprocessing.forest_features == "segment_areas"
    located = engine.run(frames, engine.bundle.probes()["features"][: len(frames)] if reads_areas else None)[
        0
    ]._asdict()
    for name, values in expected.items():
        if (error := float(np.abs(located[name] - values).max())) > _LOCATOR_TOLERANCE:
            raise RuntimeUnavailableError(
                f"the locator's {name} are off by {error:.3f} on its probes, where {_LOCATOR_TOLERANCE} is allowed"
            )
