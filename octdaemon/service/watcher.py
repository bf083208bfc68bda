"""Takes in the DICOM files that appear in a folder. It never changes, moves or deletes one."""

import hashlib
import logging
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from octdaemon.dicom.fragment import identify_image
from octdaemon.dicom.header import read_header
from octdaemon.dicom.wholeness import Wholeness, missing_start, wholeness
from octdaemon.domain.errors import DiskLowError, UnusableError
from octdaemon.domain.fragment import Fragment
from octdaemon.domain.logs import describe
from octdaemon.domain.scan import Kind
from octdaemon.service.intake import Channel, Intake, Visit
from octdaemon.service.leftovers import NO_ROOM, STILL_ARRIVING
from octdaemon.settings import Settings
from octdaemon.store import watched
from octdaemon.store.database import Database, DatabaseError

logger = logging.getLogger(__name__)

SCAN_SECONDS = 0.5
TAKING_SECONDS = 5  # of a large import, after which new files are looked for
_CHUNK_BYTES = 1024 * 1024
_NOT_SCANS = {"dicomdir", "thumbs.db", "desktop.ini"}
_TEMPORARY = (".tmp", ".part", ".partial", ".filepart", ".crdownload")


@dataclass(frozen=True)
class _File:
    path: Path
    inode: int
    key: str  # changes with its path, size or time. A name may be a patient's, so none is logged or stored.

    @property
    def is_temporary(self) -> bool:
        """A copying tool's, which is never taken, but shows what is on its way."""
        return self.path.name.startswith(".") or self.path.name.lower().endswith(_TEMPORARY)


@dataclass
class _Waiting:
    file: _File
    seen_at: float
    study_uid: str | None = None
    image: Fragment | None = None
    noted_as: str | None = None

    @property
    def is_located(self) -> bool:
        return bool(self.image and (self.image.series_uid or self.image.study_uid))


