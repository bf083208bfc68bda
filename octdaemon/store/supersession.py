"""What happens in the outbox when a series gets a new report.

A superseded report or key object is never sent. If a destination may already have it, it gets a rejection note.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.outbox import KEY_KINDS, RESULT_KINDS, SEND_STARTED, Kind
from octdaemon.store.outbox_tables import outbox
from octdaemon.store.tables import reports

_HISTORY = (
    sa.select(*outbox.c["report_id", "destination", "kind", "uid", "delivered_at", "basis", "commitment_uid"])
    .join_from(reports, outbox)
    .where(reports.c.series_id == sa.bindparam("series"), outbox.c.kind.in_(RESULT_KINDS))
    .order_by(outbox.c.id)
    .with_for_update(of=outbox)  # so that no send starts between this query and the commit
)
_newer_report, _newer_delivery = reports.alias(), outbox.alias()
_SUCCESSOR_ID = (
    sa.select(sa.func.max(_newer_report.c.id))
    .join_from(_newer_report, _newer_delivery)
    .where(_newer_report.c.series_id == reports.c.series_id, _newer_report.c.id > reports.c.id)
    .where(_newer_delivery.c.kind == Kind.REPORT, _newer_delivery.c.destination == outbox.c.destination)
    .scalar_subquery()
)
_SUPERSEDED = (
    sa.select(outbox.c.id, outbox.c.kind, _SUCCESSOR_ID.label("successor_id"))
    .join_from(reports, outbox)
    .where(outbox.c.delivered_at.is_(None), reports.c.is_current == sa.false())
)


@dataclass(frozen=True, kw_only=True)
class ResultInstance:
    """A report or key object."""

    kind: Kind
    uid: str


@dataclass(frozen=True, kw_only=True)
class RejectionPolicy:
    destinations: Sequence[str]
    predecessor_uid: str
    build_note: Callable[[Sequence[ResultInstance]], tuple[str, bytes]]  # returns the note's UID and content


@dataclass(frozen=True, kw_only=True)
class _Entry:
    report_id: int
    destination: str
    instance: ResultInstance
    is_delivered: bool
    is_unconfirmed: bool  # it was sent, and the destination has neither confirmed nor refused it


class DeliveryHistory:
    """Of one series' reports and key objects. Load it before the new report is queued."""

    def __init__(self, tx: Transaction, series_id: int) -> None:
        self._entries = [
            _Entry(
                report_id=row.report_id,
                destination=row.destination,
                instance=ResultInstance(kind=Kind(row.kind), uid=row.uid),
                is_delivered=row.delivered_at is not None,
                is_unconfirmed=row.delivered_at is None and (row.basis == SEND_STARTED or bool(row.commitment_uid)),
            )
            for row in tx.execute(_HISTORY, series=series_id)
        ]

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get_waiting_destinations(self) -> list[str]:
        return [
            entry.destination
            for entry in self._entries
            if entry.instance.kind is Kind.REPORT and not entry.is_delivered
        ]

    def may_have_key_image(self, destination: str) -> bool:
        return any(entry.is_delivered or entry.is_unconfirmed for entry in self._select(destination, Kind.KEY_IMAGE))

    def group_for_rejection(self, destination: str, predecessor_uid: str) -> list[list[ResultInstance]]:
        """The instances of each rejection note for `destination`.

        An archive may refuse a whole note that names an unknown instance, so an unconfirmed one has its own note.
        """
        if not (report_entries := self._select(destination, Kind.REPORT)):
            # The predecessor was found in a PACS, or was sent to an earlier address of this one.
            return [[ResultInstance(kind=Kind.REPORT, uid=predecessor_uid)]]
        last_report_id = report_entries[-1].report_id  # earlier reports got their notes when they were superseded
        entries = [entry for entry in self._select(destination, *RESULT_KINDS) if entry.report_id == last_report_id]
        delivered = [entry.instance for entry in entries if entry.is_delivered]
        unconfirmed = [[entry.instance] for entry in entries if entry.is_unconfirmed]
        return [delivered, *unconfirmed] if delivered else unconfirmed

    def _select(self, destination: str, *kinds: Kind) -> list[_Entry]:
        return [entry for entry in self._entries if entry.destination == destination and entry.instance.kind in kinds]


def drop_superseded(tx: Transaction, series_id: int | None = None) -> None:
    """In one series or in all, delete pending results whose destination has or is owed a newer report."""
    query = _SUPERSEDED if series_id is None else _SUPERSEDED.where(reports.c.series_id == series_id)
    for row in tx.execute(query).all():
        if row.successor_id and row.kind == Kind.REJECTION:
            # A note waits for the delivery of its report, and that report may be one of those deleted here.
            tx.execute(outbox.update().where(outbox.c.id == row.id).values(report_id=row.successor_id))
        elif row.successor_id or row.kind in KEY_KINDS:
            tx.execute(outbox.delete().where(outbox.c.id == row.id))
