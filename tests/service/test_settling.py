"""When a series is reported. The site's clock moves only when a test moves it."""

import pytest

from octdaemon.dicom.report_reading import read_outcomes
from tests.support.daemon import series
from tests.support.peers import device, outcomes, predecessor, send_start
from tests.support.waiting import until


def test_a_series_is_scored_at_once_and_reported_two_seconds_after_a_clean_release(site):
    site.send(*series(2))
    assert site.after(1.5) == []
    assert site.overview().jobs == {"queued": 1, "blocked": 0, "running": 0, "failed": 0}
    assert list(map(outcomes, site.after(0.5))) == [{"R": "normal"}]


@pytest.mark.parametrize("aborts", [True, False])
def test_a_sender_that_aborts_or_stays_connected_is_not_analysed_after_five_minutes(site, aborts):
    (scan,) = series()
    with device(site.port, scan) as association:
        association.send_c_store(scan)
        if aborts:
            association.abort()
            site.wait_for_senders()
        assert site.after(299) == []
        assert list(map(outcomes, site.after(1))) == [{"R": "not_analysed"}]


def test_a_series_sent_over_many_associations_gets_one_report(site):
    for scan in series(3):
        site.send(scan)
        assert site.after(1.5) == []
    assert len(site.after(1)) == 1


def test_one_senders_release_does_not_hurry_a_series_that_another_is_sending(site):
    first, second = series(2)
    with device(site.port, first) as association:
        association.send_c_store(first)
        site.send(second)
        assert site.after(10) == []
    site.wait_for_senders()
    assert len(site.after(2)) == 1


def test_a_slow_image_on_its_way_holds_the_report_back(site):
    first, slow = series(2)
    site.send(first)
    with device(site.port, slow) as association:
        send_rest = send_start(association, slow)
        until(lambda: site.intake.sweep() or site.overview().unreceived)
        assert site.after(60) == []
        send_rest()
        until(lambda: len(site.stored()) == 2)
    site.wait_for_senders()
    assert list(map(outcomes, site.after(2))) == [{"R": "normal"}]


def test_a_gap_is_waited_for_then_reported_as_incomplete_until_it_is_filled(site):
    first, second, third = series(3)
    site.send(first, third)
    assert site.after(299) == []
    (incomplete,) = site.after(1)
    (eye,) = read_outcomes(incomplete)
    assert eye.outcome == "not_analysed"
    assert "incomplete" in eye.comment

    site.send(second)
    _, whole = site.after(2)
    assert outcomes(whole) == {"R": "normal"}
    assert predecessor(whole) == incomplete.SOPInstanceUID


@pytest.mark.parametrize("pdu_bytes", [16384, 200], ids=["after its header", "before it names its series"])
@pytest.mark.parametrize(("lesion", "outcome"), [(None, "not_analysed"), ("drusen", "abnormal")])
def test_a_series_cut_short_is_never_normal(site, pdu_bytes, lesion, outcome):
    first, cut = series(2, lesion=lesion)
    with device(site.port, first) as association:
        association.send_c_store(first)
        send_start(association, cut, pdu_bytes=pdu_bytes)
        until(site.spool.unfinished)
        association.abort()
    site.wait_for_senders()
    assert len(site.after(2)) == (outcome == "abnormal")
    assert list(map(outcomes, site.after(298))) == [{"R": outcome}]


def test_a_device_that_keeps_retrying_cannot_put_the_report_off(site):
    first, refused = series(2)
    refused.NumberOfFrames = 100_000
    for _ in range(5):
        site.send(first, refused)
        reports = site.after(60)
    assert list(map(outcomes, reports)) == [{"R": "not_analysed"}]


def test_an_image_that_comes_while_the_report_is_being_built_is_in_the_only_report(site):
    (right,), (left,) = series(), series(lesion="drusen", side="L")
    left.StudyInstanceUID, left.SeriesInstanceUID = right.StudyInstanceUID, right.SeriesInstanceUID
    site.send(right)
    site.after(0)
    site.clock.now += 2
    worker = site.worker()
    building = worker.claim()
    site.send(left)
    worker.do(building)
    assert site.overview().totals["reports"] == 0
    assert list(map(outcomes, site.after(2))) == [{"R": "normal", "L": "abnormal"}]
