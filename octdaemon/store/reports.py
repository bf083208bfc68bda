"""Reports with their results. A report's bytes are fixed here before anything is sent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.domain.origin import Origin
from octdaemon.domain.results import EyeResult, study_outcome
from octdaemon.store import outbox
from octdaemon.store.database import Transaction
from octdaemon.store.jobs import Priority
from octdaemon.store.outbox import Kind
from octdaemon.store.outbox_tables import outbox as outbox_rows
from octdaemon.store.outbox_tables import withheld
from octdaemon.store.supersession import DeliveryHistory, RejectionPolicy, drop_superseded
from octdaemon.store.tables import reports, results, series

WITHHELD_TOTAL = "withheld"

_EYE = TypeAdapter(EyeResult)

_IS_CURRENT = (reports.c.series_id == sa.bindparam("series")) & (reports.c.is_current == sa.true())
_STORED = sa.select(reports.c.uid, reports.c.series_uid, reports.c.basis, reports.c.content)
_CURRENT = _STORED.where(_IS_CURRENT)
_LAST_ISSUED = (
    _STORED.where(
        reports.c.series_id == sa.bindparam("series"), ~sa.exists().where(withheld.c.report_id == reports.c.id)
    )
    .order_by(reports.c.id.desc())
    .limit(1)
)
_LAST_DELIVERED_IDS = (
    sa.select(sa.func.max(reports.c.id))
    .join_from(reports, outbox_rows)
    .where(reports.c.series_id == sa.bindparam("series"))
    .where(outbox_rows.c.kind == Kind.REPORT, outbox_rows.c.delivered_at.is_not(None))
    .group_by(outbox_rows.c.destination)
    .correlate(None)
)
_LAST_DELIVERED = _STORED.where(reports.c.id.in_(_LAST_DELIVERED_IDS)).order_by(reports.c.id.desc())
_CURRENT_EYES = sa.select(results.c.eye).join_from(results, reports).where(_IS_CURRENT).order_by(results.c.id)
_SUPERSEDE = reports.update().where(_IS_CURRENT).values(is_current=False)
_ORIGIN = sa.select(series.c.origin).where(series.c.id == sa.bindparam("series"))
_CHANGED_AT = sa.select(series.c.changed_at).where(series.c.id == sa.bindparam("series"))


@dataclass(frozen=True, kw_only=True)
class StoredReport:
    uid: str
    series_uid: str
    basis: str
    content: bytes


@dataclass(frozen=True, kw_only=True)
class Enclosure:
    """A key object that goes with a report."""

    kind: Kind
    uid: str
    destinations: Sequence[str]
    content: bytes | None = None  # a key image is drawn later
    is_replacement_only: bool = False  # only for a destination that may have an earlier key image of the series


type Attachment = Enclosure | RejectionPolicy


def last_issued(tx: Transaction, series_id: int) -> StoredReport | None:
    """The newest that was not made in shadow."""
    row = tx.execute(_LAST_ISSUED, series=series_id).mappings().first()
    return StoredReport(**row) if row else None


def list_last_delivered(tx: Transaction, series_id: int) -> list[StoredReport]:
    """The newest report that each destination has. It is older than `last_issued` where that is undelivered."""
    return [StoredReport(**row) for row in tx.execute(_LAST_DELIVERED, series=series_id).mappings()]


def current(tx: Transaction, series_id: int) -> StoredReport | None:
    row = tx.execute(_CURRENT, series=series_id).mappings().first()
    return StoredReport(**row) if row else None


def current_eyes(tx: Transaction, series_id: int) -> list[EyeResult]:
    return [_EYE.validate_json(eye) for eye in tx.execute(_CURRENT_EYES, series=series_id).scalars()]


def series_changed_at(tx: Transaction, series_id: int) -> float:
    return float(tx.execute(_CHANGED_AT, series=series_id).scalar_one())


def publish(
    tx: Transaction,
    series_id: int,
    report: StoredReport,
    eyes: Sequence[EyeResult],
    destinations: Iterable[str],
    attachments: Iterable[Attachment] = (),
    *,
    in_shadow: bool = False,
) -> None:
    """Make this the series' one current report and, unless it is made in shadow, owe it to each destination.

    A destination that still waits for the superseded report gets this one instead, even in shadow.
    """
    origin = Origin(tx.execute(_ORIGIN, series=series_id).scalar_one())
    for eye in current_eyes(tx, series_id):
        tx.add_to_total(eye.outcome, -1)
    tx.execute(_SUPERSEDE, series=series_id)
    report_id = tx.insert(
        reports, series_id=series_id, is_current=True, origin=origin, created_at=tx.now, **vars(report)
    )
    tx.add_to_total("reports")
    for eye in eyes:
        summary = {"laterality": eye.laterality, "outcome": eye.outcome, "probability": eye.probability}
        tx.insert(results, report_id=report_id, eye=_EYE.dump_json(eye).decode(), **summary)
        tx.add_to_total(eye.outcome)
    if origin is not Origin.LIVE:
        tx.add_to_total(f"backlog_{study_outcome(eye.outcome for eye in eyes)}")
    history, priority = DeliveryHistory(tx, series_id), Priority.of(origin)
    recipients = list(dict.fromkeys([*(() if in_shadow else destinations), *history.get_waiting_destinations()]))
    if in_shadow and not recipients:
        tx.execute(withheld.insert(), report_id=report_id)
        tx.add_to_total(WITHHELD_TOTAL)
    outbox.add(tx, Kind.REPORT, report.uid, recipients, priority, report_id=report_id)
    for attachment, destination in product(attachments, recipients):
        for kind, uid, content in _expand_attachment(attachment, destination, history):
            outbox.add(tx, kind, uid, [destination], priority, report_id=report_id, content=content)
    if history:
        drop_superseded(tx, series_id)


def _expand_attachment(
    attachment: Attachment, destination: str, history: DeliveryHistory
) -> list[tuple[Kind, str, bytes | None]]:
    """The kind, UID and content of each instance that `destination` gets for `attachment`."""
    if destination not in attachment.destinations:
        return []
    if isinstance(attachment, RejectionPolicy):
        groups = history.group_for_rejection(destination, attachment.predecessor_uid)
        return [(Kind.REJECTION, *attachment.build_note(group)) for group in groups]
    if attachment.is_replacement_only and not history.may_have_key_image(destination):
        return []
    return [(attachment.kind, attachment.uid, attachment.content)]


def make_outdated(tx: Transaction, series_id: int) -> None:
    """The series gets a new report even if it is made from the same images."""
    tx.execute(reports.update().where(_IS_CURRENT).values(basis=""), series=series_id)
