"""Where a received object belongs: it is new, a resend, a correction, or in conflict and held apart."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

import sqlalchemy as sa

from octdaemon.domain.conflicts import Disposition, Version, is_duplicate_candidate, is_stale
from octdaemon.domain.holds import Hold, Owner, claims_patient, ownership_conflict
from octdaemon.domain.scan import Header, Kind
from octdaemon.store import instances, jobs, tables, unreceived
from octdaemon.store.database import Transaction
from octdaemon.store.instances import Copy, Instance
from octdaemon.store.jobs import Priority
from octdaemon.store.tables import InstanceState, series, studies

_rows = tables.instances.c

_SERIES_WITH = sa.select(_rows.series_id).where(_rows.uid == sa.bindparam("uid"), _rows.series_id.is_not(None))
# The database compares the IDs, as it does not store every character as it came.
_OTHER_PATIENT = sa.func.nullif(studies.c.patient_id, sa.bindparam("patient_id", type_=studies.c.patient_id.type))
_OWNED = (
    sa.select(_OTHER_PATIENT, studies.c.uid, series.c.uid).join_from(series, studies).where(series.c.claims_patient)
)
_OWNERS = sa.union_all(
    _OWNED.where(studies.c.uid == sa.bindparam("study_uid")), _OWNED.where(series.c.uid == sa.bindparam("series_uid"))
)
_CHANGE_SERIES = series.update().where(series.c.id == sa.bindparam("series")).returning(series.c.study_id)
_CHANGE_STUDY = studies.update().where(studies.c.id == sa.bindparam("study"))


class Fate(StrEnum):
    NEW = "new"
    RESEND = "a resend"
    RESTORED = "back after it was deleted"
    TO_COMPARE = "to be compared with the copy that is here"
    CORRECTION = "a correction"
    OUTDATED = "older than the copy that is here"
    HELD = "held apart; see `octdaemon held list`"
    OWN = "our own output"


@dataclass(frozen=True)
class Admission:
    fate: Fate
    series_id: int | None = None
    instance: Instance | None = None  # if it has a new row
    twin: Instance | None = None  # if a row has the same bytes


def admit(tx: Transaction, header: Header, copy: Copy, priority: Priority) -> Admission:
    """Record an object. The file of a resend is not needed, and is the caller's to remove.

    It may be concurrent: all that it reads and changes goes by one of the UIDs that it locks.
    """
    if tx.is_concurrent:
        uids = header.study_uid, header.series_uid, header.sop_instance_uid
        tx.lock([*uids, *unreceived.series_lacking(tx, header.sop_instance_uid)])
    unreceived.clear(tx, header.sop_instance_uid)
    if same_bytes := _find_resent_instance(tx, header, copy):
        restored = instances.came_again(tx, same_bytes, header, copy)
        _score_again_if_refused(tx, same_bytes, priority)
        return Admission(Fate.RESTORED if restored else Fate.RESEND, same_bytes.series_id, twin=same_bytes)
    state = InstanceState.OWN if header.kind is Kind.OWN_OUTPUT else InstanceState.COMPARING
    instance = instances.add(tx, header, state, copy)
    if state is InstanceState.OWN:
        return Admission(Fate.OWN)
    return replace(_sort(tx, instance, priority), instance=instance)


def mend(tx: Transaction, damaged: Instance, file: str, priority: Priority) -> bool:
    """Let a resend's file take the place of a damaged one. False if that has been replaced or dropped meanwhile."""
    if not (found := instances.where(tx, _rows.file == damaged.file)):
        return False
    (instance,) = found
    if instance.is_deleted:
        return False
    instances.update(tx, instance, file=file)
    if instance.series_id and instance.header.kind is Kind.IMAGE:
        _score_again(tx, instance, priority)
    elif instance.state is InstanceState.COMPARING:  # a worker may be comparing the damaged file
        jobs.cancel(tx, instance.id)
        _sort(tx, instance, priority)
    return True


def rivals(tx: Transaction, instance: Instance) -> list[Instance]:
    """The objects that this one may be another copy of."""
    header = instance.header
    return [
        other
        for other in instances.namesakes(tx, instance)
        if other.state in (InstanceState.CURRENT, InstanceState.HELD) and is_duplicate_candidate(header, other.header)
    ]


def resolve(
    tx: Transaction,
    instance: Instance,
    *,
    compared: list[Instance],
    twin: Instance | None,
    disposition: Disposition,
    priority: Priority,
) -> Fate:
    """Act on a comparison. `disposition` is relative to `twin`, which is None for a conflict."""
    if not compared or _standing(compared) != _standing(rivals(tx, instance)):
        return _sort(tx, instance, priority).fate
    # A resend must outrank a version that arrived before it and is not yet compared.
    if twin and disposition is Disposition.RESEND and not (twin.series_id and _has_earlier_version(tx, instance)):
        instances.delete(tx, instance)
        is_same = twin.header.attributes_digest == instance.header.attributes_digest
        restored = is_same and instances.came_again(tx, instances.get(tx, twin.id), instance.header, instance)
        return Fate.RESTORED if restored else Fate.RESEND
    if twin is None or twin.series_id is None:
        return hold(tx, instance, Hold.CHANGED_WHILE_HELD if twin else Hold.OTHER_PIXELS)
    if twin.id > instance.id:
        instances.update(tx, instance, state=InstanceState.SUPERSEDED)
        return Fate.OUTDATED
    jobs.cancel(tx, twin.id)
    instances.update(tx, twin, state=InstanceState.SUPERSEDED, series_id=None)
    _join(tx, instance, twin.series_id, priority)
    return Fate.CORRECTION


