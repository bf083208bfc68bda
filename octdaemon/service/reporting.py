"""Turns a settled series into its one current report."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from octdaemon.dicom.report import ReportUids, build_report
from octdaemon.domain.found_report import FoundReport, newest_on
from octdaemon.domain.logs import event
from octdaemon.domain.origin import Origin
from octdaemon.domain.results import EyeResult, Laterality, Outcome, Provenance
from octdaemon.domain.scan import Header, Kind
from octdaemon.screening.conclusion import conclude, is_non_macular, is_report_redundant, select_bscan_files
from octdaemon.screening.evidence import (
    NOT_FETCHED,
    SCORED_BEFORE,
    STILL_ARRIVING,
    FetchState,
    ReceivedInstance,
    SeriesEvidence,
    describe_incompleteness,
)
from octdaemon.screening.pipeline import Screener, failed_file
from octdaemon.service.enclosures import key_objects, rejection_notes
from octdaemon.service.leftovers import list_unrecorded_images
from octdaemon.settings import Settings
from octdaemon.store import (
    announcements,
    eye_pairs,
    instances,
    jobs,
    notices,
    orders,
    receipts,
    reports,
    study_flag,
    unreceived,
)
from octdaemon.store.database import Database, Transaction
from octdaemon.store.fetching import fetches, holdings
from octdaemon.store.fetching.fetches import Fetch
from octdaemon.store.instances import Instance
from octdaemon.store.jobs import Job
from octdaemon.store.reports import StoredReport
from octdaemon.store.spool import Spool
from octdaemon.store.tables import InstanceState

logger = logging.getLogger(__name__)

Write = Callable[[Transaction], str | None]  # a job's changes; it may give a line to log once they are committed


def report(database: Database, spool: Spool, settings: Settings, screener: Screener, job: Job) -> Write:
    """Works on a snapshot. Any later change to the series revokes the job, and then nothing is written."""
    write = _report(database, spool, settings, screener, job)

    def write_and_mark(tx: Transaction) -> str | None:
        # Even with no new report, this job may have been the last that the study's flag waited for.
        announcements.mark(tx, announcements.study_of(tx, job.series_id), in_shadow=settings.shadow)
        return write(tx)

    return write_and_mark if settings.listeners else write


def end_eye_waits(settings: Settings, database: Database) -> None:
    """Update the flag of each study whose other eye did not arrive within `other_eye_seconds`."""

    def end_wait(tx: Transaction, study_id: int) -> None:
        eye_pairs.end_wait(tx, study_id)
        _mark_studies(tx, settings, [study_id])

    with database.read() as tx:
        study_ids = eye_pairs.list_overdue(tx)
    database.write_each(study_ids, end_wait)


def _report(database: Database, spool: Spool, settings: Settings, screener: Screener, job: Job) -> Write:
    provenance = screener.provenance()
    with database.read() as tx:
        members = instances.of_series(tx, job.series_id)
        images = [instance for instance in members if instance.header.kind is Kind.IMAGE]
        if not images:
            return partial(_leave_as_it_is, job)
        study_uid, series_uid = images[0].header.study_uid, images[0].header.series_uid
        study_id = announcements.study_of(tx, job.series_id)
        fetch = fetches.awaiting(tx, study_uid, series_uid, lacking=True)
        changed_at = reports.series_changed_at(tx, job.series_id)
        raster_ends_at = max(changed_at, receipts.get_resumed_at(tx)) + settings.raster_seconds
        evidence = _load_evidence(tx, job.series_id, members, fetch, raster_ends_at)
        previous = reports.current(tx, job.series_id)
        previous_eyes = reports.current_eyes(tx, job.series_id) if previous else []
        issued = previous and reports.last_issued(tx, job.series_id)
        earlier = issued or newest_on(series_uid, holdings.reports_found(tx, study_uid))
        delivered = (
            [_uids(last, study_uid) for last in reports.list_last_delivered(tx, job.series_id)] if issued else []
        )
        order = orders.of_study(tx, study_id) if settings.modality_worklist else None
    now = tx.now

    # A backlog waits out an outage of any length: the end of its fetch brings the report up again.
    is_backlog_fetch = (
        fetch and not fetch.failed and fetch.origin is not Origin.LIVE and job.priority is jobs.Priority.BACKLOG
    )
    if is_backlog_fetch or all(image.is_deleted for image in images):
        return partial(_leave_as_it_is, job)
    stored_at = {spool.get_local_path(image.file): image for image in images}
    files = [image.scored or failed_file(path, image.header, provenance) for path, image in stored_at.items()]
    bscan_files = select_bscan_files(files)
    incomplete = describe_incompleteness(bscan_files, evidence)
    if previous and previous.basis == _basis(images, incomplete) and incomplete != STILL_ARRIVING:
        return partial(_leave_as_it_is, job)
    if outdated := [image for image in images if _by_another_bundle(image, provenance)]:
        if redoable := [image for image in outdated if not image.is_deleted]:
            return partial(_score_again, job, redoable)
        evidence = replace(evidence, has_outdated_scores=True)
        incomplete = describe_incompleteness(bscan_files, evidence)
        if previous and previous.basis == _basis(images, incomplete):
            return partial(_leave_as_it_is, job)

    eyes = conclude(files, evidence)
    wait_ends_at = raster_ends_at if incomplete == STILL_ARRIVING else changed_at + settings.incomplete_seconds
    is_final = incomplete in ("", NOT_FETCHED, SCORED_BEFORE) or now >= wait_ends_at
    if not is_final and not _get_abnormal_sides(eyes) - _get_abnormal_sides(previous_eyes):
        logger.info("Waiting for the rest of series %r: %s", series_uid, incomplete, extra=event("waiting", series_uid))
        return partial(jobs.put_back, job=job, due_at=wait_ends_at)
    if incomplete == STILL_ARRIVING and all(eye.outcome is Outcome.ABNORMAL for eye in eyes):
        # The timeout would change no outcome, so this is the final report unless more images arrive.
        incomplete, eyes = "", conclude(files, replace(evidence, has_raster_timeout_elapsed=True))
    if (
        not (previous or earlier)
        and is_non_macular(eyes)
        and (write := _skip_non_macular(database, settings, job, study_id, eyes))
    ):
        return write

    basis = _basis(images, incomplete)
    predecessor = _uids(earlier, study_uid) if earlier else None
    sources = {spool.path(image.file): image.header for image in images}
    built = build_report(
        sources,
        eyes,
        predecessor=predecessor,
        delivered=delivered,
        character_set=settings.character_set,
        order=order,
        zone=settings.zone,
    )
    enclosures = key_objects(settings, built, eyes, list(sources.values()))
    if predecessor:
        enclosures += rejection_notes(settings, built, predecessor)
    stored = StoredReport(uid=built.sop_instance_uid, series_uid=built.series_uid, basis=basis, content=built.data)

    def publish(tx: Transaction) -> str | None:
        if any(eye.outcome is Outcome.NORMAL for eye in eyes):
            _record_unrecorded_images(tx, settings, spool, images[0].header)
        if not jobs.finish(tx, job):
            return None
        destinations = map(str, settings.destinations)
        reports.publish(tx, job.series_id, stored, eyes, destinations, enclosures, in_shadow=settings.shadow)
        _update_missing_eyes(tx, settings, job.series_id, study_id)
        if incomplete == STILL_ARRIVING:
            jobs.schedule_report(tx, job.series_id, due_at=raster_ends_at, priority=job.priority)
        outcomes = ", ".join(f"{eye.laterality or 'side unknown'} {eye.outcome}" for eye in eyes)
        return f"Made report {stored.uid} on series {series_uid!r}: {outcomes}"

    return publish


def _load_evidence(
    tx: Transaction, series_id: int, members: list[Instance], fetch: Fetch | None, raster_ends_at: float
) -> SeriesEvidence:
    header = members[0].header
    others = instances.find_outside_series(tx, series_id, header.series_uid)
    fetch_state = FetchState.NONE
    if fetch:
        fetch_state = FetchState.FAILED if fetch.failed else FetchState.IN_PROGRESS
    return SeriesEvidence(
        instances=[
            ReceivedInstance(header=member.header, receipt=member.receipt, session_id=member.session_id)
            for member in members
        ],
        held=[other.header for other in others if other.state is InstanceState.HELD],
        released_elsewhere=[other.header for other in others if other.state is InstanceState.CURRENT],
        superseded=[other.header for other in others if other.state is InstanceState.SUPERSEDED],
        unreceived_count=unreceived.count_for(tx, header.study_uid, header.series_uid),
        fetch_state=fetch_state,
        has_raster_timeout_elapsed=tx.now >= raster_ends_at,
    )


def _get_abnormal_sides(eyes: Iterable[EyeResult]) -> set[Laterality | None]:
    return {eye.laterality for eye in eyes if eye.outcome is Outcome.ABNORMAL}


def _skip_non_macular(
    database: Database, settings: Settings, job: Job, study_id: int, eyes: Sequence[EyeResult]
) -> Write | None:
    """None if the series needs a report of its own, as no macular scan of its eye arrived within `idle_seconds`."""
    with database.read() as tx:
        study_eyes: list[EyeResult] = []
        is_scoring = False
        for member in study_flag.members_of(tx, study_id):
            siblings = instances.of_series(tx, member.id)
            study_eyes += conclude(instance.scored for instance in siblings if instance.scored)
            is_scoring |= jobs.has_instance_work(tx, member.id)
        study = notices.subject(tx, study_id)
        is_live = notices.live_at(tx, study) is not None

    def skip(tx: Transaction) -> str | None:
        is_finished = jobs.finish(tx, job)
        return f"Series {eyes[0].series_uid!r} is not of the macula and needs no report" if is_finished else None

    if is_report_redundant(eyes, study_eyes):
        return skip
    if is_scoring or (is_live and tx.now < study.changed_at + settings.idle_seconds):
        return partial(jobs.put_back, job=job, due_at=tx.now + settings.settle_seconds)
    return None


def _record_unrecorded_images(tx: Transaction, settings: Settings, spool: Spool, header: Header) -> None:
    """After an outage the worker may reach the database before the receiver does. A new row revokes the job."""
    for fragment, cause in list_unrecorded_images(settings.data_dir, spool):
        if fragment.series_uid == header.series_uid or fragment.study_uid == header.study_uid:
            unreceived.note(tx, fragment, cause)


def _update_missing_eyes(tx: Transaction, settings: Settings, series_id: int, study_id: int) -> None:
    origin = eye_pairs.get_series_origin(tx, series_id)
    if settings.single_eye_studies:
        eye_pairs.waive_missing_eyes(tx, study_id)
    elif origin is not Origin.RESCREEN:
        timeout_seconds = settings.other_eye_seconds if origin is Origin.LIVE else 0
        _mark_studies(tx, settings, eye_pairs.update_missing_eyes(tx, study_id, timeout_seconds=timeout_seconds))


def _mark_studies(tx: Transaction, settings: Settings, study_ids: Iterable[int]) -> None:
    for study_id in study_ids if settings.listeners else ():
        announcements.mark(tx, study_id, in_shadow=settings.shadow)


def _basis(images: list[Instance], incomplete: str) -> str:
    made_from = [(image.id, image.scored and image.scored.refusals) for image in images], incomplete
    return hashlib.sha256(repr(made_from).encode()).hexdigest()


def _by_another_bundle(image: Instance, provenance: Provenance) -> bool:
    """A format 1 bundle keeps its hash, but what it scored without a locator has no evidence of the fovea."""
    if image.scored is None:
        return False
    has_no_locator = any(frame.score and frame.is_foveal is None for frame in image.scored.frames)
    return has_no_locator or image.scored.provenance.bundle_hash != provenance.bundle_hash


def _leave_as_it_is(job: Job, tx: Transaction) -> None:
    jobs.finish(tx, job)


def _score_again(job: Job, images: list[Instance], tx: Transaction) -> None:
    """A report names one bundle, so what the last one scored is redone."""
    if jobs.finish(tx, job):
        for image in images:
            instances.record_score(tx, image, None)
            jobs.add(tx, jobs.Kind.SCORE, instance=image, series_id=job.series_id, priority=job.priority)


def _uids(report: StoredReport | FoundReport, study_uid: str) -> ReportUids:
    return ReportUids(study_uid=study_uid, series_uid=report.series_uid, sop_instance_uid=report.uid)