class Watcher:
    def __init__(self, settings: Settings, database: Database, intake: Intake, folder: Path) -> None:
        self._patience = {
            Wholeness.WHOLE: settings.settle_seconds,
            Wholeness.UNSURE: settings.idle_seconds,
            Wholeness.SHORT: settings.incomplete_seconds,
        }
        self._settings = settings
        self._database = database
        self._intake = intake
        self._folder = folder
        self._waiting: dict[str, _Waiting] = {}
        self._taken_at: dict[tuple[Path, str], float] = {}  # of recent series, by their folder and UID
        with database.read() as tx:
            self._done = watched.keys(tx, str(folder))
        self._trouble: str | None = ""

    def close(self) -> None:
        pass

    def step(self) -> float:
        """Look once. Gives the seconds until the next look, which are more for a large folder."""
        started, faults = time.monotonic(), list[Exception]()
        files = {file.key: file for file in self._files(faults)}
        pause = max(SCAN_SECONDS, 10 * (time.monotonic() - started))
        now = self._update_waiting({key: file for key, file in files.items() if key not in self._done}, faults)
        by_study = defaultdict(list)
        for key, each in self._waiting.items():
            by_study[each.study_uid or key].append(each)
        visit = self._intake.welcome(str(self._folder), channel=Channel.DIRECTORY)
        deadline, done_before = time.monotonic() + max(pause, TAKING_SECONDS), len(self._done)
        try:
            for study in by_study.values():
                self._consider(study, now, visit, faults)
                if len(self._done) > done_before and time.monotonic() > deadline:
                    break
        finally:
            visit.end(released=False, quietly=True)
        # An empty folder may be a share that is not mounted, and its files would all be read again.
        self._record(faults, gone=self._done - files.keys() if files and not faults else set())
        return pause

    def _files(self, faults: list[Exception]) -> Iterator[_File]:
        for folder, folders, names in os.walk(self._folder, onerror=faults.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if name.lower() in _NOT_SCANS:
                    continue
                path = Path(folder, name)
                try:
                    status = path.lstat()  # a link could lead to any file that the daemon can read
                except FileNotFoundError:
                    continue
                except OSError as error:
                    faults.append(error)
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield _File(path, status.st_ino, _key(path, status))

    def _update_waiting(self, files: dict[str, _File], faults: list[Exception]) -> float:
        """Gives the time. A new file of a study that has begun holds its series back at once."""
        self._waiting = {key: each for key, each in self._waiting.items() if key in files}
        with self._database.read() as tx:
            now = tx.now
        for each in self._waiting.values():
            each.seen_at = min(each.seen_at, now)  # clocks go back
        new = [_Waiting(file, now) for key, file in files.items() if key not in self._waiting]
        for each in new:
            with _passing_over(faults):
                each.study_uid, each.image = _identify(each.file.path)
        with self._database.read() as tx:
            late = [each for each in new if each.image and watched.has_study(tx, each.study_uid)]
        self._note(late, STILL_ARRIVING)
        self._wait_for_quiet({each.file.path.parent for each in new if each.image}, now)
        self._waiting |= {each.file.key: each for each in new}
        return now

    def _wait_for_quiet(self, busy: set[Path], now: float) -> None:
        """A copy may go in any order, so while images keep coming to a folder, more of its series may follow."""
        since = now - self._settings.incomplete_seconds
        self._taken_at = {place: at for place, at in self._taken_at.items() if at > since}
        if series_uids := {uid for folder, uid in self._taken_at if folder in busy}:
            with self._database.write() as tx:
                watched.put_off_reports(tx, series_uids, due_at=tx.now + self._settings.idle_seconds)

    def _consider(self, study: list[_Waiting], now: float, visit: Visit, faults: list[Exception]) -> None:
        if not (settled := [each for each in study if now - each.seen_at >= min(self._patience.values())]):
            return
        # All are noted before one is taken, so that no delay or restart lets a part be reported as the whole.
        is_disk_low = self._intake.is_disk_low()
        self._note(study, NO_ROOM if is_disk_low else STILL_ARRIVING)
        for each in () if is_disk_low else settled:
            with _passing_over(faults):
                if not each.file.is_temporary and now - each.seen_at >= self._patience[wholeness(each.file.path)]:
                    self._take(each.file, visit)
                    if each.image and each.image.series_uid:
                        self._taken_at[each.file.path.parent, each.image.series_uid] = now

    def _note(self, files: list[_Waiting], cause: str) -> None:
        images = [each.image for each in files if each.is_located and each.image and each.noted_as != cause]
        self._intake.note_unreceived(images, cause)
        for each in files:
            each.noted_as = cause

    def _take(self, file: _File, visit: Visit) -> None:
        try:
            with file.path.open("rb") as source:
                start, transfer = missing_start(file.path), visit.begin()
                transfer.write(start)
                while chunk := source.read(_CHUNK_BYTES):
                    transfer.write(chunk)
                if _key(file.path, os.fstat(source.fileno())) != file.key:
                    return  # it has changed after all; the visit's end drops it
            transfer.finish()
        except UnusableError as error:
            logger.warning("Refused the file with inode %d in %s: %s", file.inode, self._folder, describe(error))
            self._finish(file, describe(error))
        else:
            self._finish(file, None)

    def _finish(self, file: _File, refusal: str | None) -> None:
        with self._database.write() as tx:
            watched.add(tx, str(self._folder), file.key, file.inode, refusal)
        self._done.add(file.key)

    def _record(self, faults: list[Exception], gone: set[str]) -> None:
        trouble = describe(faults[0]) if faults else None
        if trouble and trouble != self._trouble:
            logger.error("Cannot read all of %s: %s", self._folder, trouble)
        if gone or trouble != self._trouble:
            with self._database.write() as tx:
                watched.forget(tx, gone)
                watched.set_trouble(tx, str(self._folder), trouble)
        self._done -= gone
        self._trouble = trouble


@contextmanager
def _passing_over(faults: list[Exception]) -> Iterator[None]:
    """A file's fault holds up no other, and it is tried again."""
    try:
        yield
    except (FileNotFoundError, DiskLowError):
        pass
    except DatabaseError:
        raise
    except Exception as error:
        faults.append(error)


def _identify(path: Path) -> tuple[str | None, Fragment | None]:
    """The study that a file is of, and the image that it holds or has begun on."""
    if wholeness(path) is not Wholeness.SHORT:
        with suppress(UnusableError):
            header = read_header(path)
            whole = Fragment(uid=header.sop_instance_uid, series_uid=header.series_uid, study_uid=header.study_uid)
            return header.study_uid, whole if header.kind is Kind.IMAGE else None
    image = identify_image(path)
    return image.study_uid if image else None, image


def _key(path: Path, status: os.stat_result) -> str:
    return hashlib.sha256(repr((str(path), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:32]
