"""The process that screens: claims jobs, does them, and answers for each one."""

import hashlib
import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from octdaemon.domain.logs import describe, event
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Header, Refusal, ScoredFile
from octdaemon.screening.pipeline import Screener, failed_file
from octdaemon.screening.scheduling import Rank
from octdaemon.service.comparing import compare
from octdaemon.service.data_dir import open_database, open_spool
from octdaemon.service.dispatch import FEW_FRAMES, Dispatcher
from octdaemon.service.housekeeping import keep_house
from octdaemon.service.key_images import keep_drawing
from octdaemon.service.loops import keep_repeating
from octdaemon.service.membership import Membership, member_name
from octdaemon.service.reporting import end_eye_waits, report
from octdaemon.service.retention import keep_deleting
from octdaemon.service.timings import timed
from octdaemon.settings import Settings
from octdaemon.settings.hosting import Role
from octdaemon.settings.outputs import OutputSettings
from octdaemon.store import instances, jobs, members, receipts, serving
from octdaemon.store.database import Database, OutageError
from octdaemon.store.instances import Instance
from octdaemon.store.jobs import Job, Kind, Lane
from octdaemon.store.spool import has_digest

logger = logging.getLogger(__name__)

MIN_BATCH_FRAMES = 64
EYE_WAIT_POLL_SECONDS = 1
# For the decoders and the engine, which then yield the cores to the receiver. The threads that write to the database
# keep their priority, since the receiver waits while one of them has the lock.
NICENESS = 10
_DAMAGED = Refusal(reason=Reason.UNREADABLE, detail="its stored copy is damaged")


def run(settings: Settings, ready: Callable[[], None], stopping: threading.Event) -> None:
    with (
        Screener.open(**settings.for_screening(), niceness=NICENESS) as screener,
        open_database(settings) as database,
        Membership(settings, database, Role.WORKER) as member,
        database.bell(jobs.BELL_TOPIC) as bell,
    ):
        worker, spool = Worker(settings, database, screener, stopping), open_spool(settings)
        with database.write() as tx:
            receipts.restart_timeouts(tx)
        if not database.is_shared:  # among hosts, only a worker that is on duty speaks for the site
            record_settings(settings, database, screener)

        def screen(over: threading.Event) -> None:
            if database.is_shared:
                record_settings(settings, database, screener)
            # Within the duty, as a key image is drawn with the bundle that made its report.
            threading.Thread(target=keep_drawing, args=(settings, database, spool, screener, over), daemon=True).start()
            Dispatcher(database, bell, claim=worker.claim, do=worker.do, put_back_strays=worker.put_back_strays).run(
                over
            )

        chores = (
            partial(member.on_duty, "retention", stopping, partial(keep_deleting, settings, database)),  # it decodes
            partial(member.on_duty, "housekeeping", stopping, partial(keep_house, database, spool)),
            partial(
                keep_repeating,
                "end the waits for other eyes",
                partial(end_eye_waits, settings, database),
                stopping,
                EYE_WAIT_POLL_SECONDS,
            ),
            worker.interrupt_when_stopping,
        )
        ready()
        screener.start_decoders()
        for chore in chores:
            threading.Thread(target=chore, daemon=True).start()
        member.on_duty("screening", stopping, screen, terms=screening_terms(settings, screener.bundle.content_hash))


def screening_terms(settings: Settings, bundle_hash: str) -> str:
    """What workers must agree on, or they would rescore each other's images and send reports to different places."""
    outputs = {name: getattr(settings, name) for name in OutputSettings.model_fields}
    stated = {name: value for name, value in outputs.items() if not name.endswith("_file")}
    return hashlib.sha256(repr((bundle_hash, stated)).encode()).hexdigest()


def record_settings(settings: Settings, database: Database, screener: Screener) -> None:
    facts = serving.Serving(
        bundle=screener.bundle.name,
        bundle_hash=screener.bundle.content_hash,
        min_free_bytes=settings.min_free_bytes,
        night_seconds=settings.night.seconds,
        sources=list(map(str, settings.sources)),
        time_zone=settings.time_zone,
        backlog_days=settings.finite_backlog_days,
    )
    with database.write() as tx:
        serving.record(tx, facts)


