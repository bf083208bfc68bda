"""Joining a bundle's ONNX graph to its weights. On disk the weights are inputs of the graph, so they are kept once."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from octdaemon.inference.bundle import GRAPH_FILES, LOCATOR_GRAPH_FILE, Arrays, Bundle, Precision
from octdaemon.inference.manifest import Manifest
from octdaemon.inference.runtime import FRONT_END_INPUTS, INPUTS
from octdaemon.inference.view import build_view_grid

if TYPE_CHECKING:  # importing it slows every start, and only building an engine needs it
    import onnx


def _load_graph(path: Path) -> "onnx.ModelProto":
    import onnx

    return onnx.load(path, load_external_data=False)


def whole_graph(bundle: Bundle, precision: Precision) -> bytes:
    graph = _load_graph(bundle.folder / GRAPH_FILES[precision])
    weights = {name: bundle.weights(name) for name in bundle.manifest.members}
    return bytes(with_weights(graph, bundle.manifest, weights).SerializeToString())


def with_weights(graph: "onnx.ModelProto", manifest: Manifest, weights: Mapping[str, Arrays]) -> "onnx.ModelProto":
    arrays = {f"members.{name}.{key}": value for name in manifest.members for key, value in weights[name].items()}
    arrays["vote_weights"] = np.array([manifest.vote_weights[name] for name in manifest.members])
    return _bind_inputs(graph, arrays, len(INPUTS))


def load_front_end_graph(bundle: Bundle) -> bytes:
    graph = _load_graph(bundle.get_file_path(LOCATOR_GRAPH_FILE))
    arrays = {f"locator.{key}": value for key, value in bundle.load_locator_weights().items()}
    arrays |= build_view_grid(bundle.manifest.preprocessing)._asdict()
    return bytes(_bind_inputs(graph, arrays, len(FRONT_END_INPUTS)).SerializeToString())


def _bind_inputs(graph: "onnx.ModelProto", arrays: Arrays, free_input_count: int) -> "onnx.ModelProto":
    import onnx

    model = onnx.ModelProto()
    model.CopyFrom(graph)
    for named in model.graph.input[free_input_count:]:
        element = onnx.helper.tensor_dtype_to_np_dtype(named.type.tensor_type.elem_type)
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[named.name].astype(element), named.name))
    del model.graph.input[free_input_count:]
    return model
