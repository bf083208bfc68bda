"""Keeps waiting work from standing still until a clock that was set back has caught up."""

import sqlalchemy as sa

from octdaemon.store import receipts
from octdaemon.store.database import Transaction
from octdaemon.store.fetching.tables import fetches
from octdaemon.store.outbox_tables import outbox
from octdaemon.store.tables import jobs, metadata, series


def move_back(tx: Transaction, seconds: float) -> None:
    """Everything alike, so that it keeps its order."""
    assert {fetches, outbox} <= set(metadata.tables.values())
    for table in metadata.tables.values():
        if "due_at" in table.c:
            is_waiting = outbox.c.delivered_at.is_(None) if table is outbox else table.c.due_at.is_not(None)
            tx.execute(table.update().where(is_waiting).values(due_at=table.c.due_at - seconds))
    # The wait for missing images is counted from here.
    is_ahead = series.c.id.in_(sa.select(jobs.c.series_id)) & (series.c.changed_at > tx.now)
    tx.execute(series.update().where(is_ahead).values(changed_at=tx.now))
    if receipts.get_resumed_at(tx) > tx.now:
        receipts.restart_timeouts(tx)
