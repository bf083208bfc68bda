"""A study as a reader decides on it, worked out from the tables as they stand."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import EyeResult, Laterality, Outcome, combine_scans
from octdaemon.store import instances as instance_store
from octdaemon.store import study_flag
from octdaemon.store.database import Transaction
from octdaemon.store.instances import Instance
from octdaemon.store.study_flag import NO_SCANS, Member, Study
from octdaemon.store.tables import instances, series, studies

_STUDY = studies.select().where(studies.c.id == sa.bindparam("study"))


class NotFoundError(OctdaemonError):
    """There is no such study, image or user."""


@dataclass(frozen=True, kw_only=True)
class Scan:
    series_id: int
    result: EyeResult


@dataclass(frozen=True, kw_only=True)
class Eye:
    """Series of unknown side may be of different eyes, so each is one of these."""

    key: str  # R, L, or U and the series' number
    side: Laterality | None
    outcome: Outcome
    scans: list[Scan]  # the one that decided the outcome first

    @property
    def result(self) -> EyeResult:
        return self.scans[0].result

    @property
    def series_ids(self) -> list[int]:
        return [scan.series_id for scan in self.scans]

    @property
    def version(self) -> str:
        """A digest of this eye's images and outcomes. Readings store it, so the format is fixed."""
        scans = sorted(
            (scan.series_id, scan.result.outcome, sorted(scan.result.sop_instance_uids)) for scan in self.scans
        )
        return hashlib.sha256(json.dumps([1, self.outcome, scans]).encode()).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class Case:
    id: int
    patient_id: str
    accession_number: str
    day: str
    summary: Study
    members: list[Member]
    eyes: list[Eye]

    @property
    def version(self) -> str:
        """It changes with what a reader must look at, and not with a resend or a rescreen to the same outcomes."""
        scans = sorted(
            (eye.key, scan.series_id, scan.result.outcome.value, sorted(scan.result.sop_instance_uids))
            for eye in self.eyes
            for scan in eye.scans
        )
        return hashlib.sha256(repr((scans, sorted(self.summary.notes))).encode()).hexdigest()[:32]


def case_of(tx: Transaction, study_id: int) -> Case:
    if (row := tx.execute(_STUDY, study=study_id).first()) is None:
        raise NotFoundError(f"There is no study number {study_id}. Find it in the worklist.")
    members = study_flag.members_of(tx, study_id)
    return Case(
        id=study_id,
        patient_id=row.patient_id,
        accession_number=row.accession_number,
        day=row.day,
        summary=study_flag.summary_of(tx, members, study_id, row.uid, row.changed_at),
        members=members,
        eyes=_eyes(members),
    )


def instance_in(tx: Transaction, study_id: int, instance_id: int) -> Instance:
    of_study = sa.select(series.c.id).where(series.c.study_id == study_id)
    if not (found := instance_store.where(tx, instances.c.id == instance_id, instances.c.series_id.in_(of_study))):
        raise NotFoundError("That image is not in this study, or has just been replaced. Open the study again.")
    return found[0]


def _eyes(members: list[Member]) -> list[Eye]:
    scans = [Scan(series_id=member.id, result=result) for member in members for result in member.eyes]
    results = [scan.result for scan in scans]
    by_key: defaultdict[str, list[Scan]] = defaultdict(list)
    for scan in scans:
        if study_flag.is_an_eye(scan.result, results):
            by_key[str(scan.result.laterality or f"U{scan.series_id}")].append(scan)
    eyes = [_build_eye(key, own) for key, own in by_key.items()]
    return sorted(eyes, key=lambda eye: [*Laterality, None].index(eye.side))


def _build_eye(key: str, scans: list[Scan]) -> Eye:
    outcome = combine_scans([scan.result for scan in scans])
    ordered = sorted(scans, key=lambda scan: (scan.result.outcome is outcome, _weight(scan)), reverse=True)
    return Eye(key=key, side=scans[0].result.laterality, outcome=outcome, scans=ordered)


def _weight(scan: Scan) -> tuple[bool, bool, float, bool]:
    result = scan.result
    is_abnormal, is_analysed = result.outcome is Outcome.ABNORMAL, result.reason is None
    return is_abnormal, is_analysed, result.probability or 0, result.reason not in NO_SCANS
