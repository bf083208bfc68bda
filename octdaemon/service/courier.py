"""Takes what is due in the outbox to one destination."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from pydicom.uid import generate_uid

from octdaemon.dicom import commitment
from octdaemon.dicom.commitment import Reference, Request
from octdaemon.domain.endpoints import Destination
from octdaemon.domain.errors import ConfigError, PeerError, UnreachableError
from octdaemon.domain.listeners import Listener
from octdaemon.domain.logs import describe, event
from octdaemon.domain.peers import Peer
from octdaemon.service.commitment import Commitments, transaction_uid
from octdaemon.service.leftovers import exclude_journaled
from octdaemon.service.outlets import Outlet, UnwantedError, open_outlet, sop_class_of
from octdaemon.service.ris.mllp import ContentError
from octdaemon.service.ris.telling import tell
from octdaemon.service.timings import timed
from octdaemon.settings import Settings
from octdaemon.settings.outputs import OPTIONAL_OUTPUT_SETTINGS
from octdaemon.store import outbox
from octdaemon.store.database import Database, DatabaseError
from octdaemon.store.outbox import OPTIONAL_KINDS, RESULT_KINDS, Delivery, Kind

logger = logging.getLogger(__name__)

OBJECTS_PER_ASSOCIATION = 50
UNRECORDED_SECONDS = 0.25  # deliveries share a commit; after a crash those that had none are sent again
ANSWER_SECONDS = 1  # for a peer that answers a request for commitment on the same association
FAULTED_SECONDS = 900  # the longest pause for an HL7 message that was found in error, as each try fills a queue there


class Courier:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        to: Destination | Listener,
        stopping: threading.Event | None = None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._to = to
        self._stopping = stopping or threading.Event()
        self._commitments = Commitments(settings, database)
        self._committing_peer = next((peer for peer in settings.commitment_peers if peer == to), None)
        self._unwanted: set[Kind] = set()

    def deliver_due(self, *kinds: Kind) -> bool:
        """Send a batch of what is due, and say whether anything was. Raises PeerError if the destination is down."""
        # Some HL7 listeners hang up after each message, and a late acknowledgement must not meet the next one.
        limit = 1 if Kind.HL7 in kinds else OBJECTS_PER_ASSOCIATION
        with self._database.read() as tx:
            due = [each for kind in kinds for each in outbox.due(tx, str(self._to), kind, limit=limit)]
            due = exclude_journaled(tx, self._settings.data_dir, due)
        peer = None if kinds[0] in OPTIONAL_KINDS else self._committing_peer
        sent = [delivery for delivery in due if peer and delivery.commitment_uid]
        unsent = [delivery for delivery in due if not (peer and delivery.commitment_uid)]
        try:
            if unsent and peer and kinds == (Kind.COMMITMENT,):
                self._answer(peer, unsent)
            elif unsent:
                with open_outlet(self._to, unsent, self._settings) as outlet:
                    self._send(outlet, unsent, self._await_commitment if peer else self._record_delivered)
        except (PeerError, ConfigError) as error:
            with self._database.write() as tx:
                outbox.unreachable(tx, unsent[0], str(error))
            raise
        if peer and sent:
            self._ask_to_commit(peer, sent)
        return bool(due)

    def _send(self, outlet: Outlet, due: Sequence[Delivery], record: Callable[[list[Delivery]], None]) -> None:
        taken: list[Delivery] = []
        recorded_at = time.monotonic()
        try:
            for delivery in due:
                if self._stopping.is_set() or not outlet.is_open():
                    break
                if self._send_one(outlet, delivery):
                    taken.append(delivery)
                if taken and time.monotonic() - recorded_at > UNRECORDED_SECONDS:
                    record(taken)
                    taken, recorded_at = [], time.monotonic()
        finally:
            if taken:
                record(taken)

    def _send_one(self, outlet: Outlet, delivery: Delivery) -> bool:
        try:
            with timed("deliver"):
                if delivery.study_id:
                    return tell(self._database, delivery, outlet.send, self._stopping)
                if delivery.kind in RESULT_KINDS:
                    return self._send_result(outlet, delivery)
                outlet.send(delivery)
        except (UnreachableError, ConfigError, DatabaseError):
            raise
        except UnwantedError as error:
            self._record_unwanted(delivery, error)
            return False
        except Exception as error:  # also a spool file that is gone or cannot be encoded
            self._record_refused(delivery, error)
            return False
        return True

    def _send_result(self, outlet: Outlet, delivery: Delivery) -> bool:
        """False if it was superseded or put on hold after the batch was loaded."""
        with self._database.write(concurrent=True) as tx:
            if not outbox.start_sending(tx, delivery):
                return False
        try:
            outlet.send(delivery)
        except PeerError as error:
            if not error.may_have_succeeded:
                with self._database.write() as tx:
                    outbox.record_not_stored(tx, delivery)
            raise
        return True

    def _record_unwanted(self, delivery: Delivery, error: UnwantedError) -> None:
        if delivery.kind not in self._unwanted:
            self._unwanted.add(delivery.kind)
            advice = f"Enable that there, or leave it out of {OPTIONAL_OUTPUT_SETTINGS}."
            logger.warning("%s goes without %ss. %s %s", self._to, delivery.kind, error, advice)
        with self._database.write() as tx:
            outbox.give_up(tx, delivery.id)

    def _record_refused(self, delivery: Delivery, error: Exception) -> None:
        cause = describe(error)
        is_last = delivery.kind in OPTIONAL_KINDS and delivery.attempts + 1 >= outbox.MAX_OPTIONAL_ATTEMPTS
        logger.warning(
            "%s did not take %s %r: %s It %s.",
            *(self._to, delivery.kind, delivery.uid, cause, "is given up" if is_last else "will be sent again"),
            extra=self._event("refused", delivery),
        )
        with self._database.write() as tx:
            if is_last:
                outbox.give_up(tx, delivery.id)
            else:
                pause = FAULTED_SECONDS if isinstance(error, ContentError) else outbox.MAX_BACKOFF_SECONDS
                outbox.refused(tx, delivery, cause, pause)

    def _event(self, name: str, delivery: Delivery) -> Mapping[str, object]:
        series_uid = delivery.original.header.series_uid if delivery.original else delivery.series_uid
        return event(name, series_uid, destination=str(self._to), kind=delivery.kind, uid=delivery.uid)

    def _record_delivered(self, taken: list[Delivery]) -> None:
        with self._database.write() as tx:
            outbox.delivered(tx, *taken)
        for delivery in taken:
            level = logging.DEBUG if delivery.original else logging.INFO
            extra = self._event("delivered", delivery)
            logger.log(level, "Delivered %s %s to %s", delivery.kind, delivery.uid, self._to, extra=extra)

    def _await_commitment(self, taken: list[Delivery]) -> None:
        with self._database.write() as tx:
            outbox.sent(tx, generate_uid(prefix=None), *taken)

    def _ask_to_commit(self, peer: Peer, sent: list[Delivery]) -> None:
        """A peer that will not commit holds up no further sending: its objects only stay undelivered."""
        with self._database.write() as tx:
            outbox.asking_to_commit(tx, sent)
        requests = [
            _request(uid, list(group)) for uid, group in groupby(sorted(sent, key=_commitment_uid), key=_commitment_uid)
        ]
        try:
            with commitment.associate(peer, local=self._settings.local_entity) as association:
                commitment.ask_and_wait(association, requests, self._commitments.answered, ANSWER_SECONDS)
        except PeerError as error:
            logger.warning("Could not ask %s for Storage Commitment: %s", peer, error)
            with self._database.write() as tx:
                for delivery in sent:
                    outbox.unreachable(tx, delivery, f"Sent, and not committed to. {error}")

    def _answer(self, peer: Peer, owed: list[Delivery]) -> None:
        answers = {delivery.id: self._commitments.answer_owed(delivery) for delivery in owed}
        with commitment.associate(peer, local=self._settings.local_entity, as_provider=True) as association:
            outlet = Outlet(
                lambda each: commitment.tell(association, answers[each.id]), lambda: association.is_established
            )
            self._send(outlet, owed, self._record_delivered)


def _commitment_uid(delivery: Delivery) -> str:
    return delivery.commitment_uid or ""


def _request(commitment_uid: str, sent: list[Delivery]) -> Request:
    return Request(
        uid=transaction_uid(commitment_uid, max(delivery.attempts for delivery in sent)),
        references=tuple(Reference(sop_class_of(delivery), delivery.uid) for delivery in sent),
    )
