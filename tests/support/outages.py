"""A full disk and a locked database."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

from octdaemon.store.database import SQLITE_FILE
from tests.support import outside


@contextmanager
def mount_small_disk(directory):
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", directory], check=False).returncode:
        outside.missing("only root can mount a small disk")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(directory):
    """Only for a directory from `mount_small_disk`."""
    assert directory.is_mount()
    with suppress(OSError), (directory / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(65536))
    try:
        yield
    finally:
        (directory / "ballast").unlink()


@contextmanager
def lock_database(data_dir):
    with closing(sqlite3.connect(data_dir / SQLITE_FILE, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
