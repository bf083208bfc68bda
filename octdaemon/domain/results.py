"""What screening concludes about frames and eyes, and how eyes roll up into a study."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from octdaemon.domain.reasons import Reason

SCOPE = "Macula only; glaucoma not assessed."
DISCLAIMER = "A reading aid for research and evaluation, not a cleared medical device."


class Outcome(StrEnum):
    NORMAL = "normal"
    ABNORMAL = "abnormal"
    NOT_ANALYSED = "not_analysed"


class Laterality(StrEnum):
    RIGHT = "R"
    LEFT = "L"


@dataclass(frozen=True, kw_only=True)
class FrameScore:
    """The ensemble's view of one B-scan. Only `votes` are calibrated for the device."""

    probability: float
    votes: dict[str, float]  # each member's probability of abnormal
    findings: dict[str, float]  # probability of each abnormal class


@dataclass(frozen=True, kw_only=True)
class DrivingFrame:
    source: str
    sop_instance_uid: str | None
    number: int  # from 1 within its file, as DICOM counts frames
    probability: float


@dataclass(frozen=True, kw_only=True)
class Provenance:
    bundle: str
    bundle_hash: str
    runtime: str
    threshold: float
    device: str
    validated_on_device: bool


@dataclass(frozen=True, kw_only=True)
class EyeResult:
    """One eye of one series, or one plain image file."""

    sources: tuple[str, ...]
    series_uid: str | None
    sop_instance_uids: tuple[str, ...]
    laterality: Laterality | None
    outcome: Outcome
    provenance: Provenance
    probability: float | None = None
    reason: Reason | None = None
    detail: str = ""
    finding: str | None = None
    votes: dict[str, float] = field(default_factory=dict)
    driving_frames: tuple[DrivingFrame, ...] = ()
    frames_screened: int = 0
    frames_skipped: int = 0
    coverage: int = 0  # macular B-scans in the acquisition that decided the outcome, screened or not

    def __post_init__(self) -> None:
        analysed = self.outcome is not Outcome.NOT_ANALYSED
        if analysed != (self.probability is not None) or analysed != (self.reason is None):
            raise ValueError("an eye has either a probability or, when not analysed, a reason")


def probability_text(probability: float) -> str:
    """Three decimals, and more for a small one."""
    if probability < 0.5:
        probability = min(probability, 0.499)  # rounding must not reach the threshold
    decimals = 3 if probability >= 0.01 else 6
    return f"{probability:.{decimals}f}"


def combine_scans(scans: Collection[EyeResult]) -> Outcome:
    """Across one eye's series: a normal scan outweighs an unanalysed one unless that covers more of the macula."""
    outcome = _first_present((scan.outcome for scan in scans), Outcome.ABNORMAL, Outcome.NORMAL)
    if outcome is not Outcome.NORMAL:
        return outcome
    screened = max(scan.coverage or scan.frames_screened for scan in scans if scan.outcome is Outcome.NORMAL)
    return Outcome.NOT_ANALYSED if any(scan.reason and scan.coverage > screened for scan in scans) else outcome


def study_outcome(eyes: Iterable[Outcome]) -> Outcome:
    """Across a study's eyes: the worst one."""
    return _first_present(eyes, Outcome.ABNORMAL, Outcome.NOT_ANALYSED, Outcome.NORMAL)


def _first_present(outcomes: Iterable[Outcome], *precedence: Outcome) -> Outcome:
    present = set(outcomes)
    return next((outcome for outcome in precedence if outcome in present), Outcome.NOT_ANALYSED)
