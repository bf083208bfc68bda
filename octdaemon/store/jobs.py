"""The job queue.

A series has at most one report job. It is `blocked` while any of the series' instances has work outstanding, and
every arrival revokes its lease, so a report that missed an image is never committed. A lease has no end of its
own: it is revoked when its worker is found dead.

In a concurrent transaction `claim` needs no lock, and whatever else changes a series' jobs holds that series' UID.
"""

import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cache
from typing import Any

import sqlalchemy as sa

from octdaemon.domain.origin import Origin
from octdaemon.store.database import Row, Transaction
from octdaemon.store.instances import Instance
from octdaemon.store.tables import jobs, series, studies

MAX_ATTEMPTS = 3
RETRY_SECONDS = 1
BELL_TOPIC = "jobs"
LEADING_JOB_COUNT = 16


class Kind(StrEnum):
    """In the order of serving: a report is quick and someone is waiting for it."""

    REPORT = "report"
    COMPARE = "compare"
    SCORE = "score"


class State(StrEnum):
    BLOCKED = "blocked"
    QUEUED = "queued"
    RUNNING = "running"
    FAILED = "failed"


class Priority(IntEnum):
    LIVE = 0
    BULK = 5  # sent to us, but among many other studies
    BACKLOG = 10

    @classmethod
    def of(cls, origin: Origin) -> "Priority":
        return cls.LIVE if origin is Origin.LIVE else cls.BACKLOG


@dataclass(frozen=True, kw_only=True)
class Job:
    id: int
    kind: Kind
    series_id: Any  # None only when comparing with a held object
    instance_id: Any  # None only for a report
    priority: Priority
    frames: int
    attempts: int
    lease: str


@dataclass(frozen=True, kw_only=True)
class Lane:
    """The jobs that one of a worker's threads takes."""

    kinds: tuple[Kind, ...] = tuple(Kind)
    live_only: bool = False  # and only the leading jobs of a series, so that a long series blocks no other
    max_frames: int | None = None  # of a job, and of a batch


ANY_JOB = Lane()


def _one_of(column: sa.ColumnElement[Any], *values: object) -> sa.ColumnElement[bool]:
    return column.in_([sa.literal(value, column.type) for value in values])  # a plain list is expanded at each run


