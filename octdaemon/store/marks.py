"""Single values that the daemon keeps."""

from enum import StrEnum

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.tables import marks


class Mark(StrEnum):
    SPOOL = "spool"  # the label of this database's spool
    CLOCK = "clock"  # a recent time, by which a step back is seen after a restart
    INTAKE_RESUMED = "intake_resumed"  # the time of the last start, or of the end of an outage


def get(tx: Transaction, mark: Mark) -> str | None:
    return tx.execute(sa.select(marks.c.value).where(marks.c.name == mark)).scalar()


def put(tx: Transaction, mark: Mark, value: str) -> None:
    tx.execute(marks.delete().where(marks.c.name == mark))
    tx.execute(marks.insert().values(name=mark, value=value))
