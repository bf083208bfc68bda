"""Works through backfills and rescreens, a study at a time, whenever nothing more urgent is waiting."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import date

from octdaemon.domain.errors import ConfigError, UnreachableError
from octdaemon.domain.origin import Origin
from octdaemon.service.data_dir import open_spool
from octdaemon.service.fetching.fetcher import AHEAD_FRAMES, Fetcher
from octdaemon.service.fetching.listing import STEP, Listed, list_studies, not_found
from octdaemon.service.fetching.source import Source
from octdaemon.service.intake import Intake
from octdaemon.settings import Settings
from octdaemon.store import instances, jobs
from octdaemon.store.database import Database, Transaction
from octdaemon.store.fetching import backfills, fetches, gaps, holdings, passed_over, polls
from octdaemon.store.fetching.abnormal_studies import find_abnormal_studies
from octdaemon.store.fetching.backfills import Backfill, State
from octdaemon.store.fetching.fetches import Fetch
from octdaemon.store.jobs import Priority

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.5
BEHIND_SECONDS = 0.1
NO_ROOM = "room on the disk, of which a backlog takes at most half. Lower retention_days, or run `octdaemon purge`."


class Backlog:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        intake: Intake,
        is_night: Callable[[], bool],
        stopping: threading.Event,
    ) -> None:
        self._settings = settings
        self._database = database
        self._is_night = is_night
        self._stopping = stopping
        self._spool = open_spool(settings)
        self._fetcher = Fetcher(settings, database, intake)
        self._sources: dict[str, Source] = {}
        self._last_served = 0
        self._list_again_at = 0.0

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    def step(self) -> float:
        """List or fetch once. Gives the seconds from its start to the next step's."""
        for source in self._sources.values():
            source.close_if_idle()
        with self._database.read() as tx:
            running, begun = backfills.in_state(tx, State.RUNNING), fetches.begun(tx)
            if not running and not begun:
                return IDLE_SECONDS
            if _are_workers_busy(tx):
                return BEHIND_SECONDS
            room = self._spool.free_bytes() - self._settings.min_free_bytes
            has_room = room > tx.total(instances.BACKLOG_BYTES)
        if room > 0 and any(map(self._attempt, begun)):
            return self._settings.seconds_per_study
        for backfill in sorted(running, key=lambda backfill: backfill.id <= self._last_served):  # by turns
            if (seconds := self._advance(backfill, has_room)) is not None:
                self._last_served = backfill.id
                return seconds
        return IDLE_SECONDS

    def _advance(self, backfill: Backfill, has_room: bool) -> float | None:
        with self._database.read() as tx:
            fetch = fetches.next_of(tx, backfill.id)
            is_listed = backfill.listed >= backfill.to_list
            is_through = is_listed and not fetch and not fetches.any_queued(tx, backfill.id)
        if is_through:
            self._finish(backfill)
            return None
        source = self._source(fetch.source if fetch else backfill.source)
        if not (backfill.ignores_window or self._is_night()):
            obstacle: str | None = f"the night window, {self._settings.night}."
        elif not has_room:
            obstacle = NO_ROOM
        else:
            obstacle = f"the PACS. {source.trouble}" if source and source.trouble else None
        if obstacle != backfill.waiting_for:
            logger.info("Backfill %d %s", backfill.id, f"is waiting for {obstacle}" if obstacle else "goes on")
            with self._database.write() as tx:
                backfills.wait_for(tx, backfill.id, obstacle)
        if not (backfill.ignores_window or self._is_night()) or not has_room or (source and source.is_resting):
            return None
        # Listing gets up to half of the time, so the total is soon known and the workers still have work.
        if not is_listed and (not fetch or time.monotonic() >= self._list_again_at):
            started = time.monotonic()
            found = self._list(backfill)
            self._list_again_at = 2 * time.monotonic() - started
            return self._settings.seconds_per_study if found else 0
        return self._settings.seconds_per_study if fetch and self._attempt(fetch) else None

    def _attempt(self, fetch: Fetch) -> bool:
        source = self._source(fetch.source)
        if source and source.is_resting:
            return False
        self._fetcher.attempt(fetch, source)
        return True

    def _list(self, backfill: Backfill) -> int:
        with self._database.read() as tx:
            part = backfills.next_to_list(tx, backfill, STEP)
            here = holdings.chosen_studies(tx, part) if backfill.origin is Origin.RESCREEN else []
        listed = Listed()
        if source := self._source(backfill.source):
            source.finder.forget()  # a backfill lists each day once, so it goes by what the PACS shows now
            try:
                listed = list_studies(source, part)
            except (UnreachableError, ConfigError) as error:
                source.failed(str(error), is_down=True)
                return 0
            source.worked()
        found = here + [(study.uid, study.accession_number, study.day) for study in listed.studies.values()]
        self._database.write_each(found, lambda tx, study: self._queue(tx, backfill, study[0], study[2]))
        with self._database.write() as tx:
            if backfills.get(tx, backfill.id).listed != backfill.listed:
                return 0  # another host took over while this one was frozen, and counting twice would skip a part
            named = {name for uid, number, _ in found for name in (uid, number)}
            gaps.add(tx, backfill.id, listed.gaps + not_found(part, named))
            backfills.has_listed(tx, backfill.id, part)
        if listed.gaps:
            logger.warning("Backfill %d may be missing studies; see `octdaemon backfill status`", backfill.id)
        return len(found)

    def _queue(self, tx: Transaction, backfill: Backfill, study_uid: str, day: date | None) -> None:
        usual = next(map(str, (*self._settings.sources, *self._settings.forward_to)), None)
        source = backfill.source or polls.source_of(tx, study_uid) or usual
        if backfills.get(tx, backfill.id).state is not State.CANCELLED:
            fetches.add(tx, backfill.origin, source, study_uid, day, backfill.id)

    def _finish(self, backfill: Backfill) -> None:
        with self._database.read() as tx:
            # Jobs do not say whose they are, so its last ones are waited for only if no other backfill adds more.
            if jobs.any_of_backlog(tx) and len(backfills.in_state(tx, State.RUNNING)) == 1:
                return
        with self._database.write() as tx:
            if fetches.any_queued(tx, backfill.id) or not backfills.set_state(
                tx, backfill.id, State.FINISHED, was=[State.RUNNING]
            ):
                return
        with self._database.read() as tx:
            abnormal = find_abnormal_studies(tx, backfill, self._settings.finite_backlog_days, self._settings.zone)
            passed_over_count = passed_over.count_studies(tx, backfill.id)
        logger.info(
            "Backfill %d has finished: %d studies fetched, %d skipped, %d failed; %d passed over, %d abnormal",
            *(backfill.id, backfill.fetched, backfill.skipped, backfill.failed),
            *(passed_over_count, len(abnormal.study_uids)),
        )
        for listener, study_uids in abnormal.too_old_for.items():
            logger.warning(
                "%d abnormal studies are older than the backlog_days of %s and were not sent to it. "
                "See `octdaemon backfill status %d`",
                *(len(study_uids), listener, backfill.id),
            )

    def _source(self, name: str | None) -> Source | None:
        if name and name not in self._sources:
            self._sources[name] = Source(name, self._settings, self._stopping)
        return self._sources[name] if name else None


def _are_workers_busy(tx: Transaction) -> bool:
    has_live_work = jobs.frames_to_score(tx, [Priority.LIVE, Priority.BULK], up_to=1) > 0
    return has_live_work or jobs.frames_to_score(tx, [Priority.BACKLOG], up_to=AHEAD_FRAMES) >= AHEAD_FRAMES
