"""The real daemon between a device and a PACS, with traps to set in it, and the check that nothing was lost."""

import itertools
import json
import os
import signal
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa
from pydicom.uid import ComprehensiveSRStorage

from octdaemon.domain.scan import Receipt
from octdaemon.store import jobs, outbox, tables
from octdaemon.store.database import Database, DatabaseError
from tests.support.daemon import Daemon, series
from tests.support.peers import Pacs, device, outcomes
from tests.support.studies import evidence, whole
from tests.support.waiting import until

STAGES = {
    "an object is half written": ("after", "octdaemon.store.spool", "SpoolFile.write"),
    "its row is not yet committed": ("after", "octdaemon.store.identity", "admit"),
    "success is not yet answered": ("after", "octdaemon.dicom.streaming", "finish"),
    "the release is not yet noted": ("before", "octdaemon.service.intake", "Intake.settle"),
    "a batch is in the engine": ("before", "octdaemon.inference.openvino_runtime", "OpenVinoRuntime.run"),
    "a score is not yet committed": ("after", "octdaemon.store.instances", "record_score"),
    "a report is being built": ("after", "octdaemon.dicom.report", "build_report"),
    "a report is not yet committed": ("after", "octdaemon.store.reports", "publish"),
    "a report is about to be sent": ("before", "octdaemon.dicom.sender", "store"),
    "a delivery is not yet recorded": ("after", "octdaemon.dicom.sender", "store"),
}
_PLACES = STAGES | {"a batch is begun": ("before", "octdaemon.screening.pipeline", "Screener.score")}
_QUICK = {
    "settle_seconds": 0.05,
    "raster_seconds": 0.5,
    "idle_seconds": 0.5,
    "incomplete_seconds": 2,
    "min_free_gb": 0,
    "runtime": "openvino",
}


class Trapped(Daemon):
    """`constants` are set in its modules, as {module: {name: value}}."""

    def __init__(self, folder, *arguments, constants=None, environment=None, traps=None, **settings):
        self.traps = traps or folder / "traps"
        self.traps.mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count()
        (self.traps / "plan.json").write_text(json.dumps({"stages": _PLACES, "constants": constants or {}}))
        variables = {f"OCTDAEMON_{name.upper()}": str(value) for name, value in (_QUICK | settings).items()}
        injected = {"FAULTS_DIR": str(self.traps), "PYTHONPATH": str(Path(__file__).with_name("injected"))}
        super().__init__(folder, *arguments, environment=variables | injected | (environment or {}))

    def trap(self, stage, action, *, only_if="", times=1):
        """`only_if` is looked for in the arguments of the stage's function."""
        for _ in range(times):
            (draft := self.traps / "draft").write_text(json.dumps([action, only_if]))
            draft.rename(self.traps / f"{stage}.{next(self._numbers)}.trap")

    def traps_left(self):
        return len(list(self.traps.glob("*.trap")))

    def kill(self, victim):
        """A role, "decoders", "supervisor" or "everything"."""
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if victim == "everything":
                os.killpg(self.process.pid, signal.SIGKILL)
            elif victim == "decoders":
                for decoder in psutil.Process(self.children()["worker"]).children():
                    decoder.kill()
            else:
                os.kill((self.children() | {"supervisor": self.process.pid})[victim], signal.SIGKILL)

    def revive(self):
        """As a service manager would."""
        if self.process.poll() is not None:
            until(lambda: not self.survivors(), "the children to die with their supervisor")
            self.start()


