"""What is known about one file: from its header on arrival, and from its pixels once it is scored."""

from dataclasses import dataclass
from enum import StrEnum

from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import FrameScore, Laterality, Provenance


class Kind(StrEnum):
    IMAGE = "image"  # gets an outcome, if only "not analysed"
    COMPANION = "companion"  # a localizer, PDF or raw object: kept, and needs no report
    OWN_OUTPUT = "own_output"  # our report or key image, routed back


class Pattern(StrEnum):
    LINE = "line"
    CROSS = "cross"
    RADIAL = "radial"
    RASTER = "raster"  # parallel B-scans, from five lines to a cube
    UNKNOWN = "unknown"


class Receipt(StrEnum):
    """The evidence that an instance's transfer was not cut short."""

    UNCONFIRMED = "unconfirmed"  # its session is open, was aborted, or had an instance rejected
    RELEASED = "released"  # its session ended cleanly
    LISTED = "listed"  # its series was enumerated, by a PACS query or on the command line


@dataclass(frozen=True, kw_only=True)
class Header:
    """What intake needs of a DICOM object. Text that is absent is empty; other absent values are None."""

    study_uid: str
    series_uid: str
    sop_instance_uid: str
    sop_class_uid: str
    transfer_syntax_uid: str
    kind: Kind
    patient_id: str = ""
    accession_number: str = ""
    study_date: str = ""  # YYYYMMDD
    laterality: Laterality | None = None  # None also when its frames are of both eyes
    instance_number: int | None = None
    frame_count: int = 1
    acquisition_number: int | None = None
    images_in_acquisition: int | None = None
    instances_in_series: int | None = None
    concatenation_uid: str = ""
    concatenation_number: int | None = None
    concatenation_total: int | None = None
    stack_positions: tuple[int, ...] = ()
    pattern: Pattern = Pattern.UNKNOWN  # as coded; a description is too weak to show that images are missing
    attributes_digest: str = ""  # changes when a name, birth date, sex, side or the like is corrected


@dataclass(frozen=True, kw_only=True)
class Refusal:
    reason: Reason
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a B-scan lies, as far as the header says."""

    laterality: Laterality | None = None
    line: tuple[float, float, float, float] | None = None  # row and column of each end, on the localizer
    position: tuple[float, float, float] | None = None  # patient coordinates
    stack_position: int | None = None


@dataclass(frozen=True, kw_only=True)
class ScoredFrame:
    """One B-scan: scored, or skipped with a refusal."""

    number: int  # from 1 within its file
    place: Place
    probability: float | None = None  # of abnormal, calibrated for the device
    score: FrameScore | None = None
    is_foveal: bool | None = None  # passes through or close by the fovea; None if refused, or scored with no locator
    # Set if it looks like the optic disc or a circle around it. It applies only if the eye has no foveal frame.
    peripapillary_refusal: Refusal | None = None
    refusal: Refusal | None = None


@dataclass(frozen=True, kw_only=True)
class ScoredFile:
    """All that concluding needs of one file. It names no patient, and round-trips as JSON."""

    source: str
    provenance: Provenance
    kind: Kind = Kind.IMAGE
    series_uid: str | None = None
    sop_instance_uid: str | None = None
    instance_number: int | None = None
    acquisition_number: int | None = None
    concatenation_number: int | None = None
    sides: tuple[Laterality | None, ...] = (None,)  # of its frames, read or not
    tomogram: bool = False  # its SOP class says that it holds B-scans
    pattern: Pattern = Pattern.UNKNOWN
    shape: tuple[int, int] = (0, 0)  # rows and columns as stored
    frames: tuple[ScoredFrame, ...] = ()
    refusal: Refusal | None = None  # of the file as a whole; `frames` then holds any that came before the fault

    @property
    def refusals(self) -> list[Reason]:
        return [refusal.reason for refusal in (self.refusal, *(frame.refusal for frame in self.frames)) if refusal]
