"""Writing a trained ensemble as a bundle."""

import logging
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import onnxscript.optimizer
import torch
from safetensors.numpy import load_file, save
from torch import Tensor, nn

from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.imaging.frame import prepare_frame
from octdaemon.imaging.phantom import Lesion, phantom
from octdaemon.inference.bundle import (
    GRAPH_FILES,
    LOCATOR_FILES,
    LOCATOR_GRAPH_FILE,
    LOCATOR_PROBES_FILE,
    LOCATOR_WEIGHTS_FILE,
    PROBES_FILE,
    Bundle,
    expand_probe_frames,
    seal,
    weights_file,
)
from octdaemon.inference.ensemble import Ensemble
from octdaemon.inference.front_end import FrontEnd
from octdaemon.inference.manifest import Manifest
from octdaemon.inference.runtime import INPUTS, Located, Outputs
from octdaemon.inference.torch_runtime import PRECISIONS
from octdaemon.inference.view import build_view_grid
from octdaemon.modelling.quantisation import Sample, quantised
from octdaemon.modelling.views import ViewSampler

_OPSET = 18
_SCANS = torch.export.Dim("scans")


def copy_locator(source: Bundle, output_directory: Path) -> None:
    for name in LOCATOR_FILES:
        shutil.copyfile(source.get_file_path(name), output_directory / name)


def write_locator(output_directory: Path, weights: Mapping[str, Tensor]) -> None:
    stored = {name: _as_stored(tensor) for name, tensor in weights.items()}
    _write_arrays(output_directory / LOCATOR_WEIGHTS_FILE, stored)
    # No dimension is 1, which the exporter would take for a constant.
    grid = build_view_grid(Preprocessing(rows=64, columns=96))
    small_frames = prepare_frame(phantom(0, lesion="drusen"))[None, ::2, ::2]
    frames = expand_probe_frames(small_frames).repeat(2, axis=0)
    inputs = {name: torch.from_numpy(array) for name, array in {"frames": frames, **grid._asdict()}.items()}
    front_end = FrontEnd(stored)
    located = dict(zip(Located._fields, front_end(**inputs), strict=True))
    probes = {name: located[name][:1] for name in ("features", "kinds", "fovea", "box", "boundaries")}
    _write_arrays(output_directory / LOCATOR_PROBES_FILE, probes | {"frames": torch.from_numpy(small_frames)})
    any_size = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    graph = _weightless_graph(front_end, inputs, Located._fields, [{0: _SCANS}, any_size, any_size, {}])
    onnx.save(graph, output_directory / LOCATOR_GRAPH_FILE)


def write_bundle(
    output_directory: Path, manifest: Manifest, weights: Mapping[str, Mapping[str, Tensor]], samples: Sequence[Sample]
) -> None:
    """`output_directory` already holds the locator. `samples` are real scans whose ranges calibrate INT8."""
    stored = {name: {key: _as_stored(value) for key, value in weights[name].items()} for name in manifest.members}
    for name, tensors in stored.items():
        _write_arrays(output_directory / weights_file(name), tensors)

    inputs = _probe_inputs(output_directory, manifest.preprocessing)
    vote, members, _ = Ensemble(manifest, stored)(*inputs)
    _write_arrays(output_directory / PROBES_FILE, dict(zip(INPUTS, inputs, strict=True), vote=vote, members=members))
    graphs = {
        precision: _weightless_graph(
            Ensemble(manifest, stored).with_networks_in(element),
            dict(zip(INPUTS, inputs, strict=True)),
            Outputs._fields,
            [{0: _SCANS}] * len(INPUTS),
        )
        for precision, element in PRECISIONS.items()
    }
    arrays = {name: {key: tensor.numpy() for key, tensor in tensors.items()} for name, tensors in stored.items()}
    if int8 := quantised(graphs["fp32"], manifest, arrays, samples):
        graphs["int8"], manifest = int8[0], manifest.model_copy(update={"int8_margin": int8[1]})
    for precision, graph in graphs.items():
        onnx.save(graph, output_directory / GRAPH_FILES[precision])
    # Last, so that an export that was cut short is not a bundle.
    seal(output_directory, manifest)


def _as_stored(tensor: Tensor) -> Tensor:
    """Kernels and class shares in half precision, indices in the least width. The reference is what is stored."""
    tensor = tensor.cpu().contiguous()
    if not tensor.is_floating_point():
        return torch.from_numpy(np.array(tensor.numpy(), np.min_scalar_type(int(tensor.max()))))
    return tensor.half() if tensor.ndim in (2, 4) else tensor


def _write_arrays(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.write_bytes(save({name: tensor.contiguous().numpy() for name, tensor in tensors.items()}))


def _probe_inputs(output_directory: Path, preprocessing: Preprocessing) -> tuple[Tensor, Tensor]:
    """Phantoms, so that no patient's scan ships; and blends of them, whose middling scores show small errors."""
    lesions: tuple[Lesion | None, ...] = (None, "drusen", "fluid")
    sampler = ViewSampler(load_file(output_directory / LOCATOR_WEIGHTS_FILE), preprocessing, torch.device("cpu"))
    views = sampler.sample_frames([phantom(0, lesion=lesion) for lesion in lesions])
    blends = np.vstack([np.eye(3), [[0.6, 0.4, 0], [0.75, 0, 0.25]]])
    images = np.tensordot(blends, views.images.numpy(), axes=1).round().astype(np.uint8)
    features = (blends @ views.features.numpy()).astype(np.float32)
    return torch.from_numpy(images), torch.from_numpy(features)


def _weightless_graph(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], dynamic_shapes: list[dict[int, Any]]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns of its own internals
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    # Before optimising, which would fold weights into constants that the weights files do not hold.
    for name in module.state_dict():
        if (weights := graph.initializers.pop(name, None)) is not None:
            weights.const_value = None
            if weights.uses():
                graph.inputs.append(weights)
    onnxscript.optimizer.optimize(program.model)
    # The exporter's notes hold stack traces, with the paths of the machine that trained.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    model: onnx.ModelProto = onnx_ir.to_proto(program.model)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        del value.metadata_props[:]
    return model
