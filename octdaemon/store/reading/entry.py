"""A study's line in the worklist."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from pydantic import TypeAdapter

from octdaemon.domain.orders import Urgency
from octdaemon.domain.results import Outcome


class Stage(IntEnum):
    """In the order of the list. A reader has yet to see any study before the last."""

    ABNORMAL = 0
    NOT_ANALYSED = 1
    NORMAL = 2  # sampled, or changed since it was read
    SCREENING = 3
    DONE = 4


class Status(StrEnum):
    UNREAD = "unread"
    CHANGED = "changed"  # since it was read
    CONFIRMED = "confirmed"
    OVERRIDDEN = "overridden"


@dataclass(frozen=True, kw_only=True)
class Patient:
    """As the report on the study's latest image has it."""

    name: str = ""  # in DICOM's form
    birth_date: str = ""
    sex: str = ""
    study_time: str = ""


@dataclass(frozen=True, kw_only=True)
class EyeLine:
    key: str
    outcome: Outcome
    probability: float | None
    finding: str | None
    verdict: str | None  # the reader's, where it overrides the outcome


@dataclass(frozen=True, kw_only=True)
class Shown:
    patient: Patient
    eyes: list[EyeLine]
    notes: list[str]
    accession_number: str  # its own, or else its order's
    priority: Urgency | None  # of its order
    reader: str | None
    is_in_progress: bool = False  # an abnormal study has its flag before that is over
    flag: Outcome | None = None  # the model's; None while the study is being screened
    reader_flag: Outcome | None = None  # the reader's most severe override, if it is more severe than `flag`


SHOWN = TypeAdapter(Shown)
