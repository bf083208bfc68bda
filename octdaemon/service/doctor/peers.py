"""Checks of each peer, for the services that it is configured for."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from pydicom.uid import (
    UID,
    ComprehensiveSRStorage,
    KeyObjectSelectionDocumentStorage,
    OphthalmicTomographyImageStorage,
    SecondaryCaptureImageStorage,
)
from pynetdicom import build_context

from octdaemon.dicom import commitment, sender
from octdaemon.dicom.pacs import worklist
from octdaemon.dicom.pacs.archive import Level
from octdaemon.dicom.pacs.dimse import DimseArchive
from octdaemon.dicom.pacs.queries import FoundStudy, Query
from octdaemon.domain.endpoints import Destination, Pacs
from octdaemon.domain.errors import PeerError, UnreachableError
from octdaemon.domain.listeners import FhirListener, Hl7Listener
from octdaemon.domain.peers import Peer
from octdaemon.service.doctor.finding import Doubt, Finding, Verdict, check
from octdaemon.service.doctor.machine import require_access
from octdaemon.service.fetching.source import open_archive
from octdaemon.service.receiver import admits
from octdaemon.service.ris import mllp
from octdaemon.settings import Settings
from octdaemon.settings.outputs import OPTIONAL_OUTPUT_SETTINGS


def examine(settings: Settings) -> Iterator[Finding]:
    if settings.shadow:
        yield Finding("shadow", Verdict.WARNING, "Nothing is delivered. Turn `shadow` off to go live.")
    for source in settings.sources:
        yield check(f"source {source}", partial(_source, settings, source))
    for destination in settings.destinations:
        yield check(f"destination {destination}", partial(_takes_results, settings, destination))
    for listener in settings.hl7:
        yield check(f"hl7 {listener}", partial(_listens, settings, listener))
    for server in settings.fhir:
        yield check(f"fhir {server}", partial(_transacts, settings, server))
    if scheduler := settings.modality_worklist:
        yield check(f"modality_worklist {scheduler}", partial(_lists_orders, settings, scheduler))
    for pacs in settings.forward_to:
        yield check(f"forward_to {pacs}", partial(_takes, settings, pacs, [OphthalmicTomographyImageStorage]))
    for peer in settings.commitment_peers:
        yield check(f"commitment_peers {peer}", partial(_commits, settings, peer))
    for folder in settings.watch_dirs:
        yield check(f"watch_dirs {folder}", partial(_can_be_watched, folder))


def _source(settings: Settings, pacs: Pacs) -> str:
    with closing(open_archive(pacs, settings)) as archive:
        ever = Query(first_day=date(1990, 1, 1), last_day=date(2100, 1, 1))
        rows = archive.find(Level.STUDY, ever.keys(settings.modalities[0]), limit=5).rows
        found = "It answers QIDO-RS."
        if isinstance(archive, DimseArchive) and isinstance(pacs, Peer):
            methods = archive.methods()
            if not methods:
                raise PeerError(
                    f"It answers C-FIND, but not retrieve = {settings.retrieve!r}. Enable C-GET or C-MOVE there."
                )
            if methods == ["move"]:
                _require_way_back(settings, pacs, "C-MOVE")
            found = f"It answers C-FIND, and accepts {' and '.join(f'C-{each.upper()}' for each in methods)}."
    if not rows:
        raise Doubt(f"{found} It lists no {settings.modalities[0]} study. Check `modalities`.")
    if not any(FoundStudy.of(row).objects for row in rows):
        return f"{found} It gives no counts, so a series that is added to a study may take an hour to be seen."
    return found


def _takes_results(settings: Settings, destination: Destination) -> str:
    wanting = {
        SecondaryCaptureImageStorage: settings.key_image_destinations,
        KeyObjectSelectionDocumentStorage: settings.selection_destinations + settings.rejection_destinations,
    }
    keys = [sop_class for sop_class, some in wanting.items() if destination in some]
    return _takes(settings, destination, [ComprehensiveSRStorage], keys)


def _listens(settings: Settings, listener: Hl7Listener) -> str:
    with mllp.connect(listener, settings.local_entity):
        return "It accepts connections. HL7 itself cannot be tried without sending a result."


def _transacts(settings: Settings, listener: FhirListener) -> str:
    from octdaemon.service.ris.fhir_server import FhirServer

    with closing(FhirServer(listener.server, settings.credentials_file)) as server:
        server.check_capabilities()
    return "It takes FHIR R4 transactions. It must also let a PUT create a resource."


def _lists_orders(settings: Settings, peer: Peer) -> str:
    with worklist.associate(peer, settings.local_entity) as association:
        worklist.steps_of(association, peer, "OCTDAEMON-DOCTOR", settings.character_set)
    return "It answers Modality Worklist queries."


def _takes(settings: Settings, destination: Destination, needed: Sequence[UID], keys: Sequence[UID] = ()) -> str:
    if isinstance(destination, Path):
        require_access(destination, os.W_OK)
        return "It can be written to."
    if not isinstance(destination, Peer):
        from octdaemon.dicom.pacs.dicomweb import WebArchive

        with closing(WebArchive(destination, settings.credentials_file)) as archive:
            try:
                archive.find(Level.STUDY, Query(uid="2.25.0").keys())
            except UnreachableError:
                raise
            except PeerError as error:
                raise Doubt(f"{error} That is no fault if it only stores; otherwise check the URL.") from None
        return "It answers DICOMweb. STOW-RS itself cannot be tried without storing."
    sop_classes = [*needed, *keys]
    contexts = [build_context(sop_class) for sop_class in (sender.VERIFICATION, *sop_classes)]
    with sender.releasing(sender.connect(destination, contexts, local=settings.local_entity)) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
    if refused := [sop_class.name for sop_class in sop_classes if sop_class not in accepted]:
        fault = f"It does not accept {' or '.join(refused)}. Enable that there for {settings.ae_title}"
        if accepted.issuperset(needed):
            raise Doubt(f"{fault}, or leave it out of {OPTIONAL_OUTPUT_SETTINGS}. It will get reports.")
        raise PeerError(f"{fault}.")
    return f"It accepts {', '.join(sop_class.name for sop_class in sop_classes)}."


def _commits(settings: Settings, peer: Peer) -> str:
    we_send_to_it = peer in (*settings.destinations, *settings.forward_to)
    with commitment.associate(peer, local=settings.local_entity, as_provider=not we_send_to_it):
        pass
    _require_way_back(settings, peer, "Storage Commitment")
    return "It accepts Storage Commitment."


def _can_be_watched(folder: Path) -> str:
    require_access(folder, os.R_OK)
    return "It can be read."


def _require_way_back(settings: Settings, peer: Peer, service: str) -> None:
    addresses = [str(found[4][0]) for found in socket.getaddrinfo(peer.host, peer.port, type=socket.SOCK_STREAM)]
    if settings.host.is_loopback and not any(ip_address(address).is_loopback for address in addresses):
        raise PeerError(f"{service} needs it to call us, and we listen on loopback only. Set host = '0.0.0.0'.")
    if not any(admits(settings, peer.ae_title, address) for address in addresses):
        raise PeerError(f"{service} needs it to call us. Add '{peer.ae_title}@{addresses[0]}' to `senders`.")
