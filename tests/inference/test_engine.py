import logging
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file

from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.imaging.frame import prepare_frame
from octdaemon.inference.bundle import load_bundle, seal
from octdaemon.inference.engine import PROBE_TOLERANCE, RUNTIMES, has_gpu, open_engine
from octdaemon.inference.graph import load_front_end_graph, whole_graph
from octdaemon.inference.operating_point import OperatingPoint, log_odds
from octdaemon.inference.runtime import abnormal
from tests.support.outside import module, real_scans


@pytest.fixture(scope="module")
def starter():
    return load_bundle("starter")


@pytest.fixture(scope="module")
def real_frames():
    rows = real_scans("external", label="NORMAL")[::6] + real_scans("external", label="AMD")[::3]
    return np.stack([prepare_frame(cv2.imread(str(row["path"]), 0)) for row in rows])


@pytest.fixture(scope="module")
def reference_results(starter, real_frames):
    module("torch")
    return open_engine(starter, "torch").run(real_frames)


@pytest.fixture(scope="module")
def real_inputs(reference_results):
    return reference_results[0].images, reference_results[0].features


@pytest.fixture(scope="module")
def reference(reference_results):
    return reference_results[1]


@pytest.mark.parametrize("name", [name for name in RUNTIMES if name != "torch"])
def test_a_runtime_agrees_with_the_reference_on_real_scans(name, starter, real_frames, reference_results, cache_dir):
    if RUNTIMES[name].device == "cuda" and not has_gpu():
        pytest.skip("there is no NVIDIA GPU")
    if name == "openvino-bf16" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no bf16")
    engine, (expected, reference) = open_engine(starter, name, cache_dir), reference_results
    located, _ = engine.run(real_frames)
    for field, values in located._asdict().items():
        np.testing.assert_allclose(values, getattr(expected, field), atol=1 if field == "images" else 0.01)
    outputs = engine.classify(expected.images, expected.features)
    threshold = starter.manifest.default.threshold
    assert np.sum((abnormal(outputs.vote) >= threshold) != (abnormal(reference.vote) >= threshold)) <= 1
    tolerance = PROBE_TOLERANCE[RUNTIMES[name].precision]
    np.testing.assert_allclose(outputs.vote, reference.vote, atol=tolerance)
    np.testing.assert_allclose(outputs.members, reference.members, atol=5 * tolerance)
    np.testing.assert_allclose(outputs.heat, reference.heat, atol=50 * tolerance, rtol=4 * tolerance)


@pytest.mark.long
def test_the_compiled_torch_runtime_agrees_with_the_reference_on_a_cpu_too(starter, real_frames, reference, tmp_path):
    script = f"""
import pathlib, numpy
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.torch_runtime import CompiledTorchRuntime
folder = pathlib.Path({str(tmp_path)!r})
runtime = CompiledTorchRuntime(load_bundle("starter"), "cpu", "fp32", folder)
numpy.save(folder / "vote.npy", runtime.run(numpy.load(folder / "frames.npy"), None)[1].vote)
"""
    np.save(tmp_path / "frames.npy", real_frames[:5])
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "vote.npy"), reference.vote[:5], atol=PROBE_TOLERANCE["fp16"])


def test_int8_gives_way_to_fp32_near_any_devices_threshold_and_nowhere_else(starter, real_inputs, reference, cache_dir):
    exact = abnormal(reference.vote)
    clear = int(exact.argmin())
    # Calibration moves this device's threshold onto a score that is far from the default one.
    point = OperatingPoint(threshold=0.5, slope=2, intercept=-2 * log_odds(exact[clear]))
    calibrated = replace(starter, manifest=starter.manifest.model_copy(update={"devices": {"ours": point}}))
    usual, there = (
        np.abs(abnormal(open_engine(bundle, "openvino-int8", cache_dir).classify(*real_inputs).vote) - exact)
        for bundle in (starter, calibrated)
    )
    close = [starter.manifest.default.clearance(score) < starter.manifest.int8_margin / 2 for score in exact]
    assert usual[close].max() < 1e-5 < np.median(usual)
    assert there[clear] < 1e-6 < usual[clear]


def test_a_bundle_without_int8_runs_in_float(starter, cache_dir):
    bundle = replace(starter, manifest=starter.manifest.model_copy(update={"int8_margin": None}))
    assert open_engine(bundle, "auto", cache_dir).runtime != "openvino-int8"
    with pytest.raises(RuntimeUnavailableError, match="lose too much in INT8"):
        open_engine(bundle, "openvino-int8", cache_dir)


