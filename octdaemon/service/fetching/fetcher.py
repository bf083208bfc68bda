"""Fetches one study: looks at what the PACS has, and takes in what is not yet screened."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from octdaemon.dicom.pacs import contents
from octdaemon.dicom.pacs.queries import FoundStudy
from octdaemon.dicom.report_reading import read_found_report
from octdaemon.domain.errors import ConfigError, DiskLowError, PeerError, UnreachableError, UnusableError
from octdaemon.domain.logs import describe
from octdaemon.domain.origin import Origin
from octdaemon.screening.evidence import CROSS_FRAME_COUNT
from octdaemon.service.data_dir import open_spool
from octdaemon.service.fetching.planning import Plan, Wanted, objects_here, plan
from octdaemon.service.fetching.source import Source
from octdaemon.service.intake import Intake
from octdaemon.settings import Settings
from octdaemon.store.database import Database, OutageError, Transaction
from octdaemon.store.fetching import fetches, gaps, holdings, passed_over, polls
from octdaemon.store.fetching.fetches import Fetch
from octdaemon.store.fetching.gaps import Gap
from octdaemon.store.fetching.holdings import Holdings

logger = logging.getLogger(__name__)

AHEAD_FRAMES = 64  # waiting to be scored, from which on nothing more is fetched
_COMPARE_SECONDS = 0.5


class Fetcher:
    def __init__(self, settings: Settings, database: Database, intake: Intake) -> None:
        self._settings = settings
        self._database = database
        self._intake = intake
        self._spool = open_spool(settings)

    def attempt(self, fetch: Fetch, source: Source | None) -> None:
        """A fault of the study's own uses up one of its tries, and an outage none."""
        try:
            if fetch.origin is Origin.RESCREEN:
                self._rescreen(fetch, source)
            else:
                assert source
                self._screen(fetch, source)
        except OutageError:
            raise
        except Exception as error:
            is_down = _is_outage(error, source)
            if source and (is_down or not fetch.attempts):
                source.failed(describe(error), is_down=is_down)
            with self._database.write() as tx:
                given_up = not is_down and fetches.fail(tx, fetch, describe(error))
            sequel = "`octdaemon retry` tries it again." if given_up else "It will be tried again."
            logger.warning("Could not fetch study %r: %s %s", fetch.study_uid, describe(error), sequel)
        else:
            if source:
                source.worked()

    def _screen(self, fetch: Fetch, source: Source) -> None:
        study = contents.study(source, fetch.study_uid)
        todo = self._plan(fetch, source, study) if study else None
        with self._database.read() as tx:
            yesterday = datetime.fromtimestamp(tx.now, self._settings.zone).date() - timedelta(1)
        may_be_arriving = fetch.origin is Origin.LIVE or (fetch.day is not None and fetch.day >= yesterday)
        if todo and todo.wanted and may_be_arriving and todo.digest != fetch.last_seen:
            with self._database.write() as tx:
                fetches.postpone(tx, fetch, self._get_stable_seconds(todo), todo.digest)
            return
        if todo:
            self._retrieve(fetch, source, todo)
        with self._database.write() as tx:
            if fetches.left_a_part(tx, fetch):
                raise PeerError(f"{source.name} no longer has a series of which only a part has come.")
            if not study:
                _note_absence(tx, fetch, source)
            elif fetch.backfill_id:
                polls.sighted(tx, source.name, study.uid, study.day, study.objects)
            passed_over.record_study(tx, fetch, todo.passed_over if todo else ())
            fetches.finish(tx, fetch, skipped=not (todo and todo.wanted) and not fetch.has_retrieved)

    def _get_stable_seconds(self, todo: Plan) -> float:
        """How long the PACS's listing must stay unchanged. The device may pause while it sends a raster there."""
        may_be_raster = any(want.objects > CROSS_FRAME_COUNT for want in todo.wanted)
        return max(self._settings.idle_seconds, self._settings.raster_seconds if may_be_raster else 0)

    def _rescreen(self, fetch: Fetch, source: Source | None) -> None:
        before = self._holdings(fetch)
        # A series that was skipped for its report in the PACS never came here.
        is_all_here = before.objects and not (before.deleted or before.found_reports or fetch.has_retrieved)
        if not is_all_here and not before.comparing:
            if not source:
                raise PeerError("Its originals were deleted, and no PACS is known to have them. Give --source.")
            if not (study := contents.study(source, fetch.study_uid)):
                raise PeerError(f"Its originals are not here, and {source.name} does not have the study.")
            self._retrieve(fetch, source, self._plan(fetch, source, study))
        with self._database.write() as tx:
            here = holdings.of_study(tx, fetch.study_uid)
            if here.comparing:  # a copy in other bytes takes the place of a deleted file only once it is compared
                fetches.postpone(tx, fetch, _COMPARE_SECONDS, None)
            elif here.deleted or fetches.left_a_part(tx, fetch):
                raise PeerError("Some of its originals are neither here nor, with the same pixels, in the PACS.")
            elif fetches.finish(tx, fetch, skipped=False):
                holdings.screen_again(tx, fetch.study_uid, fresh=here.objects.keys() - before.objects.keys())

    def _plan(self, fetch: Fetch, source: Source, study: FoundStudy) -> Plan:
        make = partial(plan, source, study, modalities=self._settings.modalities, again=fetch.origin is Origin.RESCREEN)
        self._note_reports(fetch)
        todo = make(self._holdings(fetch))
        if not todo.reports_to_read:
            return todo
        for series_uid in todo.reports_to_read:
            try:
                source.retrieve(study.uid, series_uid, partial(self._intake.welcome, source.name))
            except UnreachableError:
                raise
            except PeerError as error:  # a second report does less harm than none
                logger.warning("Could not read a report in study %r, so it is not counted: %s", study.uid, error)
        self._note_reports(fetch)
        return make(self._holdings(fetch))

    def _retrieve(self, fetch: Fetch, source: Source, todo: Plan) -> None:
        wanted = {want.series_uid: want.lacks_images for want in todo.wanted}
        with self._database.write() as tx:
            if not fetches.begin(tx, fetch, wanted, todo.listed):
                return
        faults = []
        for want in todo.wanted:
            try:
                self._retrieve_one(fetch, source, want)
            except UnreachableError:
                raise
            except PeerError as error:  # the other eye's series does not wait for this one
                faults.append(error)
        if faults:
            raise faults[0]

    def _retrieve_one(self, fetch: Fetch, source: Source, want: Wanted) -> None:
        source.retrieve(fetch.study_uid, want.series_uid, partial(self._intake.welcome, source.name))
        if want.series_uid is None:
            self._note_reports(fetch)
        with self._database.write() as tx:
            came = objects_here(holdings.of_study(tx, fetch.study_uid), want.series_uid)
            if came < want.objects:
                raise PeerError(
                    f"{source.name} reported success, but only {came} of {want.objects} objects came. "
                    f"With C-MOVE, check the host and port that it has for {self._settings.ae_title}."
                )
            fetches.arrived(tx, fetch.study_uid, want.series_uid)

    def _note_reports(self, fetch: Fetch) -> None:
        with self._database.read() as tx:
            unread = holdings.unread_reports(tx, fetch.study_uid)
        for instance in unread:
            with suppress(UnusableError):
                if report := read_found_report(self._spool.path(instance.file)):
                    with self._database.write() as tx:
                        holdings.note_report(tx, fetch.study_uid, report)

    def _holdings(self, fetch: Fetch) -> Holdings:
        with self._database.read() as tx:
            return holdings.of_study(tx, fetch.study_uid)


def _is_outage(error: Exception, source: Source | None) -> bool:
    """A PACS may forbid one study, or time out on it. Waiting for that to end would hold up all the others."""
    if source and isinstance(error, UnreachableError):
        with suppress(UnreachableError, ConfigError):
            source.finder.require_service()
            return False
    return isinstance(error, UnreachableError | ConfigError | DiskLowError)


def _note_absence(tx: Transaction, fetch: Fetch, source: Source) -> None:
    logger.warning("%s listed study %r and now does not have it", source.name, fetch.study_uid)
    polls.sighted(tx, source.name, fetch.study_uid, fetch.day, None)  # with no count, so polling looks again
    if fetch.backfill_id:
        gaps.add(tx, fetch.backfill_id, [Gap(what=fetch.study_uid, not_found=True)])
