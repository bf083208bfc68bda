"""The one way in: bytes to the spool, a row to the database, and only then success."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import takewhile

from octdaemon.dicom import limits
from octdaemon.dicom.fragment import HEAD_BYTES, identify_head, identify_image, is_companion
from octdaemon.dicom.header import read_header
from octdaemon.domain.errors import DiskLowError, UnusableError
from octdaemon.domain.fragment import Fragment
from octdaemon.domain.holds import Owner
from octdaemon.domain.logs import describe, event
from octdaemon.domain.origin import Origin
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Header, Receipt
from octdaemon.service.data_dir import open_spool
from octdaemon.service.leftovers import CUT_SHORT, NO_ROOM, STILL_ARRIVING, clear_up
from octdaemon.service.loops import keep_repeating
from octdaemon.service.timings import timed
from octdaemon.settings import Settings
from octdaemon.store import identity, instances, jobs, outbox, receipts, unreceived
from octdaemon.store.database import Database, DatabaseError, OutageError, Transaction
from octdaemon.store.fetching import fetches
from octdaemon.store.identity import Admission, Fate
from octdaemon.store.instances import Copy
from octdaemon.store.jobs import Priority
from octdaemon.store.journal import Entry, RejectionJournal
from octdaemon.store.receipts import SeriesTransfer
from octdaemon.store.spool import RECEIVER_DOOR, SpoolFile

logger = logging.getLogger(__name__)

LIVE_STUDIES_PER_VISIT = 2
MAX_SYNCS = 128
SWEEP_SECONDS = 0.5


class Channel(Enum):
    """What the clean end of a session shows."""

    ASSOCIATION = auto()  # the sender has finished
    REQUEST = auto()  # nothing was lost, but a series may continue in the next request
    DIRECTORY = auto()  # nothing: each file is complete when it is read, and the watcher records those that wait


class Intake:
    def __init__(self, settings: Settings, database: Database, door: str = RECEIVER_DOOR) -> None:
        self._settings = settings
        self._database = database
        self._spool = open_spool(settings, door)
        self._lock = threading.Lock()
        self._syncing = ThreadPoolExecutor(MAX_SYNCS)  # so that the disk works while a header is read
        self._arriving: dict[str, SpoolFile] = {}
        self._lingering: set[str] = set()
        self._journal = RejectionJournal(settings.data_dir, door)
        self._open_sessions: set[Visit] = set()
        self._unrecorded_ends: list[Callable[[], None]] = []
        self._last_arrivals: dict[str, tuple[Header, float]] = {}  # by sender, with the monotonic time

    def welcome(self, sender: str, *, only_study: str | None = None, channel: Channel = Channel.ASSOCIATION) -> "Visit":
        """`sender` is AET@ADDRESS, a folder, or the name of a source that is asked."""
        return Visit(self, sender, only_study, channel)

    def is_disk_low(self) -> bool:
        return self._spool.free_bytes() < self._settings.min_free_bytes

    def create(self) -> SpoolFile:
        with self._lock:
            file = self._spool.create()
            self._arriving[file.name] = file
        return file

    def take(self, file: SpoolFile, visit: "Visit") -> None:
        """Make a whole object durable and queue its work."""
        syncs = [self._syncing.submit(sync) for sync in self._spool.syncs(file)]
        try:
            header = visit.last_header = read_header(file.path, character_set=self._settings.character_set)
        finally:
            wait(syncs)
        for sync in syncs:
            sync.result()
        if visit.only_study not in (None, header.study_uid):
            raise UnusableError(Reason.CONFLICT, "it is not of the study that the request names")
        with self._lock:
            self._open_sessions.add(visit)
            self._last_arrivals[visit.sender] = header, time.monotonic()
        admission, now = self._database.write_jointly(partial(self._record, file, header, visit), concurrent=True)
        with self._lock:
            visit.add_stored(header, admission, now)
        if admission.fate is Fate.RESEND and not self._mend(admission, file, visit.priority_of(header)):
            self._spool.remove(file.name)
        else:
            self._spool.keep(file.name)
        self._forget(file)
        _log_arrival(header, visit, admission.fate)
        with self._lock:
            finished = visit.pop_finished_transfers(header.study_uid, before=now - self._settings.raster_seconds)
        if finished and visit.channel is not Channel.DIRECTORY:
            self._record_end(visit, finished, [], self._settings.settle_seconds)

    def _mend(self, resend: Admission, file: SpoolFile, priority: Priority) -> bool:
        """Whether the file that was here is damaged, and this one has taken its place."""
        if not (twin := resend.twin) or self._spool.holds(twin.file, twin.digest):
            return False
        with self._database.write() as tx:
            self._require_unswept(tx, file)
            is_mended = identity.mend(tx, twin, file.name, priority)
        if is_mended:
            logger.warning("Object %r was damaged here, and its resend has replaced it", twin.header.sop_instance_uid)
            self._spool.remove(twin.file)
        return is_mended

    def _require_unswept(self, tx: Transaction, file: SpoolFile) -> None:
        if self._database.is_shared and instances.is_forbidden(tx, file.name):
            raise OutageError("this host was taken for dead while the object came")

    def _record(self, file: SpoolFile, header: Header, visit: "Visit", tx: Transaction) -> tuple[Admission, float]:
        self._require_unswept(tx, file)
        fetch = fetches.awaiting(tx, header.study_uid, header.series_uid)
        origin = fetch.origin if fetch and not fetch.failed else Origin.LIVE
        priority = Priority.of(origin) if fetch and not fetch.failed else visit.priority_of(header)
        is_fetched = fetch is not None and _is_source(visit.sender, fetch.source)
        is_elsewhere = is_fetched or self._is_archive(visit.sender)
        receipt = Receipt.RELEASED if visit.channel is Channel.DIRECTORY else Receipt.UNCONFIRMED
        copy = Copy(
            file=file.name,
            size=file.size,
            digest=file.digest,
            sender=visit.sender,
            origin=origin,
            is_elsewhere=is_elsewhere,
            receipt=Receipt.LISTED if is_fetched else receipt,  # the fetch blocks the report until all has arrived
            session_id=visit.id,
        )
        admission = identity.admit(tx, header, copy, priority)
        if admission.instance and not is_elsewhere:
            forward_to = map(str, self._settings.forward_to)
            outbox.add(
                tx,
                outbox.Kind.ORIGINAL,
                header.sop_instance_uid,
                forward_to,
                priority,
                instance_id=admission.instance.id,
            )
        if (series_id := admission.series_id) is not None:
            jobs.schedule_report(tx, series_id, due_at=tx.now + self._settings.idle_seconds, priority=priority)
        return admission, tx.now

    def _is_archive(self, sender: str) -> bool:
        ae_title, _, address = sender.rpartition("@")
        return any(archive.matches(ae_title, address) for archive in self._settings.archives)

    def get_last_header(self, sender: str) -> Header | None:
        """From any session of the sender, if that series may still be arriving."""
        header, arrived_at = self._last_arrivals.get(sender, (None, 0))
        return header if time.monotonic() - arrived_at < self._settings.raster_seconds else None

    def abandon(self, file: SpoolFile | None, fragment: Fragment | None, error: Exception | None) -> None:
        """Record an image that was rejected or, with no `error`, cut short."""
        cause = describe(error) if error else CUT_SHORT
        if fragment:
            self._journal.add(fragment, cause)
        try:
            # After a database error the sweep does this, so that the sender does not wait for a second timeout.
            if not isinstance(error, DatabaseError):
                if file:
                    clear_up(self._database, self._spool, file.name, cause, fragment)
                self._journal.flush(self._record_unreceived)
            elif file:
                self._spool.mark(file.name)  # another host may have removed its marker
        except Exception as cleanup_error:
            logger.error("Could not yet note an object that was not received: %s", describe(cleanup_error))
        finally:
            if file:
                self._forget(file)

    def note_unreceived(self, fragments: Sequence[Fragment], cause: str) -> None:
        """If the database fails, they are journaled before the error is raised."""
        try:
            self._record_unreceived([(fragment, cause) for fragment in fragments])
        except DatabaseError:
            for fragment in fragments:
                self._journal.add(fragment, cause)
            raise

    def _record_unreceived(self, entries: list[Entry]) -> None:
        self._database.write_each(entries, lambda tx, entry: unreceived.note(tx, *entry))

    def settle(self, visit: "Visit", *, released: bool) -> None:
        """Confirm what a clean session sent. A series that no other session is sending then skips the idle time."""
        with self._lock:
            self._open_sessions.discard(visit)
        if visit.transfers and visit.channel is not Channel.DIRECTORY:
            transfers = list(visit.transfers.values())
            clean = [transfer for transfer in transfers if released and not visit.has_rejection(transfer.owner)]
            is_final = visit.channel is Channel.ASSOCIATION
            delay_seconds = self._settings.settle_seconds if is_final else self._settings.idle_seconds
            self._record_end(visit, clean, transfers, delay_seconds)

    def _record_end(
        self, visit: "Visit", clean: list[SeriesTransfer], others: list[SeriesTransfer], delay_seconds: float
    ) -> None:
        def write() -> None:
            with self._database.write(concurrent=True) as tx:
                tx.lock(transfer.owner.series_uid for transfer in (*clean, *others))
                with self._lock:
                    sessions = self._open_sessions - {visit}
                    busy = {owner for session in sessions for owner in list(session.transfers)}
                open_session_ids = {session.id for session in sessions}
                for transfer in clean:
                    if receipts.confirm_transfer(tx, transfer, visit.id, open_session_ids):
                        jobs.reconsider(tx, transfer.owner.series_uid, keep_waiting=True)
                idle = [transfer for transfer in (*clean, *others) if transfer.owner not in busy]
                series_ids = {series_id for transfer in idle for series_id in transfer.series_ids}
                jobs.hasten_reports(tx, series_ids, due_at=tx.now + delay_seconds)

        try:
            write()
        except DatabaseError as error:
            logger.error("Could not yet record the end of a transfer from %s: %s", visit.sender, describe(error))
            self._unrecorded_ends.append(write)

    def recover(self) -> None:
        """Call once, before the first session."""
        self.sweep()
        with self._database.write() as tx:
            receipts.restart_timeouts(tx)

    def keep_sweeping(self, stopping: threading.Event) -> None:
        keep_repeating("clear up the spool", self.sweep, stopping, SWEEP_SECONDS)

    def sweep(self) -> None:
        """Clear up after a crash, and keep a series from being reported while a slow image of it is on its way."""
        self._journal.flush(self._record_after_outage)
        while self._unrecorded_ends:
            self._unrecorded_ends[0]()
            self._unrecorded_ends.pop(0)
        with self._lock:
            arriving = dict(self._arriving)
            orphans = self._spool.unfinished() - arriving.keys()
        for name in orphans:
            clear_up(self._database, self._spool, name, CUT_SHORT)
        for name in arriving.keys() & self._lingering:
            if (fragment := identify_image(arriving[name].path)) and fragment.series_uid:
                with self._database.write() as tx:
                    if name in self._arriving:
                        unreceived.note(tx, fragment, STILL_ARRIVING)
        self._lingering = set(arriving)

    def _record_after_outage(self, entries: list[Entry]) -> None:
        self._record_unreceived(entries)
        with self._database.write() as tx:
            receipts.restart_timeouts(tx)

    def _forget(self, file: SpoolFile) -> None:
        with self._lock:
            self._arriving.pop(file.name, None)


def _is_source(sender: str, source: str | None) -> bool:
    """Whether `sender` is the PACS that was asked for the series, also when it calls back for a C-MOVE."""
    ae_title = sender.rpartition("@")[0]
    return source is not None and (sender == source or (bool(ae_title) and ae_title == source.rpartition("@")[0]))


def _log_arrival(header: Header, visit: "Visit", fate: Fate) -> None:
    if header.series_uid not in visit.series_uids:
        visit.series_uids.add(header.series_uid)
        fields = event("receiving", header.series_uid, study_uid=header.study_uid, sender=visit.sender)
        logger.info("Receiving series %r from %s", header.series_uid, visit.sender, extra=fields)
    level = logging.WARNING if fate is Fate.HELD else logging.DEBUG
    fields = event("held" if fate is Fate.HELD else "stored", header.series_uid, uid=header.sop_instance_uid)
    logger.log(level, "Object %r from %s is %s", header.sop_instance_uid, visit.sender, fate, extra=fields)


class Visit:
    """All that one sender sends in one go, such as an association."""

    def __init__(self, intake: Intake, sender: str, only_study: str | None, channel: Channel) -> None:
        self.id = secrets.token_hex(8)
        self.sender = sender
        self.only_study = only_study
        self.channel = channel
        self.transfers: dict[Owner, SeriesTransfer] = {}  # not yet confirmed, the least recently used first
        self.rejections: set[Fragment | None] = set()  # None for an instance that could not be identified
        self.series_uids: set[str] = set()  # also of what was held
        self.last_header: Header | None = None
        self.open_transfers: set[Transfer] = set()
        self._intake = intake
        self._objects = 0
        self._live_studies: set[str] = set()

    def priority_of(self, header: Header) -> Priority:
        """Who sends study after study in one go is emptying an archive, and a patient who has just sat goes first."""
        if len(self._live_studies) < LIVE_STUDIES_PER_VISIT:
            self._live_studies.add(header.study_uid)
        return Priority.LIVE if header.study_uid in self._live_studies else Priority.BULK

    def add_stored(self, header: Header, admission: Admission, now: float) -> None:
        owner = Owner.of(header)
        transfer = self.transfers.pop(owner, None) or SeriesTransfer(owner=owner, last_stored_at=now)
        transfer.last_stored_at = now
        transfer.uids.add(header.sop_instance_uid)
        if admission.series_id is not None:
            transfer.series_ids.add(admission.series_id)
        if admission.fate is Fate.NEW:
            transfer.new_headers.append(header)
        self.transfers[owner] = transfer
        self.rejections = {image for image in self.rejections if not image or image.uid != header.sop_instance_uid}

    def has_rejection(self, owner: Owner) -> bool:
        """A sender may drop the rest of a study after one rejection, so every series of that study is affected."""
        return any(
            not image or image.study_uid in (None, owner.study_uid) or image.series_uid == owner.series_uid
            for image in self.rejections
        )

    def pop_finished_transfers(self, current_study_uid: str, *, before: float) -> list[SeriesTransfer]:
        """Series that the sender left for another study. An archive may be forwarded in one association of hours."""
        finished = [
            transfer
            for transfer in takewhile(lambda transfer: transfer.last_stored_at < before, self.transfers.values())
            if transfer.owner.study_uid != current_study_uid and not self.has_rejection(transfer.owner)
        ]
        return [self.transfers.pop(transfer.owner) for transfer in finished]

    def begin(self) -> "Transfer":
        self._objects += 1
        return Transfer(self._intake, self)

    def end(self, *, released: bool, quietly: bool = False) -> None:
        for transfer in list(self.open_transfers):
            logger.warning("A transfer from %s was cut short", self.sender)
            transfer.abandon()
        self._intake.settle(self, released=released)
        if self._objects and not quietly:
            logger.info("%s %s; objects sent: %d", self.sender, "released" if released else "aborted", self._objects)


class Transfer:
    """One object. After a fault the rest of it is dropped as it comes, so that the sender can be told why."""

    def __init__(self, intake: Intake, visit: Visit) -> None:
        self._intake = intake
        self._visit = visit
        self._fault: Exception | None = None
        self._file: SpoolFile | None = None
        self._head = bytearray()  # identifies the image even if the disk takes no byte of it
        self.header: Header | None = None
        visit.open_transfers.add(self)
        try:
            if intake.is_disk_low():
                raise DiskLowError(NO_ROOM)
            self._file = intake.create()
        except (OSError, DiskLowError) as error:
            self._fault = error

    def write(self, data: bytes | memoryview) -> None:
        self._head += data[: HEAD_BYTES - len(self._head)]
        if self._file and not self._fault:
            try:
                limits.require_within(self._file.size + len(data), limits.MAX_FILE_BYTES, "bytes")
                self._file.write(data)
            except (OSError, UnusableError) as error:
                self._fault = error
        if self._fault and len(self._head) == HEAD_BYTES:
            self.abandon()

    def finish(self) -> None:
        before = self._visit.last_header
        try:
            if self._fault:
                raise self._fault
            assert self._file
            with timed("store"):
                self._intake.take(self._file, self._visit)
        except Exception as error:
            self._fault = error
            self.abandon()
            raise
        finally:
            self.header = None if self._visit.last_header is before else self._visit.last_header
        self._close()

    def abandon(self) -> None:
        if self not in self._visit.open_transfers:
            return
        self._close()
        head, is_permanent = bytes(self._head), isinstance(self._fault, UnusableError)
        fragment = identify_head(head)
        # An image lost before it named its series may belong to the last one. One that came and names none does not.
        if fragment and not fragment.series_uid and not is_permanent:
            before = self._visit.last_header or self._intake.get_last_header(self._visit.sender)
            if before and fragment.study_uid in (None, before.study_uid):
                fragment = replace(fragment, series_uid=before.series_uid, study_uid=before.study_uid)
        # A malformed document would be rejected in every resend too, and holds no B-scan.
        if not (is_permanent and is_companion(head)):
            self._visit.rejections.add(fragment)
        self._intake.abandon(self._file, fragment, self._fault)

    def _close(self) -> None:
        if self._file:
            self._file.close()
        self._visit.open_transfers.discard(self)