class Rig(ExitStack):
    def __init__(self, folder, *arguments, **options):
        super().__init__()
        self.pacs = self.enter_context(Pacs())
        self.daemon = Trapped(folder, "--destination", self.pacs.peer, *arguments, **options)
        self.database = self.enter_context(Database(self.daemon.data_dir, options.get("database_url")))
        self._spool = options.get("shared_spool", self.daemon.data_dir / "spool")
        self.expected = {}
        self._lesions = itertools.cycle([None, "fluid"])

    def __enter__(self):
        try:
            self.enter_context(self.daemon)
        except BaseException:
            self.close()
            raise
        return self

    def new_series(self, images=2, expect=None):
        """Healthy and diseased in turn."""
        made = series(images, lesion=(lesion := next(self._lesions)))
        self.expected[made[0].SeriesInstanceUID] = (made, expect or ("abnormal" if lesion else "normal"))
        return made

    def offer(self, images):
        """Those that were not acknowledged."""
        left = list(images)
        with device(self.daemon.port, *images) as association, suppress(RuntimeError):
            # pynetdicom can miss that the connection was dropped, and would then wait for ever.
            association.dimse_timeout = 30
            while left and association.send_c_store(left[0]).get("Status") == 0:
                left.pop(0)
        return left

    def send(self, images, *, reviving=True):
        """As a device does: what was acknowledged is never sent again, and the rest until it is."""
        left = list(images)

        def is_all_taken():
            if reviving:
                self.daemon.revive()
            left[:] = self.offer(left)
            return not left

        until(is_all_taken, self.daemon.log, pause=0.2)
        return images

    def is_idle(self):
        self.daemon.revive()
        with suppress(DatabaseError), self.database.read() as tx:
            return not jobs.any_outstanding(tx) and not outbox.owed(tx)
        return False

    def check(self):
        self.check_reports()
        images = sum(len(images) for images, _ in self.expected.values())
        until(lambda: len(self.spool_files()) == images, lambda: f"leftovers to be swept: {self.spool_files()}")

    def check_reports(self):
        """Each series has one current report, on all of it; the PACS has that, and only its forerunners beside it."""
        until(self.is_idle, self.daemon.log)
        while self._resend_unconfirmed():
            until(self.is_idle, self.daemon.log)
        arrived = defaultdict(dict)
        for report in self.pacs.reports:
            if report.SOPClassUID == ComprehensiveSRStorage:
                assert arrived[evidence(report)[0]].setdefault(report.SOPInstanceUID, report) == report
        current = self._current_reports()
        assert sorted(series_uid for series_uid, _ in current) == sorted(self.expected), self.daemon.log()
        for series_uid, report_uid in current:
            images, outcome = self.expected[series_uid]
            assert list(arrived[series_uid])[-1] == report_uid
            report = arrived[series_uid].pop(report_uid)
            assert (evidence(report), outcomes(report)) == (whole(images), {"R": outcome}), self.daemon.log()
            created_at = report.ContentDate + report.ContentTime
            assert all(older.ContentDate + older.ContentTime <= created_at for older in arrived[series_uid].values())

    def _resend_unconfirmed(self):
        """A kill between the last acknowledgement and the release must give "not analysed", which asks for a resend."""
        rows, results = tables.instances.c, tables.results.c
        query = (
            sa.select(rows.series_uid, results.outcome)
            .join_from(tables.instances, tables.reports, tables.reports.c.series_id == rows.series_id)
            .join(tables.results)
            .where(rows.receipt == Receipt.UNCONFIRMED, tables.reports.c.is_current)
        )
        with self.database.read() as tx:
            unconfirmed = dict(tx.execute(query).all())
        assert "normal" not in unconfirmed.values()
        for series_uid in unconfirmed:
            self.send(self.expected[series_uid][0])
        return bool(unconfirmed)

    def spool_files(self):
        """Objects, and the markers of unfinished ones."""
        found = self._spool.rglob("*")
        return [path for path in found if path.suffix == ".dcm" or (len(path.name) == 32 and path.is_file())]

    def _current_reports(self):
        query = sa.select(tables.series.c.uid, tables.reports.c.uid).join_from(tables.series, tables.reports)
        with self.database.read() as tx:
            return tx.execute(query.where(tables.reports.c.is_current)).all()
