"""The default runtime beside stock ways to run the same networks on the same views."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import stock
from benchmarks.engine_inputs import prepare_labelled_batch
from benchmarks.figures import Baseline, Figure
from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.engine import RUNTIMES, open_engine
from octdaemon.inference.runtime import abnormal
from tests.support.outside import real_scans

# Each alternative, with how many times faster than it ours should be.
ALTERNATIVES = {
    "cpu": {
        "OpenVINO at its best float precision": (stock.stock_openvino, 2),
        "eager PyTorch": (stock.eager_on_cpu, 8),
    },
    "cuda": {
        "batched fp16 channels-last PyTorch": (stock.eager_on_gpu, 2),
        "torch.compile": (stock.compiled_on_gpu, 1),
        "a TensorRT engine for each network": (stock.stock_tensorrt, 1),
    },
}
_ROUNDS = 3
_SECONDS_A_ROUND = 2


def measure(bundle: str, scratch: Path) -> Iterator[Figure]:
    engine = open_engine(load_bundle(bundle), cache_dir=scratch)
    manifest, rows = engine.bundle.manifest, real_scans("external")
    # Whole batches, and fewer of them where a scan is slow.
    batches = max(6_000_000 // (manifest.preprocessing.rows * manifest.preprocessing.columns * engine.batch_size), 1)
    chosen = np.resize(np.random.default_rng(0).permutation(rows)[:200], batches * engine.batch_size)
    scans, _ = prepare_labelled_batch(chosen, manifest.preprocessing)
    located, _ = engine.run(*scans)
    images = located.images
    ours = partial(engine.classify, images, located.features if scans.areas is None else scans.areas)
    (whole_seconds,) = _best_seconds(partial(engine.run, *scans))
    yield Figure(name="engine with its front end", value=len(images) / whole_seconds, unit="B-scans/s")

    details = {"runtime": engine.runtime, "initial_weights": manifest.initial_weights}
    if engine.runtime == "openvino-int8":
        details["share_redone_in_fp32"] = np.mean([manifest.too_close_for_int8(p) for p in abnormal(ours().vote)])
    for name, (prepare, factor) in ALTERNATIVES[RUNTIMES[engine.runtime].device].items():
        try:
            theirs = partial(prepare(engine.bundle), images)
        except (RuntimeUnavailableError, ModuleNotFoundError) as error:
            print(f"Not compared with {name}: {error}", file=sys.stderr)
            continue
        ours_rate, their_rate = (len(images) / seconds for seconds in _best_seconds(ours, theirs))
        baseline = Baseline(name=name, value=their_rate)
        yield Figure(
            name="engine", value=ours_rate, unit="B-scans/s", baseline=baseline, at_least=factor, details=details
        )


def _best_seconds(*calls: Callable[[], object]) -> list[float]:
    """Taking turns, so that a busy moment falls on all alike. The first round warms up and compiles."""
    return np.min([[_seconds(call) for call in calls] for _ in range(_ROUNDS)], axis=0).tolist()


def _seconds(call: Callable[[], object]) -> float:
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _SECONDS_A_ROUND:
        call()
        count += 1
    return elapsed / count
