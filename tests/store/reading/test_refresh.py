import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from unittest import mock

import pytest
import sqlalchemy as sa

from octdaemon.domain.fragment import Fragment
from octdaemon.domain.orders import Identifiers, Order, Urgency
from octdaemon.domain.origin import Origin
from octdaemon.store import held, jobs, orders, reports, tables, unreceived
from octdaemon.store.database import Database
from octdaemon.store.fetching import fetches
from octdaemon.store.reading import refresh, tallies
from octdaemon.store.reading.listing import View
from tests.support.reading import listed, number_of, read, rules, screened
from tests.support.records import admit, claim, eye, finish_all, publish

TODAY = date(1970, 1, 1)  # by the tests' clock


def fail_for_good(tx):
    (job,) = claim(tx)
    tx.execute(tables.jobs.update().values(attempts=jobs.MAX_ATTEMPTS))
    jobs.fail(tx, jobs.Job(**vars(job) | {"attempts": jobs.MAX_ATTEMPTS}), "broken")


def its_fetch(tx):
    return fetches.next_live(tx, "pacs") or fetches.failures(tx, limit=1)[0]


def give_up_fetching(tx):
    fetches.fail(tx, fetches.Fetch(**vars(its_fetch(tx)) | {"attempts": 9}), "down")


def test_the_flag_follows_each_kind_of_event(database):
    lost = Fragment(uid="lost", series_uid="lost", study_uid="s")
    events = [
        (lambda tx: admit(tx, "first", study_uid="s", patient_id="s"), None),
        (finish_all, "not_analysed"),
        (lambda tx: publish(tx, 1, eye("R", "normal")), "normal"),
        (lambda tx: jobs.schedule_report(tx, 1, due_at=tx.now), None),
        (fail_for_good, "not_analysed"),
        (jobs.retry_failed, None),
        (finish_all, "normal"),
        (lambda tx: admit(tx, "rival", study_uid="s", series_uid="rival", patient_id="another"), "not_analysed"),
        (lambda tx: held.discard(tx, 2, "operator"), "normal"),
        (lambda tx: unreceived.note(tx, lost, "cut"), "not_analysed"),
        (lambda tx: unreceived.clear(tx, "lost"), "normal"),
        (lambda tx: fetches.add(tx, Origin.LIVE, "pacs", "s", None, None), "normal"),
        (lambda tx: fetches.postpone(tx, its_fetch(tx), 0, "lacks some"), None),
        (lambda tx: fetches.finish(tx, its_fetch(tx), skipped=True), "normal"),
        (lambda tx: fetches.add(tx, Origin.LIVE, "pacs", "s", None, None), "normal"),
        (lambda tx: fetches.begin(tx, its_fetch(tx), {"further": True}, None), None),
        (give_up_fetching, "not_analysed"),
        (fetches.retry_failed, None),
        (lambda tx: fetches.arrived(tx, "s", "further"), "normal"),
        (lambda tx: publish(tx, 1, eye("R", "abnormal")), "abnormal"),
    ]
    flags = []
    for event, _ in events:
        with database.write() as tx:
            event(tx)
        flags.append(listed(database, View.ALL)["s"].flag)
    assert flags == [flag for _, flag in events]


@pytest.mark.parametrize("url", [None])
def test_each_table_that_an_entry_is_made_from_has_a_trigger(database):
    with database.write() as tx:
        screened(tx, "s", "R normal")
    was_read = set()

    def note(action, table, *_):
        if action == sqlite3.SQLITE_READ:
            was_read.add(table)
        return sqlite3.SQLITE_OK

    with database.read() as tx:
        watched = set(tx.execute(sa.text("SELECT tbl_name FROM sqlite_master WHERE type = 'trigger'")).scalars())
        tx.connection.connection.driver_connection.set_authorizer(note)
        refresh._updates(tx, rules(), {"s"})
    assert was_read - watched == {"entries", "results"}  # results are written only with their report


def test_a_change_made_while_an_entry_is_worked_out_is_not_lost_even_to_a_faster_process(database, tmp_path, url):
    with database.write() as tx:
        series_id = screened(tx, "s", "R normal")

    def interrupted_by(event):
        pending = [event]
        reading = mock.Mock(side_effect=lambda _: (pending and pending.pop()(), refresh.Patient())[1])
        refresh.catch_up(database, refresh.Rules(**vars(rules()) | {"patient_in": reading}))

    def report(outcome):
        with other.write() as tx:
            publish(tx, series_id, eye("R", outcome))

    with Database(tmp_path, url, clock=lambda: 1000) as other:
        interrupted_by(lambda: report("not_analysed"))
        assert listed(database)["s"].flag == "not_analysed"
        report("normal")
        interrupted_by(lambda: (report("abnormal"), listed(other)))
    assert listed(database)["s"].flag == "abnormal"
    with database.read() as tx:
        assert list(tallies.by_device(tx, TODAY, weeks=1)["d"].values()) == [{"abnormal": 1}]


def test_a_write_that_began_first_and_commits_last_is_seen(new_postgres_database, tmp_path):
    with Database(tmp_path, new_postgres_database()) as database, ThreadPoolExecutor(1) as pool:
        database.migrate()
        with database.write() as tx:
            series_id = screened(tx, "s", "R normal")
        listed(database)
        has_written, may_commit = threading.Event(), threading.Event()

        def slow_report():
            with database.write(concurrent=True) as tx:
                publish(tx, series_id, eye("R", "abnormal"))
                has_written.set()
                may_commit.wait()

        def and_then_commit(_):
            may_commit.set()
            slow.result()
            return refresh.Patient()

        slow = pool.submit(slow_report)
        try:
            assert has_written.wait(60), slow.exception(0)
            with database.write(concurrent=True) as tx:
                unreceived.note(tx, Fragment(uid="lost", series_uid="lost", study_uid="s"), "cut")
            refresh.catch_up(database, refresh.Rules(**vars(rules()) | {"patient_in": and_then_commit}))
        finally:
            may_commit.set()
        assert listed(database)["s"].flag == "abnormal"