class Worker:
    def __init__(self, settings: Settings, database: Database, screener: Screener, stopping: threading.Event) -> None:
        self._name = member_name(settings, Role.WORKER)
        self._database = database
        self._screener = screener
        self._stopping = stopping
        self._spool = open_spool(settings)
        self._report = partial(report, database, self._spool, settings, screener)
        self._batch_frames = max(MIN_BATCH_FRAMES, 4 * screener.engine.batch_size)
        self._batches = itertools.count()
        # A data folder has one worker at a time, so whatever runs under this name died with the last one.
        with database.write() as tx:
            jobs.reclaim(tx, living={member.name for member in members.listed(tx)} - {self._name})

    def claim(self, lane: Lane = jobs.ANY_JOB, alone: bool = True) -> list[Job]:
        with self._database.write(concurrent=True) as tx:
            return jobs.claim(tx, self._name, max_frames=self._batch_frames, lane=lane, alone=alone)

    def do(self, batch: list[Job]) -> None:
        """After an OutageError the batch is left for `put_back_strays`."""
        kind = batch[0].kind
        try:
            with timed(kind):
                {Kind.REPORT: self._publish, Kind.COMPARE: self._compare, Kind.SCORE: self._score}[kind](batch)
        except OutageError:
            raise
        except Exception as error:
            self._fail(batch, error)
            if kind is Kind.SCORE:
                raise  # only the engine raises there, and a GPU stays broken until its process ends

    def put_back_strays(self, busy_with: list[str]) -> None:
        with self._database.write() as tx:
            jobs.put_back_strays(tx, self._name, busy_with=busy_with)

    def interrupt_when_stopping(self) -> None:
        """Or a long batch would be killed, and that would count as one of its jobs' attempts."""
        self._stopping.wait()
        self._screener.close()

    def _fail(self, batch: list[Job], error: Exception) -> None:
        with self._database.write() as tx:
            for job in batch:  # those that are finished are no longer ours, and are left alone
                jobs.fail(tx, job, describe(error))
            uids = jobs.series_uids(tx, batch)
        for uid in dict.fromkeys(uids.get(job.series_id) for job in batch):
            details = (batch[0].kind, uid, batch[0].attempts, describe(error))
            logger.error("A %s job of series %r failed on try %d: %s", *details, extra=event("failed", uid))

    def _publish(self, batch: list[Job]) -> None:
        writes = {}
        for job in batch:
            try:
                writes[job] = self._report(job)
            except OutageError:
                raise
            except Exception as error:
                self._fail([job], error)
        with self._database.write(concurrent=True) as tx:
            jobs.lock(tx, [job.series_id for job in writes], with_studies=True)
            news = {job: write(tx) for job, write in writes.items()}
            uids = jobs.series_uids(tx, batch)
        for job, line in news.items():
            if line:
                logger.info("%s", line, extra=event("reported", uids[job.series_id]))

    def _compare(self, batch: list[Job]) -> None:
        for job in batch:
            compare(self._database, self._spool, job)

    def _score(self, batch: list[Job]) -> None:
        with self._database.read() as tx:
            subjects = [instances.get(tx, job.instance_id) for job in batch]
        rank = (batch[0].priority, sum(job.frames for job in batch) > FEW_FRAMES, next(self._batches))
        try:
            scored_files = self._scored(subjects, rank)
        except Exception:
            if not self._stopping.is_set():
                raise
        with self._database.write(concurrent=True) as tx:
            jobs.lock(tx, [job.series_id for job in batch])
            if self._stopping.is_set():  # the screener was closed under the batch, so nothing of it is trusted
                for job in batch:
                    jobs.put_back(tx, job, due_at=tx.now)
                return
            finished = jobs.finish_batch(tx, batch)
            done = [(job, instance) for job, instance in zip(batch, subjects, strict=True) if job.id in finished]
            for _, instance in done:
                instances.record_score(tx, instance, scored_files[instance.id])
        for uid, count in Counter(instance.header.series_uid for _, instance in done).items():
            logger.info("Scored %d of the images of series %r", count, uid, extra=event("scored", uid, images=count))

    def _scored(self, subjects: list[Instance], rank: Rank) -> dict[int, ScoredFile]:
        """By instance. A file that has changed since it came could still decode, and look normal."""
        found, intact = {}, {}
        for each in subjects:
            path = self._spool.path(each.file)
            if has_digest(path, each.digest) or self._spool.holds(each.file, each.digest):
                intact[each.id] = path, each.header
            else:
                logger.error("The stored copy of object %r is damaged. Send it again", each.header.sop_instance_uid)
                found[each.id] = replace(failed_file(path, each.header, self._screener.provenance()), refusal=_DAMAGED)
        scored = self._screener.score([path for path, _ in intact.values()], rank)
        for (instance_id, (_, header)), file in zip(intact.items(), scored, strict=True):
            found[instance_id] = _identified(file, header)
        return found


def _identified(scored: ScoredFile, header: Header) -> ScoredFile:
    """A file that could not even be opened this time still has the eye and UIDs that were read when it came."""
    if scored.sop_instance_uid:
        return scored
    known = failed_file(Path(scored.source), header, scored.provenance)
    return replace(known, refusal=scored.refusal or known.refusal)
