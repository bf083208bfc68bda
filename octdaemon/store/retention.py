"""Which originals may be deleted. Each condition is on a row of `instances`."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.store import instances as instance_store
from octdaemon.store.database import Database, Transaction
from octdaemon.store.fetching.tables import fetches
from octdaemon.store.instances import Instance
from octdaemon.store.outbox import Kind
from octdaemon.store.outbox_tables import outbox
from octdaemon.store.reading.entry import Stage
from octdaemon.store.reading.tables import entries, study_changes
from octdaemon.store.tables import InstanceState, audit, instances, jobs, reports, series, studies

Condition = sa.ColumnElement[bool]

_PAGE = 200


def still_to_be_seen(study_uid: sa.ColumnElement[str]) -> Condition:
    """Whether that study waits in the worklist, or may once its entry is up to date. A reader sees all of it."""
    waits = _any(studies.c.uid == study_uid, entries.c.study_id == studies.c.id, entries.c.stage != Stage.DONE)
    return waits | _any(study_changes.c.study_uid == study_uid)


def _any(*conditions: Condition) -> Condition:
    return sa.exists().where(*conditions).correlate(instances, series)


def _is_current_report(series_id: sa.ColumnElement[int]) -> Condition:
    return (reports.c.series_id == series_id) & (reports.c.is_current == sa.true())


def _any_series_of_its_study(condition: Condition) -> Condition:
    of_study = (studies.c.uid == instances.c.study_uid, series.c.study_id == studies.c.id)
    return sa.exists().where(*of_study, condition).correlate(instances)


_namesakes = instances.alias()
_ITS_REPORT = _is_current_report(instances.c.series_id)
_ITS_DELIVERY = (_ITS_REPORT, outbox.c.report_id == reports.c.id, outbox.c.kind == Kind.REPORT)

_IS_IN_USE = sa.or_(
    instances.c.state.in_([InstanceState.COMPARING, InstanceState.HELD]),
    _any_series_of_its_study(_any(jobs.c.series_id == series.c.id)),
    _any(fetches.c.study_uid == instances.c.study_uid),
    _any(outbox.c.instance_id == instances.c.id, outbox.c.delivered_at.is_(None)),
)
# An archive keeps one object for a UID, and which of two it kept is not known.
_IS_ELSEWHERE = instances.c.is_elsewhere & ~_any(_namesakes.c.uid == instances.c.uid, _namesakes.c.id != instances.c.id)
_IS_DELIVERED = _any(*_ITS_DELIVERY) & ~_any(*_ITS_DELIVERY, outbox.c.delivered_at.is_(None))
_IS_TO_BE_SEEN = still_to_be_seen(instances.c.study_uid)


def expired(before: float) -> Condition:
    """What may go unasked. A reading starts the time anew, so that it can be corrected, and exported with its scans."""
    needs_no_report = ~_any(_ITS_REPORT)  # a series that awaits its report has a job, and so is in use
    was_just_read = _any(
        studies.c.uid == instances.c.study_uid, entries.c.study_id == studies.c.id, entries.c.read_at >= before
    )
    is_done_with = (_IS_DELIVERED | needs_no_report) & ~_IS_TO_BE_SEEN & ~was_just_read
    return sa.and_(instances.c.received_at < before, _IS_ELSEWHERE, is_done_with, ~_IS_IN_USE)


def purgeable(study_uids: Collection[str], received_before: float, *, only_elsewhere: bool) -> Condition:
    """What may go when asked: all that has been screened and is not being forwarded."""
    chosen = instances.c.study_uid.in_(study_uids) if study_uids else sa.true()
    spare = _IS_ELSEWHERE if only_elsewhere else sa.true()
    return sa.and_(chosen, instances.c.received_at < received_before, spare, ~_IS_IN_USE)


@dataclass(frozen=True, kw_only=True)
class Stakes:
    objects: int
    size: int
    only_copies: int
    to_be_seen: int


def stakes(tx: Transaction, condition: Condition) -> Stakes:
    amounts = (
        sa.literal(1),
        instances.c.size,
        *(sa.case((each, 1), else_=0) for each in (~_IS_ELSEWHERE, _IS_TO_BE_SEEN)),
    )
    sums = (
        sa.select(*map(sa.func.sum, amounts)).select_from(instances).where(instances.c.deleted_at.is_(None), condition)
    )
    objects, size, only_copies, to_be_seen = (int(value or 0) for value in tx.execute(sums).one())
    return Stakes(objects=objects, size=size, only_copies=only_copies, to_be_seen=to_be_seen)


def matching(database: Database, condition: Condition) -> Iterator[Instance]:
    """Page by page, with no transaction open in between."""
    kept, after = instances.c.deleted_at.is_(None), 0
    while True:
        with database.read() as tx:
            page = sa.select(instances.c.id).where(kept, instances.c.id > after).order_by(instances.c.id).limit(_PAGE)
            if not (ids := tx.execute(page).scalars().all()):
                return
            found = instance_store.where(tx, instances.c.id.in_(ids), condition)
        yield from found
        after = ids[-1]


def still_matches(tx: Transaction, instance: Instance, condition: Condition) -> bool:
    query = sa.select(instances.c.id).where(instances.c.file == instance.file, instances.c.deleted_at.is_(None))
    return tx.execute(query.where(condition)).first() is not None


def note_purge(tx: Transaction, actor: str, **detail: object) -> None:
    tx.insert(audit, at=tx.now, actor=actor, action="purge", detail=json.dumps(detail))
