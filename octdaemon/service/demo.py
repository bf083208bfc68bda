"""The whole way of a scan on loopback: a device, the real daemon, and a small PACS that keeps the reports."""

import secrets
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import UID
from pynetdicom import AE, AllStoragePresentationContexts, evt

from octdaemon.dicom import sender
from octdaemon.dicom.export import CANON, NIDEK, Device, Study, export_series
from octdaemon.dicom.header import read_header
from octdaemon.dicom.parsing import refusing_damage
from octdaemon.dicom.report_reading import ReportedEye, read_outcomes
from octdaemon.domain.errors import OctdaemonError, PeerError, UnusableError
from octdaemon.domain.peers import LocalEntity, Peer
from octdaemon.domain.results import Laterality
from octdaemon.imaging.arrays import Bytes, to_bytes
from octdaemon.imaging.frame import convert_to_grey
from octdaemon.imaging.phantom import Lesion, phantom
from octdaemon.screening.files import find_files, is_dicom
from octdaemon.screening.pictures import decode_picture
from octdaemon.service import accounts, supervisor
from octdaemon.service.data_dir import new_or_existing_database, open_database
from octdaemon.settings import Settings
from octdaemon.store import jobs, outbox
from octdaemon.store.reading import users

_LOOPBACK = "127.0.0.1"
_VOLUME_SLICES = 31
_WEB_USER = "demo"

Look = Lesion | Literal["healthy", "blink"]
Visit = tuple[Device, Look | None, Look | None]  # the right eye and the left

_VISITS: tuple[Visit, ...] = ((CANON, "healthy", "drusen"), (NIDEK, "fluid", "healthy"), (NIDEK, "blink", None))
_VISITS_WITH_VOLUMES: tuple[Visit, ...] = ((NIDEK, "drusen", "healthy"), (NIDEK, "healthy", "healthy"))


@dataclass(frozen=True)
class Scan:
    label: str
    load: Callable[[], list[Dataset]]


@dataclass(frozen=True)
class Answer:
    """What came back for one series, or why nothing did."""

    label: str
    device: str = ""
    eyes: tuple[ReportedEye, ...] = ()
    fault: str = ""


@dataclass(frozen=True, kw_only=True)
class Worklist:
    url: str
    user: str
    password: str
    keep_running: Callable[[], None]


def synthetic_scans(*, with_volumes: bool = False) -> Iterator[Scan]:
    visits = [(visit, 2) for visit in _VISITS] + [
        (visit, _VOLUME_SLICES) for visit in _VISITS_WITH_VOLUMES * with_volumes
    ]
    for number, ((device, *looks), slices) in enumerate(visits, 1):
        study = Study(
            patient_id=f"SYN-{number}", patient_name=f"Synthetic^Phantom {number}", accession_number=f"DEMO{number}"
        )
        for seed, (side, look) in enumerate(zip(Laterality, looks, strict=True), 2 * number - 2):
            if look:
                yield Scan(f"synthetic: {look}", partial(_synthetic, look, seed, slices, device, side, study))


def scans_in(folder: Path) -> list[Scan]:
    """DICOM files as they are; pictures wrapped as a Canon and a Nidek series in turn."""
    paths = find_files([folder]).scans
    if not paths:
        raise OctdaemonError(f"There are no DICOM or image files in {folder}.")
    root = folder if folder.is_dir() else folder.parent
    return [
        Scan(str(path.relative_to(root)), partial(_load, path, (CANON, NIDEK)[number % 2]))
        for number, path in enumerate(paths)
    ]


