"""Who logged in, opened, read, exported or changed what. Rows are never changed or deleted."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.reading.tables import access_log
from octdaemon.store.tables import studies

PAGE = 100


class Action(StrEnum):
    LOGGED_IN = "logged in"
    REFUSED = "failed to log in"
    LOGGED_OUT = "logged out"
    OPENED = "opened"
    READ = "read"
    EXPORTED = "exported labels"
    CHANGED_ACCOUNT = "changed an account"
    OPERATED = "operated"


@dataclass(frozen=True, kw_only=True)
class Event:
    id: int
    at: float
    actor: str
    action: str
    study_id: int | None
    patient_id: str | None
    detail: str


def note(tx: Transaction, actor: str, action: Action, detail: str = "", *, study_id: int | None = None) -> None:
    tx.insert(access_log, at=tx.now, actor=actor, action=action, study_id=study_id, detail=detail)


def find_study_id(tx: Transaction, study_uid: str, patient_id: str) -> int | None:
    """For `note`, where a command has only an instance's header."""
    return tx.execute(sa.select(studies.c.id).filter_by(uid=study_uid, patient_id=patient_id)).scalar()


def has_opened(tx: Transaction, actor: str, study_id: int, *, since: float) -> bool:
    rows = access_log.c
    return tx.any(rows.study_id == study_id, rows.actor == actor, rows.action == Action.OPENED, rows.at >= since)


def opened_by_others(tx: Transaction, actor: str, study_ids: Collection[int], *, since: float) -> set[int]:
    rows = access_log.c
    opened = (rows.study_id.in_(study_ids), rows.actor != actor, rows.action == Action.OPENED, rows.at >= since)
    return set(tx.execute(sa.select(rows.study_id).where(*opened)).scalars())


def events(tx: Transaction, *, actor: str | None, study_id: int | None, before: int | None) -> list[Event]:
    """A page of them, the latest first."""
    query = sa.select(access_log, studies.c.patient_id).outerjoin_from(access_log, studies)
    if actor:
        query = query.where(access_log.c.actor == actor)
    if study_id:
        query = query.where(access_log.c.study_id == study_id)
    if before:
        query = query.where(access_log.c.id < before)
    return [Event(**row) for row in tx.execute(query.order_by(access_log.c.id.desc()).limit(PAGE)).mappings()]
