"""Studies with images that may be B-scans and that were not fetched because of their modality."""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.fetching.fetches import Fetch
from octdaemon.store.fetching.gaps import IS_PASSED_OVER, PASSED_OVER
from octdaemon.store.fetching.tables import gaps

_POLLED_RETENTION = timedelta(days=30)  # polling never ends, so its rows must expire


def describe_study(study_uid: str, modalities: Sequence[str]) -> str:
    return f"{study_uid}: modality {', '.join(modalities)}"


def record_study(tx: Transaction, fetch: Fetch, modalities: Sequence[str]) -> None:
    """Does nothing if `modalities` is empty. A study that is fetched twice is recorded once."""
    if not modalities:
        return
    description = describe_study(fetch.study_uid, modalities)
    obsolete = gaps.c.what == description
    if fetch.day and not fetch.backfill_id:
        obsolete |= gaps.c.day < fetch.day - _POLLED_RETENTION
    tx.execute(gaps.delete().where(_belongs_to(fetch.backfill_id), obsolete))
    tx.insert(gaps, backfill_id=fetch.backfill_id, source=PASSED_OVER, day=fetch.day, not_found=False, what=description)


def list_studies(tx: Transaction, backfill_id: int | None, *, limit: int | None = None) -> list[str]:
    """Newest first. With `backfill_id` None, those of polling."""
    query = sa.select(gaps.c.what).where(_belongs_to(backfill_id)).order_by(gaps.c.id.desc()).limit(limit)
    return list(tx.execute(query).scalars())


def count_studies(tx: Transaction, backfill_id: int) -> int:
    return int(tx.execute(sa.select(sa.func.count()).where(_belongs_to(backfill_id))).scalar_one())


def _belongs_to(backfill_id: int | None) -> sa.ColumnElement[bool]:
    return IS_PASSED_OVER & (gaps.c.backfill_id == backfill_id)
