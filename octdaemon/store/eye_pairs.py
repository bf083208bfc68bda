"""Which eyes a study lacks, and until when a normal flag waits for them."""

import sqlalchemy as sa

from octdaemon.domain.origin import Origin
from octdaemon.domain.results import Laterality
from octdaemon.store import notices
from octdaemon.store.database import Transaction
from octdaemon.store.tables import reports, results, series, studies

_REPORTED_SIDES = (
    sa.select(results.c.laterality)
    .join_from(series, reports)
    .join(results)
    .where(series.c.study_id.in_(sa.bindparam("study_ids")), reports.c.is_current == sa.true())
)
_UPDATE = studies.update().where(studies.c.id == sa.bindparam("study"))
_UPDATE_IF_CHANGED = _UPDATE.where(studies.c.missing_eyes != sa.bindparam("missing"))
_WAIVE = _UPDATE.where(studies.c.missing_eyes.is_not(None)).values(missing_eyes=None, due_at=None)
_ORIGIN = sa.select(series.c.origin).where(series.c.id == sa.bindparam("series"))
_OVERDUE = sa.select(studies.c.id).where(studies.c.due_at <= sa.bindparam("now"))


def update_missing_eyes(tx: Transaction, study_id: int, *, timeout_seconds: float) -> list[int]:
    """Call after publishing a report. Returns the IDs of the other studies of its order that changed."""
    study = notices.subject(tx, study_id)
    related_ids = [other.id for other in notices.find_related_studies(tx, study)]
    missing = _find_missing_eyes(tx, [study_id, *related_ids])
    due_at = study.changed_at + timeout_seconds
    tx.execute(_UPDATE, study=study_id, missing_eyes=missing, due_at=due_at if missing and due_at > tx.now else None)
    values = {"missing_eyes": missing} | ({} if missing else {"due_at": None})
    return [
        other_id
        for other_id in related_ids
        if tx.execute(_UPDATE_IF_CHANGED, study=other_id, missing=missing, **values).rowcount
    ]


def waive_missing_eyes(tx: Transaction, study_id: int) -> None:
    tx.execute(_WAIVE, study=study_id)


def get_series_origin(tx: Transaction, series_id: int) -> Origin:
    return Origin(tx.execute(_ORIGIN, series=series_id).scalar_one())


def list_overdue(tx: Transaction) -> list[int]:
    return list(tx.execute(_OVERDUE, now=tx.now).scalars())


def end_wait(tx: Transaction, study_id: int) -> None:
    """The write triggers the worklist's update."""
    if tx.any(studies.c.id == study_id, studies.c.due_at <= tx.now):
        update_missing_eyes(tx, study_id, timeout_seconds=float("-inf"))


def _find_missing_eyes(tx: Transaction, study_ids: list[int]) -> str:
    reported = set(tx.execute(_REPORTED_SIDES, study_ids=study_ids).scalars())
    return "".join(side for side in Laterality if side not in reported)
