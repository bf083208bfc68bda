"""Hosts as threads with connections of their own, on a real PostgreSQL."""

import threading
from contextlib import ExitStack

import pytest

from octdaemon.service.housekeeping import ClockWatch
from octdaemon.service.membership import BEATS_PER_LEASE, Membership, member_name
from octdaemon.service.worker import screening_terms
from octdaemon.settings import Settings
from octdaemon.store import jobs, members, outbox
from octdaemon.store.database import Database
from tests.support.records import Clock, admit, claim, eye, finish_all, publish, uids
from tests.support.waiting import until


class Host(ExitStack):
    def __init__(self, folder, url, terms, lease_seconds):
        super().__init__()
        folder.mkdir()
        settings = Settings(data_dir=folder, database_url=url, lease_seconds=lease_seconds)
        self.name, self.clock = member_name(settings, "worker"), Clock()
        self.database = self.enter_context(Database(folder, url, clock=self.clock))
        self.database.migrate()
        self.terms_served, self.beats = [], 0
        self.awake = threading.Event()
        self.awake.set()
        member, stopping = Membership(settings, self.database, "worker"), threading.Event()
        beat = member._beat

        def beat_unless_frozen():
            self.awake.wait()
            try:
                beat()
            finally:
                self.beats += 1

        member._beat = beat_unless_frozen
        self.enter_context(member)
        thread = threading.Thread(target=member.on_duty, args=("it", stopping, self._work), kwargs={"terms": terms})
        thread.start()
        for step in (thread.join, stopping.set, self.awake.set):
            self.callback(step)

    def _work(self, over):
        self.terms_served.append(over)
        over.wait()

    def is_on_duty(self):
        return any(not over.is_set() for over in self.terms_served)

    def wait_for_beats(self, count):
        goal = self.beats + count
        until(lambda: self.beats >= goal)

    def claim(self):
        with self.database.write() as tx:
            admit(tx)
            return claim(tx, self.name)[0]

    def finish(self, job):
        with self.database.write() as tx:
            return jobs.finish(tx, job)


@pytest.fixture
def new_host(tmp_path, postgres):
    url = postgres()
    with ExitStack() as stack:
        yield lambda name, terms=None, lease=1: stack.enter_context(Host(tmp_path / name, url, terms, lease))


def test_a_frozen_host_gives_up_its_duty_before_another_takes_it_and_loses_its_jobs(new_host):
    frozen = new_host("frozen")
    until(frozen.is_on_duty)
    other, job = new_host("other"), frozen.claim()
    frozen.awake.clear()
    until(other.is_on_duty, pause=0.005)
    assert not frozen.is_on_duty()
    assert not frozen.finish(job)

    frozen.awake.set()
    frozen.wait_for_beats(3)
    assert not frozen.is_on_duty()
    other.close()
    until(frozen.is_on_duty)


def test_neither_a_clock_step_nor_an_outage_longer_than_a_lease_frees_what_a_live_host_holds(new_host, postgres):
    # Its long lease spares it on a busy machine, and the outage is counted in the other's quick beats.
    holder = new_host("holder", lease=2)
    until(holder.is_on_duty)
    other, job = new_host("other"), holder.claim()
    holder.clock.now -= 1e6
    other.clock.now += 1e6
    other.wait_for_beats(2)
    postgres.stop()
    try:
        other.wait_for_beats(2 * BEATS_PER_LEASE + 2)
    finally:
        postgres.start()
    other.wait_for_beats(2 * BEATS_PER_LEASE + 2)
    until(holder.is_on_duty)
    assert not other.terms_served
    assert holder.finish(job)


def test_hosts_on_other_terms_stand_by_until_the_last_on_the_old_terms_has_left(new_host):
    old = [new_host(name, "old bundle", lease=4) for name in "ab"]
    until(lambda: all(host.is_on_duty() for host in old))
    new = new_host("c", "new bundle")
    old[0].close()
    new.wait_for_beats(3)
    assert not new.terms_served
    old[1].close()
    until(new.is_on_duty)
    with new.database.read() as tx:
        assert [member.name for member in members.listed(tx)] == [new.name]


def test_workers_must_agree_on_bundle_and_destinations_but_not_on_their_own_folders():
    def terms(bundle="a", **settings):
        return screening_terms(Settings(**{"destinations": "PACS@pacs:104"} | settings), bundle)

    assert terms() == terms(data_dir="/other", credentials_file="/other/credentials", runtime="other")
    assert len({terms(), terms("b"), terms(destinations="")}) == 3


@pytest.mark.parametrize("restarts", [False, True])
def test_waiting_work_keeps_its_wait_and_its_order_when_the_clock_goes_back(tmp_path, restarts):
    clock = Clock()
    clock.now = 1e6
    with Database(tmp_path, clock=clock) as database:
        database.migrate()
        with database.write() as tx:
            other_series_id = admit(tx, "2", series_uid="other").series_id
            finish_all(tx)
            series_id = admit(tx).series_id
            jobs.schedule_report(tx, series_id, due_at=tx.now + 30)
            older = publish(tx, other_series_id, eye("R", "normal"), destinations=["pacs"])
        (watch := ClockWatch(database)).look()
        clock.now -= 86400
        for _ in range(2):  # the second look moves nothing
            (ClockWatch(database) if restarts else watch).look()
        with database.write() as tx:
            newer = publish(tx, series_id, eye("R", "abnormal"), destinations=["pacs"])
            assert [each.uid for each in outbox.due(tx, "pacs", limit=9)] == [older.uid, newer.uid]
            batch = claim(tx)
            assert uids(tx, batch) == ["1"]
            jobs.finish_batch(tx, batch)
            assert jobs.next_due_at(tx) == tx.now + 30
