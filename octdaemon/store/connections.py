"""How each kind of database is connected to."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from octdaemon.domain.errors import ConfigError

WAIT_SECONDS = 20
# A write waits for its process's lock or pool, and then for the database. A sender is answered within 30 s in all.
QUEUE_TIMEOUT_SECONDS = 8


def to_sqlite(file: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")

    return engine


def to_postgres(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.get_backend_name() != "postgresql":
        raise ConfigError("database_url must be postgresql://USER:PASSWORD@HOST/NAME. Leave it out to use SQLite.")
    # A frozen process loses its locks before others give up on them, and a server's lax default weakens no commit.
    session = (
        f"-c synchronous_commit=on -c lock_timeout={WAIT_SECONDS}s "
        f"-c idle_in_transaction_session_timeout={WAIT_SECONDS // 2}s"
    )
    # Or a server that vanishes without a word would hold a thread for hours.
    probing = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 1000 * WAIT_SECONDS}
    try:
        return sa.create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": WAIT_SECONDS, "options": session, **probing},
            isolation_level="READ COMMITTED",  # what is read after a lock must be newer than the lock
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=QUEUE_TIMEOUT_SECONDS,
            pool_size=4,
            max_overflow=4,
        )
    except ImportError:
        raise ConfigError("PostgreSQL needs its driver: pip install 'octdaemon[postgres]'") from None
