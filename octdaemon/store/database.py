"""Connections and transactions.

A write has the database to itself, so a check and its write never race. On PostgreSQL the paths that every scan takes
ask to be `concurrent`: those run beside each other, though never beside a plain write, and lock what they work on.
"""

import hashlib
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from octdaemon.domain.shipped import MIGRATIONS_DIR
from octdaemon.store import bells, connections
from octdaemon.store.errors import DatabaseError, OutageError
from octdaemon.store.spool import writing_whole
from octdaemon.store.tables import SCHEMA_REVISION, totals

__all__ = ["SQLITE_FILE", "Database", "DatabaseError", "OutageError", "Row", "Transaction"]

SQLITE_FILE = "octdaemon.sqlite"
_ITEMS_PER_COMMIT = 50

Row = sa.Row[*tuple[Any, ...]]

_ADD_TO_TOTAL = sa.text(
    "INSERT INTO totals VALUES (:name, :amount) ON CONFLICT (name) DO UPDATE SET value = totals.value + excluded.value"
)
# Hosts' clocks differ, so all go by the server's.
_SERVER_TIME = "SELECT date_part('epoch', clock_timestamp())"
_MAY_PAUSE = "set_config('idle_in_transaction_session_timeout', '10min', true)"
_BEGIN_READING = f"{_SERVER_TIME}, {_MAY_PAUSE}"
_WRITER_LOCK = 0x6F637464
_BEGIN_ALONE = f"{_SERVER_TIME} FROM pg_advisory_xact_lock({_WRITER_LOCK})"
_BEGIN_CONCURRENT = f"{_SERVER_TIME} FROM pg_advisory_xact_lock_shared({_WRITER_LOCK})"
_LOCK = sa.text("SELECT count(pg_advisory_xact_lock(key)) FROM unnest(CAST(:keys AS bigint[])) AS key")


@dataclass(frozen=True)
class Transaction:
    """Building a statement takes several times as long as running it, so those that run for each scan are constants."""

    connection: sa.Connection
    now: float
    is_concurrent: bool = False
    to_wake: set[str] = field(default_factory=set)  # the topics of bells, rung after the commit
    _locked: set[int] = field(default_factory=set)
    _to_add: Counter[str] = field(default_factory=Counter)

    def execute(self, statement: sa.Executable, **parameters: object) -> sa.CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def insert(self, table: sa.Table, **values: object) -> int:
        return int(self.connection.execute(_insert_into(table), values).scalar_one())

    def any(self, *conditions: sa.ColumnElement[bool]) -> bool:
        return bool(self.connection.scalar(sa.select(sa.exists().where(*conditions))))

    def lock(self, uids: Iterable[str]) -> None:
        """Have these UIDs to itself until the commit. Taken all at once and in order, they cannot deadlock."""
        if self.is_concurrent and (keys := set(map(_lock_key, uids)) - self._locked):
            assert not self._locked, "a concurrent transaction takes all its locks at once"
            self.execute(_LOCK, keys=sorted(keys))
            self._locked.update(keys)

    def total(self, name: str) -> int:
        return (self.execute(sa.select(totals.c.value).where(totals.c.name == name)).scalar() or 0) + self._to_add[name]

    def add_to_total(self, name: str, amount: int = 1) -> None:
        if self.is_concurrent:
            self._to_add[str(name)] += amount
        else:
            self.execute(_ADD_TO_TOTAL, name=str(name), amount=amount)

    def _commit(self) -> None:
        # Every host wants these rows, so they are locked last, and in order.
        for name, amount in sorted(self._to_add.items()):
            self.execute(_ADD_TO_TOTAL, name=name, amount=amount)
        self.connection.commit()


_Joined = tuple[Callable[[Transaction], Any], Future[Any]]


@cache
def _insert_into(table: sa.Table) -> sa.Executable:
    return table.insert().returning(table.c.id)


def _lock_key(uid: str) -> int:
    as_stored = uid.replace("\0", "\ufffd").encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(as_stored, digest_size=8).digest(), signed=True)


