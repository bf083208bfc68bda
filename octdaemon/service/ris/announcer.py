"""Turns each study whose flag may have changed into a message for each listener that lacks it."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from octdaemon.dicom.particulars import particulars_in_file, particulars_in_report
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.listeners import BACKLOG_DAYS, Hl7Listener, Listener, first_recent_day
from octdaemon.domain.logs import describe
from octdaemon.domain.notice import Notice, Particulars
from octdaemon.domain.results import Laterality, Outcome
from octdaemon.service.data_dir import open_spool
from octdaemon.service.ris.fhir_bundle import build_bundle
from octdaemon.service.ris.hl7_message import build_message
from octdaemon.settings import Settings
from octdaemon.store import announcements, notices, orders
from octdaemon.store.announcements import Mark
from octdaemon.store.database import Database, DatabaseError, Transaction
from octdaemon.store.jobs import Priority
from octdaemon.store.notices import Subject
from octdaemon.store.outbox import Kind

logger = logging.getLogger(__name__)

STUDIES_PER_COMMIT = 20
ORDER_SECONDS = 5  # after a study's last image, the longest that its message waits for the Modality Worklist
TROUBLE_SECONDS = 2  # between two looks for troubles
MAX_PAUSE_SECONDS = 30  # between two looks at a study in progress

Write = Callable[[Transaction], object]


def kind_for(listener: Listener) -> Kind:
    return Kind.HL7 if isinstance(listener, Hl7Listener) else Kind.FHIR


class Announcer:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._spool = open_spool(settings)
        self._troubles_read_at = float("-inf")

    def step(self) -> bool:
        """Whether any study was due. In shadow it only notes troubles, so that they are no news on going live."""
        self._note_troubles()
        if self._settings.shadow:
            return False
        with self._database.read() as tx:
            due = announcements.due(tx, limit=STUDIES_PER_COMMIT)
        self._database.write_each([self._guarded(mark) for mark in due], lambda tx, write: write(tx))
        return bool(due)

    def _note_troubles(self) -> None:
        with self._database.read() as tx:
            if abs(tx.now - self._troubles_read_at) < TROUBLE_SECONDS:
                return
            self._troubles_read_at, changed = tx.now, announcements.changed_troubles(tx)
        note = partial(announcements.note_troubles, in_shadow=self._settings.shadow)
        self._database.write_each(list(changed.items()), lambda tx, change: note(tx, *change))

    def _guarded(self, mark: Mark) -> Write:
        try:
            return self._look_at(mark)
        except DatabaseError:
            raise
        except Exception as error:  # one odd study must not keep the others from the RIS
            logger.error("Could not write a message on study number %d: %s", mark.study_id, describe(error))
            return lambda tx: announcements.put_off(tx, mark, tx.now + MAX_PAUSE_SECONDS)

    def _look_at(self, mark: Mark) -> Write:
        put_off = partial(announcements.put_off, seen=mark)
        with self._database.read() as tx:
            study = notices.subject(tx, mark.study_id)
            live_at = notices.live_at(tx, study)
            listeners, said = self._audience(tx, study, mark, live_at), announcements.last_flag(tx, study.id)
            if not (listeners or said):
                return partial(put_off, until=None)
            if not (notice := notices.notice(tx, study)):
                return partial(put_off, until=tx.now + min(max(tx.now - mark.marked_at, 1), MAX_PAUSE_SECONDS))
            if said and said is not notice.flag:  # however old the study, a flag that is no longer true is corrected
                listeners = list(self._settings.listeners)
            # The second is a document that names no patient, beside the real study.
            if not listeners or not (notice.patient_id or notice.eyes):
                return partial(put_off, until=None)
            if (until := self._patience(tx, study, mark, notice)) > tx.now:
                return partial(put_off, until=until)
            report, sides = notices.newest_report(tx, study.id), notices.sides_ever_reported(tx, study)
            file = None if report else notices.newest_file(tx, study)
        notice = replace(notice, particulars=particulars_in_report(report) if report else self._particulars_in(file))
        priority = Priority.BACKLOG if live_at is None else Priority.LIVE
        # Both forms are made here, so that a fault in one study's cannot undo the commit that others share.
        messages = {
            listener: [self._message(listener, notice, sides, tx.now, is_correction=each) for each in (False, True)]
            for listener in listeners
        }

        def announce(tx: Transaction) -> None:
            if put_off(tx, until=None):
                for listener, forms in messages.items():
                    about = (tx, study.id, str(listener), kind_for(listener))
                    announcements.announce(
                        *about, flag=notice.flag, basis=notice.basis, priority=priority, compose=forms.__getitem__
                    )

        return announce

    def _audience(self, tx: Transaction, study: Subject, mark: Mark, live_at: float | None) -> list[Listener]:
        if not mark.is_announced and notices.is_of_shadow(tx, study):
            return []
        is_live = live_at is not None and (mark.is_announced or tx.now - live_at < BACKLOG_DAYS * 86400)
        return [
            listener
            for listener in self._settings.listeners
            if is_live or study.day >= first_recent_day(tx.now, listener.backlog_days, self._settings.zone)
        ]

    def _patience(self, tx: Transaction, study: Subject, mark: Mark, notice: Notice) -> float:
        """Until when the message had better wait."""
        are_eyes_normal = all(eye.outcome is Outcome.NORMAL for eye in notice.eyes)
        if notice.flag is Outcome.NOT_ANALYSED and are_eyes_normal and not notice.has_unscanned_eye:
            # Such doubts often pass: a localizer came ahead of its scans, or the other eye is still on the wire.
            return mark.marked_at + self._settings.idle_seconds
        if self._settings.modality_worklist and orders.is_unasked(tx, study.id):
            return study.changed_at + ORDER_SECONDS  # an answer marks it again
        return tx.now

    def _particulars_in(self, file: str | None) -> Particulars:
        with suppress(UnusableError):
            if file:
                return particulars_in_file(self._spool.path(file), self._settings.character_set)
        return Particulars()

    def _message(
        self, listener: Listener, notice: Notice, sides: set[Laterality | None], now: float, *, is_correction: bool
    ) -> tuple[str, bytes]:
        uid, at = secrets.token_hex(10), datetime.fromtimestamp(now, UTC).astimezone(self._settings.zone)
        if isinstance(listener, Hl7Listener):
            sender = self._settings.ae_title
            return uid, build_message(notice, listener, uid, at, sender=sender, is_correction=is_correction)
        return uid, build_bundle(notice, listener, at, former_sides=sides if is_correction else None)
