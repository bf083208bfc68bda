"""A model of a device and its two scans, checked against the real intake, store, worker and couriers.

The model knows which frames are diseased and what the daemon has been shown. It uses none of the daemon's rules.
"""

import errno
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from octdaemon.domain.errors import PeerError
from octdaemon.service.courier import Courier
from octdaemon.service.delivery import routes
from octdaemon.store import connections, tables
from octdaemon.store.database import SQLITE_FILE, Database, OutageError
from tests.support import scans
from tests.support.archives import encoded
from tests.support.labelled import LabelledScreener, make_series
from tests.support.outages import lock_database
from tests.support.peers import Pacs, outcomes
from tests.support.ris import Ris, ack, announce
from tests.support.studies import evidence, visit

RASTER_SECONDS = 60
FLAGS = {"normal": "N", "abnormal": "A", "not_analysed": "IND"}


@dataclass
class Scan:
    side: str
    instances: list
    diseased: set[int]
    has_count: bool
    next_index: int = 0
    stored_sides: dict[int, str] = field(default_factory=dict)  # by index, as last acknowledged
    attempted: set[int] = field(default_factory=set)
    released: set[int] = field(default_factory=set)  # acknowledged in a session that was then released
    extended_at: float = 0

    def explain_why_not_normal(self, now):
        """Something that the daemon has been shown and that rules out normal, or None."""
        stored = set(self.stored_sides)
        is_partial = len(stored) < len(self.instances)
        causes = {
            "nothing is stored": not stored,
            "a diseased frame is stored": self.diseased & stored,
            "an image was rejected or cut short": self.attempted - stored,
            "the laterality is partly corrected": len(set(self.stored_sides.values())) > 1,
            "the declared count is not met": is_partial and self.has_count,
            "the last image was not followed by a release": max(stored, default=0) not in self.released,
            "the raster is arriving": is_partial and len(stored) > 2 and now - self.extended_at < RASTER_SECONDS,
        }
        return next((cause for cause, applies in causes.items() if applies), None)


