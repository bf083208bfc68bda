"""Pages of the worklist. Each walks an index from where the last ended, so a late page costs what the first does."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import Outcome
from octdaemon.store.database import Row, Transaction
from octdaemon.store.reading import access_log, terms
from octdaemon.store.reading.case import NotFoundError
from octdaemon.store.reading.entry import SHOWN, Shown, Stage, Status
from octdaemon.store.reading.tables import entries
from octdaemon.store.tables import studies

PAGE = 50
MAX_COUNT = 9999

_OPEN_SECONDS = 120

_rows = entries.c
_IN_TURN = (_rows.stage, _rows.urgency, _rows.study_id)
_ENTRIES = sa.select(entries, studies.c.uid, studies.c.patient_id, studies.c.day.label("date")).join_from(
    entries, studies
)


class View(StrEnum):
    TO_READ = "to_read"
    PAST = "past"  # to read too, but backfilled or rescreened when more than a week old
    ALL = "all"


@dataclass(frozen=True, kw_only=True)
class Filter:
    view: View = View.TO_READ
    flag: Outcome | None = None
    status: Status | None = None
    first_day: date | None = None
    last_day: date | None = None
    after: str | None = None  # a page's `next`


@dataclass(frozen=True, kw_only=True)
class Entry(Shown):
    id: int
    uid: str
    patient_id: str
    date: str  # YYYYMMDD or empty
    status: Status
    is_offered: bool  # for reading
    is_sampled: bool
    is_past: bool


@dataclass(frozen=True, kw_only=True)
class Page:
    studies: list[Entry]
    next: str | None
    has_more_matches: bool  # than a search looks at


def page(tx: Transaction, chosen: Filter, search: str = "", *, size: int = PAGE) -> Page:
    is_queue = chosen.view is not View.ALL
    matches, has_more = terms.matching(tx, search)
    # The matches are fenced off, or the database could walk a whole index in search of these few.
    found = entries.select().where(_rows.study_id.in_(matches)).cte().prefix_with("MATERIALIZED")
    rows = found.c if search.strip() else _rows
    key = (rows.stage, rows.urgency, rows.study_id) if is_queue else (rows.day, rows.study_id)
    query = sa.select(*key).where(*_conditions(rows, chosen))
    if chosen.after:
        position = _position(chosen.after, is_queue=is_queue)
        query = query.where(sa.tuple_(*key) > position if is_queue else sa.tuple_(*key) < position)
    keys = tx.execute(query.order_by(*(column if is_queue else column.desc() for column in key)).limit(size + 1)).all()
    ids = [row.study_id for row in keys[:size]]
    by_id = {row.study_id: row for row in tx.execute(_ENTRIES.where(_rows.study_id.in_(ids)))}
    return Page(
        studies=[_entry(by_id[number]) for number in ids],
        next=".".join(map(str, keys[size - 1])) if len(keys) > size else None,
        has_more_matches=has_more,
    )


def entry(tx: Transaction, study_id: int) -> Entry:
    if (row := tx.execute(_ENTRIES.where(_rows.study_id == study_id)).first()) is None:
        raise NotFoundError("This study is not in the worklist yet. Try again, and see the log if that lasts.")
    return _entry(row)


def next_to_read(tx: Transaction, reader: str, *, is_past: bool, passed_over: Collection[int]) -> int | None:
    """The most urgent, though if there is a choice not one that another reader has open."""
    ready = sa.select(_rows.study_id).where(_rows.is_past == is_past, _rows.stage < Stage.SCREENING)
    first = tx.execute(ready.where(_rows.study_id.not_in(passed_over)).order_by(*_IN_TURN).limit(PAGE)).scalars().all()
    taken = access_log.opened_by_others(tx, reader, first, since=tx.now - _OPEN_SECONDS)
    return min(first, key=taken.__contains__, default=None)


def waiting(tx: Transaction, *, is_past: bool) -> dict[Stage, int]:
    """Counting stops just past MAX_COUNT."""

    def count(stage: Stage) -> sa.ScalarSelect[int]:
        some = sa.select(_rows.stage).where(_rows.is_past == is_past, _rows.stage == stage).limit(MAX_COUNT + 1)
        return sa.select(sa.func.count()).select_from(some.subquery()).scalar_subquery()

    stages = [stage for stage in Stage if stage is not Stage.DONE]
    return dict(zip(stages, tx.execute(sa.select(*map(count, stages))).one(), strict=True))


def _conditions(rows: sa.ColumnCollection[str, Any], chosen: Filter) -> list[sa.ColumnElement[bool]]:
    conditions = []
    day: sa.ColumnElement[Any] = rows.day
    if chosen.view is not View.ALL:
        conditions += [rows.is_past == (chosen.view is View.PAST), rows.stage < Stage.DONE]
        day = day.concat("")  # keeps the database from taking the index by day, and sorting years of studies
    if chosen.flag:
        conditions.append(rows.flag == chosen.flag)
    if chosen.status:
        is_unread = chosen.status is Status.UNREAD
        conditions.append(
            rows.status.in_([chosen.status, Status.CHANGED]) if is_unread else rows.status == chosen.status
        )
    if chosen.first_day:
        conditions.append(day >= chosen.first_day.isoformat().replace("-", ""))
    if chosen.last_day:
        conditions.append(day <= chosen.last_day.isoformat().replace("-", ""))
    return conditions


def _position(after: str, *, is_queue: bool) -> tuple[object, ...]:
    if not re.fullmatch(r"[0-9]\.[0-9]\.[0-9]{1,18}" if is_queue else r"[0-9]{8}\.[0-9]{1,18}", after):
        raise OctdaemonError("That is not a page of this list. Start again from its first page.")
    first, *others = after.split(".")
    return int(first) if is_queue else first, *map(int, others)


def _entry(row: Row) -> Entry:
    shown = SHOWN.validate_json(row.shown)
    if not shown.reader_flag:  # the column is the model's flag, which `shown` lacks in rows of schema 0004
        shown = replace(shown, flag=row.flag and Outcome(row.flag))
    return Entry(
        **vars(shown),
        id=row.study_id,
        uid=row.uid,
        patient_id=row.patient_id,
        date=row.date,
        status=Status(row.status),
        is_offered=row.stage < Stage.SCREENING,
        is_sampled=row.is_sampled,
        is_past=row.is_past,
    )
