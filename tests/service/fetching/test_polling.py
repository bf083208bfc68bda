import threading
from contextlib import closing
from datetime import UTC, datetime, time, timedelta
from unittest import mock

import pytest

from octdaemon.dicom.pacs import contents
from octdaemon.service.fetching import polling
from octdaemon.service.fetching.polling import Poller
from tests.support.archives import Dcmqrscp
from tests.support.peers import predecessor
from tests.support.studies import DAY, days, each_once, eye, reported, visit
from tests.support.waiting import free_port


@pytest.fixture(params=["Orthanc", "DICOMweb", "dcmqrscp"])
def pacs(request, tmp_path_factory):
    if request.param == "dcmqrscp":
        with Dcmqrscp(tmp_path_factory.mktemp("dcmqrscp"), receiver=free_port()) as archive:
            archive.name = str(archive.peer)
            yield archive
    else:
        archive = request.getfixturevalue("orthanc")
        archive.name = archive.url if request.param == "DICOMweb" else str(archive.peer)
        yield archive


@pytest.fixture
def site(new_site, pacs):
    with new_site(sources=[pacs.name], destinations=[pacs.name], lookback_days=3, time_zone="UTC") as site:
        site.clock.now = datetime.combine(DAY, time(12), UTC).timestamp()
        poller = site.enter_context(
            closing(Poller(site.settings, site.database, site.intake, pacs.name, threading.Event()))
        )

        def poll(times=1):
            for _ in range(times):
                poller.poll()
                for _ in range(2):
                    while poller.fetch_next():
                        pass
                    site.after(30)
                site.deliver_all()

        site.poller, site.poll = poller, poll
        yield site


def ago(count):
    return DAY - timedelta(count)


def test_new_late_and_added_series_are_each_screened_once(site, pacs):
    today, old, never_asked_for = visit(), visit(ago(400)), visit(ago(400))
    all_series = [eye(today), eye(old)]
    pacs.add(*all_series[1])
    site.backfill(pacs.name, days(ago(400)))
    pacs.add(*all_series[0], *eye(never_asked_for), *eye(visit(ago(4))))
    site.poll()
    assert reported(pacs.objects("SR")) == each_once(*all_series)

    all_series += [eye(visit(ago(3))), eye(today, "L"), eye(old, "L")]
    pacs.add(*(image for series in all_series[2:] for image in series))
    site.poll(3)
    assert reported(pacs.objects("SR")) == each_once(*all_series)
    assert site.origins() == ["backfill"] + ["live"] * 4
    assert len(site.stored()) == 5


@pytest.mark.parametrize("pacs", ["Orthanc"], indirect=True)
def test_days_on_which_the_daemon_was_down_are_caught_up_on(site, pacs):
    site.poll()
    pacs.add(*(missed := eye(visit(DAY + timedelta(2)))))
    site.clock.now += 7 * 24 * 3600
    site.poll(2)
    assert reported(pacs.objects("SR")) == each_once(missed)


def test_a_series_that_is_still_reaching_the_pacs_is_left_until_it_is_quiet(site, pacs):
    series = eye(images=4)
    for image in series[:3]:
        pacs.add(image)
        site.poller.poll()
        assert site.poller.fetch_next()
        site.clock.now += 30
        assert site.stored() == []
    site.poll()
    pacs.add(series[3])
    site.clock.now += 3600
    site.poll()
    first, second = site.after(0)
    assert reported([first, second]) == each_once(series[:3], series)
    assert predecessor(second) == first.SOPInstanceUID


@pytest.mark.parametrize("pacs", ["Orthanc"], indirect=True)
def test_what_a_device_sent_to_both_is_not_fetched_and_an_unchanged_study_is_not_looked_at(site, pacs):
    site.send(*(series := eye()))
    pacs.add(*series)
    site.poll(2)
    assert [each.sender for each in site.instances()] == ["OCT@127.0.0.1"]
    site.poller.poll()
    assert not site.poller.fetch_next()
    assert reported(pacs.objects("SR")) == each_once(series)


@pytest.mark.parametrize("pacs", ["Orthanc"], indirect=True)
def test_status_shows_a_pacs_that_is_down_and_a_range_that_may_be_incomplete(site, pacs):
    site.record_settings()
    stored = pacs.add(*(image for _ in range(3) for image in eye(visit(patient_id="P", accession_number=""))))
    pacs.restart(LimitFindResults=2)
    site.poller.poll()
    assert [gap.what for gap in site.overview().fetching.gaps] == ["2020-03-14 08:59:59-09:00:01"]
    pacs.stop()
    site.poller.poll()
    assert "does not answer" in site.overview().fetching.polls[0].error
    pacs.restart(LimitFindResults=0)
    pacs.add(*eye())
    site.poller.poll()
    shown = site.overview().fetching
    assert (shown.gaps, shown.polls[0].error, len(stored)) == ([], None, 3)


@pytest.mark.parametrize("pacs", ["Orthanc"], indirect=True)
def test_a_study_that_was_listed_and_then_not_shown_is_looked_at_again(site, pacs):
    pacs.add(*(series := eye()))
    with mock.patch.object(contents, "study", return_value=None):
        site.poll()
    site.poll()
    assert reported(site.after(0)) == each_once(series)


@pytest.mark.parametrize("pacs", ["Orthanc"], indirect=True)
def test_a_new_study_does_not_wait_for_an_archive_that_is_being_forwarded(site, pacs):
    pacs.add(*eye())
    site.poller.poll()
    site.send(*(image for _ in range(3) for image in eye()))
    with mock.patch.object(polling, "AHEAD_FRAMES", 3):  # two are live, and the third is bulk
        assert site.poller.fetch_next()


def test_raster_that_pauses_on_its_way_to_the_pacs_gets_one_report(new_site, orthanc):
    raster = eye(visit(), images=4)
    with new_site(sources=[orthanc.url], time_zone="UTC", use_defaults=True) as site:
        site.clock.now = datetime.combine(DAY, time(12), UTC).timestamp()
        with closing(Poller(site.settings, site.database, site.intake, orthanc.url, threading.Event())) as poller:
            orthanc.add(*raster[:3])
            for step in range(9):
                if step == 2:  # after a pause of 40 s
                    orthanc.add(raster[3])
                poller.poll()
                for _ in range(2):
                    while poller.fetch_next():
                        pass
                    reports = site.after(10)
    assert reported(reports) == each_once(raster)
