"""Which studies' flags may have changed, and what each HL7 or FHIR listener has been told of them.

A listener is owed at most one message on a study. A newer one takes its place, so they cannot arrive out of order, and
one that is refused for its content does not hold up its own correction.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.domain.results import Outcome
from octdaemon.store import outbox as deliveries
from octdaemon.store.database import Row, Transaction
from octdaemon.store.fetching.tables import fetches
from octdaemon.store.jobs import Priority, State
from octdaemon.store.outbox import FLAG_KINDS, Delivery, Kind
from octdaemon.store.outbox_tables import announcements, outbox, told
from octdaemon.store.tables import InstanceState, instances, jobs, series, studies, unreceived

BELL_TOPIC = "announcements"
_REWRITING_SECONDS = 10

# In shadow, only a study that listeners already know of is left to be looked at later.
_MARK = sa.text(
    "INSERT INTO announcements (study_id, marked_at, due_at, is_announced) VALUES (:study, :now, :due_at, false) "
    "ON CONFLICT (study_id) DO UPDATE SET marked_at = :now, "
    "due_at = CASE WHEN announcements.is_announced THEN :now ELSE coalesce(:due_at, announcements.due_at) END"
).bindparams(sa.bindparam("due_at", type_=sa.Double))
_STUDY_OF = sa.select(series.c.study_id).where(series.c.id == sa.bindparam("series"))
_DUE = (
    sa.select(*announcements.c["study_id", "marked_at", "is_announced"])
    .where(announcements.c.due_at <= sa.bindparam("now"))
    .order_by(announcements.c.due_at)
    .limit(sa.bindparam("limit"))
)
_UPDATE = announcements.update().where(announcements.c.study_id == sa.bindparam("study"))
_PUT_OFF = _UPDATE.where(announcements.c.marked_at == sa.bindparam("seen"))

# These change a flag with no report to show for it. Each table holds only what is wrong now, so all can be read.
_TROUBLES = {
    "failed": sa.select(series.c.study_id).join_from(jobs, series).where(jobs.c.state == State.FAILED),
    **{
        name: sa.select(studies.c.id).where(studies.c.uid.in_(uids))
        for name, uids in {
            "unfetched": sa.select(fetches.c.study_uid).where(fetches.c.failed == sa.true()),
            "held": sa.select(instances.c.study_uid).where(instances.c.state == InstanceState.HELD),
        }.items()
    },
}
# A short series that has a report may leave the flag normal, so each further one is news.
_SHORT_SERIES = (
    sa.select(studies.c.id, unreceived.c.series_uid)
    .join_from(unreceived, studies, studies.c.uid == unreceived.c.study_uid)
    .where(studies.c.uid.in_(sa.select(unreceived.alias().c.study_uid)))  # or SQLite would walk all studies
    .distinct()
)
_KNOWN_TROUBLES = sa.select(announcements.c.study_id, announcements.c.troubles).where(announcements.c.troubles > "")

_IS_OWED = outbox.c.delivered_at.is_(None) & outbox.c.kind.in_(FLAG_KINDS)
# By the study alone, or SQLite would walk all that the destination is owed.
_OF_STUDY = sa.select(*outbox.c["id", "study_id", "destination", "basis", "delivered_at"]).where(
    outbox.c.study_id == sa.bindparam("study")
)
_LAST_FLAG = _OF_STUDY.with_only_columns(outbox.c.flag).order_by(outbox.c.id.desc()).limit(1)
_IS_TOLD = (told.c.study_id == sa.bindparam("study")) & (told.c.destination == sa.bindparam("to"))
_TOLD = sa.select(told.c.basis).where(_IS_TOLD)
_IS_TOLD_THIS = _IS_TOLD & (told.c.basis == sa.bindparam("this"))


@dataclass(frozen=True, kw_only=True)
class Mark:
    study_id: int
    marked_at: float
    is_announced: bool


def mark(tx: Transaction, study_id: int, *, in_shadow: bool = False) -> None:
    """Its flag may have changed. It may be concurrent."""
    tx.execute(_MARK, study=study_id, now=tx.now, due_at=None if in_shadow else tx.now)
    tx.to_wake.add(BELL_TOPIC)


def study_of(tx: Transaction, series_id: int) -> int:
    return int(tx.execute(_STUDY_OF, series=series_id).scalar_one())


def changed_troubles(tx: Transaction) -> dict[int, str]:
    """By study, where they are not as they were last noted."""
    now: defaultdict[int, str] = defaultdict(str)
    for name, query in _TROUBLES.items():
        for study_id in set(tx.execute(query).scalars()):
            now[study_id] += f"{name};"
    for study_id, count in Counter(tx.execute(_SHORT_SERIES).scalars()).items():
        now[study_id] += f"unreceived {count};"
    before = {row.study_id: row.troubles for row in tx.execute(_KNOWN_TROUBLES)}
    return {study_id: now[study_id] for study_id in {*now, *before} if now[study_id] != before.get(study_id)}


def note_troubles(tx: Transaction, study_id: int, troubles: str, *, in_shadow: bool) -> None:
    mark(tx, study_id, in_shadow=in_shadow)
    tx.execute(_UPDATE, study=study_id, troubles=troubles or None)


def due(tx: Transaction, *, limit: int) -> list[Mark]:
    return [Mark(**row) for row in tx.execute(_DUE, now=tx.now, limit=limit).mappings()]


def put_off(tx: Transaction, seen: Mark, until: float | None) -> bool:
    """With None, until its next mark. False if that has come since it was read, and then it stays due."""
    return bool(tx.execute(_PUT_OFF, study=seen.study_id, seen=seen.marked_at, due_at=until).rowcount)


def announce(
    tx: Transaction,
    study_id: int,
    destination: str,
    kind: Kind,
    *,
    flag: Outcome,
    basis: str,
    priority: Priority,
    compose: Callable[[bool], tuple[str, bytes]],
) -> None:
    """Owe a message, unless the last said the same. `compose` is told if it is a correction, and gives ID and bytes."""
    for row in tx.execute(_OF_STUDY, study=study_id).all():
        if row.destination == destination and row.delivered_at is None:
            if row.basis == basis:
                return
            _withdraw(tx, row)
    if (last := tx.execute(_TOLD, study=study_id, to=destination).scalar()) != basis:
        uid, content = compose(last is not None)
        deliveries.add(
            tx, kind, uid, [destination], priority, content=content, study_id=study_id, flag=flag, basis=basis
        )
        tx.execute(_UPDATE, study=study_id, is_announced=True)


def last_flag(tx: Transaction, study_id: int) -> Outcome | None:
    """Of the newest message on the study, to any listener."""
    flag = tx.execute(_LAST_FLAG, study=study_id).scalar()
    return Outcome(flag) if flag else None


def last_told(tx: Transaction, delivery: Delivery) -> str | None:
    return tx.execute(_TOLD, study=delivery.study_id, to=delivery.destination).scalar()


def sending(tx: Transaction, delivery: Delivery) -> bool:
    """From here on the listener may have it. False if it has been replaced."""
    if not tx.any(outbox.c.id == delivery.id, outbox.c.delivered_at.is_(None)):
        return False
    tx.execute(told.delete().where(_IS_TOLD), study=delivery.study_id, to=delivery.destination)
    tx.execute(told.insert().values(study_id=delivery.study_id, destination=delivery.destination, basis=delivery.basis))
    return True


def not_taken(tx: Transaction, delivery: Delivery, before: str | None) -> None:
    """The listener said so itself, so it still has only what it was told `before`."""
    undo = told.delete() if before is None else told.update().values(basis=before)
    tx.execute(undo.where(_IS_TOLD_THIS), study=delivery.study_id, to=delivery.destination, this=delivery.basis)


def hold_back(tx: Transaction, delivery: Delivery) -> None:
    """Until its study's flag is known again."""
    _take_back(tx, outbox.c.id == delivery.id)