@contextmanager
def running(site: Settings, scans: Iterable[Scan], *, web: bool) -> Iterator[tuple[list[Answer], Worklist | None]]:
    """Once every scan has been sent and reported on."""
    with tempfile.TemporaryDirectory(prefix="octdaemon-demo-") as folder, _pacs() as (pacs, reports):
        # Only the model's settings are the site's: nothing here may reach its database or its PACS.
        settings = Settings.model_construct(
            **site.for_screening(),
            data_dir=Path(folder),
            port=_free_port(),
            http_port=_free_port() if web else None,
            sample_share=1,
            destinations=(pacs,),
            key_images=(),
            key_object_selections=(),
            idle_seconds=5,
            raster_seconds=5,
            incomplete_seconds=5,
            other_eye_seconds=5,
            min_free_gb=0,
            log_level="warning",
        )
        daemon = Peer(ae_title=settings.ae_title, host=_LOOPBACK, port=settings.port)
        password = _with_user(settings) if web else None
        with supervisor.running(settings) as supervise_until, open_database(settings) as database:
            sent: dict[str, Answer] = {}
            for scan in scans:
                sent.setdefault(*_send(scan, daemon))

            def all_done() -> bool:
                with database.read() as tx:
                    return not jobs.any_outstanding(tx) and not outbox.owed(tx)

            supervise_until(all_done)
            # A later report on a series supersedes an earlier one.
            eyes = {_series_reported(report): read_outcomes(report) for report in reports}
            answers = [replace(answer, eyes=eyes.get(series_uid, ())) for series_uid, answer in sent.items()]
            for_ever = partial(supervise_until, lambda: False)
            url = settings.worklist_url
            yield (
                answers,
                Worklist(url=url, user=_WEB_USER, password=password, keep_running=for_ever) if password else None,
            )


def _with_user(settings: Settings) -> str:
    """Gives the password."""
    password = secrets.token_urlsafe(15)
    with new_or_existing_database(settings) as database, database.write() as tx:
        users.update(tx, users.add(tx, _WEB_USER, users.Role.ADMIN), password_hash=accounts.password_hash(password))
    return password


def _synthetic(look: Look, seed: int, slices: int, device: Device, side: Laterality, study: Study) -> list[Dataset]:
    is_volume = slices == _VOLUME_SLICES
    if look == "blink":
        frames = [to_bytes(np.random.default_rng(0).normal(0.1, 0.04, (device.rows, device.columns)))]
    else:
        lesion = None if look == "healthy" else look
        frames = (
            _volume(seed, lesion) if is_volume else [phantom(2 * seed + line, lesion=lesion) for line in range(slices)]
        )
    description = f"SYNTHETIC macula{' cube' * is_volume}, {look}"
    return export_series(
        frames,
        device,
        laterality=side,
        study=study,
        description=description,
        frames_per_instance=None if is_volume else 1,
    )


def _volume(seed: int, lesion: Lesion | None) -> list[Bytes]:
    """One retina, with the lesion fading out from the middle slice."""
    healthy, ill = phantom(seed) / 255, phantom(seed, lesion=lesion) / 255
    shares = np.clip(1.6 - np.abs(np.linspace(-5, 5, _VOLUME_SLICES)), 0, 1)
    speckle = np.random.default_rng(seed).normal
    return [to_bytes(share * ill + (1 - share) * healthy + speckle(0, 0.02, ill.shape)) for share in shares]


def _load(path: Path, device: Device) -> list[Dataset]:
    if is_dicom(path):
        syntax = read_header(path).transfer_syntax_uid
        with refusing_damage("DICOM file"):
            dataset = dcmread(path, force=True)
            dataset.file_meta.TransferSyntaxUID = UID(syntax)
        return [dataset]
    frames = [convert_to_grey(frame) for frame in decode_picture(path)]
    frames = [frame if frame.dtype == np.uint8 else to_bytes(frame / max(frame.max(), 1)) for frame in frames]
    return export_series(frames, device, laterality=None, study=Study(patient_id="DEMO", patient_name="Demo"))


def _send(scan: Scan, daemon: Peer) -> tuple[str, Answer]:
    try:
        datasets = scan.load()
        with sender.associate(daemon, datasets, local=LocalEntity("DEMO_OCT")) as association:
            for dataset in datasets:
                sender.store(association, dataset)
    except (UnusableError, PeerError) as error:
        return scan.label, Answer(scan.label, fault=str(error))
    first = datasets[0]
    device = f"{first.get('Manufacturer', '')} {first.get('Columns', '?')}x{first.get('Rows', '?')}"
    return str(first.SeriesInstanceUID), Answer(scan.label, device)


def _series_reported(report: Dataset) -> str:
    return str(report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0].SeriesInstanceUID)


@contextmanager
def _pacs() -> Iterator[tuple[Peer, list[Dataset]]]:
    reports: list[Dataset] = []

    def keep(event: evt.Event) -> int:
        reports.append(event.dataset)
        return 0

    entity = AE("DEMO_PACS")
    entity.supported_contexts = AllStoragePresentationContexts
    server = entity.start_server((_LOOPBACK, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server
    try:
        yield Peer(ae_title=entity.ae_title, host=_LOOPBACK, port=server.server_address[1]), reports
    finally:
        entity.shutdown()


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
