from unittest import mock

import pytest
from pydicom import dcmread

from octdaemon.domain.errors import ConfigError
from octdaemon.service import retention
from octdaemon.service.housekeeping import ClockWatch, keep_house
from octdaemon.service.retention import DAY_SECONDS, delete_expired
from tests.support import scans
from tests.support.daemon import command
from tests.support.peers import Pacs, outcomes
from tests.support.studies import evidence, eye, whole


@pytest.fixture
def site(new_site):
    with Pacs() as pacs, new_site(destinations=[pacs.peer], archives=["OCT@127.0.0.1"], sample_share=0) as site:
        yield site


def expire(site, days=31):
    site.after(2)
    site.deliver_all()
    site.clock.now += days * DAY_SECONDS
    return delete_expired(site.settings, site.database)


def test_only_an_old_normal_scan_loses_its_file(site):
    site.send(*eye(), *(abnormal := eye(lesion="fluid")))
    assert expire(site, days=29) == 0
    assert expire(site, days=2) == 1
    assert [dcmread(file).SOPInstanceUID for file in site.files()] == [abnormal[0].SOPInstanceUID]
    assert [study.outcome for study in site.overview().studies].count("normal") == 1


def test_after_deletion_a_resend_still_changes_nothing_and_other_pixels_are_still_held(site, tmp_path):
    same, recoded, changed = eye(images=3)
    site.send(same, recoded, changed)
    assert expire(site) == 3
    recoded = dcmread(scans.transcoded(scans.save(recoded, tmp_path / "in" / "1.dcm"), "JPEG-LS"))
    site.send(same, recoded)
    assert len(site.after(2)) == 1
    site.send(scans.with_pixels(changed, scans.retina(7, "fluid")))
    assert len(site.after(2)) == 2
    assert ([group.objects for group in site.overview().held], len(site.files())) == ([1], 3)
    assert expire(site, days=29) == 0  # their time starts anew


def test_a_late_image_is_reported_together_with_those_that_were_deleted(site):
    series = eye(images=3)
    site.send(*series[:2])
    assert expire(site) == 2
    site.send(series[2])
    _, report = site.after(2)
    assert (evidence(report), outcomes(report)) == (whole(series), {"R": "normal"})


@pytest.mark.parametrize(("lesion", "outcome"), [(None, "not_analysed"), ("fluid", "abnormal")])
def test_a_new_bundle_neither_vouches_for_deleted_images_nor_forgets_their_finding(site, lesion, outcome):
    first, second = eye(images=2, lesion=lesion)
    site.send(first)
    site.after(2)
    site.purge()
    site.pretend_another_bundle_scored()
    site.send(scans.with_pixels(second, scans.retina()))
    assert outcomes(site.after(2)[-1]) == {"R": outcome}


def test_a_low_disk_refuses_stores_and_the_series_that_they_belong_to_is_not_normal(site, monkeypatch):
    small, other = eye(images=2)
    large = scans.scan(device=scans.CANON)
    site.send(small)
    with monkeypatch.context() as patch:
        patch.setattr(type(site.spool), "free_bytes", lambda _: site.settings.min_free_bytes - 1)
        assert site.send(other, large) == [0xA700, 0xA700]
    assert ([each.cause for each in site.overview().unreceived], len(site.files())) == (
        ["the disk is nearly full"] * 2,
        1,
    )
    assert list(map(outcomes, site.after(300))) == [{"R": "not_analysed"}]
    assert site.send(other) == [0]
    assert outcomes(site.after(2)[-1]) == {"R": "normal"}


def test_purge_refuses_a_spool_that_is_not_its_databases(new_site, tmp_path_factory):
    with new_site(shared_spool=tmp_path_factory.mktemp("share")) as site, pytest.raises(ConfigError, match="not the"):
        command("purge", "--older-than", 0, "--yes", "--data-dir", site.settings.data_dir)


@pytest.mark.parametrize("chore", ["retention", "housekeeping"])
def test_a_chore_goes_on_after_any_error_and_logs_it_once(site, caplog, chore):
    stopping = mock.Mock(**{"is_set.side_effect": [False] * 3 + [True]})
    step = mock.Mock(side_effect=[ValueError("Yamada"), ValueError("Yamada"), 0])
    with mock.patch.object(retention, "delete_expired", step), mock.patch.object(ClockWatch, "look", step):
        if chore == "retention":
            retention.keep_deleting(site.settings, site.database, stopping)
        else:
            keep_house(site.database, site.spool, stopping)
    assert (step.call_count, caplog.text.count("ValueError"), "Yamada" in caplog.text) == (3, 1, False)
