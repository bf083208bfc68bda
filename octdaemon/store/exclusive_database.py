"""A SQLite database that opens on a full disk."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from octdaemon.store.database import Database


class ExclusiveDatabase(Database):
    """Keeps the WAL index in memory instead of a -shm file. No other process can connect until it is closed."""

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir)
        # The locking mode must be set before the first access to the WAL.
        sa.event.listen(self._engine, "connect", _set_exclusive_locking, insert=True)


def _set_exclusive_locking(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA locking_mode=EXCLUSIVE")
