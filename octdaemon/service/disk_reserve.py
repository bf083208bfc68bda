"""A preallocated file in the data directory. Deleting it lets SQLite open and commit on a disk that is full."""

import logging
import os
import shutil
from pathlib import Path

from octdaemon.store.spool import writing_whole

logger = logging.getLogger(__name__)

RESERVE_FILE = "reserve"
WORKING_BYTES = 4 * 1024 * 1024  # the size of SQLite's write-ahead log at a checkpoint
RESERVE_BYTES = 2 * WORKING_BYTES


def is_disk_full(data_dir: Path) -> bool:
    return data_dir.exists() and shutil.disk_usage(data_dir).free < WORKING_BYTES


def allocate_reserve(data_dir: Path) -> None:
    """Does nothing if the reserve exists, or if it would take more than a quarter of the free space."""
    path = data_dir / RESERVE_FILE
    if not path.exists() and shutil.disk_usage(data_dir).free >= 4 * RESERVE_BYTES:
        with writing_whole(path) as unfinished, unfinished.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


def release_reserve_if_full(data_dir: Path) -> None:
    path = data_dir / RESERVE_FILE
    if is_disk_full(data_dir) and path.exists():
        logger.warning("The disk of %s is full. Deleting %s to make room for the database", data_dir, path.name)
        path.unlink(missing_ok=True)
