"""The messages of the Storage Commitment Push Model (PS3.4 J.3), as user and as provider."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO
from typing import NamedTuple, Protocol

from pydicom import Dataset, config
from pydicom.dataelem import DataElement
from pydicom.uid import UID
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.dsutils import encode

from octdaemon.dicom import sender
from octdaemon.domain.errors import PeerError
from octdaemon.domain.logs import describe
from octdaemon.domain.peers import LocalEntity, Peer

logger = logging.getLogger(__name__)

SOP_CLASS = UID("1.2.840.10008.1.20.1")
_SOP_INSTANCE = UID("1.2.840.10008.1.20.1.1")
_REQUEST_ACTION = 1
_ALL_KEPT, _SOME_LOST = 1, 2
_SUCCESS, _INVALID_ARGUMENT, _NO_SUCH_ACTION = 0x0000, 0x0115, 0x0123


class Failure(IntEnum):
    """PS3.3 C.14.1.1"""

    PROCESSING = 0x0110
    NO_SUCH_OBJECT = 0x0112
    CLASS_CONFLICT = 0x0119


class Reference(NamedTuple):
    sop_class_uid: str
    uid: str


@dataclass(frozen=True, kw_only=True)
class Request:
    uid: str  # of the transaction
    references: tuple[Reference, ...]


@dataclass(frozen=True, kw_only=True)
class Answer:
    uid: str
    kept: tuple[Reference, ...]
    lost: dict[Reference, int]  # with the reason


class Office(Protocol):
    def asked(self, ae_title: str, address: str, request: Request) -> Answer | None:
        """An answer goes back on the same association."""

    def answered(self, answer: Answer) -> None: ...


def serve(association: Association, office: Office, ae_title: str, address: str) -> None:
    """Take requests and answers on an association that a peer has opened."""

    def on_action(event: evt.Event) -> tuple[int, None]:
        if event.action_type != _REQUEST_ACTION:
            return _NO_SUCH_ACTION, None
        try:
            information = event.action_information
            request = Request(
                uid=str(information.TransactionUID), references=_references(information.ReferencedSOPSequence)
            )
        except Exception:  # pydicom raises anything on bad bytes
            return _INVALID_ARGUMENT, None
        try:
            if answer := office.asked(ae_title, address, request):
                _answer_after_the_response(event, answer)
        except Exception as error:
            logger.error("Could not take a request for Storage Commitment: %s", describe(error))
            return Failure.PROCESSING.value, None
        return _SUCCESS, None

    association.bind(evt.EVT_N_ACTION, on_action)
    take_answers(association, office.answered)


def take_answers(association: Association, answered: Callable[[Answer], None]) -> None:
    def on_report(event: evt.Event) -> tuple[int, None]:  # if it raises, pynetdicom responds with a failure
        information = event.event_information
        failed = information.get("FailedSOPSequence") or []
        reasons = (item.get("FailureReason") or Failure.PROCESSING for item in failed)
        kept = _references(information.get("ReferencedSOPSequence") or [])
        lost = dict(zip(_references(failed), reasons, strict=True))
        answered(Answer(uid=str(information.TransactionUID), kept=kept, lost=lost))
        return _SUCCESS, None

    association.bind(evt.EVT_N_EVENT_REPORT, on_report)


def ask_and_wait(
    association: Association, requests: Sequence[Request], answered: Callable[[Answer], None], seconds: float
) -> None:
    """For up to `seconds` each, as a peer may answer on this association instead of calling back."""
    heard: list[Answer] = []
    responded = threading.Semaphore(0)

    def hear(answer: Answer) -> None:
        answered(answer)
        heard.append(answer)

    def on_sent(_: evt.Event) -> None:  # pynetdicom breaks if it is released before it has responded
        if heard:
            heard.pop()
            responded.release()

    take_answers(association, hear)
    association.bind(evt.EVT_PDU_SENT, on_sent)
    for request in requests:
        ask(association, request)
    all(responded.acquire(timeout=seconds) for _ in requests)


def associate(peer: Peer, *, local: LocalEntity, as_provider: bool = False) -> AbstractContextManager[Association]:
    roles = [build_role(SOP_CLASS, scp_role=True)] if as_provider else []
    return sender.releasing(sender.connect(peer, [build_context(SOP_CLASS)], local=local, roles=roles))


def ask(association: Association, request: Request) -> None:
    information = _with_uids(TransactionUID=request.uid)
    information.ReferencedSOPSequence = list(map(_item, request.references))
    _require_success(lambda: association.send_n_action(information, _REQUEST_ACTION, SOP_CLASS, _SOP_INSTANCE))


def tell(association: Association, answer: Answer) -> None:
    _require_success(lambda: association.send_n_event_report(*_event(answer), SOP_CLASS, _SOP_INSTANCE))


def _require_success(send: Callable[[], tuple[Dataset, Dataset | None]]) -> None:
    try:
        status = send()[0].get("Status")
    except RuntimeError:
        status = None
    except ValueError:
        raise PeerError("The peer does not accept Storage Commitment. Take it out of `commitment_peers`.") from None
    if status != _SUCCESS:
        what = "aborted or did not reply" if status is None else f"answered with status 0x{status:04X}"
        raise PeerError(f"The peer {what} in Storage Commitment.")


def _answer_after_the_response(action: evt.Event, answer: Answer) -> None:
    """Without waiting for the peer's reply, which may be to release the association instead."""
    association, syntax = action.assoc, action.context.transfer_syntax
    information, event_type = _event(answer)
    report = N_EVENT_REPORT()
    report.MessageID, report.EventTypeID = 1, event_type
    report.AffectedSOPClassUID, report.AffectedSOPInstanceUID = SOP_CLASS, _SOP_INSTANCE
    report.EventInformation = BytesIO(encode(information, syntax.is_implicit_VR, syntax.is_little_endian) or b"")

    def send(_: evt.Event) -> None:
        association.unbind(evt.EVT_PDU_SENT, send)
        association.dimse.send_msg(report, action.context.context_id)

    association.bind(evt.EVT_PDU_SENT, send)


def _event(answer: Answer) -> tuple[Dataset, int]:
    information = _with_uids(TransactionUID=answer.uid)
    if answer.kept:
        information.ReferencedSOPSequence = list(map(_item, answer.kept))
    if answer.lost:
        information.FailedSOPSequence = [_item(reference, reason) for reference, reason in answer.lost.items()]
    return information, _SOME_LOST if answer.lost else _ALL_KEPT


def _item(reference: Reference, reason: int | None = None) -> Dataset:
    item = _with_uids(ReferencedSOPClassUID=reference.sop_class_uid, ReferencedSOPInstanceUID=reference.uid)
    if reason:
        item.FailureReason = int(reason)
    return item


def _with_uids(**uids: str) -> Dataset:
    dataset = Dataset()
    for keyword, uid in uids.items():
        dataset.add(DataElement(keyword, "UI", uid, validation_mode=config.IGNORE))
    return dataset


def _references(items: Iterable[Dataset]) -> tuple[Reference, ...]:
    return tuple(Reference(str(item.ReferencedSOPClassUID), str(item.ReferencedSOPInstanceUID)) for item in items)
