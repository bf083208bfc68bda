"""A bundle on disk: a manifest, each member's weights, graphs that name those weights, and probes."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from safetensors.numpy import load_file

from octdaemon.domain.errors import BundleError
from octdaemon.domain.shipped import ENGINES_DIR
from octdaemon.inference.manifest import FORMAT_VERSION, Manifest
from octdaemon.inference.operating_point import ASSUMED_SUFFIX, OperatingPoint, is_identified

Precision = Literal["fp32", "fp16", "bf16", "int8"]
Arrays = dict[str, NDArray[Any]]

MANIFEST_FILE = "manifest.json"
CHECKSUMS_FILE = "SHA256SUMS"
PROBES_FILE = "probes.safetensors"
LOCATOR_WEIGHTS_FILE = "locator.safetensors"
LOCATOR_GRAPH_FILE = "graph-locator.onnx"
LOCATOR_PROBES_FILE = "probes-locator.safetensors"
LOCATOR_FILES = (LOCATOR_WEIGHTS_FILE, LOCATOR_GRAPH_FILE, LOCATOR_PROBES_FILE)
STARTER = "starter"
GRAPH_FILES: dict[Precision, str] = {
    "fp32": "graph-fp32.onnx",
    "bf16": "graph-fp32.onnx",  # the runtime does the rounding
    "fp16": "graph-fp16.onnx",
    "int8": "graph-int8.onnx",
}


def weights_file(member: str) -> str:
    return f"{member}.weights.safetensors"


def expand_probe_frames(frames: NDArray[Any]) -> NDArray[Any]:
    """The locator's probe is stored at half size."""
    return frames.repeat(2, axis=1).repeat(2, axis=2)


def bundle_files(manifest: Manifest) -> list[str]:
    graphs = [GRAPH_FILES["fp32"], GRAPH_FILES["fp16"]] + [GRAPH_FILES["int8"]] * (manifest.int8_margin is not None)
    locator = LOCATOR_FILES if manifest.format_version > 1 else ()
    return [MANIFEST_FILE, PROBES_FILE, *graphs, *map(weights_file, manifest.members), *locator]


@dataclass(frozen=True, kw_only=True)
class Bundle:
    folder: Path
    manifest: Manifest
    content_hash: str
    # A format 1 bundle is given the starter's locator when it is opened. Its files and its hash do not change.
    locator_source: "Bundle | None" = None

    @property
    def name(self) -> str:
        return self.manifest.name

    def operating_point(self, device: str) -> OperatingPoint:
        """Centred on its threshold. An assumed device with no calibration of its own uses the named device's."""
        devices = self.manifest.devices
        point = devices.get(device) or devices.get(device.removesuffix(ASSUMED_SUFFIX), self.manifest.default)
        return (point if is_identified(device) else point.remove_validation()).centre_threshold()

    def weights(self, member: str) -> Arrays:
        return load_file(self.folder / weights_file(member))

    def probes(self) -> Arrays:
        return load_file(self.folder / PROBES_FILE)

    @property
    def locator_bundle(self) -> "Bundle":
        return self.locator_source or self

    def get_file_path(self, name: str) -> Path:
        return (self.locator_bundle if name in LOCATOR_FILES else self).folder / name

    def load_locator_weights(self) -> Arrays:
        return load_file(self.get_file_path(LOCATOR_WEIGHTS_FILE))

    def load_locator_probes(self) -> Arrays:
        probes = load_file(self.get_file_path(LOCATOR_PROBES_FILE))
        return probes | {"frames": expand_probe_frames(probes["frames"])}


def load_bundle(name_or_dir: str | Path) -> Bundle:
    shipped = {path.parent.name: path.parent for path in ENGINES_DIR.glob(f"*/{MANIFEST_FILE}")}
    folder = shipped.get(str(name_or_dir), Path(name_or_dir))
    if not (folder / MANIFEST_FILE).is_file():
        raise BundleError(
            f"There is no trained bundle at {name_or_dir}. Give a folder made by `octdaemon train`, "
            f"or a bundle that ships: {', '.join(sorted(shipped)) or 'none is installed'}."
        )
    try:
        manifest = _read_manifest(folder / MANIFEST_FILE)
        found = _checksums(folder, manifest)
        stated = (folder / CHECKSUMS_FILE).read_text(encoding="utf-8").split()
        # The probes would pass a few changed weights, or a changed threshold.
        if changed := [name for name, checksum in found.items() if checksum not in stated]:
            raise ValueError(f"{changed[0]} does not match {CHECKSUMS_FILE}.")
    except (OSError, ValueError) as error:
        raise BundleError(f"The bundle at {folder} is damaged: {error}\nCopy it again.") from error
    content_hash = hashlib.sha256(bytes.fromhex("".join(found.values()))).hexdigest()
    locator_source = load_bundle(STARTER) if manifest.format_version == 1 else None
    return Bundle(folder=folder, manifest=manifest, content_hash=content_hash, locator_source=locator_source)


def _checksums(folder: Path, manifest: Manifest) -> dict[str, str]:
    checksums = {}
    for name in bundle_files(manifest):
        with (folder / name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _read_manifest(path: Path) -> Manifest:
    fields = json.loads(path.read_bytes())
    if isinstance(fields, dict) and (version := fields.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise BundleError(
            f"The bundle at {path.parent} has format {version}, and this octdaemon reads formats 1 to "
            f"{FORMAT_VERSION}. Upgrade octdaemon."
        )
    return Manifest.model_validate(fields)


def seal(folder: Path, manifest: Manifest) -> None:
    """Write the manifest and the checksums, which make a bundle of the other files."""
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    lines = (f"{checksum}  {name}\n" for name, checksum in _checksums(folder, manifest).items())
    (folder / CHECKSUMS_FILE).write_text("".join(lines), encoding="utf-8")
