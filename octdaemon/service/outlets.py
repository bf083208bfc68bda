"""The ways out: C-STORE, STOW-RS, a folder, MLLP and FHIR."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path

from pydicom.uid import UID, ExplicitVRLittleEndian

from octdaemon.dicom import sender
from octdaemon.domain.endpoints import Destination, WebPeer
from octdaemon.domain.errors import PeerError, UnreachableError
from octdaemon.domain.listeners import FhirListener, Hl7Listener, Listener
from octdaemon.domain.peers import Peer
from octdaemon.service.data_dir import open_spool
from octdaemon.service.enclosures import SOP_CLASSES
from octdaemon.service.ris import mllp
from octdaemon.settings import Settings
from octdaemon.store.outbox import OPTIONAL_KINDS, Delivery, Kind
from octdaemon.store.spool import sync_folder


class UnwantedError(PeerError):
    """The peer takes no key object or rejection note of that class."""


@dataclass(frozen=True)
class Outlet:
    send: Callable[[Delivery], None]  # raises PeerError, or UnreachableError if the object is not to blame
    is_open: Callable[[], bool] = lambda: True


def sop_class_of(delivery: Delivery) -> str:
    return delivery.original.header.sop_class_uid if delivery.original else SOP_CLASSES[delivery.kind]


def open_outlet(
    to: Destination | Listener, deliveries: Sequence[Delivery], settings: Settings
) -> AbstractContextManager[Outlet]:
    if isinstance(to, Hl7Listener):
        return _by_mllp(to, settings)
    if isinstance(to, FhirListener):
        return _by_fhir(to, settings)
    if isinstance(to, Peer):
        return _by_dimse(to, deliveries, settings)
    return _by_web(to, settings) if isinstance(to, WebPeer) else _into_folder(to)


@contextmanager
def _by_dimse(peer: Peer, deliveries: Sequence[Delivery], settings: Settings) -> Iterator[Outlet]:
    def send(delivery: Delivery) -> None:
        if delivery.original:
            sender.store_file(association, open_spool(settings).path(delivery.original.file))
        elif delivery.kind in OPTIONAL_KINDS and sop_class_of(delivery) not in accepted:
            raise UnwantedError(f"It does not accept {UID(sop_class_of(delivery)).name}.")
        else:
            sender.store_bytes(association, delivery.content)

    kinds = {
        (sop_class_of(each), each.original.header.transfer_syntax_uid if each.original else ExplicitVRLittleEndian)
        for each in deliveries
    }
    if deliveries[0].kind in OPTIONAL_KINDS:  # or a PACS that takes nothing but reports would seem to be down
        kinds.add((SOP_CLASSES[Kind.REPORT], ExplicitVRLittleEndian))
    with sender.associate_to_store(peer, kinds, local=settings.local_entity) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        yield Outlet(send, lambda: association.is_established)


@contextmanager
def _by_web(peer: WebPeer, settings: Settings) -> Iterator[Outlet]:
    from octdaemon.dicom.pacs.dicomweb import WebArchive  # most sites never load an HTTP client

    def send(delivery: Delivery) -> None:
        if delivery.original:
            with open_spool(settings).path(delivery.original.file).open("rb") as file:
                archive.store(file, os.fstat(file.fileno()).st_size)
        else:
            archive.store(BytesIO(delivery.content), len(delivery.content))

    with closing(WebArchive(peer, settings.credentials_file)) as archive:
        yield Outlet(send)


@contextmanager
def _by_mllp(listener: Hl7Listener, settings: Settings) -> Iterator[Outlet]:
    with mllp.connect(listener, settings.local_entity) as connection:
        yield Outlet(lambda delivery: mllp.exchange(connection, delivery.uid, delivery.content))


@contextmanager
def _by_fhir(listener: FhirListener, settings: Settings) -> Iterator[Outlet]:
    from octdaemon.service.ris.fhir_server import FhirServer

    with closing(FhirServer(listener.server, settings.credentials_file)) as server:
        yield Outlet(lambda delivery: server.transact(delivery.content))


@contextmanager
def _into_folder(folder: Path) -> Iterator[Outlet]:
    # It is never made here: a share that is not mounted would look like an empty local folder.
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        raise UnreachableError(f"There is no folder {folder}. Make or mount it.")
    yield Outlet(partial(_write, folder))


def _write(folder: Path, delivery: Delivery) -> None:
    """Whoever watches the folder sees a file only once it is whole."""
    unfinished = folder / f".{delivery.uid}.part"
    try:
        with unfinished.open("wb") as file:
            file.write(delivery.content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # some shares have no modes
            unfinished.chmod(0o640)  # for the program that collects it, by the folder's group
        unfinished.replace(folder / f"{delivery.uid}.dcm")
        sync_folder(folder)
    except OSError as error:
        raise UnreachableError(f"Cannot write to {folder}: {error.strerror}.") from None