class Clinic(ExitStack):
    def __init__(self, site, pacs, ris, layouts):
        super().__init__()
        self.site, self.pacs, self.ris = site, pacs, ris
        site._get_screener = LabelledScreener
        study = visit()
        self.scans = []
        for side, (frame_count, diseased, has_count) in zip("RL", layouts, strict=True):
            diseased = {index % frame_count for index in diseased}
            count = frame_count if has_count else None
            instances = make_series(frame_count, diseased=diseased, study=study, ImagesInAcquisition=count)
            self.scans.append(Scan(side, instances, diseased, has_count))
        self.session, self.acknowledged = None, []
        self.outage = self.enter_context(ExitStack())
        self.are_peers_up = True
        self.accepted_flags = []
        pacs.reports.clear()
        pacs.answer = lambda _: 0 if self.are_peers_up else 0xA700
        ris.reply = self._reply

    def _reply(self, message):
        self.accepted_flags += [message.flag] * self.are_peers_up
        return ack("AA" if self.are_peers_up else "AR", message["MSH-10"])

    def store(self, eye_index, count=1, *, is_cut_short=False):
        scan = self.scans[eye_index]
        self.session = self.session or self.site.intake.welcome("OCT@127.0.0.1")
        for index in range(scan.next_index, min(scan.next_index + count, len(scan.instances))):
            data = encoded(scans.changed(scan.instances[index], ImageLaterality=scan.side))
            scan.attempted.add(index)
            transfer = self.session.begin()
            transfer.write(data[:-50] if is_cut_short else data)
            if is_cut_short:
                return
            scan.next_index = index + 1  # a device goes on after a rejection
            with suppress(OSError, OutageError):
                transfer.finish()
                if index not in scan.stored_sides:
                    scan.extended_at = self.site.clock.now
                scan.stored_sides[index] = scan.side
                self.acknowledged.append((scan, index))

    def end_session(self, is_released):
        if self.session:
            self.session.end(released=is_released)
        for scan, index in self.acknowledged if is_released else ():
            scan.released.add(index)
        self.session, self.acknowledged = None, []

    def send(self, eye_index, count, is_released):
        self.store(eye_index, count)
        self.end_session(is_released)

    def cut_short(self, eye_index):
        self.store(eye_index, is_cut_short=True)
        self.end_session(is_released=False)

    def resend(self, eye_index, count, is_released):
        self.scans[eye_index].next_index = 0
        self.send(eye_index, count, is_released)

    def correct_side(self, eye_index, count, is_released):
        scan = self.scans[eye_index]
        scan.side = "L" if scan.side == "R" else "R"
        self.resend(eye_index, count, is_released)

    def set_outage(self, kind):
        self.outage.close()
        if kind:
            self.outage.enter_context(lock_database(self.site.settings.data_dir))
        if kind == "disk full":
            error = OSError(errno.ENOSPC, "No space left on device")
            self.outage.enter_context(mock.patch("octdaemon.store.spool.SpoolFile.write", side_effect=error))

    def store_during_outage(self, kind, eye_index, count, is_outage_over):
        self.set_outage(kind)
        self.store(eye_index, count)
        if is_outage_over:
            self.set_outage(None)

    def queue_results(self):
        """They are made while the peers reject them, and are still to be delivered."""
        self.set_peers(are_up=False)
        self.pause(RASTER_SECONDS)
        self.set_peers(are_up=True)

    def set_peers(self, are_up):
        self.are_peers_up = are_up

    def restart(self):
        self.session, self.acknowledged = None, []
        self.site.replace_intake()

    def sweep(self):
        with suppress(OutageError):
            self.site.intake.sweep()

    def pause(self, seconds):
        """The worker and the couriers run, and each normal that they deliver is checked."""
        report_count, flag_count = len(self.pacs.reports), len(self.accepted_flags)
        with suppress(OutageError, PeerError):
            announce(self.site, seconds)
        for destination, kinds in routes(self.site.settings):  # each courier runs whatever has failed elsewhere
            with suppress(OutageError, PeerError):
                Courier(self.site.settings, self.site.database, destination).deliver_due(*kinds)
        now = self.site.clock.now
        for report in self.pacs.reports[report_count:]:
            if "normal" in outcomes(report).values():
                assert self._find_scan(report).explain_why_not_normal(now) is None
        if "N" in self.accepted_flags[flag_count:]:
            assert [scan.explain_why_not_normal(now) for scan in self.scans] == [None, None]
            assert {side for scan in self.scans for side in scan.stored_sides.values()} == {"R", "L"}

    def _find_scan(self, report):
        return next(scan for scan in self.scans if scan.instances[0].SeriesInstanceUID == evidence(report)[0])

    def recover(self):
        self.set_outage(None)
        self.set_peers(are_up=True)
        self.end_session(is_released=False)
        self.sweep()
        for seconds in (2, 1000, 1000, 30, 30):
            self.pause(seconds)

    def get_last_reports(self):
        return {evidence(report)[0]: report for report in self.pacs.reports}

    def assert_peers_hold_current_results(self):
        with self.site.database.read() as tx:
            current = {row.uid for row in tx.execute(tables.reports.select().where(tables.reports.c.is_current))}
        assert {report.SOPInstanceUID for report in self.get_last_reports().values()} == current
        assert len(current) == sum(bool(scan.stored_sides) for scan in self.scans)
        assert self.accepted_flags[-1:] == [FLAGS[study.outcome] for study in self.site.overview().studies]

    def assert_peers_hold_true_results(self):
        expected = [{scan.side: "abnormal" if scan.diseased else "normal"} for scan in self.scans]
        last_reports = self.get_last_reports()
        assert [outcomes(last_reports[scan.instances[0].SeriesInstanceUID]) for scan in self.scans] == expected
        healthy_flag = "N" if self.scans[0].side != self.scans[1].side else "IND"
        assert self.accepted_flags[-1] == ("A" if any(scan.diseased for scan in self.scans) else healthy_flag)


