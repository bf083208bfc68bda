"""An INT8 graph of the ensemble, calibrated on real scans, and how far its scores stray from the exact ones."""

import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.inference.bundle import Arrays, Precision
from octdaemon.inference.graph import with_weights
from octdaemon.inference.manifest import Manifest

# Before NNCF, so that the telemetry that they share is kept from loading.
from octdaemon.inference.openvino_runtime import CompiledGraph, compile_graph
from octdaemon.inference.operating_point import log_odds
from octdaemon.inference.runtime import INPUTS, Images, Outputs, Values, abnormal, joined

Sample = tuple[Images, Values]

# In log odds. A network that INT8 moves by more on average stays in fp32.
_MOST_USUAL_ERROR = 0.25
# The margin is wider than the worst error seen, as a site's scans will hold worse ones.
_MARGIN_OVER_WORST = 1.5
_LEAST_MARGIN = 0.5
# Beyond this so many scans are scored twice that INT8 saves nothing.
_MOST_MARGIN = 2.5


def samples_wanted(preprocessing: Preprocessing) -> int:
    """Fewer of large scans, which each hold more pixels to calibrate on and take longer."""
    return int(np.clip(16e6 // (preprocessing.rows * preprocessing.columns), 48, 320))


def quantised(
    graph: onnx.ModelProto, manifest: Manifest, weights: Mapping[str, Arrays], samples: Sequence[Sample]
) -> tuple[onnx.ModelProto, float] | None:
    """The weightless INT8 graph and its margin, or None if INT8 does not pay. `samples` are in random order."""
    exact = with_weights(graph, manifest, weights)
    third = max(len(samples) // 3, 1)
    truth = _log_odds(exact, "fp32", samples[third:])
    sizes = {network.name: sum(array.size for array in weights[network.name].values()) for network in manifest.networks}

    rounded = list(sizes)
    # With most weights left in fp32, the graph would be slower than all of them in bf16.
    while 2 * sum(sizes[name] for name in rounded) > sum(sizes.values()):
        rough = _calibrated(exact, rounded, samples[:third])
        errors = np.abs(_log_odds(rough, "int8", samples[third:]) - truth)
        usual = dict(zip(manifest.members, errors[:, 1:].mean(axis=0), strict=True))
        if (sound := [name for name in rounded if usual[name] <= _MOST_USUAL_ERROR]) == rounded:
            margin = round(max(_MARGIN_OVER_WORST * float(errors[:, 0].max()), _LEAST_MARGIN), 2)
            return (_without_weights(rough, graph), margin) if margin <= _MOST_MARGIN else None
        rounded = sound
    return None


def _calibrated(model: onnx.ModelProto, networks: Sequence[str], samples: Sequence[Sample]) -> onnx.ModelProto:
    # NNCF measures ranges with ONNX Runtime, which otherwise reports usage to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import nncf
    from nncf.onnx.quantization.backend_parameters import BackendParameters

    nncf.set_log_level(logging.ERROR)
    batches = [dict(zip(INPUTS, (image[None], features[None]), strict=True)) for image, features in samples]
    # Neither option may touch the weights, which all of a bundle's graphs share.
    options = nncf.AdvancedQuantizationParameters(
        disable_bias_correction=True, backend_params={BackendParameters.COMPRESS_WEIGHTS: False}
    )
    calibrated: onnx.ModelProto = nncf.quantize(
        model,
        nncf.Dataset(batches),
        subset_size=len(batches),
        ignored_scope=nncf.IgnoredScope(names=_left_exact(model.graph, networks), validate=False),
        advanced_parameters=options,
    )
    return calibrated


def _left_exact(graph: onnx.GraphProto, networks: Sequence[str]) -> list[str]:
    """The nodes that lead to no convolution of `networks`: other members, the heads, the heat maps and the vote."""
    kernels = tuple(f"members.{name}." for name in networks)
    convolved: set[str] = set()
    others = []
    for node in reversed(graph.node):
        if (node.op_type == "Conv" and node.input[1].startswith(kernels)) or convolved.intersection(node.output):
            convolved.update(node.input)
        else:
            others.append(node.name)
    return others


def _log_odds(model: onnx.ModelProto, precision: Precision, samples: Sequence[Sample]) -> Values:
    """For each scan, the vote's and then each member's."""
    run = CompiledGraph(compile_graph(model.SerializeToString(), precision), Outputs)
    with ThreadPoolExecutor(4) as pool:
        outputs = joined(list(pool.map(run, *zip(*samples, strict=True))))
    return np.asarray(np.vectorize(log_odds)(np.column_stack([abnormal(outputs.vote), abnormal(outputs.members)])))


def _without_weights(model: onnx.ModelProto, weightless: onnx.ModelProto) -> onnx.ModelProto:
    named = weightless.graph.input[len(INPUTS) :]
    names = {weights.name for weights in named}
    scales = [tensor for tensor in model.graph.initializer if tensor.name not in names]
    del model.graph.initializer[:], model.graph.value_info[:]
    model.graph.initializer.extend(scales)
    model.graph.input.extend(named)
    return model
