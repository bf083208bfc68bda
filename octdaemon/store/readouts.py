"""What the metrics show of the database. It names no patient, and its cost does not grow with the history."""

from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.store import members, serving
from octdaemon.store.database import Transaction
from octdaemon.store.fetching import polls
from octdaemon.store.fetching.tables import fetches
from octdaemon.store.jobs import Kind, Priority, State
from octdaemon.store.outbox_tables import announcements, outbox
from octdaemon.store.tables import InstanceState, instances, jobs, reports, totals, unreceived, watched_files
from octdaemon.store.unreceived import IS_AWAITED


@dataclass(frozen=True, kw_only=True)
class Waiting:
    count: int
    age_seconds: float  # of the oldest


@dataclass(frozen=True, kw_only=True)
class Readouts:
    now: float
    totals: dict[str, int]
    jobs: dict[tuple[Kind, State, Priority], Waiting]
    undelivered: dict[tuple[str, str], Waiting]  # by destination and kind
    troubles: dict[str, int]
    polls: list[polls.Poll]
    members: list[members.Member]
    serving: serving.Serving | None


_JOB_GROUP = (jobs.c.kind, jobs.c.state, jobs.c.priority)
_JOBS = sa.select(*_JOB_GROUP, sa.func.count(), sa.func.min(jobs.c.queued_at)).group_by(*_JOB_GROUP)
_ROUTE = (outbox.c.destination, outbox.c.kind)
# A row's own time moves with each refusal, so its age is that of what it carries.
_OWED_SINCE = sa.func.coalesce(
    reports.c.created_at, instances.c.received_at, announcements.c.marked_at, outbox.c.due_at
)
_UNDELIVERED = (
    sa.select(*_ROUTE, sa.func.count(), sa.func.min(_OWED_SINCE))
    .outerjoin_from(outbox, reports, outbox.c.report_id == reports.c.id)
    .outerjoin(instances, outbox.c.instance_id == instances.c.id)
    .outerjoin(announcements, outbox.c.study_id == announcements.c.study_id)
    .where(outbox.c.delivered_at.is_(None))
    .group_by(*_ROUTE)
)
_COUNT = sa.select(sa.func.count())
_TROUBLES = {
    "failed_job": _COUNT.where(jobs.c.state == State.FAILED),
    "failed_fetch": _COUNT.where(fetches.c.failed == sa.true()),
    "held_object": _COUNT.where(instances.c.state == InstanceState.HELD),
    "unreceived_image": _COUNT.select_from(unreceived).where(IS_AWAITED),
    "refused_file": _COUNT.where(watched_files.c.refusal > ""),
}


def readouts(tx: Transaction) -> Readouts:
    def waiting(count: int, since: float | None) -> Waiting:
        return Waiting(count=count, age_seconds=max(tx.now - since, 0) if since else 0)

    daemon = serving.last(tx)
    return Readouts(
        now=tx.now,
        totals={row.name: row.value for row in tx.execute(totals.select())},
        jobs={
            (Kind(kind), State(state), Priority(priority)): waiting(*amounts)
            for kind, state, priority, *amounts in tx.execute(_JOBS)
        },
        undelivered={(to, kind): waiting(*amounts) for to, kind, *amounts in tx.execute(_UNDELIVERED)},
        troubles={name: tx.execute(query).scalar_one() for name, query in _TROUBLES.items()},
        polls=polls.of_sources(tx, daemon.sources if daemon else []),
        members=members.listed(tx),
        serving=daemon,
    )