class Database:
    def __init__(self, data_dir: Path, url: str | None = None, *, clock: Callable[[], float] | None = None) -> None:
        self.is_shared = bool(url)  # other hosts may be using it
        self._file = None if url else data_dir / SQLITE_FILE
        self._engine = connections.to_postgres(url) if url else connections.to_sqlite(data_dir / SQLITE_FILE)
        self._clock = clock
        self._data_dir = data_dir.resolve()
        # SQLite's own wait is a sleep and retry, which would starve some of the listener's threads.
        self._writer = threading.Lock()
        self._waiting: deque[_Joined] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._connect() as connection:
            if self.is_shared:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield Transaction(connection, self._begin(connection, "BEGIN", _BEGIN_READING))

    @contextmanager
    def write(self, *, concurrent: bool = False) -> Iterator[Transaction]:
        """Durable once the block is left. Ask for `concurrent` only around functions that say they allow it."""
        concurrent = concurrent and self.is_shared
        with nullcontext() if concurrent else self._lock_writer(), self._writing(concurrent) as tx:
            yield tx

    def write_each[T](self, items: Sequence[T], change: Callable[[Transaction, T], object]) -> None:
        """In several short transactions, so that a long list keeps no device waiting."""
        for start in range(0, len(items), _ITEMS_PER_COMMIT):
            with self.write() as tx:
                for item in items[start : start + _ITEMS_PER_COMMIT]:
                    change(tx, item)

    def write_jointly[T](self, work: Callable[[Transaction], T], *, concurrent: bool = False) -> T:
        """As `write`, but callers that wait at the same time share one commit. One that raises is undone alone."""
        if concurrent and self.is_shared:  # the server shares its syncs by itself
            with self.write(concurrent=True) as tx:
                return work(tx)
        outcome: Future[T] = Future()
        self._waiting.append((work, outcome))
        try:
            with self._lock_writer():
                if not outcome.done():
                    waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
                    self._commit_together([item for item in waiting if item[1].set_running_or_notify_cancel()])
        except OutageError:
            if outcome.cancel():  # otherwise another thread is committing it
                raise
        return outcome.result()

    @contextmanager
    def _lock_writer(self) -> Iterator[None]:
        if not self._writer.acquire(timeout=connections.QUEUE_TIMEOUT_SECONDS):
            raise OutageError(f"The database {self._file or 'server'} failed: timed out waiting for the write lock")
        try:
            yield
        finally:
            self._writer.release()

    def _commit_together(self, group: list[_Joined]) -> None:
        results = {}
        try:
            with self._writing() as tx:
                for work, outcome in group:
                    if len(group) == 1:
                        results[outcome] = work(tx)
                        continue
                    tx.connection.exec_driver_sql("SAVEPOINT member")
                    try:
                        with self._explaining():
                            results[outcome] = work(tx)
                    except Exception as error:
                        outcome.set_exception(error)
                        tx.connection.exec_driver_sql("ROLLBACK TO SAVEPOINT member")
        except BaseException as error:
            for _, outcome in group:
                if not outcome.done():
                    outcome.set_exception(error)
        else:
            for outcome, result in results.items():
                outcome.set_result(result)

    @contextmanager
    def _writing(self, concurrent: bool = False) -> Iterator[Transaction]:
        with self._connect() as connection:
            now = self._begin(connection, "BEGIN IMMEDIATE", _BEGIN_CONCURRENT if concurrent else _BEGIN_ALONE)
            yield (tx := Transaction(connection, now, concurrent))
            tx._commit()
        for topic in tx.to_wake:
            bells.ring(bells.address_of(self._data_dir, topic))

    def _begin(self, connection: sa.Connection, on_sqlite: str, on_postgres: str) -> float:
        """Gives the time."""
        begun = connection.exec_driver_sql(on_postgres if self.is_shared else on_sqlite)
        now = float(begun.scalar_one()) if self.is_shared else time.time()
        return self._clock() if self._clock else now

    def bell(self, topic: str) -> bells.Bell:
        """It rings when a process on this host commits work under that topic. Close it."""
        return bells.Bell(bells.address_of(self._data_dir, topic))

    def migrate(self) -> Path | None:
        """Make or upgrade the schema. Gives the copy that was made of a SQLite file before it was changed."""
        if self._file:
            self._file.touch(mode=0o600)  # SQLite gives its side files the same mode
        if (revision := self._known_revision()) == SCHEMA_REVISION:
            return None
        copy = self._file.with_name(f"octdaemon.schema-{revision}.sqlite") if self._file and revision else None
        if copy:
            self.copy_file_to(copy)
        from alembic import command, config  # slow to import, and needed once per upgrade

        alembic = config.Config()
        alembic.set_main_option("script_location", str(MIGRATIONS_DIR).replace("%", "%%"))
        with self.write() as tx:
            self.allow_pauses(tx)
            alembic.attributes["connection"] = tx.connection
            command.upgrade(alembic, "head")
        return copy

    def allow_pauses(self, tx: Transaction) -> None:
        """For a write that works between its statements, which the server would take for a frozen one."""
        if self.is_shared:
            tx.execute(sa.text(f"SELECT {_MAY_PAUSE}"))

    def copy_file_to(self, copy: Path) -> None:
        """A SQLite database as it is at one moment, while others go on writing. It appears whole or not at all."""
        try:
            with writing_whole(copy) as unfinished, self._connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(unfinished),))
        except DatabaseError as error:
            raise DatabaseError(f"{error}, while it was copied to {copy}. Make room for that copy.") from None

    def check_schema(self) -> None:
        if self._file and not self._file.exists():
            raise DatabaseError(f"There is no database at {self._file}. Give the --data-dir or --config of `serve`.")
        if (revision := self._known_revision()) != SCHEMA_REVISION:
            raise DatabaseError(
                f"The database has schema {revision} and this version needs {SCHEMA_REVISION}. "
                "`octdaemon serve` creates and upgrades it."
            )

    def _known_revision(self) -> str | None:
        if (revision := self.revision()) and revision > SCHEMA_REVISION:
            raise DatabaseError(f"The database has schema {revision}, from a newer octdaemon. Install that version.")
        return revision

    def check_integrity(self) -> None:
        """It reads the whole of a SQLite file."""
        with self.read() as tx:
            if self._file and tx.execute(sa.text("PRAGMA quick_check(1)")).scalar() != "ok":
                raise DatabaseError(f"The database {self._file} is damaged. Stop the daemon and restore a backup.")

    def revision(self) -> str | None:
        with self.read() as tx:
            if not sa.inspect(tx.connection).has_table("alembic_version"):
                return None
            return tx.execute(sa.text("SELECT version_num FROM alembic_version")).scalar()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        with self._explaining(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error
            # PostgreSQL's other messages can quote a row.
            quotable = isinstance(error, OperationalError) or isinstance(cause, sqlite3.Error)
            detail = str(cause).partition("\n")[0] if quotable else type(cause).__name__
            is_cut_off = getattr(error, "connection_invalidated", False)
            kind = (
                OutageError if is_cut_off or isinstance(error, OperationalError | PoolTimeoutError) else DatabaseError
            )
            raise kind(f"The database {self._file or 'server'} failed: {detail}") from None
