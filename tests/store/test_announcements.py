from dataclasses import replace

from octdaemon.domain.orders import Order
from octdaemon.domain.results import Outcome
from octdaemon.store import announcements, drawings, notices, orders, outbox, reports
from octdaemon.store.jobs import Priority
from octdaemon.store.outbox import Kind
from tests.support.records import admit, eye, finish_all, publish


def study(tx, name="1", **attributes):
    series_id = admit(tx, name, study_uid=name, series_uid=name, **attributes).series_id
    return announcements.study_of(tx, series_id), series_id


def announce(tx, study_id, basis, to="ris"):
    about = {"flag": Outcome.ABNORMAL, "basis": basis, "priority": Priority.LIVE}
    announcements.announce(tx, study_id, to, Kind.HL7, **about, compose=lambda again: (basis, b"C" if again else b"P"))
    return owed(tx, to)


def owed(tx, to="ris"):
    return outbox.due(tx, to, Kind.HL7, limit=9)


def test_a_receipt_for_a_message_that_was_replaced_on_its_way_is_not_its_successors(tx):
    study_id, _ = study(tx)
    (first,) = announce(tx, study_id, "a")
    assert announcements.sending(tx, first)
    (second,) = announce(tx, study_id, "b")
    outbox.delivered(tx, first)
    assert (owed(tx), second.content, announcements.sending(tx, first)) == ([second], b"C", False)


def test_a_change_that_is_undone_is_told_only_if_it_may_have_arrived(tx):
    study_id, _ = study(tx)
    (first,) = announce(tx, study_id, "a")
    announcements.sending(tx, first)
    outbox.delivered(tx, first)
    announce(tx, study_id, "b")
    assert announce(tx, study_id, "a") == []
    announcements.sending(tx, *announce(tx, study_id, "b"))
    assert len(announce(tx, study_id, "a")) == 1


def test_a_redirected_message_never_follows_a_newer_one(tx):
    (both, _), (only_old, _) = study(tx, "1"), study(tx, "2")
    announce(tx, both, "stale", "old")
    announce(tx, only_old, "kept", "old")
    announce(tx, both, "fresh", "new")
    assert announcements.redirect(tx, "old", "new") + outbox.redirect(tx, "old", "new") == 2
    assert sorted(each.uid for each in owed(tx, "new")) == ["fresh", "kept"]


def test_a_study_that_is_marked_while_it_is_looked_at_stays_due(tx):
    study_id, _ = study(tx)
    announcements.mark(tx, study_id, in_shadow=True)
    assert announcements.due(tx, limit=9) == []
    announcements.mark(tx, study_id)
    (seen,) = announcements.due(tx, limit=9)
    announcements.mark(later := replace(tx, now=tx.now + 1), study_id)
    assert not announcements.put_off(later, seen, None)
    assert announcements.put_off(later, *announcements.due(later, limit=9), None)
    assert announcements.due(later, limit=9) == []


def test_a_trouble_is_news_once(tx):
    study_id, _ = study(tx)
    admit(tx, "2", study_uid="1", patient_id="another")
    announcements.note_troubles(tx, *announcements.changed_troubles(tx).popitem(), in_shadow=False)
    assert announcements.changed_troubles(tx) == {}
    assert [mark.study_id for mark in announcements.due(tx, limit=9)] == [study_id]


def test_studies_that_share_an_order_share_its_flag_until_one_is_given_another_number(tx):
    (_, abnormal), (study_id, normal) = study(tx, "1", accession_number="A"), study(tx, "2")
    finish_all(tx)
    publish(tx, abnormal, eye("R", "abnormal"))
    publish(tx, normal, eye("L", "normal"))
    orders.record(tx, study_id, orders.unasked(tx, limit=9)[study_id], Order(accession_number="A"))
    subject = notices.subject(tx, study_id)
    assert (notices.notice(tx, subject).flag, notices.is_of_shadow(tx, subject)) == ("abnormal", False)
    assert (notices.sides_ever_reported(tx, subject), notices.newest_report(tx, subject.id)) == ({"L"}, b"\0bytes")
    admit(tx, "3", study_uid="2", series_uid="2", accession_number="B")
    finish_all(tx)
    assert (orders.of_study(tx, study_id), orders.is_unasked(tx, study_id)) == (None, True)
    assert notices.notice(tx, notices.subject(tx, study_id)).flag == "normal"


def test_one_worker_draws_a_key_image_for_all_its_destinations(tx):
    report = reports.StoredReport(uid="1", series_uid="own", basis="", content=b"report")
    picture = reports.Enclosure(kind=Kind.KEY_IMAGE, uid="2", destinations=["a", "b"])
    reports.publish(tx, study(tx)[1], report, [eye("R", "abnormal")], ["a", "b"], [picture])
    tx = replace(tx, now=tx.now + outbox.KEY_DELAY_SECONDS)
    drawing = drawings.next_up(tx, "ab")
    assert outbox.due(tx, "a", Kind.KEY_IMAGE, limit=9) == []
    assert [drawings.claim(tx, drawing), drawings.claim(tx, drawing)] == [True, False]
    drawings.drawn(tx, drawing, b"picture")
    assert [each.content for to in "ab" for each in outbox.due(tx, to, Kind.KEY_IMAGE, limit=9)] == [b"picture"] * 2