def hold(tx: Transaction, instance: Instance, cause: Hold) -> Fate:
    instances.update(tx, instance, state=InstanceState.HELD, held_for=cause)
    header = instance.header
    if header.kind is Kind.IMAGE and not tx.any(studies.c.uid == header.study_uid):
        # So that readers see it as not analysed, and another study of its order does not pass for the whole.
        _find_or_add(tx, studies, _of_study(header), uid=header.study_uid, patient_id=header.patient_id)
    jobs.reconsider(tx, header.series_uid, keep_waiting=True)
    return Fate.HELD


def place(tx: Transaction, instance: Instance, priority: Priority) -> int:
    """Put an object into a series of its own patient's that does not have its UID yet."""
    header = instance.header
    study_id = _find_or_add(tx, studies, _of_study(header), uid=header.study_uid, patient_id=header.patient_id)
    taken = _series_with(tx, header)
    branch, key = 0, {"uid": header.series_uid, "study_id": study_id}
    while (series_id := _find_or_add(tx, series, {"origin": instance.origin}, **key, branch=branch)) in taken:
        branch += 1
    _join(tx, instance, series_id, priority)
    return series_id


def _sort(tx: Transaction, instance: Instance, priority: Priority) -> Admission:
    if others := rivals(tx, instance):
        series_id = next((other.series_id for other in others if other.series_id), None)
        jobs.add(tx, jobs.Kind.COMPARE, instance=instance, series_id=series_id, priority=priority)
        return Admission(Fate.TO_COMPARE, series_id)
    if cause := _conflict(tx, instance.header):
        return Admission(hold(tx, instance, cause))
    return Admission(Fate.NEW, place(tx, instance, priority))


def _conflict(tx: Transaction, header: Header) -> Hold | None:
    owners = tx.execute(_OWNERS, patient_id=header.patient_id, study_uid=header.study_uid, series_uid=header.series_uid)
    known = {Owner(header.patient_id if other is None else other, *uids) for other, *uids in owners}
    return ownership_conflict(header, known) or (Hold.UID_ELSEWHERE if _series_with(tx, header) else None)


def _series_with(tx: Transaction, header: Header) -> set[int]:
    return set(tx.execute(_SERIES_WITH, uid=header.sop_instance_uid).scalars())


def _score_again_if_refused(tx: Transaction, instance: Instance, priority: Priority) -> None:
    """Sending again is what a refusal advises, and since then a profile may have been mended."""
    if instance.series_id and instance.scored and instance.scored.refusals:
        _score_again(tx, instance, priority)


def _score_again(tx: Transaction, instance: Instance, priority: Priority) -> None:
    jobs.cancel(tx, instance.id)
    jobs.add(tx, jobs.Kind.SCORE, instance=instance, series_id=instance.series_id, priority=priority)


def _find_resent_instance(tx: Transaction, header: Header, copy: Copy) -> Instance | None:
    """The instance with the same bytes, unless the copy reverts a correction that arrived after that instance."""
    versions = instances.with_uid(tx, header.sop_instance_uid)
    if not (identical := [version for version in versions if version.digest == copy.digest]):
        return None
    latest = identical[-1]
    corrections = [
        version
        for version in versions
        if version.id > latest.id
        and latest.state not in (InstanceState.HELD, InstanceState.OWN)
        and version.state in (InstanceState.CURRENT, InstanceState.COMPARING)
        and is_duplicate_candidate(header, version.header)
        and version.header.attributes_digest != header.attributes_digest
    ]
    new = Version(header=header, sender=copy.sender, is_from_archive=copy.is_elsewhere)
    return latest if not corrections or is_stale(new, corrections[-1].to_version(), [latest.to_version()]) else None


def _has_earlier_version(tx: Transaction, instance: Instance) -> bool:
    return any(
        other.state is InstanceState.COMPARING
        and other.id < instance.id
        and other.sender == instance.sender
        and other.header.attributes_digest != instance.header.attributes_digest
        for other in instances.namesakes(tx, instance)
    )


def _join(tx: Transaction, instance: Instance, series_id: int, priority: Priority) -> None:
    instances.update(tx, instance, state=InstanceState.CURRENT, series_id=series_id, held_for=None)
    news = {"changed_at": tx.now} | ({"claims_patient": True} if claims_patient(instance.header) else {})
    study_id = tx.execute(_CHANGE_SERIES, series=series_id, origin=instance.origin, **news).scalar_one()
    stated = {column: value for column, value in _of_study(instance.header).items() if value}
    tx.execute(_CHANGE_STUDY, study=study_id, changed_at=tx.now, **stated)
    if instance.header.kind is Kind.IMAGE:
        jobs.add(tx, jobs.Kind.SCORE, instance=instance, series_id=series_id, priority=priority)


def _of_study(header: Header) -> dict[str, object]:
    return {"day": header.study_date, "accession_number": header.accession_number}


def _find_or_add(tx: Transaction, table: sa.Table, others: dict[str, object], **key: object) -> int:
    return tx.execute(_lookup(table, *key), **key).scalar() or tx.insert(table, changed_at=tx.now, **key, **others)


@cache
def _lookup(table: sa.Table, *columns: str) -> sa.Executable:
    return sa.select(table.c.id).filter_by(**{column: sa.bindparam(column) for column in columns})


def _standing(others: list[Instance]) -> list[tuple[int, int | None]]:
    return [(other.id, other.series_id) for other in others]
