"""Labelled scans put through the screening pipeline, for `evaluate` and `calibrate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from rich.progress import Progress

from octdaemon.domain.results import EyeResult
from octdaemon.domain.scan import ScoredFile
from octdaemon.imaging.arrays import Floats
from octdaemon.imaging.features import segment_areas
from octdaemon.imaging.frame import stretch_to_bytes
from octdaemon.inference.manifest import NORMAL
from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.modelling.identity import KnownScan, identified, linked_groups, require_unseen
from octdaemon.modelling.labels import LabelledScan, class_of
from octdaemon.screening.files import Frame
from octdaemon.screening.pipeline import Screener, conclude
from octdaemon.screening.preparation import get_oriented_grey


@dataclass(frozen=True, kw_only=True)
class Case:
    known: KnownScan
    group: str  # the patient, as far as known
    truth: str  # the bundle's class for its label, or the label itself if the bundle has none
    areas: Floats | None  # the checkup paper's five
    files: tuple[ScoredFile, ...]
    eye: EyeResult

    @property
    def scored(self) -> ScoredFile:
        """The file with the deciding B-scan of an analysed eye."""
        return next(file for file in self.files if file.source == self.eye.driving_frames[0].source)

    @property
    def abnormal(self) -> bool:
        return self.truth != NORMAL

    def probability_at(self, point: OperatingPoint) -> float | None:
        """What screening would give with that calibration, which applies to each B-scan before the eye's vote."""
        return _labelled_eye(self.known.scan, [_calibrated(file, point) for file in self.files]).probability


def screened_cases(scans: Sequence[LabelledScan], screener: Screener, progress: Progress) -> list[Case]:
    """Refuses patients and images that the bundle has seen, before any time is spent on scoring."""
    manifest = screener.bundle.manifest
    known_scans, areas = [], []
    for scan in progress.track(scans, description="Reading scans"):
        known, frame = identified(scan, screener.reader)
        known_scans.append(known)
        areas.append(_areas(frame) if isinstance(frame, Frame) else None)
    require_unseen(manifest.training_data, known_scans)

    paths = [scan.files for scan in scans]
    scoring = screener.score(path for own in paths for path in own)
    grouped = progress.track((tuple(islice(scoring, len(own))) for own in paths), len(scans), description="Screening")
    cases = []
    for files, known, group, area in zip(grouped, known_scans, linked_groups(known_scans), areas, strict=True):
        truth = class_of(known.scan.label, manifest.labels) or known.scan.label
        eye = _labelled_eye(known.scan, files)
        cases.append(Case(known=known, group=group, truth=truth, areas=area, files=files, eye=eye))
    return cases


def _labelled_eye(scan: LabelledScan, files: Sequence[ScoredFile]) -> EyeResult:
    if [len(file.frames) for file in files] == [1] and not files[0].frames[0].peripapillary_refusal:
        # Data sets label single slices of volumes, so a lone B-scan is scored wherever in the macula it lies.
        files = [replace(files[0], frames=(replace(files[0].frames[0], is_foveal=True),))]
    eyes = [eye for eye in conclude(files) if scan.is_of(eye.laterality)]
    scan.require_one_eye(len(eyes))
    return eyes[0]


def _calibrated(file: ScoredFile, point: OperatingPoint) -> ScoredFile:
    frames = (replace(f, probability=point.calibrated(f.score.probability)) if f.score else f for f in file.frames)
    return replace(file, frames=tuple(frames))


def _areas(frame: Frame) -> Floats:
    return segment_areas(stretch_to_bytes(get_oriented_grey(frame)))
