"""Backups: the database at one moment, with every file that it names, taken while the daemon serves."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from octdaemon.domain.errors import ConfigError
from octdaemon.service.data_dir import claim_data_dir, existing_database, has_database, open_database, open_spool
from octdaemon.service.spool_label import require_same_spool
from octdaemon.settings import Settings
from octdaemon.store import marks, snapshots
from octdaemon.store.database import SQLITE_FILE, Database
from octdaemon.store.marks import Mark
from octdaemon.store.snapshots import KeptFile
from octdaemon.store.spool import Spool, writing_whole

SNAPSHOT_FILE = "snapshot.sqlite"  # under another name than a data folder's, so that nobody serves from a backup
OWNER_FILE = "backup-of"


@dataclass(frozen=True)
class Copied:
    objects: int
    lacking: list[str]  # the places of files that were damaged or missing


def back_up(settings: Settings, folder: Path) -> Copied:
    """An earlier backup in the folder is brought up to date, and stands until the new one is whole."""
    spool, kept = open_spool(settings), Spool(folder)
    with existing_database(settings) as database:
        require_same_spool(database, spool)
        with _claim_for_backups(folder, spool.label() or ""):
            kept.prepare()
            # Files first, so that few are left to be deleted between the snapshot and their copying.
            _copy_files(database, spool, kept)
            while True:
                with _scratch(folder) as scratch, snapshots.snapshot(database, scratch) as snapshot:
                    lacking = _copy_files(snapshot, spool, kept)
                    with database.write() as tx:  # a write, to wait for one that is deleting a file
                        if not all(snapshots.is_kept(tx, name) for name in lacking):
                            continue
                    snapshot.copy_file_to(folder / SNAPSHOT_FILE)
                    named = {file.name for file in snapshots.kept_files(snapshot)}
                for name in set(kept.names()) - named:
                    kept.remove(name)
                return Copied(len(named) - len(lacking), list(map(spool.location, lacking)))


def restore(settings: Settings, folder: Path) -> Copied:
    """The database comes last, so a restore that was interrupted can be run again."""
    if not (folder / SNAPSHOT_FILE).is_file():
        raise ConfigError(f"There is no finished backup in {folder}. Give a folder made by `octdaemon backup`.")
    with claim_data_dir(settings.data_dir), _scratch(settings.data_dir) as scratch:
        _require_no_database(settings)
        shutil.copyfile(folder / SNAPSHOT_FILE, scratch / SQLITE_FILE)
        with Database(scratch) as snapshot:
            snapshot.check_integrity()
            snapshot.migrate()
            copied = _restore_files(snapshot, Spool(folder), open_spool(settings))
            if settings.database_url:
                with open_database(settings) as database:
                    database.migrate()
                    snapshots.copy_rows(snapshot, database)
            else:
                for leftover in settings.data_dir.glob(f"{SQLITE_FILE}-*"):  # SQLite would replay an old log into it
                    leftover.unlink()
                snapshot.copy_file_to(settings.data_dir / SQLITE_FILE)
    return copied


def make_private_folder(folder: Path) -> None:
    """For copies of patient data."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose one that the daemon's user may write to."
        ) from None


def _copy_files(database: Database, spool: Spool, kept: Spool) -> list[str]:
    """Gives the names of those that could not be copied."""
    return [file.name for file in snapshots.kept_files(database) if not _copy_file(file, spool, kept)]


def _copy_file(file: KeptFile, spool: Spool, kept: Spool) -> bool:
    if kept.path(file.name).exists():
        return True
    try:
        if spool.copy_out(file.name, kept.path(file.name)) and kept.holds(file.name, file.digest):
            return True
    except OSError:
        if spool.holds(file.name, file.digest):  # so the backup's disk is at fault, and not this one file
            raise
    kept.remove(file.name)
    return False


def _restore_files(snapshot: Database, kept: Spool, spool: Spool) -> Copied:
    with snapshot.read() as tx:
        label = marks.get(tx, Mark.SPOOL)
    if spool.label() not in (None, label):
        raise ConfigError(f"{spool} is another database's spool. Restore into an empty place, or remove it.")
    spool.prepare()
    if label:
        spool.set_label(label)
    objects, lacking = 0, []
    for file in snapshots.kept_files(snapshot):
        if kept.holds(file.name, file.digest):
            spool.copy_in(file.name, kept.path(file.name))
        elif not spool.holds(file.name, file.digest):
            lacking.append(kept.location(file.name))
            continue
        objects += 1
    return Copied(objects, lacking)


def _require_no_database(settings: Settings) -> None:
    if not has_database(settings):
        return
    if not settings.database_url:
        raise ConfigError(f"{settings.data_dir} has a database. Move it away, or restore into another --data-dir.")
    with existing_database(settings) as database, database.read() as tx:
        if not snapshots.is_unused(tx):
            raise ConfigError("The database of database_url is in use. Restore into a new, empty one.")


@contextmanager
def _claim_for_backups(folder: Path, label: str) -> Iterator[None]:
    """A backup drops the files that its database does not name, so it goes nowhere but into its own folder."""
    make_private_folder(folder)
    owner = folder / OWNER_FILE
    if owner.exists() and owner.read_text() != label:
        raise ConfigError(f"{folder} holds the backup of another database. Choose another folder.")
    if not owner.exists() and set(os.listdir(folder)) - {"lost+found"}:  # noqa: PTH208
        raise ConfigError(f"{folder} is neither empty nor a backup. Choose another folder.")
    with writing_whole(owner) as unfinished:
        unfinished.write_text(label)
    with claim_data_dir(folder, busy=f"Another backup is being made in {folder}. Wait for it to end."):
        for interrupted in folder.glob("**/*.part"):
            interrupted.unlink()
        yield


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Under one name, so that what a kill leaves goes the next time."""
    shutil.rmtree(scratch := folder / "unfinished", ignore_errors=True)
    scratch.mkdir(mode=0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)
