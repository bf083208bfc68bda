"""Ranges that a PACS may not have listed in full, and entries of a list that were not found."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.fetching.tables import gaps

PASSED_OVER = "passed over"  # in `source`, marks the rows of passed_over.py
IS_PASSED_OVER = gaps.c.source.is_not_distinct_from(PASSED_OVER)


@dataclass(frozen=True, kw_only=True)
class Gap:
    what: str
    not_found: bool = False
    source: str | None = None
    day: date | None = None


def add(tx: Transaction, backfill_id: int | None, found: Iterable[Gap]) -> None:
    for gap in found:
        tx.insert(gaps, backfill_id=backfill_id, **vars(gap))


def clear_polled(tx: Transaction, source: str, first_day: date, last_day: date) -> set[str]:
    """Of days that have just been searched again. Returns what they were."""
    of_days = gaps.c.day.between(first_day, last_day) | gaps.c.day.is_(None)
    cleared = gaps.delete().where(gaps.c.backfill_id.is_(None), gaps.c.source == source, of_days)
    return set(tx.execute(cleared.returning(gaps.c.what)).scalars())


def of(tx: Transaction, backfill_id: int | None, *, limit: int | None = None) -> list[Gap]:
    """With None, those of polling."""
    query = sa.select(gaps.c.what, gaps.c.not_found, gaps.c.source, gaps.c.day).where(gaps.c.backfill_id == backfill_id)
    return [Gap(**row) for row in tx.execute(query.where(~IS_PASSED_OVER).order_by(gaps.c.id).limit(limit)).mappings()]


def counts(tx: Transaction, backfill_id: int) -> tuple[int, int]:
    """Of ranges, and of entries that were not found."""
    query = sa.select(gaps.c.not_found, sa.func.count()).filter_by(backfill_id=backfill_id).group_by(gaps.c.not_found)
    counted = {row[0]: row[1] for row in tx.execute(query.where(~IS_PASSED_OVER))}
    return counted.get(False, 0), counted.get(True, 0)
