"""A bundle that release 0.1.0 wrote has no locator."""

import hashlib
import json
import shutil

import pytest

from octdaemon.inference.bundle import LOCATOR_FILES, load_bundle
from octdaemon.modelling.calibration import write_calibrated
from octdaemon.screening.pipeline import Screener, conclude
from tests.support import export_styles, scans


@pytest.fixture
def format_1_directory(tmp_path):
    """The starter's members, in the released layout, which is written out here."""
    starter = load_bundle("starter")
    directory = shutil.copytree(starter.folder, tmp_path / "released", ignore=shutil.ignore_patterns(*LOCATOR_FILES))
    manifest = json.loads((directory / "manifest.json").read_text()) | {"format_version": 1}
    (directory / "manifest.json").write_text(json.dumps(manifest))
    names = ["manifest.json", "probes.safetensors", *(f"graph-{kind}.onnx" for kind in ("fp32", "fp16", "int8"))]
    names += [f"{member}.weights.safetensors" for member in starter.manifest.members]
    lines = (f"{hashlib.sha256((directory / name).read_bytes()).hexdigest()}  {name}\n" for name in names)
    (directory / "SHA256SUMS").write_text("".join(lines))
    return directory


def test_format_1_bundle_screens_behind_the_starters_locator_with_its_hash_unchanged(
    format_1_directory, tmp_path, cache_dir
):
    files_before = sorted(format_1_directory.iterdir())
    checksums = (format_1_directory / "SHA256SUMS").read_text().split()[::2]
    inverted = [export_styles.invert(scans.retina(lesion=lesion), None) for lesion in (None, "fluid")]
    paths = [scans.save(scans.scan([image]), tmp_path / f"{index}.dcm") for index, image in enumerate(inverted)]
    with Screener.open(bundle=format_1_directory, runtime="openvino", cache_dir=cache_dir) as screener:
        eyes = [conclude([scored])[0] for scored in screener.score(paths)]
    assert [eye.outcome for eye in eyes] == ["normal", "abnormal"]
    assert eyes[0].provenance.bundle_hash == hashlib.sha256(bytes.fromhex("".join(checksums))).hexdigest()
    assert sorted(format_1_directory.iterdir()) == files_before


def test_calibrating_a_format_1_bundle_writes_format_2_with_its_own_locator(format_1_directory, tmp_path):
    write_calibrated(load_bundle(format_1_directory), {}, [], tmp_path / "calibrated")
    calibrated = load_bundle(tmp_path / "calibrated")
    assert calibrated.manifest.format_version == 2
    assert {calibrated.get_file_path(name).parent for name in LOCATOR_FILES} == {tmp_path / "calibrated"}
