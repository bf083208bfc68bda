"""Readers' decisions as a labels file, with its own copy of each scan, as retention may delete the originals."""

import io
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import BinaryIO

from fastapi.responses import StreamingResponse

from octdaemon.domain.errors import OctdaemonError
from octdaemon.modelling.labels import LABELS_FILE, UNKNOWN_SIDE, LabelledScan, labels_text
from octdaemon.service import worklist
from octdaemon.service.backup import make_private_folder
from octdaemon.service.data_dir import open_spool
from octdaemon.settings import Settings
from octdaemon.store import instances
from octdaemon.store.database import Database
from octdaemon.store.reading import access_log, readings
from octdaemon.store.reading.access_log import Action
from octdaemon.store.reading.case import Case, Eye, case_of
from octdaemon.store.reading.readings import Reading, Verdict

_CHUNK_BYTES = 1 << 20

Member = tuple[str, BinaryIO]


class Export:
    """One row for each eye that a reader graded, naming the series that decided its outcome."""

    def __init__(self, settings: Settings, database: Database, since: date | None, *, by: str) -> None:
        self._database, self._zone, self._spool, self._by = database, settings.zone, open_spool(settings), by
        self._rows: list[dict[str, str]] = []
        self._left_out: Counter[str] = Counter()
        worklist.catch_up(settings, database)
        with database.read() as tx:
            start = datetime.combine(max(since, date(1971, 1, 1)), time(), self._zone).timestamp() if since else 0
            self._studies = readings.studies_read(tx, start)
        if not self._studies:
            when = f"since {since}" if since else "yet"
            raise OctdaemonError(f"No study has been read {when} on the worklist, so there is nothing to export.")

    @property
    def account(self) -> str:
        left_out = (f"Left out, {what}: {count}" for what, count in self._left_out.items())
        return "\n".join([f"Eyes in {LABELS_FILE}: {len(self._rows)}", *left_out])

    def save(self, folder: Path) -> None:
        make_private_folder(folder)
        if any(folder.iterdir()):
            raise OctdaemonError(f"{folder} is not empty. Give a new folder.")
        for name, source in self._members():
            (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / name).touch(mode=0o600)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)

    def download(self) -> StreamingResponse:
        headers = {"Content-Disposition": 'attachment; filename="labels.zip"'}
        return StreamingResponse(self._zipped(), media_type="application/zip", headers=headers)

    def _zipped(self) -> Iterator[bytes]:
        with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
            for name, source in self._members():
                with archive.open(name, "w", force_zip64=True) as member:
                    while chunk := source.read(_CHUNK_BYTES):
                        member.write(chunk)
                        yield pipe.drained()
        yield pipe.drained()

    def _members(self) -> Iterator[Member]:
        """The labels come last, and name only what was copied whole."""
        with self._database.write() as tx:
            access_log.note(tx, self._by, Action.EXPORTED, f"of {len(self._studies)} studies")
        for study_id, is_sampled in self._studies:
            with self._database.read() as tx:
                case = case_of(tx, study_id)
                reading = readings.standing(case, readings.of_study(tx, study_id))
            if reading:
                yield from self._of_study(case, reading, is_sampled=is_sampled)
            else:
                self._left_out["studies that have changed since they were read"] += 1
        yield "about.txt", io.BytesIO(f"{self.account}\n".encode())
        yield LABELS_FILE, io.BytesIO(labels_text(self._rows).encode())

    def _of_study(self, case: Case, reading: Reading, *, is_sampled: bool) -> Iterator[Member]:
        graded = [eye for eye in case.eyes if reading.decisions[eye.key].verdict is not Verdict.UNGRADABLE]
        self._left_out += Counter({"eyes that could not be graded": len(case.eyes) - len(graded)})
        for member in case.members:
            if not (eyes := [eye for eye in graded if eye.scans[0].series_id == member.id]):
                continue
            folder, reported = f"scans/{member.id}", {uid for each in member.eyes for uid in each.sop_instance_uids}
            with self._database.read() as tx:
                images = [
                    each for each in instances.of_series(tx, member.id) if each.header.sop_instance_uid in reported
                ]
            try:
                if not images or any(image.is_deleted for image in images):
                    raise FileNotFoundError
                for image in images:
                    with self._spool.path(image.file).open("rb") as source:
                        yield f"{folder}/{image.id}.dcm", source
            except FileNotFoundError:
                self._left_out["eyes whose originals have been deleted here"] += len(eyes)
            else:
                self._rows += [self._row(case, eye, reading, folder, is_sampled=is_sampled) for eye in eyes]

    def _row(self, case: Case, eye: Eye, reading: Reading, folder: str, *, is_sampled: bool) -> dict[str, str]:
        decision = reading.decisions[eye.key]
        scan = LabelledScan(
            path=Path(folder),
            label=decision.finding or decision.verdict.upper(),
            patient=case.patient_id,
            device=eye.result.provenance.device,
            place="",
            only_eye=eye.side or UNKNOWN_SIDE,
            is_sampled=is_sampled,
        )
        return scan.as_row() | {
            "model_outcome": decision.outcome,
            "model_probability": "" if decision.probability is None else f"{decision.probability:.4g}",
            "reader": reading.reader,
            "read_at": datetime.fromtimestamp(reading.at, self._zone).isoformat(timespec="seconds"),
            "study_uid": case.summary.uid,
            "note": reading.note,
        }


class _Pipe(io.BytesIO):
    """It cannot tell its position, so a ZIP file is written to it front to back."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drained(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written
