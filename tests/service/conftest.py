import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from io import BytesIO

import pytest
from pydicom import dcmread

from octdaemon.dicom.listener import listen
from octdaemon.domain.origin import Origin
from octdaemon.screening.pipeline import Screener
from octdaemon.service.commitment import Commitments
from octdaemon.service.courier import Courier
from octdaemon.service.data_dir import open_spool
from octdaemon.service.delivery import routes
from octdaemon.service.fetching.backlog import Backlog
from octdaemon.service.intake import Intake
from octdaemon.service.receiver import admits
from octdaemon.service.reporting import end_eye_waits
from octdaemon.service.retention import delete
from octdaemon.service.spool_label import prepare_spool
from octdaemon.service.worker import Worker, record_settings
from octdaemon.settings import Settings
from octdaemon.store import instances, outbox, retention, tables
from octdaemon.store.database import Database
from octdaemon.store.fetching import backfills
from octdaemon.store.overview import overview
from tests.support import peers
from tests.support.archives import Orthanc, encoded
from tests.support.postgres import postgres_server
from tests.support.records import Clock
from tests.support.s3 import s3_server
from tests.support.waiting import until


@pytest.fixture(scope="session")
def screener(cache_dir):
    with Screener.open(bundle="starter", cache_dir=cache_dir) as screener:
        yield screener


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def new_bucket():
    with s3_server() as new_bucket:
        yield new_bucket


# Most tests send one eye, some as several instances with no declared count, and are not about the waits for more.
SHORT_WAITS = {"single_eye_studies": True, "raster_seconds": 2}


class Site(ExitStack):
    """The real listener, store and worker in this process, on a clock that the test moves."""

    def __init__(self, data_dir, get_screener, listen_on=0, use_defaults=False, **settings):
        super().__init__()
        self.settings = Settings(data_dir=data_dir, **(settings if use_defaults else SHORT_WAITS | settings))
        self.clock = Clock()
        self.clock.now = 1.7e9  # years after the studies that the tests make
        self.database = self.enter_context(Database(data_dir, settings.get("database_url"), clock=self.clock))
        data_dir.mkdir(exist_ok=True)
        self.database.migrate()
        self.spool = open_spool(self.settings)
        prepare_spool(self.database, self.spool)
        self.intake = Intake(self.settings, self.database)
        self.visits = []
        self._get_screener = get_screener
        allowed, office = partial(admits, self.settings), Commitments(self.settings, self.database)
        self.port = self.enter_context(
            listen(
                ("127.0.0.1", listen_on),
                self.settings.local_entity,
                admits=allowed,
                welcome=self._welcome,
                office=office,
            )
        )

    def _welcome(self, sender):
        visit = self.intake.welcome(sender)
        end = visit.end
        self.visits.append(visit)
        visit.end = lambda released: (end(released=released), self.visits.remove(visit))
        return visit

    def wait_for_senders(self, left=0):
        until(lambda: len(self.visits) == left, "associations to end")

    def send(self, *datasets):
        left = len(self.visits)
        statuses = peers.send(self.port, *datasets)
        self.wait_for_senders(left)
        return statuses

    def store(self, session, *datasets):
        """Through the intake, with no socket, so that the test decides how the session ends."""
        for dataset in datasets:
            transfer = session.begin()
            transfer.write(encoded(dataset))
            transfer.finish()

    def replace_intake(self):
        """As a kill does: open sessions never end, and what was only in memory is lost."""
        self.intake = Intake(self.settings, self.database)

    def restart_receiver(self):
        self.replace_intake()
        self.intake.recover()

    def worker(self, stopping=None):
        return Worker(self.settings, self.database, self._get_screener(), stopping or threading.Event())

    def after(self, seconds):
        """Every report made so far, once `seconds` have passed and all that is due is done."""
        self.clock.now += seconds
        worker = self.worker()
        while batch := worker.claim():
            worker.do(batch)
        end_eye_waits(self.settings, self.database)
        with self.database.read() as tx:
            rows = tx.execute(tables.reports.select().order_by(tables.reports.c.id))
            return [dcmread(BytesIO(row.content)) for row in rows]

    def deliver_once(self):
        return [Courier(self.settings, self.database, to).deliver_due(*kinds) for to, kinds in routes(self.settings)]

    def deliver_all(self):
        while any(self.deliver_once()):
            pass

    def backlog(self, is_night=lambda: True):
        return self.enter_context(
            closing(Backlog(self.settings, self.database, self.intake, is_night, threading.Event()))
        )

    def queue(self, source, choice, origin=Origin.BACKFILL, now=True):
        with self.database.write() as tx:
            return backfills.add(tx, origin, source and str(source), choice, ignores_window=now)

    def progress(self, number=1):
        return next(each for each in self.overview().fetching.backfills if each.id == number)

    def work_off(self, number=1, backlog=None):
        """Its progress once it has finished, with the clock moved past every wait."""
        backlog = backlog or self.backlog()

        def has_finished():
            backlog.step()
            self.after(60)
            return self.progress(number).state == "finished"

        until(has_finished, lambda: self.progress(number), pause=0)
        self.deliver_all()
        return self.progress(number)

    def backfill(self, source, choice, origin=Origin.BACKFILL):
        return self.work_off(self.queue(source, choice, origin))

    def overview(self):
        with self.database.read() as tx:
            return overview(tx, limit=99)

    def instances(self):
        with self.database.read() as tx:
            return instances.where(tx)

    def stored(self):
        return [self.spool.path(instance.file) for instance in self.instances()]

    def origins(self):
        """Of each report."""
        with self.database.read() as tx:
            return [row.origin for row in tx.execute(tables.reports.select().order_by(tables.reports.c.id))]

    def owed(self, destination):
        with self.database.read() as tx:
            return outbox.due(tx, str(destination), limit=99)

    def purge(self):
        return delete(self.database, self.spool, retention.purgeable((), self.clock.now + 1, only_elsewhere=False))

    def pretend_another_bundle_scored(self):
        for instance in self.instances():
            provenance = replace(instance.scored.provenance, bundle_hash="old")
            with self.database.write() as tx:
                instances.record_score(tx, instance, replace(instance.scored, provenance=provenance))

    def record_settings(self):
        record_settings(self.settings, self.database, self._get_screener())

    def files(self):
        return sorted(path for path in (self.settings.data_dir / "spool").glob("*/*"))


@pytest.fixture
def new_site(tmp_path, request):
    def new_site(data_dir=tmp_path, **settings):
        return Site(data_dir, partial(request.getfixturevalue, "screener"), **settings)

    return new_site


@pytest.fixture
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        yield orthanc


@pytest.fixture
def site(new_site):
    with new_site() as site:
        yield site