def test_a_study_that_changes_after_it_was_read_comes_back_but_a_resend_or_a_like_rescreen_does_not(database):
    with database.write() as tx:
        series_id = screened(tx, "s", "R normal")
        read(tx, "s")
        jobs.schedule_report(tx, series_id, due_at=tx.now)
    assert listed(database)["s"].flag is None
    with database.write() as tx:
        finish_all(tx)
        publish(tx, series_id, *reports.current_eyes(tx, series_id))
    assert (listed(database), listed(database, View.ALL)["s"].status) == ({}, "confirmed")
    with database.write() as tx:
        screened(tx, "s", "L normal")
    assert (listed(database)["s"].status, listed(database)["s"].reader) == ("changed", None)
    with database.write() as tx:
        read(tx, "s", L="abnormal")
    entry = listed(database, View.ALL)["s"]
    assert (entry.flag, entry.status, [each.verdict for each in entry.eyes]) == (
        "normal",
        "overridden",
        [None, "abnormal"],
    )
    with database.read() as tx:
        (counts,) = tallies.by_device(tx, TODAY, weeks=1)["d"].values()
    assert counts == {"normal": 2, "normals_graded": 2, "normals_upheld": 1}


@pytest.mark.parametrize("url", [None])
def test_a_name_that_was_corrected_in_any_series_is_the_one_shown(database, clock):
    with database.write() as tx:
        first, second = screened(tx, "s", "R abnormal"), screened(tx, "s", "L normal")
    clock.now += 1
    with database.write() as tx:
        admit(
            tx,
            "corrected",
            study_uid="s",
            series_uid=tx.execute(sa.select(tables.series.c.uid).filter_by(id=first)).scalar(),
            patient_id="s",
        )
        corrected = reports.StoredReport(uid="new", series_uid="own", basis="", content=b"Corrected")
        reports.publish(tx, first, corrected, [eye("R", "abnormal")], ())
        publish(tx, second, eye("L", "normal"))  # a rescreen
        screened(tx, "another", "R normal")
    naming = refresh.Rules(**vars(rules()) | {"patient_in": lambda report: refresh.Patient(name=report.decode())})
    assert list(listed(database, View.ALL, "corrected", naming)) == ["s"]


def test_the_list_goes_by_flag_then_by_the_orders_priority_then_by_arrival(database):
    with database.write() as tx:
        for name, outcome in (("sampled", "normal"), ("blink", "not_analysed"), ("early", "abnormal")):
            screened(tx, name, f"R {outcome}")
        for name in ("late", "stat", "read"):
            screened(tx, name, "R normal", "L abnormal")
        read(tx, "read")
        admit(tx, study_uid="busy")
    assert list(listed(database, using=rules(1))) == ["early", "late", "stat", "blink", "sampled", "busy"]
    with database.write() as tx:
        asked = Identifiers(patient_id="stat", study_uid="stat", accession_number="", day="")
        orders.record(tx, number_of(tx, "stat"), asked, Order(accession_number="A77", priority=Urgency.STAT))
    assert list(listed(database))[:3] == ["stat", "early", "late"]
    assert list(listed(database, View.ALL, "a77")) == ["stat"]


def test_old_backfills_have_their_own_view_and_a_rescreen_hides_no_unread_study(database, clock):
    clock.now = 1_700_000_000
    with database.write() as tx:
        screened(tx, "old", "R abnormal", origin=Origin.BACKFILL, study_date="20231101")
        screened(tx, "recent", "R abnormal", origin=Origin.BACKFILL, study_date="20231112")
        for name, outcome in (("unread", "abnormal"), ("was normal", "normal")):
            series_id = screened(tx, name, f"R {outcome}", study_date="20200101")
    assert list(listed(database)) == ["recent", "unread"]
    with database.write() as tx:
        tx.execute(tables.series.update().values(origin=Origin.RESCREEN))
        publish(tx, series_id, eye("R", "abnormal"))
    assert (list(listed(database)), list(listed(database, View.PAST))) == (["recent", "unread"], ["old", "was normal"])


@pytest.mark.parametrize("url", [None])
def test_the_sample_is_the_share_that_was_set_when_each_study_came(database):
    with database.write() as tx:
        for number in range(200):
            screened(tx, f"1.2.{number}", "R normal")
    sample = listed(database, using=rules(0.1))
    assert 10 <= len(sample) <= 30
    with database.write() as tx:
        tx.execute(tables.studies.update().values(changed_at=2000))
    assert listed(database, using=rules(1)) == sample


@pytest.mark.parametrize("url", [None])
def test_a_damaged_result_keeps_no_other_study_from_the_list(database, caplog):
    with database.write() as tx:
        screened(tx, "damaged", "R abnormal")
        tx.execute(tables.results.update().values(eye="{"))
        screened(tx, "whole", "R abnormal")
    assert not refresh.catch_up(database, rules())
    assert list(listed(database)) == ["whole"]
    assert "cannot show study 'damaged'" in caplog.text
    with database.read() as tx:
        assert refresh.backlog(tx, up_to=9) == 1


def test_a_wholly_held_study_with_no_date_is_in_the_main_list(database, clock):
    clock.now += 30 * 24 * 3600
    with database.write() as tx:
        screened(tx, "s", "R normal", series_uid="shared")
        admit(tx, "rival", study_uid="held", series_uid="shared", patient_id="another")
    assert listed(database)["held"].flag == "not_analysed"
