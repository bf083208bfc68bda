"""Confirms instances whose transfer ended cleanly.

An instance is stored as unconfirmed, in the commit that precedes its acknowledgement. A crash, a full disk or a
database outage can therefore only leave it unconfirmed, which forbids a normal outcome.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sa

from octdaemon.domain.holds import Owner
from octdaemon.domain.scan import Header, Receipt
from octdaemon.store import instances, marks, tables
from octdaemon.store.database import Transaction
from octdaemon.store.marks import Mark
from octdaemon.store.tables import InstanceState

_rows = tables.instances.c
_UNCONFIRMED = sa.select(_rows.id, _rows.uid, _rows.session_id).where(
    _rows.state.in_([InstanceState.CURRENT, InstanceState.COMPARING, InstanceState.HELD]),
    _rows.series_uid == sa.bindparam("series_uid"),
    _rows.study_uid == sa.bindparam("study_uid"),
    _rows.patient_id == sa.bindparam("patient_id"),
    _rows.receipt == Receipt.UNCONFIRMED,
)
_CONFIRM = tables.instances.update().where(_rows.id == sa.bindparam("instance")).values(receipt=Receipt.RELEASED)


@dataclass(kw_only=True)
class SeriesTransfer:
    """What one session has sent of one series."""

    owner: Owner
    last_stored_at: float
    series_ids: set[int] = field(default_factory=set)
    uids: set[str] = field(default_factory=set)  # resends included
    new_headers: list[Header] = field(default_factory=list)

    def continues(self, header: Header) -> bool:
        """Whether it resumed the acquisition of `header` after that instance."""
        return header.instance_number is not None and any(
            (new.kind, new.laterality, new.acquisition_number)
            == (header.kind, header.laterality, header.acquisition_number)
            and (new.instance_number or 0) > header.instance_number
            for new in reversed(self.new_headers)
        )


def confirm_transfer(
    tx: Transaction, transfer: SeriesTransfer, session_id: str, open_session_ids: Collection[str]
) -> bool:
    """Confirm the instances that a clean session sent, resent or resumed. Returns whether any was unconfirmed.

    It may be concurrent, with the series' UID locked.
    """
    confirmed = [
        {"instance": row.id, "session_id": session_id if row.uid in transfer.uids else row.session_id}
        for row in tx.execute(_UNCONFIRMED, **transfer.owner._asdict()).all()
        if row.uid in transfer.uids
        or (row.session_id not in open_session_ids and transfer.continues(instances.get(tx, row.id).header))
    ]
    if confirmed:
        tx.connection.execute(_CONFIRM, confirmed)
    return bool(confirmed)


def restart_timeouts(tx: Transaction) -> None:
    """Call after a start or an outage: silence while nothing could be received does not show that a series ended."""
    marks.put(tx, Mark.INTAKE_RESUMED, str(tx.now))


def get_resumed_at(tx: Transaction) -> float:
    return float(marks.get(tx, Mark.INTAKE_RESUMED) or 0)
