"""Opening a study, looking at it and deciding on it, for the page and the API alike. Each is recorded."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import Response

from octdaemon.domain.orders import Order
from octdaemon.domain.results import Laterality, Outcome, Provenance
from octdaemon.domain.scan import ScoredFrame
from octdaemon.screening import layout
from octdaemon.service import worklist
from octdaemon.store import instances, orders
from octdaemon.store.database import Transaction
from octdaemon.store.instances import Instance
from octdaemon.store.reading import access_log, deliveries, listing, readings
from octdaemon.store.reading.access_log import Action
from octdaemon.store.reading.case import Scan, case_of, instance_in
from octdaemon.store.reading.deliveries import Delivery
from octdaemon.store.reading.listing import Entry
from octdaemon.store.reading.readings import Choice, Reading
from octdaemon.web.desk import Desk

MAX_NOTE_CHARACTERS = 1000

_SITTING_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Slice:
    image: int
    frame: int
    probability: float | None
    skipped: str | None  # why
    is_deciding: bool
    is_deleted: bool


@dataclass(frozen=True, kw_only=True)
class ScanEvidence:
    series_uid: str | None
    outcome: Outcome
    probability: float | None
    finding: str | None
    comment: str
    votes: dict[str, float]
    provenance: Provenance
    slices: list[Slice]  # in the order in which they lie, where that is known


@dataclass(frozen=True, kw_only=True)
class EyeEvidence:
    key: str
    side: Laterality | None
    outcome: Outcome
    version: str
    series_ids: list[int]  # of `scans`
    scans: list[ScanEvidence]  # the deciding one first


@dataclass(frozen=True, kw_only=True)
class Evidence:
    study: Entry
    flag: Outcome | None
    is_in_progress: bool
    notes: list[str]
    version: str
    follows: int  # the number of its latest reading, or 0
    eyes: list[EyeEvidence]
    order: Order | None
    deliveries: list[Delivery]
    is_withheld: bool  # a report of it was made in shadow
    readings: list[Reading]  # the latest first
    undone_readings: list[Reading]


@dataclass(frozen=True, kw_only=True)
class SavedReading:
    study: Entry
    reading: Reading


def open_study(desk: Desk, study_id: int, reader: str) -> Evidence:
    with desk.database.read() as tx:
        uid = case_of(tx, study_id).summary.uid
    worklist.refresh_now(desk.settings, desk.database, [uid])
    with desk.database.write() as tx:
        access_log.note(tx, reader, Action.OPENED, study_id=study_id)
    # One snapshot, so that the version which a decision names is that of all that was shown.
    with desk.database.read() as tx:
        case, history = case_of(tx, study_id), readings.of_study(tx, study_id)
        return Evidence(
            study=listing.entry(tx, study_id),
            flag=case.summary.outcome,
            is_in_progress=case.summary.is_in_progress,
            notes=case.summary.notes,
            version=case.version,
            follows=history[0].id if history else 0,
            eyes=[
                EyeEvidence(
                    key=eye.key,
                    side=eye.side,
                    outcome=eye.outcome,
                    version=eye.version,
                    series_ids=eye.series_ids,
                    scans=[_scan(tx, scan) for scan in eye.scans],
                )
                for eye in case.eyes
            ],
            order=orders.of_study(tx, study_id),
            deliveries=deliveries.of_study(tx, study_id),
            is_withheld=deliveries.is_withheld(tx, study_id),
            readings=history,
            undone_readings=[reading for reading in readings.get_history(tx, study_id) if reading.is_undone],
        )


def picture(desk: Desk, study_id: int, image: int, frame: int, reader: str, *, heat: bool) -> Response:
    with desk.database.read() as tx:
        instance = instance_in(tx, study_id, image)
        is_recorded = access_log.has_opened(tx, reader, study_id, since=tx.now - _SITTING_SECONDS)
    if not is_recorded:
        with desk.database.write() as tx:
            access_log.note(tx, reader, Action.OPENED, "an image", study_id=study_id)
    drawn = desk.pictures.picture(instance, frame, heat=heat)
    return Response(drawn.data, media_type=drawn.media_type, headers={"Bundle-Hash": drawn.bundle_hash} if heat else {})


def decide(
    desk: Desk, study_id: int, reader: str, *, version: str, follows: int, choices: Mapping[str, Choice], note: str
) -> Entry:
    with desk.database.write() as tx:
        case = case_of(tx, study_id)
        readings.record(tx, case, reader, version=version, follows=follows, choices=choices, note=note.strip())
    worklist.refresh_now(desk.settings, desk.database, [case.summary.uid])
    with desk.database.read() as tx:
        return listing.entry(tx, study_id)


def get_saved_reading(desk: Desk, study_id: int | None, reader: str) -> SavedReading | None:
    """The study's latest reading, if `reader` made it."""
    if study_id is None:
        return None
    with desk.database.read() as tx:
        history = readings.of_study(tx, study_id)
        if not history or history[0].reader != reader:
            return None
        return SavedReading(study=listing.entry(tx, study_id), reading=history[0])


def _scan(tx: Transaction, scan: Scan) -> ScanEvidence:
    result = scan.result
    members = instances.of_series(tx, scan.series_id)
    own = {
        each.header.sop_instance_uid: each
        for each in members
        if each.header.sop_instance_uid in result.sop_instance_uids
    }
    deciding = {(frame.sop_instance_uid, frame.number) for frame in result.driving_frames}

    def shown(instance: Instance, number: int, frame: ScoredFrame | None) -> Slice:
        refusal = frame and frame.refusal
        return Slice(
            image=instance.id,
            frame=number,
            probability=frame.probability if frame else None,
            skipped=refusal.reason.explain(refusal.detail) if refusal else None,
            is_deciding=(instance.header.sop_instance_uid, number) in deciding,
            is_deleted=instance.is_deleted,
        )

    scored = [layout.Slice(each.scored, frame) for each in own.values() if each.scored for frame in each.scored.frames]
    in_order = layout.scans_of(each for each in scored if each.frame.place.laterality == result.laterality)
    slices = [
        shown(own[each.file.sop_instance_uid or ""], each.frame.number, each.frame)
        for part in in_order
        for each in part.slices
    ]
    # What screening failed on may still be legible, unless it could be of either eye.
    for each in own.values():
        if not (each.scored and each.scored.frames) and each.header.laterality == result.laterality:
            slices += [shown(each, number, None) for number in range(1, each.header.frame_count + 1)]
    return ScanEvidence(
        series_uid=result.series_uid,
        outcome=result.outcome,
        probability=result.probability,
        finding=result.finding,
        comment=result.reason.explain(result.detail) if result.reason else result.detail,
        votes=result.votes,
        provenance=result.provenance,
        slices=slices,
    )
