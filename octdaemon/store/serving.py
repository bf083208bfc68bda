"""What the daemon last ran with, for commands that are given only its data folder."""

from dataclasses import dataclass, field

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.store.database import Transaction
from octdaemon.store.tables import serving


@dataclass(frozen=True, kw_only=True)
class Serving:
    bundle: str
    bundle_hash: str
    min_free_bytes: int
    night_seconds: float
    sources: list[str]
    time_zone: str | None = None
    backlog_days: dict[str, float] = field(default_factory=dict)  # by listener, where it is finite


_SERVING = TypeAdapter(Serving)


def record(tx: Transaction, facts: Serving) -> None:
    tx.execute(serving.delete())
    tx.execute(serving.insert().values(facts=_SERVING.dump_json(facts).decode()))


def last(tx: Transaction) -> Serving | None:
    facts = tx.execute(sa.select(serving.c.facts)).scalar()
    return _SERVING.validate_json(facts) if facts else None
