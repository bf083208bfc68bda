"""Associations that we open, and C-STORE to a peer."""

import shutil
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from octdaemon.dicom import tls
from octdaemon.dicom.doorway import MAX_PDU_BYTES, GreetedSocket
from octdaemon.dicom.encoding import file_start
from octdaemon.dicom.header import read_header
from octdaemon.dicom.transcoding import FileMeta, read_file_meta, transcode_to_implicit
from octdaemon.domain.errors import PeerError, UnreachableError
from octdaemon.domain.peers import LocalEntity, Peer

CONNECT_SECONDS = 10
REPLY_SECONDS = 30
VERIFICATION = UID("1.2.840.10008.1.1")
_MAX_QUEUED_PDUS = 64

_config.STORE_SEND_CHUNKED_DATASET = True  # a path is then streamed, and not decoded


def connect(
    peer: Peer,
    contexts: list[PresentationContext],
    *,
    local: LocalEntity,
    roles: Iterable[SCP_SCU_RoleSelectionNegotiation] = (),
    on_open: Callable[[Association, GreetedSocket], None] | None = None,
) -> Association:
    """`on_open` is called before anything is sent. Raises UnreachableError."""

    def opened(event: evt.Event) -> None:
        connection = event.assoc.dul.socket and event.assoc.dul.socket.socket
        assert connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(REPLY_SECONDS)  # or a peer that stalls inside a PDU would hold us for ever
        event.assoc.dul.socket = buffered = GreetedSocket(event.assoc, connection, b"")
        if on_open:
            on_open(event.assoc, buffered)

    entity = AE(local.ae_title)
    entity.connection_timeout = CONNECT_SECONDS
    entity.acse_timeout = entity.dimse_timeout = REPLY_SECONDS
    options: dict[str, Any] = {
        "max_pdu": MAX_PDU_BYTES,
        "ext_neg": list(roles),
        "tls_args": (tls.client_context(local), peer.host) if peer.tls else None,
        "evt_handlers": [(evt.EVT_CONN_OPEN, opened)],
    }
    try:
        association = entity.associate(peer.host, peer.port, contexts, peer.ae_title, **options)
    except OSError as error:
        raise UnreachableError(f"{peer} cannot be reached: {error.strerror}. Check its host name.") from None
    if association.is_rejected:
        raise UnreachableError(
            f"{peer} rejected the association. Check its AE title, and that it knows {local.ae_title}."
        )
    if not association.is_established:
        if association.rejected_contexts:
            classes = dict.fromkeys(UID(each.abstract_syntax or "").name for each in association.rejected_contexts)
            raise UnreachableError(f"{peer} does not accept {', '.join(list(classes)[:3])}. Enable it there.")
        if peer.tls and (fault := tls.handshake_fault(peer, local, CONNECT_SECONDS)):
            raise UnreachableError(f"{peer} cannot be reached securely. {fault}")
        raise UnreachableError(f"{peer} does not answer. Check its host and port, and that it is running.")
    _keep_replies_for_the_caller(association)
    _keep_pace_with_the_network(association)
    return association


@contextmanager
def releasing(association: Association) -> Iterator[Association]:
    try:
        yield association
    finally:
        association.release()


def associate(peer: Peer, datasets: Iterable[Dataset], *, local: LocalEntity) -> AbstractContextManager[Association]:
    """An association that can carry `datasets`, cleanly released afterwards."""
    kinds = {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}
    return associate_to_store(peer, kinds, local=local)


def associate_to_store(
    peer: Peer, kinds: Iterable[tuple[str, str]], *, local: LocalEntity
) -> AbstractContextManager[Association]:
    """For objects of these SOP classes and transfer syntaxes."""
    contexts = []
    for sop_class, syntax in kinds:
        # Every peer must take implicit VR (PS3.5 10.1).
        fallback = [ImplicitVRLittleEndian] if syntax == ExplicitVRLittleEndian else []
        with suppress(ValueError):  # a malformed UID costs only its own object
            contexts.append(build_context(sop_class, [syntax, *fallback]))
    # So that a peer which takes none of these refuses them one by one, and those behind them get their turn.
    contexts.append(build_context(VERIFICATION))
    return releasing(connect(peer, contexts, local=local))


def store_file(association: Association, path: Path) -> None:
    """Every value keeps its bytes, also if the peer needs Implicit VR or the file meta information is wrong."""
    header = read_header(path)
    with path.open("rb") as file:
        stated = read_file_meta(file)
        actual = FileMeta(header.sop_class_uid, header.sop_instance_uid, header.transfer_syntax_uid)
        if stated == actual and _choose_syntax(association, actual) == actual.transfer_syntax_uid:
            _store(association, path, actual.sop_class_uid)
        else:
            _store_copy(association, actual, file)


def store_bytes(association: Association, content: bytes) -> None:
    """`content` is a Part 10 file of ours."""
    file = BytesIO(content)
    meta = read_file_meta(file)
    assert meta
    _store_copy(association, meta, file)


def _choose_syntax(association: Association, meta: FileMeta) -> str:
    accepted = {
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == meta.sop_class_uid
    }
    needs_implicit = meta.transfer_syntax_uid == ExplicitVRLittleEndian and ExplicitVRLittleEndian not in accepted
    return ImplicitVRLittleEndian if needs_implicit else meta.transfer_syntax_uid


def _store_copy(association: Association, meta: FileMeta, dataset: BinaryIO) -> None:
    """pydicom writes an element that was never accessed back unchanged, provided that the encoding stays the same."""
    syntax = _choose_syntax(association, meta)
    with BytesIO() as copy:
        copy.write(file_start(meta.sop_class_uid, meta.sop_instance_uid, syntax))
        if syntax == meta.transfer_syntax_uid:
            shutil.copyfileobj(dataset, copy)
        else:
            transcode_to_implicit(dataset, copy)
        copy.seek(0)
        parsed = dcmread(copy)
    store(association, parsed)


def store(association: Association, dataset: Dataset) -> None:
    _store(association, dataset, dataset.SOPClassUID)


def _store(association: Association, content: Dataset | Path, sop_class: str) -> None:
    try:
        reply = association.send_c_store(content)
    except ValueError:
        raise PeerError(f"The peer does not accept {UID(sop_class).name} as it is encoded.") from None
    except RuntimeError:
        raise PeerError("The peer closed the association.") from None
    if "Status" not in reply:  # how pynetdicom tells of a timeout or an abort
        association.abort()
        raise PeerError("The peer aborted or did not reply.", may_have_succeeded=True)
    if code_to_category(reply.Status) not in ("Success", "Warning"):
        # The peer's own comment is left out: it may name the patient.
        _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(reply.Status, ("", "unknown"))
        raise PeerError(f"The peer answered with status 0x{reply.Status:04X} ({meaning}).")


def _keep_replies_for_the_caller(association: Association) -> None:
    """pynetdicom's own thread polls for requests. Woken late on a busy machine, it takes a reply and drops it."""
    get_message = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get_message(block) if block else (None, None)  # type: ignore[method-assign]


def _keep_pace_with_the_network(association: Association) -> None:
    """pynetdicom would queue a whole file in memory, and count its wait for the reply from then."""
    dul, send_pdu = association.dul, association.dul.send_pdu

    def paced(primitive: Any) -> None:
        while dul.to_provider_queue.qsize() > _MAX_QUEUED_PDUS and dul.is_alive():
            time.sleep(0.001)
        if dul.is_alive():
            send_pdu(primitive)

    dul.send_pdu = paced  # type: ignore[method-assign]
