"""Received objects on disk, under random names: nothing that a sender says becomes part of a path.

An object is written straight to its final place. An empty marker names it until its row is committed, so that what a
crash left behind is found without walking the whole spool. Each role that takes objects in has a folder of markers, and
where hosts share a database a marker also names its host. One more folder marks the files whose row may be about to go.
"""

import copy
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from octdaemon.domain.logs import describe
from octdaemon.store.errors import OutageError

DOORS = RECEIVER_DOOR, WEB_DOOR, EXIT_DOOR = "incoming", "incoming-web", "outgoing"
LABEL_FILE = "label"

_WRITE_OUT_BYTES = 4 * 1024 * 1024


class SpoolFile:
    """One object while it is being written."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self.size = self._sent_to_disk = 0
        self._hash = hashlib.sha256()
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._file.flush()
        self._hash.update(data)
        self.size += len(data)
        if self.size - self._sent_to_disk >= _WRITE_OUT_BYTES:
            # Linux starts writing these out, so the disk works while more arrives and syncing finds little left.
            os.posix_fadvise(self._file.fileno(), self._sent_to_disk, 0, os.POSIX_FADV_DONTNEED)
            self._sent_to_disk = self.size

    def sync_bytes(self) -> None:
        os.fsync(self._file.fileno())

    def sync_name(self) -> None:
        sync_folder(self.path.parent)

    def close(self) -> None:
        with suppress(OSError):  # only a write that has already failed leaves anything to flush
            self._file.close()


class Spool:
    """In a folder of this machine. Take the one that the settings name from `open_spool`."""

    def __init__(self, home: Path, door: str = RECEIVER_DOOR, host: str = "") -> None:
        self.host = host
        self._root = home / "spool"
        self._door = door

    def __str__(self) -> str:
        return str(self._root)

    def prepare(self) -> None:
        for name in ("", *DOORS, *(f"{shard:02x}" for shard in range(256))):
            (self._root / name).mkdir(mode=0o700, exist_ok=True)
        for folder in (self._root, self._root.parent, self._root.parent.parent):
            with suppress(PermissionError):  # a folder that we cannot read is not one that we just made
                sync_folder(folder)

    def label(self) -> str | None:
        """What ties this spool to its database."""
        try:
            return (self._root / LABEL_FILE).read_text().strip()
        except FileNotFoundError:
            return None

    def set_label(self, label: str) -> None:
        with writing_whole(self._root / LABEL_FILE) as unfinished:
            unfinished.write_text(f"{label}\n")

    def check(self) -> None:
        """Raises OutageError unless the spool is there."""
        try:
            if not self.label():
                raise OutageError(f"The spool {self} is not there, or has lost its `{LABEL_FILE}` file. Mount it.")
        except OSError as error:
            raise self._outage(error) from None

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(each for each in (self._root, *self._root.parents) if each.exists())).free

    def location(self, name: str) -> str:
        """For an operator to look at."""
        return f"{self}/{self._key(name)}"

    def path(self, name: str) -> Path:
        """A file to read now; it is absent if the object is lost. A shared spool may raise OutageError."""
        return self.get_local_path(name)

    def get_local_path(self, name: str) -> Path:
        """Where this host writes the file. Unlike `path`, it never downloads or checks anything."""
        return self._root / self._key(name)

    def holds(self, name: str, digest: str) -> bool:
        """Whether the object is there, and unchanged."""
        return has_digest(self.path(name), digest)

    def copy_out(self, name: str, to: Path) -> bool:
        """False if the object is not there."""
        return _copied(self.path(name), to)

    def copy_in(self, name: str, source: Path) -> None:
        _copied(source, self.path(name))

    def names(self) -> Iterator[str]:
        """It walks the whole folder."""
        return (path.stem for path in self._root.glob("??/*.dcm"))

    def at(self, door: str, host: str) -> Self:
        """The same spool, with that door's and host's markers."""
        view = copy.copy(self)
        view._door, view.host = door, host
        return view

    def mark(self, name: str) -> None:
        """Until `keep` or `remove`. After a crash, the file stays only if a row names it."""
        (self._root / self._marker(name)).touch(mode=0o600)

    def create(self) -> SpoolFile:
        name = secrets.token_hex(16)
        self.mark(name)
        return SpoolFile(name, self._root / self._key(name))

    def syncs(self, file: SpoolFile) -> list[Callable[[], None]]:
        """Once all of these have returned, in any order, the object is durable."""
        return [file.sync_bytes, file.sync_name]

    def unfinished(self) -> set[str]:
        return {name for name, host in map(parse_marker, self._local_markers(self._door)) if host == self.host}

    def unfinished_elsewhere(self) -> list[tuple[Self, str]]:
        """What other hosts are taking in or have left, each with the spool as that host sees it."""
        return [
            (self.at(door, host), name)
            for door in DOORS
            for name, host in map(parse_marker, self._all_markers(door))
            if host != self.host
        ]

    def keep(self, name: str) -> None:
        (self._root / self._marker(name)).unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        self.keep(name)

    def tidy(self) -> None:
        """Drop this host's copies of what is kept elsewhere. A folder has none."""

    def _key(self, name: str) -> str:
        return f"{name[:2]}/{name}.dcm"

    def _marker(self, name: str) -> str:
        return f"{self._door}/{name}.{self.host}".rstrip(".")

    def _local_markers(self, door: str) -> set[str]:
        return {marker.name for marker in (self._root / door).iterdir()}

    def _all_markers(self, door: str) -> set[str]:
        return self._local_markers(door)

    def _outage(self, error: Exception) -> OutageError:
        return OutageError(f"The spool {self} failed: {describe(error)}")


class MountedSpool(Spool):
    """In a folder that may go away. Its objects are not taken for lost then."""

    def path(self, name: str) -> Path:
        path = super().path(name)
        try:
            path.open("rb").close()
        except OSError:
            self.check()  # if the label can be read, the fault is this file's own
        return path


def parse_marker(marker: str) -> tuple[str, str]:
    name, _, host = marker.partition(".")
    return name, host


def has_digest(path: Path, digest: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False


def _copied(source: Path, to: Path) -> bool:
    try:
        original = source.open("rb")
    except FileNotFoundError:
        return False
    with original, writing_whole(to) as unfinished, unfinished.open("wb") as file:
        shutil.copyfileobj(original, file, _WRITE_OUT_BYTES)
    return True


@contextmanager
def writing_whole(path: Path) -> Iterator[Path]:
    """Yields an empty, private file to fill. Only then is it synced and given its name."""
    unfinished = path.with_name(f"{secrets.token_hex(8)}.part")
    try:
        unfinished.touch(mode=0o600)
        yield unfinished
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
