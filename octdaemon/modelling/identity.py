"""Recognising patients and images again without keeping them, so that nothing is tested on what it was trained on."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from octdaemon.domain.errors import ConfigError, UnusableError
from octdaemon.imaging.frame import convert_to_grey, stretch_to_bytes
from octdaemon.inference.manifest import TrainingData
from octdaemon.modelling.labels import LabelledScan, patient_key
from octdaemon.modelling.middle_frame import middle_frame
from octdaemon.screening.files import Frame
from octdaemon.screening.reader import ScanReader

_HASH_DIGITS = 16


@dataclass(frozen=True, kw_only=True)
class KnownScan:
    scan: LabelledScan  # with the patient from its DICOM header if the labels gave none
    image: str  # a digest of its middle frame; empty if it has none

    @property
    def group(self) -> str:
        """Scans of one group are never split up. Without a patient ID, that is just copies of one image."""
        return self.scan.patient or self.image or str(self.scan.path)


def identified(scan: LabelledScan, reader: ScanReader) -> tuple[KnownScan, Frame | UnusableError]:
    """The scan and its middle frame, or why it has none."""
    patient_id, middle = middle_frame(scan, reader)
    scan = replace(scan, patient=scan.patient or patient_key(patient_id))
    if isinstance(middle, UnusableError):
        return KnownScan(scan=scan, image=""), middle
    pixels = np.ascontiguousarray(stretch_to_bytes(convert_to_grey(middle.pixels)))
    return KnownScan(scan=scan, image=hashlib.sha256(pixels.data).hexdigest()), middle


def linked_groups(scans: Sequence[KnownScan]) -> list[str]:
    """Each scan's group, where two patient IDs that share an image are one patient."""
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        while group in parent:
            group = parent[group]
        return group

    owner: dict[str, str] = {}
    for known in scans:
        first, second = sorted((root(known.group), root(owner.setdefault(known.image or known.group, known.group))))
        if first != second:
            parent[second] = first
    return [root(known.group) for known in scans]


def nothing_seen() -> TrainingData:
    return TrainingData(salt=secrets.token_hex(16), patients=[], images=[], scans_per_class={})


def also_seen(seen: TrainingData, scans: Sequence[KnownScan]) -> TrainingData:
    patients = _hashes(seen, (known.scan.patient for known in scans)) | set(seen.patients)
    images = _hashes(seen, (known.image for known in scans)) | set(seen.images)
    return seen.model_copy(update={"patients": sorted(patients), "images": sorted(images)})


def were_seen(seen: TrainingData, scans: Sequence[KnownScan]) -> list[bool]:
    hashes = {*seen.patients, *seen.images}
    return [not hashes.isdisjoint(_hashes(seen, (known.scan.patient, known.image))) for known in scans]


def require_unseen(seen: TrainingData, scans: Sequence[KnownScan]) -> None:
    places = [known.scan.place for known, was in zip(scans, were_seen(seen, scans), strict=True) if was]
    if places:
        raise ConfigError(
            f"The bundle was trained or calibrated on the patient or image of {len(places)} of these {len(scans)} "
            f"scans, first at {places[0]}. Figures from them would flatter it: remove those rows."
        )


def _hashes(seen: TrainingData, values: Iterable[str]) -> set[str]:
    return {hashlib.sha256(f"{seen.salt}{value}".encode()).hexdigest()[:_HASH_DIGITS] for value in values if value}
