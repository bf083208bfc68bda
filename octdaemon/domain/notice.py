"""What a RIS or a health record is told of a study, whatever the format."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum

from octdaemon.domain.orders import Order
from octdaemon.domain.results import DISCLAIMER, SCOPE, Laterality, Outcome, Provenance


class Script(StrEnum):
    """The groups of a DICOM name, in their order, under the letters of HL7 table 4000."""

    ALPHABETIC = "A"
    IDEOGRAPHIC = "I"
    PHONETIC = "P"


@dataclass(frozen=True)
class Name:
    script: Script
    family: str = ""
    given: str = ""
    middle: str = ""
    prefix: str = ""
    suffix: str = ""


@dataclass(frozen=True, kw_only=True)
class Particulars:
    """What the images say of the patient and the study, beyond the database's keys. Unknown text is empty."""

    names: tuple[Name, ...] = ()
    issuer: str = ""  # of the patient ID
    birth_date: str = ""  # YYYYMMDD
    sex: str = ""
    study_time: str = ""  # HHMMSS or the start of it


@dataclass(frozen=True, kw_only=True)
class EyeFlag:
    side: Laterality | None
    outcome: Outcome
    probability: float | None


@dataclass(frozen=True, kw_only=True)
class Notice:
    study_uid: str
    patient_id: str
    accession_number: str  # the study's own, or else its order's
    day: str  # YYYYMMDD or empty
    particulars: Particulars
    order: Order | None
    flag: Outcome
    eyes: tuple[EyeFlag, ...]
    notes: tuple[str, ...]
    made_by: tuple[Provenance, ...]
    # Outside the repr, so that the stored digest of a notice without it stays valid.
    has_unscanned_eye: bool = field(default=False, repr=False)

    @property
    def basis(self) -> str:
        return hashlib.sha256((repr(self) + "unscanned eye" * self.has_unscanned_eye).encode()).hexdigest()

    @property
    def is_whole(self) -> bool:
        """Whether an eye with no result is known not to have been scanned."""
        if self.has_unscanned_eye:
            return True
        return self.flag is not Outcome.ABNORMAL and not self.notes and all(eye.side for eye in self.eyes)

    @property
    def remarks(self) -> list[str]:
        """What a reader must know beside the outcomes."""
        return [*self.notes, *map(describe_provenance, self.made_by), f"Unverified. {SCOPE} {DISCLAIMER}"]


def describe_provenance(made_by: Provenance) -> str:
    validated = "validated" if made_by.validated_on_device else "not validated"
    return (
        f"Bundle {made_by.bundle} ({made_by.bundle_hash[:12]}) on {made_by.runtime}, "
        f"threshold {made_by.threshold:.3g}, {validated} on this device ({made_by.device})."
    )
