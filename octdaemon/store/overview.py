"""What `status` shows. It names no patient, and its cost does not grow with the history."""

from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.domain.results import Outcome
from octdaemon.store import held, outbox, watched
from octdaemon.store.database import Transaction
from octdaemon.store.fetching import fetches
from octdaemon.store.fetching.progress import Fetching, fetching
from octdaemon.store.jobs import State
from octdaemon.store.study_flag import Study, summary
from octdaemon.store.tables import InstanceState, instances, jobs, series, studies, totals, unreceived
from octdaemon.store.unreceived import IS_AWAITED

_TOTALS = ("received", "reports", "delivered", *Outcome)
_ARRIVING_SECONDS = 60
_LOSS_SECONDS = 7 * 24 * 3600  # a warning that never goes is not read


@dataclass(frozen=True, kw_only=True)
class Failure:
    kind: str
    series_uid: str | None
    error: str


@dataclass(frozen=True, kw_only=True)
class Unreceived:
    uid: str
    series_uid: str | None
    cause: str


@dataclass(frozen=True, kw_only=True)
class Held:
    number: int
    objects: int
    series_uid: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Overview:
    totals: dict[str, int]
    jobs: dict[str, int]
    failures: list[Failure]
    unreceived: list[Unreceived]
    held: list[Held]
    undelivered: list[outbox.Owed]
    refused_files: list[watched.Refused]
    fetching: Fetching
    studies: list[Study]


def any_trouble(tx: Transaction) -> bool:
    """Whether scans are held, have failed or were lost on the way. Their studies may be in no list."""
    return (
        tx.any(jobs.c.state == State.FAILED)
        or tx.any(instances.c.state == InstanceState.HELD)
        or tx.any(
            IS_AWAITED,
            unreceived.c.noted_at < tx.now - _ARRIVING_SECONDS,
            unreceived.c.noted_at > tx.now - _LOSS_SECONDS,
        )
        or bool(fetches.failures(tx, limit=1))
    )


def overview(tx: Transaction, *, limit: int) -> Overview:
    """The lists of studies, failures and unreceived images hold their newest `limit` entries."""
    counted = {row.name: row.value for row in tx.execute(totals.select())}
    states = sa.select(jobs.c.state, sa.func.count().label("jobs")).group_by(jobs.c.state)
    by_state = {row.state: row.jobs for row in tx.execute(states)}
    failures = (
        sa.select(jobs.c.kind, series.c.uid.label("series_uid"), jobs.c.error)
        .outerjoin_from(jobs, series)
        .where(jobs.c.state == State.FAILED)
        .order_by(jobs.c.due_at.desc())
    )
    lost = (
        sa.select(unreceived.c.uid, unreceived.c.series_uid, unreceived.c.cause)
        .where(IS_AWAITED)
        .order_by(unreceived.c.noted_at.desc())
    )
    newest = sa.select(studies.c.id, studies.c.uid, studies.c.changed_at).order_by(studies.c.changed_at.desc())
    return Overview(
        totals={str(name): counted.get(name, 0) for name in _TOTALS},
        jobs={str(state): by_state.get(state, 0) for state in State},
        failures=[Failure(**row) for row in tx.execute(failures.limit(limit)).mappings()],
        unreceived=[Unreceived(**row) for row in tx.execute(lost.limit(limit)).mappings()],
        held=[
            Held(number=group.number, objects=group.objects, series_uid=group.series_uid, cause=group.cause.explain())
            for group in held.groups(tx)
        ],
        undelivered=outbox.owed(tx),
        refused_files=watched.refused(tx, limit=limit),
        fetching=fetching(tx, limit=limit),
        studies=[summary(tx, *row) for row in tx.execute(newest.limit(limit)).all()],
    )
