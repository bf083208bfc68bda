"""Readers' decisions. They are kept apart from the model's results, and alter no report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import Outcome
from octdaemon.store.database import Row, Transaction
from octdaemon.store.reading import access_log
from octdaemon.store.reading.access_log import Action
from octdaemon.store.reading.case import Case
from octdaemon.store.reading.tables import entries, readings

# Rows are append-only. One with this `version` undoes the latest reading that is still in effect.
_UNDO_VERSION = "undo"


class StaleError(OctdaemonError):
    """The study is not as the reader saw it."""


class Verdict(StrEnum):
    NORMAL = "normal"
    ABNORMAL = "abnormal"
    UNGRADABLE = "ungradable"

    @classmethod
    def confirming(cls, outcome: Outcome) -> Self:
        return cls("ungradable" if outcome is Outcome.NOT_ANALYSED else outcome)

    @property
    def severity(self) -> int:
        return (Verdict.NORMAL, Verdict.UNGRADABLE, Verdict.ABNORMAL).index(self)

    def to_outcome(self) -> Outcome:
        return Outcome.NOT_ANALYSED if self is Verdict.UNGRADABLE else Outcome(self)


class Finding(StrEnum):
    """As the shipped recipes name their classes."""

    AMD = "AMD"
    DME = "DME"
    ERM = "ERM"
    RVO = "RVO"
    RAO = "RAO"
    VID = "VID"


@dataclass(frozen=True, kw_only=True)
class Choice:
    verdict: Verdict
    finding: Finding | None = None

    def to_choice(self) -> "Choice":
        """The fields that are stored: only an abnormal verdict has a finding."""
        return Choice(verdict=self.verdict, finding=self.finding if self.verdict is Verdict.ABNORMAL else None)


@dataclass(frozen=True, kw_only=True)
class EyeVerdict(Choice):
    """A choice, with the state of the eye that it was made on. None means unknown."""

    outcome: Outcome | None = None
    series_id: int | None = None  # of the deciding scan
    eye_version: str | None = None

    @property
    def overrides(self) -> bool:
        return self.outcome is not None and self.verdict is not Verdict.confirming(self.outcome)


@dataclass(frozen=True, kw_only=True)
class Decision(EyeVerdict):
    """With what the model said at the time."""

    outcome: Outcome = field()
    probability: float | None
    bundle_hash: str


@dataclass(frozen=True, kw_only=True)
class Reading:
    id: int
    reader: str
    at: float
    version: str
    decisions: dict[str, Decision]  # by the eye's key
    note: str
    is_undone: bool = False

    @property
    def overrides(self) -> bool:
        return any(decision.overrides for decision in self.decisions.values())


_DECISIONS = TypeAdapter(dict[str, Decision])
_OF_STUDY = readings.select().where(readings.c.study_id == sa.bindparam("study")).order_by(readings.c.id)


def record(
    tx: Transaction, case: Case, reader: str, *, version: str, follows: int, choices: Mapping[str, Choice], note: str
) -> None:
    """The reader saw that `version` of the study, when its latest reading was number `follows`, or 0 for none."""
    if case.summary.outcome is None:
        raise StaleError("This study is being screened, so nothing was saved. Read it when that is done.")
    if version != case.version:
        raise StaleError("This study changed while it was open, so nothing was saved. Look at it again.")
    if (earlier := of_study(tx, case.id)) and earlier[0].id != follows:
        if earlier[0].id < follows:
            raise StaleError("The latest reading of this study has just been undone, so nothing was saved.")
        raise StaleError(f"{earlier[0].reader} has just read this study, so nothing was saved. See their decision.")
    if choices.keys() != (keys := {eye.key for eye in case.eyes}):
        raise OctdaemonError(f"Nothing was saved. Give a verdict for exactly these eyes: {', '.join(sorted(keys))}.")
    decisions = {
        eye.key: Decision(
            **vars(choices[eye.key].to_choice()),
            outcome=eye.outcome,
            series_id=eye.series_ids[0],
            eye_version=eye.version,
            probability=eye.result.probability,
            bundle_hash=eye.result.provenance.bundle_hash,
        )
        for eye in case.eyes
    }
    stored = _DECISIONS.dump_json(decisions).decode()
    tx.insert(readings, study_id=case.id, reader=reader, at=tx.now, version=version, decisions=stored, note=note)
    told = (f"{key} {each.verdict} (model: {each.outcome})" for key, each in decisions.items())
    access_log.note(tx, reader, Action.READ, ", ".join(told), study_id=case.id)


def undo_reading(tx: Transaction, study_id: int, reading_id: int, reader: str) -> None:
    """Undoing the same reading again has no effect."""
    if any(reading.id == reading_id and reading.is_undone for reading in get_history(tx, study_id)):
        return
    if [(reading.id, reading.reader) for reading in of_study(tx, study_id)[:1]] != [(reading_id, reader)]:
        raise StaleError("Nothing was undone: only the study's latest reading can be undone, and only by its reader.")
    tx.insert(readings, study_id=study_id, reader=reader, at=tx.now, version=_UNDO_VERSION, decisions="{}", note="")
    access_log.note(tx, reader, Action.READ, f"undid reading {reading_id}", study_id=study_id)


def get_history(tx: Transaction, study_id: int) -> list[Reading]:
    """All readings of the study, including undone ones, the latest first."""
    in_effect: list[Reading] = []
    undone: list[Reading] = []
    for row in tx.execute(_OF_STUDY, study=study_id):
        if row.version == _UNDO_VERSION:
            undone.append(replace(in_effect.pop(), is_undone=True))
        else:
            in_effect.append(_reading(row))
    return sorted(in_effect + undone, key=lambda reading: reading.id, reverse=True)


def of_study(tx: Transaction, study_id: int) -> list[Reading]:
    """The readings in effect, the latest first."""
    return [reading for reading in get_history(tx, study_id) if not reading.is_undone]


def standing(case: Case, history: list[Reading]) -> Reading | None:
    """The latest reading, unless the study has changed since."""
    return history[0] if history and history[0].version == case.version else None


def studies_read(tx: Transaction, since: float) -> list[tuple[int, bool]]:
    """Each one's number, and whether it is in the sample."""
    read = sa.select(readings.c.study_id).where(readings.c.at >= since)
    query = sa.select(entries.c.study_id, entries.c.is_sampled).where(
        entries.c.study_id.in_(read), entries.c.read_at >= since
    )
    return [(row.study_id, row.is_sampled) for row in tx.execute(query.order_by(entries.c.study_id))]


def _reading(row: Row) -> Reading:
    decisions = _DECISIONS.validate_json(row.decisions)
    return Reading(id=row.id, reader=row.reader, at=row.at, version=row.version, decisions=decisions, note=row.note)
