"""Backfills and rescreens: what was asked for, and how far it has got."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.origin import Origin
from octdaemon.store.database import Row, Transaction
from octdaemon.store.fetching.tables import backfill_entries, backfills

_MAX_STEP_SECONDS = 120  # a longer silence was a stop or an outage, and says nothing about the pace


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    FINISHED = "finished"


class ChosenBy(StrEnum):
    DAYS = "days"
    ACCESSION_NUMBERS = "accession numbers"
    STUDY_UIDS = "study UIDs"


@dataclass(frozen=True, kw_only=True)
class Choice:
    by: ChosenBy
    first_day: date | None = None
    last_day: date | None = None
    entries: tuple[str, ...] = ()

    def __len__(self) -> int:
        return (self.last_day - self.first_day).days + 1 if self.first_day and self.last_day else len(self.entries)

    def describe(self) -> str:
        """Without the entries, which may be accession numbers."""
        return f"{self.first_day} to {self.last_day}" if self.first_day else f"{len(self)} {self.by}"

    def part(self, start: int, count: int) -> "Choice":
        """Days are counted back from the last: a recent finding is the likeliest to matter still."""
        if not (self.first_day and self.last_day):
            return Choice(by=self.by, entries=self.entries[start : start + count])
        last_day = self.last_day - timedelta(start)
        return Choice(by=self.by, first_day=last_day - timedelta(min(count, len(self) - start) - 1), last_day=last_day)


@dataclass(frozen=True, kw_only=True)
class Backfill:
    id: int
    origin: Origin
    state: State
    source: str | None
    chosen_by: ChosenBy
    first_day: date | None
    last_day: date | None
    ignores_window: bool
    listed: int
    to_list: int
    found: int  # studies, as are the next three
    fetched: int
    skipped: int
    failed: int
    waiting_for: str | None
    worked_seconds: float

    @property
    def done(self) -> int:
        return self.fetched + self.skipped + self.failed

    @property
    def remaining(self) -> int:
        """An estimate until all is listed."""
        if self.state in (State.CANCELLED, State.FINISHED):
            return 0
        return round(self.found * self.to_list / self.listed) - self.done if self.listed else 0

    @property
    def seconds_left(self) -> float | None:
        """Of working time, at the pace so far."""
        return self.remaining * self.worked_seconds / self.done if self.done and self.remaining else None


_BACKFILL = TypeAdapter(Backfill)


def add(tx: Transaction, origin: Origin, source: str | None, choice: Choice, *, ignores_window: bool) -> int:
    number = tx.insert(
        backfills,
        origin=origin,
        state=State.RUNNING,
        source=source,
        chosen_by=choice.by,
        first_day=choice.first_day,
        last_day=choice.last_day,
        ignores_window=ignores_window,
        listed=0,
        to_list=len(choice),
    )
    if choice.entries:
        rows = [{"backfill_id": number, "value": value} for value in choice.entries]
        tx.connection.execute(backfill_entries.insert(), rows)
    return number


def get(tx: Transaction, number: int) -> Backfill:
    if row := tx.execute(backfills.select().where(backfills.c.id == number)).first():
        return _backfill(row)
    raise OctdaemonError(f"There is no backfill {number}. See `octdaemon backfill status`.")


def in_state(tx: Transaction, *states: State) -> list[Backfill]:
    return list(map(_backfill, tx.execute(backfills.select().where(backfills.c.state.in_(states)).order_by("id"))))


def of_interest(tx: Transaction, *, ended: int) -> list[Backfill]:
    """All that are running or paused, and the newest few others."""
    newest = map(_backfill, tx.execute(backfills.select().order_by(backfills.c.id.desc()).limit(ended)))
    return sorted({*in_state(tx, State.RUNNING, State.PAUSED), *newest}, key=lambda backfill: backfill.id)


def set_state(tx: Transaction, number: int, state: State, *, was: Collection[State]) -> bool:
    change = backfills.update().where(backfills.c.id == number, backfills.c.state.in_(was))
    return bool(tx.execute(change.values(state=state, waiting_for=None, stepped_at=None)).rowcount)


def ignore_window(tx: Transaction, number: int) -> None:
    tx.execute(backfills.update().where(backfills.c.id == number).values(ignores_window=True))


def wait_for(tx: Transaction, number: int, what: str | None) -> None:
    running = (backfills.c.id == number, backfills.c.state == State.RUNNING)
    tx.execute(backfills.update().where(*running).values(waiting_for=what, stepped_at=None))


def next_to_list(tx: Transaction, backfill: Backfill, count: int) -> Choice:
    if backfill.chosen_by is ChosenBy.DAYS:
        days = Choice(by=ChosenBy.DAYS, first_day=backfill.first_day, last_day=backfill.last_day)
        return days.part(backfill.listed, count)
    # Counted from the end, which is also right for a stored backfill whose listed entries were deleted.
    query = sa.select(backfill_entries.c.value).where(backfill_entries.c.backfill_id == backfill.id)
    remaining = backfill.to_list - backfill.listed
    query = query.order_by(backfill_entries.c.value.desc()).offset(max(remaining - count, 0))
    entries: Sequence[str] = tx.execute(query.limit(min(count, remaining))).scalars().all()
    return Choice(by=backfill.chosen_by, entries=tuple(reversed(entries)))


def has_listed(tx: Transaction, number: int, part: Choice) -> None:
    count(tx, number, listed=len(part))


def count(tx: Transaction, number: int | None, **amounts: int) -> None:
    """Add to its counts, and to the time that it has worked."""
    if number is None:
        return
    since = tx.now - backfills.c.stepped_at
    worked = backfills.c.worked_seconds + sa.case((since.between(0, _MAX_STEP_SECONDS), since), else_=0)
    sums = {name: backfills.c[name] + amount for name, amount in amounts.items()}
    tx.execute(
        backfills.update().where(backfills.c.id == number).values(stepped_at=tx.now, worked_seconds=worked, **sums)
    )


def _backfill(row: Row) -> Backfill:
    return _BACKFILL.validate_python(row._asdict())
