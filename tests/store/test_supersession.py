from dataclasses import replace

from octdaemon.store import outbox, reports
from octdaemon.store.outbox import Kind
from octdaemon.store.outbox_tables import outbox as outbox_rows
from octdaemon.store.supersession import RejectionPolicy, drop_superseded
from tests.support.records import admit, eye


def publish_version(tx, series_id, uid, predecessor_uid=None):
    """With a key image. A rejection note's UID lists what it rejects."""
    attachments = [reports.Enclosure(kind=Kind.KEY_IMAGE, uid=f"{uid} image", destinations=["pacs"], content=b"1")]
    if predecessor_uid:
        attachments.append(
            RejectionPolicy(
                destinations=["pacs"],
                predecessor_uid=predecessor_uid,
                build_note=lambda instances: (" + ".join(instance.uid for instance in instances), b"note"),
            )
        )
    report = reports.StoredReport(uid=uid, series_uid="own", basis="", content=b"report")
    reports.publish(tx, series_id, report, [eye("R", "abnormal")], ["pacs"], attachments)


def get_due(tx, kind):
    return outbox.due(replace(tx, now=tx.now + outbox.KEY_DELAY_SECONDS), "pacs", kind, limit=9)


def deliver_due(tx, kind):
    outbox.delivered(tx, *(deliveries := get_due(tx, kind)))
    return [delivery.uid for delivery in deliveries]


def test_rejection_note_survives_a_dropped_report_and_follows_the_next(tx):
    series_id = admit(tx).series_id
    publish_version(tx, series_id, "A")
    deliver_due(tx, Kind.REPORT)
    deliver_due(tx, Kind.KEY_IMAGE)
    publish_version(tx, series_id, "B", "A")
    publish_version(tx, series_id, "C", "B")
    assert deliver_due(tx, Kind.REJECTION) == []
    assert (deliver_due(tx, Kind.REPORT), deliver_due(tx, Kind.KEY_IMAGE)) == (["C"], ["C image"])
    assert (deliver_due(tx, Kind.REJECTION), outbox.owed(tx)) == (["A + A image"], [])


def test_key_image_in_flight_gets_a_rejection_note_of_its_own(tx):
    series_id = admit(tx).series_id
    publish_version(tx, series_id, "A")
    deliver_due(tx, Kind.REPORT)
    (key_image,) = get_due(tx, Kind.KEY_IMAGE)
    assert outbox.start_sending(tx, key_image)
    publish_version(tx, series_id, "B", "A")
    assert not outbox.start_sending(tx, key_image)
    deliver_due(tx, Kind.REPORT)
    assert deliver_due(tx, Kind.REJECTION) == ["A", "A image"]


def test_superseded_report_left_pending_in_stored_data_is_dropped(tx):
    series_id = admit(tx).series_id
    publish_version(tx, series_id, "A")
    pending = tx.execute(outbox_rows.select().where(outbox_rows.c.kind == Kind.REPORT)).one()
    publish_version(tx, series_id, "B")
    tx.execute(outbox_rows.insert().values(**pending._asdict()))
    drop_superseded(tx)
    assert deliver_due(tx, Kind.REPORT) == ["B"]
