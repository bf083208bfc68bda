import secrets
from dataclasses import replace

from octdaemon.store import outbox, tables
from tests.support.records import admit, eye, publish


def owe(tx, *destinations):
    uid = secrets.token_hex(4)
    series_id = admit(tx, uid, series_uid=uid).series_id
    tx.execute(tables.jobs.delete())  # a normal report waits for its series' jobs
    return publish(tx, series_id, eye("R", "normal"), destinations=destinations)


def due(tx, destination):
    return outbox.due(tx, destination, limit=9)


def test_each_destination_is_owed_the_stored_bytes_until_it_has_them(tx):
    report = owe(tx, "a", "b")
    outbox.delivered(tx, *due(tx, "a"))
    assert due(tx, "a") == []
    assert [(each.uid, each.content) for each in due(tx, "b")] == [(report.uid, report.content)]


def test_a_refused_report_is_retried_for_ever_and_never_more_than_a_minute_apart(tx):
    owe(tx, "a")
    for wait in [1, 2, 4, 8, 16, 32, 60, 60]:
        outbox.refused(tx, *due(tx, "a"), "no")
        assert due(replace(tx, now=tx.now + wait - 0.1), "a") == []
        tx = replace(tx, now=tx.now + wait)
    assert outbox.backoff_seconds(10**7) == 60
    assert outbox.owed(tx) == [outbox.Owed(destination="a", kind="report", reports=1, error="no")]


def test_outage_does_not_reorder_reports(tx):
    sent = [owe(tx, "a").uid, owe(tx, "a").uid]
    outbox.unreachable(tx, due(tx, "a")[0], "down")
    assert [each.uid for each in due(tx, "a")] == sent


def test_redirected_reports_are_owed_once(tx):
    owe(tx, "typo")
    owe(tx, "typo", "right")
    assert outbox.redirect(tx, "typo", "right") == 2
    assert outbox.owed(tx) == [outbox.Owed(destination="right", kind="report", reports=2, error=None)]
