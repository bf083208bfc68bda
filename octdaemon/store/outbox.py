"""What is owed to each destination. A row is retried until delivered or superseded; an optional one may be given up."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from octdaemon.domain.results import Outcome
from octdaemon.store import instances
from octdaemon.store.database import Transaction
from octdaemon.store.instances import Instance
from octdaemon.store.jobs import Priority
from octdaemon.store.outbox_tables import outbox
from octdaemon.store.tables import InstanceState, jobs, reports, results, series
from octdaemon.store.tables import instances as instance_rows

MAX_BACKOFF_SECONDS = 60
MAX_COMMITMENT_SECONDS = 3600  # between two requests to commit to the same object
KEY_DELAY_SECONDS = 1  # so that the report goes first to a PACS that takes one association at a time
MAX_OPTIONAL_ATTEMPTS = 8
GIVEN_UP_TOTAL = "key_objects_given_up"  # rejection notes too
SEND_STARTED = "send started"  # the `basis` of a report or key object that its destination may have stored


class Kind(StrEnum):
    REPORT = "report"
    REJECTION = "rejection note"
    COMMITMENT = "commitment answer"
    ORIGINAL = "original"
    SELECTION = "key object selection"
    KEY_IMAGE = "key image"
    HL7 = "HL7 message"
    FHIR = "FHIR report"


KEY_KINDS = (Kind.SELECTION, Kind.KEY_IMAGE)  # they only illustrate a report
OPTIONAL_KINDS = (*KEY_KINDS, Kind.REJECTION)  # many archives refuse these
RESULT_KINDS = (Kind.REPORT, *KEY_KINDS)  # they state an outcome, so a newer report supersedes them
FLAG_KINDS = (Kind.HL7, Kind.FHIR)  # they are on a study


@dataclass(frozen=True, kw_only=True)
class Delivery:
    id: int
    kind: Kind
    destination: str
    attempts: int
    uid: str
    content: bytes  # empty for an original
    original: Instance | None
    commitment_uid: str | None
    series_uid: str | None  # that its report is on
    study_id: int | None  # with the next two, of the kinds that are on a study
    flag: Outcome | None
    basis: str | None


@dataclass(frozen=True, kw_only=True)
class Owed:
    destination: str
    kind: str
    reports: int  # or objects of another kind
    error: str | None


_UNDELIVERED = outbox.c.delivered_at.is_(None)
_other = outbox.alias()
_own_report = reports.alias()


def _states_outcome(outcome: Outcome) -> sa.Exists:
    return sa.exists().where(results.c.report_id == outbox.c.report_id, results.c.outcome == outcome).correlate(outbox)


_SERIES_HAS_JOBS = (
    sa.exists()
    .where(_own_report.c.id == outbox.c.report_id, jobs.c.series_id == _own_report.c.series_id)
    .correlate(outbox)
)
# More of the series has arrived or is missing, so a normal result waits to be confirmed or superseded.
_IS_DOUBTFUL_NORMAL = _SERIES_HAS_JOBS & _states_outcome(Outcome.NORMAL) & ~_states_outcome(Outcome.ABNORMAL)
_IS_READY = {
    Kind.REPORT: ~_IS_DOUBTFUL_NORMAL,
    # A reader is never left with no report, so the old one is rejected only once the new one is there.
    Kind.REJECTION: sa.exists().where(
        _other.c.report_id == outbox.c.report_id,
        _other.c.destination == outbox.c.destination,
        _other.c.kind == Kind.REPORT,
        _other.c.delivered_at.is_not(None),
    ),
    # An object whose identity is in doubt could replace another in the archive.
    Kind.ORIGINAL: sa.exists().where(
        instance_rows.c.id == outbox.c.instance_id,
        instance_rows.c.state.in_([InstanceState.CURRENT, InstanceState.SUPERSEDED]),
    ),
    Kind.KEY_IMAGE: outbox.c.content.is_not(None) & ~_IS_DOUBTFUL_NORMAL,
}
_CONTENT = sa.func.coalesce(outbox.c.content, reports.c.content).label("bytes")
_DUE = {
    kind: sa.select(
        *(column for column in outbox.c if column is not outbox.c.content), _CONTENT, series.c.uid.label("on")
    )
    .outerjoin_from(outbox, reports)
    .outerjoin(series, series.c.id == reports.c.series_id)
    .where(_UNDELIVERED, outbox.c.destination == sa.bindparam("to"), outbox.c.kind == kind)
    .where(outbox.c.due_at <= sa.bindparam("now"), _IS_READY.get(kind, sa.true()))
    .order_by(outbox.c.priority, outbox.c.due_at, outbox.c.id)
    .limit(sa.bindparam("limit"))
    for kind in Kind
}
_START_SENDING = (
    outbox.update()
    .where(outbox.c.id == sa.bindparam("delivery"), _UNDELIVERED, ~_IS_DOUBTFUL_NORMAL)
    .values(basis=SEND_STARTED)
)
_DELIVERED = (
    outbox.update()
    .where(outbox.c.id.in_(sa.bindparam("deliveries")), _UNDELIVERED)
    .values(error=None, commitment_uid=None, content=None)
    .returning(outbox.c.kind, outbox.c.instance_id)
)


def bell_topic(destination: str, kind: Kind) -> str:
    """Kinds that go by the same courier share one."""
    return f"{OPTIONAL_KINDS[0] if kind in OPTIONAL_KINDS else kind} {destination}"


def backoff_seconds(failures: int, at_most: float = MAX_BACKOFF_SECONDS) -> float:
    return float(min(1 << min(failures - 1, 16), at_most))


def add(
    tx: Transaction,
    kind: Kind,
    uid: str,
    destinations: Iterable[str],
    priority: Priority = Priority.LIVE,
    **subject: int | bytes | str | None,
) -> None:
    """`subject` is a `report_id`, an `instance_id` or a `study_id` with its flag, and any `content`."""
    due_at = tx.now + (KEY_DELAY_SECONDS if kind in KEY_KINDS else 0)
    for destination in destinations:
        tx.insert(
            outbox, kind=kind, uid=uid, destination=destination, priority=priority, due_at=due_at, attempts=0, **subject
        )
        tx.to_wake.add(bell_topic(destination, kind))


def due(tx: Transaction, destination: str, kind: Kind = Kind.REPORT, *, limit: int) -> list[Delivery]:
    return [
        Delivery(
            id=row.id,
            kind=kind,
            destination=destination,
            attempts=row.attempts,
            uid=row.uid,
            content=row.bytes or b"",
            original=instances.get(tx, row.instance_id) if row.instance_id else None,
            commitment_uid=row.commitment_uid,
            series_uid=row.on,
            study_id=row.study_id,
            flag=row.flag and Outcome(row.flag),
            basis=row.basis,
        )
        for row in tx.execute(_DUE[kind], to=destination, now=tx.now, limit=limit).all()
    ]


def start_sending(tx: Transaction, delivery: Delivery) -> bool:
    """Record that the destination may get this result. False if it is superseded or must wait. May be concurrent."""
    return bool(tx.execute(_START_SENDING, delivery=delivery.id).rowcount)


def record_not_stored(tx: Transaction, delivery: Delivery) -> None:
    """Undo `start_sending`. An earlier attempt that got no response still counts."""
    _update(tx, delivery.id, basis=delivery.basis)


def delivered(tx: Transaction, *deliveries: Delivery) -> None:
    _delivered(tx, [delivery.id for delivery in deliveries])


def refused(tx: Transaction, delivery: Delivery, error: str, max_seconds: float = MAX_BACKOFF_SECONDS) -> None:
    """This one waits, and the others go ahead of it."""
    _send_again(tx, delivery.id, delivery.attempts + 1, error, max_seconds)


def give_up(tx: Transaction, *delivery_ids: int) -> None:
    _give_up(tx, outbox.c.id.in_(delivery_ids))


def give_up_all(tx: Transaction, owed: Owed) -> None:
    _give_up(tx, (outbox.c.destination == owed.destination) & (outbox.c.kind == owed.kind))


def unreachable(tx: Transaction, delivery: Delivery, error: str) -> None:
    """The row keeps its position, so that an outage does not reorder the queue."""
    _update(tx, delivery.id, error=error)


def sent(tx: Transaction, commitment_uid: str, *deliveries: Delivery) -> None:
    """To a peer that must also commit to them. They stay due, now for that request."""
    for delivery in deliveries:
        _update(tx, delivery.id, commitment_uid=commitment_uid, error="Sent, and awaiting Storage Commitment.")


def asking_to_commit(tx: Transaction, deliveries: Iterable[Delivery]) -> None:
    """They are due again if no answer comes."""
    for delivery in deliveries:
        patience = min(30 << min(delivery.attempts, 16), MAX_COMMITMENT_SECONDS)
        _update(tx, delivery.id, attempts=delivery.attempts + 1, due_at=tx.now + patience)


def commitment_answered(tx: Transaction, commitment_uid: str, kept: Collection[str], lost: Mapping[str, str]) -> None:
    """`lost` gives the cause for each UID. Those are sent again."""
    asked = sa.select(outbox.c.id, outbox.c.uid, outbox.c.attempts).where(outbox.c.commitment_uid == commitment_uid)
    rows = tx.execute(asked).all()
    _delivered(tx, [row.id for row in rows if row.uid in kept and row.uid not in lost])
    for row in rows:
        if row.uid in lost:
            _send_again(tx, row.id, max(row.attempts, 1), lost[row.uid])


def owed(tx: Transaction) -> list[Owed]:
    groups = (outbox.c.destination, outbox.c.kind)
    query = sa.select(*groups, sa.func.count().label("reports"), sa.func.max(outbox.c.error).label("error"))
    return [Owed(**row) for row in tx.execute(query.where(_UNDELIVERED).group_by(*groups)).mappings()]


def redirect(tx: Transaction, old: str, new: str) -> int:
    """Readdress what is owed to a destination that was mistyped or has moved."""
    stranded = _UNDELIVERED & (outbox.c.destination == old)
    same = (_other.c.report_id == outbox.c.report_id) | (_other.c.instance_id == outbox.c.instance_id)
    # A report may have a key image of each eye.
    same &= (_other.c.uid == outbox.c.uid) | (outbox.c.kind != Kind.KEY_IMAGE)
    already = sa.exists().where(same, _other.c.kind == outbox.c.kind, _other.c.destination == new)
    doubles = tx.execute(outbox.delete().where(stranded, already)).rowcount if old != new else 0
    afresh = {"destination": new, "error": None, "commitment_uid": None}
    return doubles + tx.execute(outbox.update().where(stranded).values(afresh)).rowcount


def _delivered(tx: Transaction, ids: list[int]) -> None:
    done = tx.execute(_DELIVERED, deliveries=ids, delivered_at=tx.now).all()
    tx.add_to_total("delivered", sum(row.kind == Kind.REPORT for row in done))
    if originals := [row.instance_id for row in done if row.instance_id]:
        tx.execute(instance_rows.update().where(instance_rows.c.id.in_(originals)).values(is_elsewhere=True))


def _give_up(tx: Transaction, chosen: sa.ColumnElement[bool]) -> None:
    gone = tx.execute(outbox.delete().where(chosen, _UNDELIVERED, outbox.c.kind.in_(OPTIONAL_KINDS)))
    tx.add_to_total(GIVEN_UP_TOTAL, gone.rowcount)


def _send_again(
    tx: Transaction, delivery_id: int, attempts: int, error: str, max_seconds: float = MAX_BACKOFF_SECONDS
) -> None:
    due_at = tx.now + backoff_seconds(attempts, max_seconds)
    _update(tx, delivery_id, attempts=attempts, due_at=due_at, error=error, commitment_uid=None)


def _update(tx: Transaction, delivery_id: int, **values: object) -> None:
    tx.execute(outbox.update().where(outbox.c.id == delivery_id, _UNDELIVERED).values(**values))
