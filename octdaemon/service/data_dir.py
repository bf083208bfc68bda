"""The daemon's folder: private, and served by one daemon at a time."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octdaemon.domain.errors import ConfigError
from octdaemon.service.disk_reserve import is_disk_full
from octdaemon.settings import Settings
from octdaemon.store.database import SQLITE_FILE, Database, OutageError
from octdaemon.store.exclusive_database import ExclusiveDatabase
from octdaemon.store.spool import RECEIVER_DOOR, MountedSpool, Spool

LOCK_FILE = "serve.lock"


def open_database(settings: Settings) -> Database:
    return Database(settings.data_dir, settings.database_url.get_secret_value() if settings.database_url else None)


def open_spool(settings: Settings, door: str = RECEIVER_DOOR) -> Spool:
    host = host_key(settings)
    if isinstance(settings.shared_spool, str):
        from octdaemon.store.bucket import Bucket, BucketSpool  # an extra

        assert settings.s3_endpoint and settings.s3_access_key and settings.s3_secret_key  # noqa: PT018
        keys = settings.s3_access_key.get_secret_value(), settings.s3_secret_key.get_secret_value()
        bucket = Bucket(settings.shared_spool, settings.s3_endpoint, settings.s3_region, *keys)
        return BucketSpool(bucket, settings.data_dir, door, host)
    if settings.shared_spool:
        return MountedSpool(settings.shared_spool, door, host)
    return Spool(settings.data_dir, door, host)


def host_key(settings: Settings) -> str:
    """Empty with SQLite. Otherwise only daemons that the folder's lock keeps apart have the same one.

    A name or a stored ID would not do: cloned machines and containers share those.
    """
    if not settings.database_url or not settings.data_dir.exists():
        return ""
    boot, folder = Path("/proc/sys/kernel/random/boot_id").read_text(), settings.data_dir.stat()
    return hashlib.sha256(repr((boot, folder.st_dev, folder.st_ino)).encode()).hexdigest()[:16]


@contextmanager
def existing_database(settings: Settings) -> Iterator[Database]:
    with open_database(settings) as database:
        try:
            database.check_schema()
        except OutageError:
            if database.is_shared or not is_disk_full(settings.data_dir):
                raise
        else:
            yield database
            return
    with ExclusiveDatabase(settings.data_dir) as database:
        database.check_schema()
        yield database


def has_database(settings: Settings) -> bool:
    if not settings.database_url:
        return (settings.data_dir / SQLITE_FILE).exists()
    with open_database(settings) as database:
        return database.revision() is not None


@contextmanager
def new_or_existing_database(settings: Settings) -> Iterator[Database]:
    """For work that may be queued before the daemon's first start."""
    if not has_database(settings):
        with claim_data_dir(settings.data_dir), open_database(settings) as database:
            database.migrate()
    with existing_database(settings) as database:
        yield database


@contextmanager
def claim_data_dir(data_dir: Path, *, busy: str = "") -> Iterator[None]:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (data_dir / LOCK_FILE).open("w")
    except OSError as error:
        raise ConfigError(f"Cannot write to {data_dir}: {error.strerror}. Choose another --data-dir.") from None
    with lock:
        try:
            os.lockf(lock.fileno(), os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise ConfigError(
                busy or f"Another octdaemon is serving {data_dir}. Stop it, or choose another --data-dir."
            ) from None
        yield


def is_served(data_dir: Path) -> bool:
    if not (data_dir / LOCK_FILE).exists():
        return False
    with (data_dir / LOCK_FILE).open() as lock:
        try:
            os.lockf(lock.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False
