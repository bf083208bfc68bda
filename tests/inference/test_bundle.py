import json
import shutil
import subprocess

import pytest

from octdaemon.domain.errors import BundleError
from octdaemon.inference.bundle import MANIFEST_FILE, bundle_files, load_bundle, seal


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(load_bundle("starter").folder, tmp_path / "copy")


def test_the_starter_is_three_networks_and_a_forest_in_32_megabytes():
    starter = load_bundle("starter")
    assert len(starter.manifest.networks) >= 3
    assert "forest" in starter.manifest.members
    assert sum(file.stat().st_size for file in starter.folder.iterdir()) <= 32e6


def test_a_change_to_any_file_is_damage_and_sealed_again_gives_another_hash(copy):
    bundle = load_bundle(copy)
    assert bundle.content_hash == load_bundle("starter").content_hash
    hashes = {bundle.content_hash}
    for name in bundle_files(bundle.manifest):
        with (copy / name).open("ab") as file:
            file.write(b" ")
        with pytest.raises(BundleError, match=f"damaged: {name} does not match"):
            load_bundle(copy)
        renamed = bundle.manifest.model_copy(update={"name": "another"})
        seal(copy, renamed)
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=copy, check=True)
        hashes.add(load_bundle(copy).content_hash)
    assert len(hashes) == 1 + len(bundle_files(bundle.manifest))


def test_a_folder_that_is_no_bundle_is_refused_with_the_choices(tmp_path):
    with pytest.raises(BundleError, match=r"octdaemon train.*starter"):
        load_bundle(tmp_path)


def test_a_missing_file_is_named(copy):
    (copy / "forest.weights.safetensors").unlink()
    with pytest.raises(BundleError, match=r"forest\.weights"):
        load_bundle(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "has format 3.*Upgrade"),
        ({"vote_weights": {"forest": 1}}, "one vote weight for each member"),
        ({"default": {"threshold": 1.5}}, "threshold"),
        ({"networks": [{"name": "../elsewhere", "backbone": "resnet18"}]}, "pattern"),
    ],
)
def test_a_wrong_manifest_is_refused(copy, change, message):
    (copy / MANIFEST_FILE).write_text(json.dumps(json.loads((copy / MANIFEST_FILE).read_text()) | change))
    with pytest.raises(BundleError, match=message):
        load_bundle(copy)