def test_half_precision_is_within_its_probe_tolerance(starter):
    module("torch")
    from octdaemon.inference.torch_runtime import TorchRuntime

    probes = starter.probes()
    outputs = TorchRuntime(starter, "cpu", "fp16").classify(probes["images"], probes["features"])
    assert 0 < np.abs(outputs.members - probes["members"]).max() < PROBE_TOLERANCE["fp16"]


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_tensorrt_builds_an_engine_that_holds_the_weights(starter, precision):
    module("tensorrt_rtx")
    from octdaemon.inference.tensorrt_runtime import build_plan

    weights = sum(array.size for name in starter.manifest.members for array in starter.weights(name).values())
    assert len(build_plan(whole_graph(starter, precision), 8)) > 0.9 * weights * {"fp16": 2, "fp32": 4}[precision]


def test_tensorrt_builds_the_front_end(starter):
    module("tensorrt_rtx")
    from octdaemon.inference.tensorrt_runtime import build_plan

    weight_count = sum(array.size for array in starter.load_locator_weights().values())
    assert len(build_plan(load_front_end_graph(starter), 8)) > 3.6 * weight_count


def test_engine_with_an_altered_locator_is_not_used(starter, tmp_path):
    directory = shutil.copytree(starter.folder, tmp_path / "altered")
    weights = starter.load_locator_weights()
    save_file(weights | {"pixel_head.0.weight": -weights["pixel_head.0.weight"]}, directory / "locator.safetensors")
    seal(directory, starter.manifest)
    with pytest.raises(RuntimeUnavailableError, match=r"locator's .* are off"):
        open_engine(load_bundle(directory), "openvino", tmp_path)


def test_the_vote_is_the_weighted_mean_of_the_members(starter, real_inputs, cache_dir):
    engine = open_engine(starter, "openvino", cache_dir)
    for score in engine.get_scores(engine.classify(*(array[30:40] for array in real_inputs))):
        weighted = sum(starter.manifest.vote_weights[name] * vote for name, vote in score.votes.items())
        assert score.probability == pytest.approx(weighted, abs=1e-5)
        assert score.probability == pytest.approx(sum(score.findings.values()), abs=1e-5)


def test_auto_logs_its_choice_and_why(starter, cache_dir, caplog):
    with caplog.at_level(logging.INFO, "octdaemon"):
        engine = open_engine(starter, "auto", cache_dir)
    assert f"on {engine.runtime}" in caplog.text
    assert has_gpu() or (engine.runtime == "openvino-int8" and "no NVIDIA GPU" in caplog.text)


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_a_named_runtime_that_cannot_run_is_an_error(starter):
    with pytest.raises(RuntimeUnavailableError, match="tensorrt: no NVIDIA GPU"):
        open_engine(starter, "tensorrt")


def test_an_unknown_runtime_is_refused_with_the_choices(starter):
    with pytest.raises(RuntimeUnavailableError, match=r"auto, tensorrt.*openvino"):
        open_engine(starter, "fastest")


@pytest.mark.parametrize(("factor", "message"), [(1.1, "probes"), (np.nan, "not a number")])
def test_an_engine_that_does_not_reproduce_the_probes_is_not_used(starter, tmp_path, factor, message):
    folder = shutil.copytree(starter.folder, tmp_path / "altered")
    weights = starter.weights("resnet18")
    save_file(weights | {"head.0.weight": weights["head.0.weight"] * factor}, folder / "resnet18.weights.safetensors")
    seal(folder, starter.manifest)
    with pytest.raises(RuntimeUnavailableError, match=message):
        open_engine(load_bundle(folder), "openvino", tmp_path)


def test_an_engine_is_cached_and_rebuilt_when_damaged(starter, tmp_path):
    open_engine(starter, "openvino", tmp_path)
    (cached,) = tmp_path.glob("openvino-fp32-*")
    built = cached.stat().st_mtime_ns
    open_engine(starter, "openvino", tmp_path)
    assert cached.stat().st_mtime_ns == built

    cached.write_bytes(cached.read_bytes()[:-1000])
    probes = starter.probes()
    outputs = open_engine(starter, "openvino", tmp_path).classify(probes["images"], probes["features"])
    np.testing.assert_allclose(abnormal(outputs.vote), abnormal(probes["vote"]), atol=1e-3)


def test_serving_on_a_cpu_loads_neither_torch_nor_telemetry(cache_dir):
    script = f"""
import pathlib, sys
from octdaemon.screening.pipeline import Screener
Screener.open(bundle="starter", runtime="openvino", cache_dir=pathlib.Path({str(cache_dir)!r})).close()
print([name for name in ("openvino", "openvino_telemetry", "torch") if sys.modules.get(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['openvino']"
