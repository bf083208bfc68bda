"""Transfers that must not end in a normal outcome, with default settings, as a PACS and a RIS see them."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from pydicom import uid

from octdaemon.dicom.listener import Status
from octdaemon.service.intake import Channel
from octdaemon.service.watcher import Watcher
from octdaemon.store import connections, held
from octdaemon.store.database import OutageError
from octdaemon.store.reading.listing import View
from octdaemon.store.study_flag import absence
from tests.support import peers, scans, spoilt
from tests.support.labelled import LabelledScreener, make_series
from tests.support.outages import fill_disk, lock_database, mount_small_disk
from tests.support.peers import Pacs, device, outcomes
from tests.support.reading import listed
from tests.support.ris import Ris, announce
from tests.support.studies import evidence, eye, visit
from tests.support.waiting import until

NORMAL, ABNORMAL, NOT_ANALYSED = ({"R": outcome} for outcome in ("normal", "abnormal", "not_analysed"))


@pytest.fixture
def open_site(new_site):
    with ExitStack() as stack:

        def open_site(*, is_labelled=True, **settings):
            pacs, ris = stack.enter_context(Pacs()), stack.enter_context(Ris())
            outputs = {"destinations": [str(pacs.peer)], "hl7": [ris.address], "key_images": []}
            site = stack.enter_context(new_site(use_defaults=True, min_free_gb=0, **outputs | settings))
            site.pacs, site.ris = pacs, ris
            if is_labelled:
                site._get_screener = LabelledScreener
            return site

        yield open_site


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture
def short_lock_timeout(monkeypatch):
    monkeypatch.setattr(connections, "WAIT_SECONDS", 0.05)


def advance(site, *durations):
    """The outcomes in each SR that the PACS has received."""
    for seconds in durations:
        announce(site, seconds)
    return [outcomes(report) for report in site.pacs.reports if report.Modality == "SR"]


def advance_past_timeouts(site):
    return advance(site, 2, 30, 30, 300, 300, 30)


def get_flags(site):
    return [message.flag for message in site.ris.messages]


def send_and_abort(site, instances, *, is_dropped=False):
    with device(site.port, *instances) as association:
        assert {association.send_c_store(instance).Status for instance in instances} == {Status.SUCCESS}
        if is_dropped:
            association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
            until(lambda: not association.is_established)
        else:
            association.abort()
    site.wait_for_senders()


def change_side(instances, side):
    return [scans.changed(instance, ImageLaterality=side) for instance in instances]


@pytest.mark.parametrize("per_instance", [1, None], ids=["cross scan", "multi-frame volume"])
def test_cleanly_released_scan_is_reported_after_two_seconds(site, per_instance):
    site.send(*make_series(2 if per_instance else 49, per_instance=per_instance))
    assert advance(site, 2) == [NORMAL]


def test_raster_with_declared_count_is_reported_after_two_seconds(site):
    site.send(*make_series(5, ImagesInAcquisition=5))
    assert advance(site, 2) == [NORMAL]


def test_abnormal_raster_is_reported_once_after_two_seconds(site):
    site.send(*make_series(5, diseased=[2]))
    assert advance(site, 2) == advance_past_timeouts(site) == [ABNORMAL]


@pytest.mark.parametrize(("stored_count", "is_dropped"), [(2, False), (8, False), (2, True), (8, True)])
def test_aborted_raster_is_not_analysed(site, stored_count, is_dropped):
    send_and_abort(site, make_series(stored_count), is_dropped=is_dropped)
    assert advance_past_timeouts(site) == [NOT_ANALYSED]
    assert set(get_flags(site)) == {"IND"}


@pytest.mark.parametrize(
    ("resent", "expected"),
    [(slice(None), NORMAL), (slice(8, None), NORMAL), (slice(2, 4), NOT_ANALYSED)],
    ids=["complete resend", "resumed", "partial resend"],
)
def test_clean_resend_after_abort_must_be_complete(site, resent, expected):
    instances = make_series(12)
    send_and_abort(site, instances[:8])
    assert advance_past_timeouts(site) == [NOT_ANALYSED]
    site.send(*instances[resent])
    assert advance_past_timeouts(site)[-1] == expected


def test_other_eye_in_the_same_series_does_not_confirm_an_aborted_eye(site):
    instances = make_series(4)
    send_and_abort(site, instances[:2])
    site.send(*change_side(instances[2:], "L"))
    assert advance_past_timeouts(site)[-1]["R"] == "not_analysed"


def test_aborted_resend_changes_nothing(site):
    instances = make_series(2)
    site.send(*instances)
    send_and_abort(site, instances[:1])
    assert advance_past_timeouts(site) == [NORMAL]


def test_restart_before_release_forbids_normal(site):
    (instance,) = make_series(1)
    site.store(site.intake.welcome("OCT"), instance)
    site.restart_receiver()
    assert advance_past_timeouts(site) == [NOT_ANALYSED]
    site.send(instance)
    assert advance(site, 2) == [NOT_ANALYSED, NORMAL]


def test_pause_within_an_association_gives_no_normal(site):
    instances = make_series(49, diseased=range(23, 27))
    with device(site.port, *instances) as association:
        for index, instance in enumerate(instances):
            association.send_c_store(instance)
            if index in (1, 7):
                assert advance(site, 40) == []
    site.wait_for_senders()
    assert advance(site, 2) == [ABNORMAL]


def test_pause_between_associations_gives_no_normal(site):
    instances = make_series(49, diseased=range(23, 27))
    site.send(*instances[:8])
    assert advance(site, 2, 38) == []
    site.send(*instances[8:])
    assert advance(site, 2) == [ABNORMAL]


@pytest.mark.parametrize("description", ["Macula cube", "Macula"])
def test_association_per_frame_gives_no_normal(site, description):
    """With no count, pattern or description, the first frame is like a line scan that misses the fovea."""
    for instance in make_series(8, diseased=[5], off_centre=[0, 1, 6, 7], SeriesDescription=description):
        site.send(instance)
        advance(site, 3.5)
    assert advance_past_timeouts(site) == [ABNORMAL, ABNORMAL]
    assert "N" not in get_flags(site)


def test_downtime_does_not_count_as_the_end_of_a_raster(site):
    site.send(*make_series(4))
    site.clock.now += 120
    site.restart_receiver()
    assert advance(site, 59) == []
    assert advance(site, 1) == [NORMAL]


def test_long_association_confirms_studies_that_it_has_left(site):
    first, second = make_series(1), make_series(1)
    session = site.intake.welcome("ARCHIVE")
    site.store(session, *first)
    site.clock.now += 61
    site.store(session, *second)
    session.end(released=False)
    assert advance_past_timeouts(site) == [NORMAL, NOT_ANALYSED]


@pytest.mark.parametrize(("is_complete", "expected"), [(True, NORMAL), (False, NOT_ANALYSED)])
def test_stow_request_confirms_only_if_it_ends_cleanly(site, is_complete, expected):
    session = site.intake.welcome("STOW-RS@127.0.0.1", channel=Channel.REQUEST)
    site.store(session, *make_series(2))
    session.end(released=is_complete)
    assert advance(site, 29) == []
    assert advance_past_timeouts(site) == [expected]


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("rejected_part", ["same association", "next association", "other eye"])
def test_full_disk_forbids_normal_and_lists_the_rejected_images(open_site, tmp_path, rejected_part, is_restarted):
    study = visit()
    instances = make_series(7, diseased=[4, 5, 6], study=study)
    stored, rejected = instances[:4], instances[4:]
    if rejected_part == "other eye":
        rejected = make_series(1, diseased=[0], laterality="L", study=study)
    with mount_small_disk(tmp_path / "disk") as disk:
        site = open_site(data_dir=disk)
        if rejected_part == "next association":
            site.send(*stored)
            stored = []
        with ExitStack() as outage:
            with device(site.port, *instances) as association:
                assert all(association.send_c_store(instance).Status == Status.SUCCESS for instance in stored)
                outage.enter_context(fill_disk(disk))
                assert {association.send_c_store(each).Status for each in rejected} == {Status.OUT_OF_RESOURCES}
            site.wait_for_senders()
            if is_restarted:
                site.replace_intake()
        assert advance(site, 120) == []  # the worker recovers before the receiver
        site.intake.sweep()
        assert advance_past_timeouts(site) == [NOT_ANALYSED]
        assert set(get_flags(site)) == {"IND"}
        assert {image.uid for image in site.overview().unreceived} == {each.SOPInstanceUID for each in rejected}
        site.close()


@pytest.mark.usefixtures("short_lock_timeout")
def test_locked_database_forbids_normal_before_the_rejections_are_recorded(open_site):
    site, all_series = open_site(), [make_series(3, diseased=[2]) for _ in range(2)]
    for instances in all_series:
        site.send(*instances[:2])
    with lock_database(site.settings.data_dir):
        assert [site.send(instances[2]) for instances in all_series] == [[Status.OUT_OF_RESOURCES]] * 2
    assert site.after(103) == []  # not even made
    site.intake.sweep()
    assert advance_past_timeouts(site) == [NOT_ANALYSED] * 2


def test_locked_database_answers_every_sender_within_one_timeout_of_each_kind(open_site, monkeypatch):
    assert connections.WAIT_SECONDS + connections.QUEUE_TIMEOUT_SECONDS < 30
    monkeypatch.setattr(connections, "QUEUE_TIMEOUT_SECONDS", 0.05)
    site = open_site()
    with site.database.write(), ThreadPoolExecutor(2) as senders:  # a thread of the receiver is stuck in a write
        statuses = [senders.submit(peers.send, site.port, *make_series(1)) for _ in range(2)]
        assert [status.result() for status in statuses] == [[Status.OUT_OF_RESOURCES]] * 2
    site.wait_for_senders()
    site.intake.sweep()
    assert (len(site.overview().unreceived), site.files()) == (2, [])


@pytest.mark.usefixtures("short_lock_timeout")
def test_release_during_a_database_outage_is_recorded_afterwards(open_site):
    site = open_site()
    site.store(session := site.intake.welcome("OCT"), *make_series(1))
    with lock_database(site.settings.data_dir):
        session.end(released=True)
    site.intake.sweep()
    assert advance(site, 2) == [NORMAL]


@pytest.mark.usefixtures("short_lock_timeout")
def test_watched_file_that_appears_during_a_database_outage_forbids_normal(open_site, tmp_path_factory):
    site, directory = open_site(), tmp_path_factory.mktemp("watched")
    watcher = Watcher(site.settings, site.database, site.intake, directory)
    healthy, diseased = make_series(2, diseased=[1])
    scans.save(healthy, directory / "1.dcm")
    for _ in range(2):
        watcher.step()
        site.clock.now += 2
    scans.save(diseased, directory / "2.dcm")
    with lock_database(site.settings.data_dir), pytest.raises(OutageError):
        watcher.step()
    assert advance(site, 103) == []
    site.intake.sweep()
    for _ in range(2):
        watcher.step()
        site.clock.now += 2
    assert advance(site, 60) == [ABNORMAL]


@pytest.mark.parametrize("is_same_association", [True, False])
def test_instance_without_series_uid_forbids_normal_until_it_is_resent(site, is_same_association):
    *healthy, diseased = make_series(3, diseased=[2])
    malformed = scans.changed(diseased, SeriesInstanceUID=None)
    statuses = site.send(*healthy, malformed) if is_same_association else site.send(*healthy) + site.send(malformed)
    assert statuses == [Status.SUCCESS, Status.SUCCESS, Status.CANNOT_UNDERSTAND]
    assert advance_past_timeouts(site) == [NOT_ANALYSED]
    site.send(diseased)
    assert advance(site, 2) == [NOT_ANALYSED, ABNORMAL]


def test_rejection_in_another_study_does_not_forbid_normal(site):
    site.send(*make_series(1), *make_series(1, SeriesInstanceUID=None))
    assert advance(site, 2) == [NORMAL]


def test_series_split_by_a_release_is_normal_for_neither_patient(site):
    instances = make_series(7)
    site.send(*instances[:4], *(scans.changed(instance, PatientID="OTHER") for instance in instances[4:]))
    with site.database.write() as tx:
        held.release(tx, held.groups(tx)[0].number, "operator")
    assert advance_past_timeouts(site) == [NOT_ANALYSED] * 2
    assert set(get_flags(site)) == {"IND"}


def test_held_version_with_other_pixels_withdraws_normal_until_it_is_discarded(site):
    (healthy,), (diseased,) = make_series(1), make_series(1, diseased=[0])
    site.send(healthy)
    advance(site, 2)
    site.send(scans.changed(healthy, PixelData=diseased.PixelData))
    assert advance_past_timeouts(site) == [NORMAL, NOT_ANALYSED]
    with site.database.write() as tx:
        held.discard(tx, held.groups(tx)[0].number, "operator")
    assert advance(site, 2)[-1] == NORMAL


@pytest.mark.parametrize(("is_aborted", "declared_count"), [(True, 25), (False, 25), (False, None)])
def test_partial_laterality_correction_is_not_normal(site, is_aborted, declared_count):
    instances = make_series(25, diseased=range(11, 14), ImagesInAcquisition=declared_count)
    site.send(*instances)
    advance(site, 2)
    corrected = change_side(instances, "L")
    send_and_abort(site, corrected[:8]) if is_aborted else site.send(*corrected[:8])
    assert advance_past_timeouts(site) == [ABNORMAL, {"R": "abnormal", "L": "not_analysed"}]
    site.send(*corrected)
    assert advance(site, 2)[-1] == {"L": "abnormal"}


@pytest.mark.parametrize("is_reported_between", [True, False])
def test_laterality_sent_as_right_left_right_ends_as_right(site, is_reported_between):
    instances = make_series(1)
    for side in "RLR":
        site.send(*change_side(instances, side))
        if is_reported_between:
            assert advance(site, 2)[-1] == {side: "normal"}
    assert advance(site, 2)[-1] == NORMAL


@pytest.mark.parametrize("defect", ["undecodable", "aborted", "short of its count"])
def test_unread_volume_outweighs_a_normal_line_scan(open_site, defect):
    site, study = open_site(is_labelled=False), visit()
    site.send(*eye(study), *eye(study, "L"))
    if defect == "undecodable":
        volume = scans.tiny(49, study=study)
        site.send(scans.changed(volume, PixelData=volume.PixelData[:100]))
    elif defect == "aborted":
        send_and_abort(site, eye(study))
    else:
        site.send(*scans.series([scans.retina()] * 8, study=study, per_instance=1, ImagesInAcquisition=49))
    advance_past_timeouts(site)
    assert [(message.flag, message.eyes[1]) for message in site.ris.messages] == [("IND", "Normal")]
    assert [line.outcome for line in listed(site.database)[study.uid].eyes] == ["not_analysed", "normal"]


def test_repeated_take_outweighs_a_blink(open_site):
    site, study = open_site(is_labelled=False), visit()
    site.send(scans.scan([scans.blink()], study=study), *eye(study), *eye(study, "L"))
    advance(site, 2)
    assert get_flags(site) == ["N"]


def test_normal_flag_waits_for_the_other_eye(site):
    study = visit()
    site.send(*make_series(1, study=study))
    assert (advance(site, 2, 16), get_flags(site)) == ([NORMAL], [])
    site.send(*make_series(1, study=study, laterality="L"))
    advance(site, 2)
    assert [(message.flag, message.eyes) for message in site.ris.messages] == [("N", ("Normal", "Normal"))]
    advance_past_timeouts(site)
    assert get_flags(site) == ["N"]


def test_normal_eye_alone_is_not_analysed_after_ten_minutes(site):
    site.send(*make_series(1, study=(study := visit())))
    advance(site, 2, 597)
    assert (get_flags(site), listed(site.database, View.ALL)[study.uid].flag) == ([], None)
    advance(site, 1)
    assert [(message.flag, message.eyes) for message in site.ris.messages] == [("IND", ("Normal", "Not scanned"))]
    entry = listed(site.database)[study.uid]
    assert entry.flag == "not_analysed"
    assert absence(entry.notes, is_in_progress=entry.is_in_progress, has_unknown_side=False) == "not scanned"

    site.send(*make_series(1, study=study, laterality="L"))
    advance(site, 2)
    assert get_flags(site) == ["IND", "N"]


def test_abnormal_eye_is_sent_at_once_and_the_other_is_not_scanned_after_ten_minutes(site):
    site.send(*make_series(1, diseased=[0]))
    advance(site, 2)
    assert get_flags(site) == ["A"]
    advance(site, 598)
    assert [message.value("LEFT_EYE").split("^")[0] for message in site.ris.messages] == ["NO_RESULT", "NOT_SCANNED"]
    assert (get_flags(site), site.overview().studies[0].notes) == (["A", "A"], [])  # a note would reopen its reading


def test_unknown_laterality_does_not_count_as_both_eyes(site):
    site.send(*make_series(1, laterality=None))
    advance_past_timeouts(site)
    assert get_flags(site) == ["IND"]


def test_single_eye_site_sends_normal_at_once(open_site):
    site = open_site(single_eye_studies=True)
    site.send(*make_series(1))
    advance(site, 2)
    assert get_flags(site) == ["N"]


def test_eyes_in_two_studies_of_one_order_count_as_both(site):
    first = visit()
    second = visit(patient_id=first.patient_id, accession_number=first.accession_number)
    site.send(*make_series(1, study=first))
    advance(site, 2)
    site.send(*make_series(1, study=second, laterality="L"))
    advance_past_timeouts(site)
    assert get_flags(site) == ["N", "N"]


@pytest.mark.parametrize("is_macula_first", [True, False])
@pytest.mark.parametrize("subject", ["disc", "fundus"])
def test_non_macular_series_beside_a_macular_scan_gets_no_report(open_site, subject, is_macula_first):
    site, study = open_site(is_labelled=False), visit()
    macula, other = eye(study), scans.scan(study=study, SeriesDescription="Optic disc")
    if subject == "fundus":
        photograph = scans.scan(
            [spoilt.grey_fundus(scans.retina(), np.random.default_rng(0))], study=study, SeriesDescription=None
        )
        other = scans.as_class(photograph, uid.OphthalmicPhotography8BitImageStorage)
    for instances in (macula, [other]) if is_macula_first else ([other], macula):
        site.send(*instances)
        advance(site, 2, 18)
    assert advance_past_timeouts(site) == [NORMAL]
    assert evidence(site.pacs.reports[0])[0] == macula[0].SeriesInstanceUID


def test_disc_scan_with_no_macular_scan_of_its_eye_is_not_analysed(site):
    study = visit()
    site.send(*make_series(1, study=study), *make_series(1, study=study, laterality="L", SeriesDescription="Disc"))
    assert advance(site, 2, 28) == [NORMAL, {"L": "not_analysed"}]
    assert get_flags(site) == ["IND"]