EYES, COUNTS, BOOLEANS = (0, 1), (1, 1, 2, 3, 5), (True, False)
OUTAGES = ("disk full", "database locked")
# The choices for each argument of each method of `Clinic`.
EVENTS = {
    "send": (EYES, COUNTS, BOOLEANS),
    "store": (EYES, COUNTS),
    "end_session": (BOOLEANS,),
    "cut_short": (EYES,),
    "resend": (EYES, COUNTS, BOOLEANS),
    "correct_side": (EYES, COUNTS, BOOLEANS),
    "store_during_outage": (OUTAGES, EYES, COUNTS, BOOLEANS),
    "set_outage": ((None, None, *OUTAGES),),
    "queue_results": (),
    "set_peers": (BOOLEANS,),
    "restart": (),
    "sweep": (),
}
LAYOUT = ((1, 2, 2, 5, 5), ((), (), (0,), (-1,), (-1,)), (True, False, False))  # frame count, diseased, has a count
PAUSES = (None, None, 2, 3.5, 40, 103, 700)


# For the rare case that only the journal holds a rejection while a normal result is due.
PARTIAL_LAYOUTS = ((2, (-1,), False), (1, (), False))
FIRST_IMAGES = [(("send", eye_index, 1, True), None) for eye_index in EYES]
REJECT_SECOND_IMAGE = ("store_during_outage", "disk full", 0, 1, True)


def generate_scenario(random):
    """Uniformly: in this few examples, Hypothesis's own strategies mostly repeat their simplest values."""

    def choose(*choices):
        return tuple(map(random.choice, choices))

    methods = ["send", "send", *random.choices(list(EVENTS), k=random.randint(3, 10))]
    steps = [((method, *choose(*EVENTS[method])), random.choice(PAUSES)) for method in methods]
    return (choose(*LAYOUT), choose(*LAYOUT)), steps


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    with Database(directory := tmp_path_factory.mktemp("empty")) as database:
        database.migrate()
    return directory / SQLITE_FILE


@pytest.fixture(scope="module")
def peers():
    with Pacs() as pacs, Ris() as ris:
        yield pacs, ris


@settings(
    max_examples=30,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(scenario=st.randoms(use_true_random=True).map(generate_scenario))
@example(scenario=(PARTIAL_LAYOUTS, [*FIRST_IMAGES, (("queue_results",), None), (REJECT_SECOND_IMAGE, 103)]))
@example(scenario=(PARTIAL_LAYOUTS, [*FIRST_IMAGES, (REJECT_SECOND_IMAGE, None), (("restart",), 2)]))
def test_no_normal_is_delivered_against_evidence_and_peers_end_with_the_current_result(
    new_site, tmp_path_factory, empty_database, peers, monkeypatch, scenario
):
    monkeypatch.setattr(connections, "WAIT_SECONDS", 0.001)
    (pacs, ris), (layouts, steps) = peers, scenario
    shutil.copy(empty_database, data_dir := tmp_path_factory.mktemp("data"))
    outputs = {
        "destinations": [str(pacs.peer)],
        "hl7": [ris.address],
        "key_images": [],
        "key_object_selections": [],
        "rejection_notes": False,
    }
    with (
        new_site(data_dir, use_defaults=True, min_free_gb=0, **outputs) as site,
        Clinic(site, pacs, ris, layouts) as clinic,
    ):
        for (method, *arguments), seconds in steps:
            getattr(clinic, method)(*arguments)
            if seconds:
                clinic.pause(seconds)
        clinic.recover()
        clinic.assert_peers_hold_current_results()

        for eye_index, scan in enumerate(clinic.scans):
            clinic.resend(eye_index, len(scan.instances), is_released=True)
        clinic.recover()
        clinic.assert_peers_hold_current_results()
        clinic.assert_peers_hold_true_results()
