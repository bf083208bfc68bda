"""Rejected images that could not be recorded in the database yet.

The file is preallocated and overwritten in place, so an entry can be written when the disk has no free space.
"""

import json
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from octdaemon.domain.fragment import Fragment
from octdaemon.domain.logs import describe
from octdaemon.store.spool import writing_whole

logger = logging.getLogger(__name__)

CAPACITY_BYTES = 1024 * 1024  # about 3,000 entries

Entry = tuple[Fragment, str]  # with the cause


class RejectionJournal:
    """One process writes it, and any may read it with `read_entries`. Entries that do not fit stay in memory."""

    def __init__(self, data_dir: Path, name: str) -> None:
        self._path = data_dir / f"rejections-{name}.journal"
        self._lock = threading.Lock()
        self._entries = dict(_read_file(self._path))
        self._offset = CAPACITY_BYTES  # so that the first rewrite allocates all of it
        with self._lock:
            self._rewrite()

    def add(self, fragment: Fragment, cause: str) -> None:
        with self._lock:
            if fragment not in self._entries:
                self._entries[fragment] = cause
                self._offset += self._write(_encode_entry(fragment, cause), self._offset)

    def flush(self, record: Callable[[list[Entry]], None]) -> None:
        """Remove the entries once `record` has returned."""
        with self._lock:
            entries = list(self._entries.items())
        if not entries:
            if not self._path.exists():  # the disk was full at startup
                with self._lock:
                    self._rewrite()
            return
        record(entries)
        with self._lock:
            for fragment, _ in entries:
                self._entries.pop(fragment, None)
            self._rewrite()

    def _rewrite(self) -> None:
        content = b"".join(_encode_entry(*entry) for entry in self._entries.items())[:CAPACITY_BYTES]
        used_bytes, self._offset = self._offset, len(content)
        if self._path.exists():
            self._write(content.ljust(used_bytes, b"\0"), 0)
            return
        with suppress(OSError), writing_whole(self._path) as temporary_path:  # `flush` retries
            temporary_path.write_bytes(content.ljust(CAPACITY_BYTES, b"\0"))

    def _write(self, data: bytes, offset: int) -> int:
        """Returns the number of bytes written."""
        try:
            with self._path.open("r+b", buffering=0) as file:
                byte_count = os.pwrite(file.fileno(), data[: CAPACITY_BYTES - offset], offset)
                os.fdatasync(file.fileno())
        except OSError as error:
            logger.error("Cannot write %s: %s", self._path, describe(error))
            return 0
        return byte_count


def read_entries(data_dir: Path) -> list[Entry]:
    """Of every journal in `data_dir`."""
    return [entry for path in data_dir.glob("rejections-*.journal") for entry in _read_file(path)]


def _encode_entry(fragment: Fragment, cause: str) -> bytes:
    return json.dumps([asdict(fragment), cause]).encode() + b"\n"


def _read_file(path: Path) -> list[Entry]:
    try:
        with path.open("rb") as file:
            content = file.read() if file.peek(1)[:1] != b"\0" else b""
    except FileNotFoundError:
        return []
    entries = []
    for line in content.rstrip(b"\0").splitlines():
        with suppress(ValueError, TypeError):  # a torn write
            fields, cause = json.loads(line)
            entries.append((Fragment(**fields), cause))
    return entries