def retry_refused(tx: Transaction) -> int:
    """Each is written anew, with its listener's options as they are now. Failing that, it is sent as it is."""
    rows = tx.execute(outbox.select().where(_IS_OWED, outbox.c.attempts > 0)).all()
    for row in rows:
        _put_in_doubt(tx, row)
        outdated = {"basis": "outdated", "attempts": 0, "due_at": tx.now + _REWRITING_SECONDS}
        tx.execute(outbox.update().where(outbox.c.id == row.id).values(outdated))
        mark(tx, row.study_id)
    return len(rows)


def redirect(tx: Transaction, old: str, new: str) -> int:
    """What `old` was told counts as told to `new`. What it is owed is left to `outbox.redirect`, unless it is stale."""
    if old == new:
        return 0
    theirs, other = told.alias(), outbox.alias()
    is_known = sa.exists().where(theirs.c.study_id == told.c.study_id, theirs.c.destination == new)
    has_its_own = sa.exists().where(other.c.study_id == outbox.c.study_id, other.c.destination == new)
    rewritten = _take_back(tx, outbox.c.destination == old, has_its_own)
    tx.execute(told.update().where(told.c.destination == old, ~is_known).values(destination=new))
    for study_id in (
        tx.execute(sa.select(outbox.c.study_id).where(_IS_OWED, outbox.c.destination == old)).scalars().all()
    ):
        mark(tx, study_id)  # it may have changed while `old` was not set
    return rewritten


def _take_back(tx: Transaction, *conditions: sa.ColumnElement[bool]) -> int:
    rows = tx.execute(outbox.select().where(_IS_OWED, *conditions)).all()
    for row in rows:
        _withdraw(tx, row)
        mark(tx, row.study_id)
    return len(rows)


def _withdraw(tx: Transaction, owed: Row) -> None:
    tx.execute(outbox.delete().where(outbox.c.id == owed.id))
    _put_in_doubt(tx, owed)


def _put_in_doubt(tx: Transaction, owed: Row) -> None:
    """If it was sent and never acknowledged, what the listener has is unknown."""
    unknown = told.update().where(_IS_TOLD_THIS).values(basis="")
    tx.execute(unknown, study=owed.study_id, to=owed.destination, this=owed.basis)