def _unindexed(state: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """After a burst, PostgreSQL's statistics are stale, and it would seek one series' jobs in the queue's index."""
    return state.concat(sa.literal_column("''"))


_UNOWNED = {"worker": None, "lease": None}
_NOW = sa.bindparam("now", type_=jobs.c.due_at.type)
_OF_SERIES = jobs.c.series_id == sa.bindparam("series")
_IS_REPORT = _OF_SERIES & (jobs.c.kind == Kind.REPORT)
_IS_WAITING_REPORT = _IS_REPORT & _one_of(_unindexed(jobs.c.state), State.BLOCKED, State.QUEUED)
_IS_OWNED = (jobs.c.id == sa.bindparam("job")) & (jobs.c.lease == sa.bindparam("held"))
_IS_RUNNING = jobs.c.state == State.RUNNING
_OF_BATCH = jobs.c.id.in_(sa.bindparam("batch"))

_others = jobs.alias()
_IS_INSTANCE_WORK = (
    _others.c.series_id == sa.bindparam("series"),
    _one_of(_others.c.kind, Kind.SCORE, Kind.COMPARE),
    _one_of(_unindexed(_others.c.state), State.QUEUED, State.RUNNING),
)
_HAS_INSTANCE_WORK = sa.exists().where(*_IS_INSTANCE_WORK)
_LAST_LEADING_JOB = sa.select(_others.c.id).where(*_IS_INSTANCE_WORK).offset(LEADING_JOB_COUNT - 1).limit(1)
_REPORT_STATE = sa.case((_HAS_INSTANCE_WORK, State.BLOCKED), else_=State.QUEUED)
_RENEW_REPORT = jobs.update().where(_IS_REPORT).values(state=_REPORT_STATE)
_ADD_REPORT = jobs.insert().values(kind=Kind.REPORT, series_id=sa.bindparam("series"), frames=0, state=_REPORT_STATE)
_UNBLOCK = (
    jobs.update()
    .where(_IS_REPORT, _unindexed(jobs.c.state) == State.BLOCKED, ~_HAS_INSTANCE_WORK)
    .values(state=State.QUEUED)
)
_HASTEN = jobs.update().where(_IS_WAITING_REPORT, jobs.c.due_at > sa.bindparam("by")).values(due_at=sa.bindparam("by"))
_SETTLES_AT = sa.select(jobs.c.due_at, jobs.c.priority).where(_IS_WAITING_REPORT)
_SERIES_NAMED = sa.select(series.c.id, series.c.origin).where(series.c.uid == sa.bindparam("uid"))
_UIDS = (
    sa.select(series.c.id, series.c.uid, studies.c.uid.label("study_uid"))
    .join_from(series, studies)
    .where(series.c.id.in_(sa.bindparam("ids")))
)
_NEXT_DUE_AT = sa.select(sa.func.min(jobs.c.due_at)).where(
    jobs.c.state == State.QUEUED, _one_of(jobs.c.kind, *Kind), _one_of(jobs.c.priority, *Priority), jobs.c.due_at > _NOW
)
_LEASE = jobs.update().where(_OF_BATCH).values(state=State.RUNNING, attempts=jobs.c.attempts + 1).returning(jobs)
_FINISH = jobs.delete().where(_OF_BATCH, jobs.c.lease == sa.bindparam("held")).returning(jobs.c.id)
_GIVE_UP = jobs.update().where(_IS_OWNED).values(**_UNOWNED)


def add(tx: Transaction, kind: Kind, *, instance: Instance, series_id: int | None, priority: Priority) -> None:
    subject = {"instance_id": instance.id, "series_id": series_id, "frames": instance.header.frame_count}
    subject["is_leading"] = priority is Priority.LIVE and not tx.execute(_LAST_LEADING_JOB, series=series_id).first()
    tx.insert(
        jobs, kind=kind, state=State.QUEUED, priority=priority, due_at=tx.now, queued_at=tx.now, attempts=0, **subject
    )
    tx.to_wake.add(BELL_TOPIC)
    if series_id is not None:
        schedule_report(tx, series_id, due_at=_settles_at(tx, series_id), priority=priority)


def cancel(tx: Transaction, instance_id: int) -> None:
    cancelled = jobs.delete().where(jobs.c.instance_id == instance_id).returning(jobs.c.series_id)
    _unblock(tx, tx.execute(cancelled).scalar())


def schedule_report(tx: Transaction, series_id: int, *, due_at: float, priority: Priority = Priority.LIVE) -> None:
    fresh = {"series": series_id, "due_at": due_at, "priority": priority, "attempts": 0, "error": None, **_UNOWNED}
    if not tx.execute(_RENEW_REPORT, queued_at=tx.now, **fresh).rowcount:
        tx.execute(_ADD_REPORT, queued_at=tx.now, **fresh)
    tx.to_wake.add(BELL_TOPIC)


def reconsider(tx: Transaction, series_uid: str | None, *, keep_waiting: bool = False) -> None:
    """What the series lacks has changed. With `keep_waiting`, a report that is not yet due stays so."""
    for series_id, origin in tx.execute(_SERIES_NAMED, uid=series_uid).all():
        waiting = tx.execute(_SETTLES_AT, series=series_id).first() if keep_waiting else None
        due_at, priority = waiting or (tx.now, Priority.of(Origin(origin)))
        schedule_report(tx, series_id, due_at=due_at, priority=Priority(priority))


def hasten_reports(tx: Transaction, series_ids: Collection[int], *, due_at: float) -> None:
    """It may be concurrent."""
    if hastened := [{"series": series_id, "by": due_at} for series_id in series_ids]:
        lock(tx, series_ids)
        tx.connection.execute(_HASTEN, hastened)
        tx.to_wake.add(BELL_TOPIC)


def is_outstanding(tx: Transaction, instance_id: int) -> bool:
    return tx.any(jobs.c.instance_id == instance_id, jobs.c.state != State.FAILED)


def has_instance_work(tx: Transaction, series_id: int) -> bool:
    return bool(tx.execute(sa.select(_HAS_INSTANCE_WORK), series=series_id).scalar())


def any_outstanding(tx: Transaction) -> bool:
    return tx.any(jobs.c.state.in_([State.BLOCKED, State.QUEUED, State.RUNNING]))


def frames_to_score(tx: Transaction, priorities: Iterable[Priority], *, up_to: int) -> int:
    """How far the workers are behind. Counting stops at `up_to` jobs."""
    waiting = sa.select(jobs.c.frames).where(
        _one_of(jobs.c.state, State.QUEUED, State.RUNNING),
        _one_of(jobs.c.kind, Kind.SCORE, Kind.COMPARE),
        _one_of(jobs.c.priority, *priorities),
    )
    return sum(tx.execute(waiting.limit(up_to)).scalars())


def any_of_backlog(tx: Transaction) -> bool:
    outstanding = _one_of(jobs.c.state, State.BLOCKED, State.QUEUED, State.RUNNING)
    return tx.any(outstanding, _one_of(jobs.c.kind, *Kind), jobs.c.priority == Priority.BACKLOG)


def next_due_at(tx: Transaction) -> float | None:
    """Of the jobs that wait only for their time."""
    return tx.execute(_NEXT_DUE_AT, now=tx.now).scalar()


def next_up(tx: Transaction, lane: Lane = ANY_JOB) -> Job | None:
    """The job with which a claim would begin."""
    return next(map(_job, _due(tx, lane, limit=1)), None)


def claim(tx: Transaction, worker: str, *, max_frames: int, lane: Lane = ANY_JOB, alone: bool = True) -> list[Job]:
    """As many jobs of one kind and priority as fill a batch. One that was tried before is only for a worker `alone`."""
    max_frames = lane.max_frames or max_frames
    rows = _due(tx, lane, limit=max_frames)
    if not rows or (rows[0].attempts and not alone):
        return []
    lease = {"worker": worker, "lease": secrets.token_hex(8)}
    batch = _batch(rows, max_frames)
    return sorted(map(_job, tx.execute(_LEASE, batch=batch, **lease)), key=lambda job: batch.index(job.id))


def _due(tx: Transaction, lane: Lane, *, limit: int) -> Sequence[Row]:
    queue = _queue_of(lane, tx.is_concurrent)
    for kind in lane.kinds:
        if rows := tx.execute(queue, kind=kind, now=tx.now, limit=1 if kind is Kind.COMPARE else limit).all():
            return rows
    return []


@cache
def _queue_of(lane: Lane, is_concurrent: bool) -> sa.Executable:
    due = jobs.select().where(jobs.c.state == State.QUEUED, jobs.c.kind == sa.bindparam("kind"), jobs.c.due_at <= _NOW)
    if lane.live_only:
        due = due.where(jobs.c.priority == Priority.LIVE, jobs.c.is_leading == sa.true())
    if lane.max_frames:
        due = due.where(jobs.c.frames <= lane.max_frames)
    if is_concurrent:
        due = due.with_for_update(skip_locked=True)  # rows that another worker is claiming are passed over
    return due.order_by(jobs.c.priority, jobs.c.due_at, jobs.c.id).limit(sa.bindparam("limit"))


def _batch(rows: Sequence[Row], max_frames: int) -> list[int]:
    # A job that was tried before may be what killed its worker: it runs alone, and takes no others with it again.
    first, *others = rows
    chosen, frames = [first.id], first.frames
    for row in others:
        frames += row.frames
        if first.attempts or row.attempts or frames > max_frames or row.priority != first.priority:
            break
        chosen.append(row.id)
    return chosen


def reclaim(tx: Transaction, *, living: Collection[str] = ()) -> None:
    """Count a failed attempt for each job of a worker that is not among the living."""
    for row in tx.execute(jobs.select().where(_IS_RUNNING, jobs.c.worker.not_in(living))).all():
        fail(tx, _job(row), "the worker died or hung")


def put_back_strays(tx: Transaction, worker: str | None, *, busy_with: Collection[str]) -> None:
    """After an outage, a worker's jobs but for those under the leases that it is busy with. None is any worker."""
    strays = jobs.select().where(_IS_RUNNING, jobs.c.lease.not_in(busy_with))
    for row in tx.execute(strays.where(jobs.c.worker == worker) if worker else strays).all():
        put_back(tx, _job(row), due_at=tx.now + RETRY_SECONDS)


def lock(tx: Transaction, series_ids: Iterable[int], *, with_studies: bool = False) -> None:
    """Or two workers that end a series' last two jobs would each leave its report blocked for the other."""
    if tx.is_concurrent:
        rows = tx.execute(_UIDS, ids=list(series_ids)).all()
        tx.lock([row.uid for row in rows] + [row.study_uid for row in rows if with_studies])


def series_uids(tx: Transaction, batch: Iterable[Job]) -> dict[int, str]:
    return {row.id: row.uid for row in tx.execute(_UIDS, ids=[job.series_id for job in batch])}


def finish(tx: Transaction, job: Job) -> bool:
    """False if the job is no longer ours, and then nothing of its work may be written."""
    return bool(finish_batch(tx, [job]))


def finish_batch(tx: Transaction, batch: Sequence[Job]) -> set[int]:
    """The IDs of the jobs of one claim that were still ours. It may be concurrent, after `lock`."""
    finished = set(tx.execute(_FINISH, batch=[job.id for job in batch], held=batch[0].lease).scalars())
    of_instances = {job.series_id for job in batch if job.id in finished and job.kind is not Kind.REPORT} - {None}
    if of_instances:
        tx.connection.execute(_UNBLOCK, [{"series": series_id} for series_id in of_instances])
    return finished


def fail(tx: Transaction, job: Job, error: str) -> None:
    state = State.FAILED if job.attempts >= MAX_ATTEMPTS else State.QUEUED
    due_at = tx.now + RETRY_SECONDS * job.attempts
    tx.execute(_GIVE_UP, job=job.id, held=job.lease, state=state, due_at=due_at, error=error)
    _unblock(tx, job.series_id)


def put_back(tx: Transaction, job: Job, *, due_at: float) -> None:
    """Return a job through no fault of its own."""
    tx.execute(_GIVE_UP, job=job.id, held=job.lease, state=State.QUEUED, due_at=due_at, attempts=job.attempts - 1)


def retry_failed(tx: Transaction) -> int:
    anew = {"due_at": tx.now, "queued_at": tx.now}
    requeue = jobs.update().where(jobs.c.state == State.FAILED).values(state=State.QUEUED, attempts=0, **anew)
    series_ids = tx.execute(requeue.returning(jobs.c.series_id)).scalars().all()
    for series_id in set(series_ids) - {None}:
        schedule_report(tx, series_id, due_at=tx.now)
    return len(series_ids)


def _settles_at(tx: Transaction, series_id: int) -> float:
    return tx.execute(_SETTLES_AT, series=series_id).scalar() or tx.now


def _unblock(tx: Transaction, series_id: int | None) -> None:
    if series_id is not None:
        tx.execute(_UNBLOCK, series=series_id)


def _job(row: Row) -> Job:
    return Job(
        id=row.id,
        kind=Kind(row.kind),
        series_id=row.series_id,
        instance_id=row.instance_id,
        priority=Priority(row.priority),
        frames=row.frames,
        attempts=row.attempts,
        lease=row.lease,
    )
