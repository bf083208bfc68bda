"""The files of a watched folder that have been dealt with."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.store.database import Transaction
from octdaemon.store.jobs import Kind
from octdaemon.store.tables import jobs, series, studies, watched_files


@dataclass(frozen=True, kw_only=True)
class Refused:
    folder: str
    inode: int | None  # None if the folder itself cannot be read
    refusal: str


def keys(tx: Transaction, folder: str) -> set[str]:
    of_folder = (watched_files.c.folder == folder, watched_files.c.key != folder)
    return set(tx.execute(sa.select(watched_files.c.key).where(*of_folder)).scalars())


def has_study(tx: Transaction, uid: str | None) -> bool:
    return tx.any(studies.c.uid == uid)


def put_off_reports(tx: Transaction, series_uids: Collection[str], *, due_at: float) -> None:
    of_series = jobs.c.series_id.in_(sa.select(series.c.id).where(series.c.uid.in_(series_uids)))
    tx.execute(jobs.update().where(of_series, jobs.c.kind == Kind.REPORT, jobs.c.due_at < due_at).values(due_at=due_at))


def add(tx: Transaction, folder: str, key: str, inode: int | None, refusal: str | None) -> None:
    forget(tx, [key])
    tx.execute(watched_files.insert().values(key=key, folder=folder, inode=inode and str(inode), refusal=refusal))


def forget(tx: Transaction, gone: Collection[str]) -> None:
    if gone:
        by_key = watched_files.delete().where(watched_files.c.key == sa.bindparam("gone"))
        tx.connection.execute(by_key, [{"gone": key} for key in gone])


def set_trouble(tx: Transaction, folder: str, trouble: str | None) -> None:
    add(tx, folder, folder, None, trouble)


def keep_only(tx: Transaction, folders: Collection[str]) -> None:
    """The refusals of folders that are still watched."""
    tx.execute(watched_files.delete().where(watched_files.c.refusal > "", watched_files.c.folder.not_in(folders)))


def refused(tx: Transaction, *, limit: int) -> list[Refused]:
    rows = tx.execute(watched_files.select().where(watched_files.c.refusal > "").limit(limit))
    return [Refused(folder=row.folder, inode=row.inode and int(row.inode), refusal=row.refusal) for row in rows]
