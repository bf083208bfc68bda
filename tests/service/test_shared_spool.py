"""Two hosts in this process, with a real PostgreSQL and a mounted folder or a real S3 server."""

import os
import threading
from contextlib import ExitStack
from io import BytesIO
from unittest import mock

import pytest
from pydicom.uid import ImplicitVRLittleEndian

from octdaemon.domain.errors import ConfigError
from octdaemon.service import supervisor
from octdaemon.service.data_dir import open_database, open_spool
from octdaemon.service.doctor import machine
from octdaemon.service.doctor.finding import Verdict
from octdaemon.service.intake import Intake
from octdaemon.service.leftovers import CUT_SHORT, clear_up_after_the_dead, hold_series_of_other_hosts
from octdaemon.service.membership import Membership
from octdaemon.service.spool_label import prepare_spool
from octdaemon.service.worker import Worker
from octdaemon.settings import Settings, read_settings
from octdaemon.store import bucket, jobs
from octdaemon.store.database import OutageError
from octdaemon.store.spool import RECEIVER_DOOR
from tests.support.daemon import series
from tests.support.peers import outcomes
from tests.support.s3 import KEYS
from tests.support.waiting import free_port


class Folder:
    def __init__(self, path):
        path.mkdir()
        self.settings = {"shared_spool": path}
        self._root = path / "spool"

    def keys(self):
        return {str(path.relative_to(self._root)) for path in self._root.glob("*/*")}

    def read(self, key):
        return (self._root / key).read_bytes()

    def delete(self, key):
        (self._root / key).unlink()


@pytest.fixture(params=["folder", "bucket"])
def shared(request, tmp_path):
    return Folder(tmp_path / "share") if request.param == "folder" else request.getfixturevalue("new_bucket")()


@pytest.fixture
def hosts(new_site, tmp_path, postgres, shared):
    url = postgres()
    with ExitStack() as stack:
        yield [stack.enter_context(new_site(tmp_path / name, database_url=url, **shared.settings)) for name in "ab"]


def encoded(scan):
    scan.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


def cut_off(host):
    """Its settings, were the spool out of its reach."""
    gone = {"s3_endpoint": f"http://127.0.0.1:{free_port()}"}
    if not isinstance(host.settings.shared_spool, str):
        gone = {"shared_spool": host.settings.data_dir / "not mounted"}
    return host.settings.model_copy(update=gone)


def test_what_one_host_acknowledged_another_screens_mends_and_deletes(hosts, shared):
    (receiver, worker), (scan,) = hosts, series(lesion="drusen")
    assert receiver.send(scan, scan) == [0, 0]
    (key,) = shared.keys()
    assert shared.read(key).endswith(scan.PixelData)
    assert list(map(outcomes, worker.after(2))) == [{"R": "abnormal"}]

    shared.delete(key)  # with a bucket, both hosts still have their copies
    assert receiver.send(scan) == [0]
    (key,) = shared.keys()
    assert shared.read(key).endswith(scan.PixelData)
    worker.after(60)
    assert worker.purge() == 1
    assert shared.keys() == set()


def test_a_spool_out_of_reach_refuses_senders_and_costs_no_scan_its_result(hosts, screener):
    (one, other), (stored,), (refused,) = hosts, series(), series()
    one.send(stored)
    transfer = Intake(cut_off(other), other.database).welcome("OCT").begin()
    transfer.write(encoded(refused))
    with pytest.raises((OutageError, OSError)):
        transfer.finish()

    worker = Worker(cut_off(other), other.database, screener, threading.Event())
    with pytest.raises(OutageError, match="spool"):
        worker.do(worker.claim())
    worker.put_back_strays([])
    other.clock.now += 1
    (job,) = worker.claim()
    assert job.attempts == 1
    with one.database.write() as tx:
        jobs.put_back_strays(tx, "another worker", busy_with=[])
    worker.put_back_strays([job.lease])
    assert one.overview().jobs["running"] == 1
    assert list(map(outcomes, other.after(9) + other.after(9))) == [{"R": "normal"}]


def test_a_transfer_is_left_alone_while_its_host_lives_and_is_never_acknowledged_once_it_was_swept(hosts, shared):
    (frozen, other), (first, cut) = hosts, series(2)
    frozen.send(first)
    recorded = shared.keys()
    with Membership(frozen.settings, frozen.database, "supervisor"):
        transfer = frozen.intake.welcome("OCT").begin()
        transfer.write(encoded(cut))
        for sync in frozen.spool.syncs(transfer._file):
            sync()
        under_way = shared.keys()
        assert len(under_way - recorded) == 2  # with its marker
        other.intake.sweep()
        clear_up_after_the_dead(other.database, other.spool)
        hold_series_of_other_hosts(other.database, other.spool)
        assert shared.keys() == under_way
        assert other.after(60) == []

    clear_up_after_the_dead(other.database, other.spool)
    assert shared.keys() == recorded
    assert list(map(outcomes, other.after(300))) == [{"R": "not_analysed"}]
    transfer._file.path.write_bytes(encoded(cut))  # as if it had read the header before it froze
    with pytest.raises(OutageError, match="taken for dead"):
        transfer.finish()
    frozen.intake.sweep()
    assert (shared.keys(), len(other.instances())) == (recorded, 1)


def test_a_host_that_died_just_after_its_commit_loses_only_its_marker(hosts, shared, monkeypatch):
    dead, other = hosts
    monkeypatch.setattr(dead.intake._spool, "keep", lambda name: None)
    dead.send(*series())
    assert len(shared.keys()) == 2
    clear_up_after_the_dead(other.database, other.spool)
    assert [key.endswith(".dcm") for key in shared.keys()] == [True]  # noqa: SIM118


def test_a_host_with_another_spool_does_not_start(new_site, tmp_path, postgres):
    url = postgres()
    with new_site(tmp_path / "a", database_url=url), ExitStack() as stack:
        own = Settings(data_dir=tmp_path / "b", database_url=url)
        with pytest.raises(ConfigError, match="not the spool of this database"):
            prepare_spool(stack.enter_context(open_database(own)), open_spool(own))
        findings = machine.examine(own.model_copy(update={"roles": ()}))
        assert [each.verdict for each in findings if "not the spool" in str(each)] == [Verdict.FAILED]
    assert not own.data_dir.exists()


def test_local_copies_go_once_unused_and_come_back_when_needed(new_site, new_bucket, tmp_path):
    (tmp_path / "spool" / "ab").mkdir(parents=True)
    (from_before := tmp_path / "spool" / "ab" / "ab.dcm").touch()
    with new_site(**new_bucket().settings) as site:
        site.send(*series(2))
        (old, fresh), arriving = site.stored(), site.spool.create()
        arriving.close()
        content = old.read_bytes()
        for path in (old, arriving.path, from_before):
            os.utime(path, (0, 0))
        site.spool.tidy()
        assert [path.exists() for path in (old, fresh, arriving.path, from_before)] == [False, True, True, True]
        assert site.stored()[0].read_bytes() == content


def test_a_bucket_that_does_not_exist_is_named_and_its_keys_are_not(new_bucket, tmp_path):
    settings = Settings(data_dir=tmp_path, **new_bucket().settings | {"shared_spool": "s3://mistyped"})
    with pytest.raises(OutageError, match="s3://mistyped") as caught:
        open_spool(settings).path("ab")
    assert KEYS["s3_secret_key"] not in f"{caught.value} {settings!r}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"shared_spool": "s3://bucket"}, "needs s3_endpoint"),
        ({"shared_spool": "s3://bucket", "s3_endpoint": "http://127.0.0.1:1"}, "s3_secret_key"),
        ({"shared_spool": "s3://me:hunter2@bucket"}, "/folder or s3://"),
        ({"s3_endpoint": "https://me:hunter2@s3"}, "no user"),
        ({"roles": "worker,sender"}, "'sender' is not one of"),
    ],
)
def test_wrong_settings_for_hosts_are_refused_without_their_secrets(flags, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read_settings(None, flags)
    assert "hunter2" not in str(caught.value)


def test_one_file_of_a_mounted_spool_that_cannot_be_read_is_not_analysed(new_site, tmp_path):
    with new_site(**Folder(tmp_path / "share").settings) as site:
        site.send(*series(), *series())
        unreadable, _ = site.stored()
        unreadable.unlink()
        unreadable.mkdir()
        assert list(map(outcomes, site.after(2))) == [{"R": "not_analysed"}, {"R": "normal"}]
        assert site.purge() == 1  # nor does it keep the other from being deleted


def test_one_object_that_a_bucket_denies_is_lost_and_a_bucket_that_denies_all_is_down(new_site, new_bucket):
    with new_site(**new_bucket().settings) as site:
        files = bucket._connected(site.spool._bucket)
        with mock.patch.object(files, "get_file", side_effect=PermissionError):
            assert not site.spool.path("ab").exists()
            with mock.patch.object(files, "cat_file", side_effect=PermissionError), pytest.raises(OutageError):
                site.spool.path("ab")


def test_a_transfer_that_a_reboot_cut_short_is_cleared_by_its_own_host(new_site, new_bucket, postgres, tmp_path):
    with new_site(database_url=postgres(), **new_bucket().settings) as site:
        file = site.spool.at(RECEIVER_DOOR, "name-before-the-reboot").create()
        file.write(encoded(*series())[:-9000])
        file.close()
        prepare_spool(site.database, site.spool)
        site.intake.sweep()
        assert list((tmp_path / "transit" / "spool").glob("*/*")) == []
        assert [each.cause for each in site.overview().unreceived] == [CUT_SHORT]


def test_a_resend_that_a_crash_leaves_behind_after_its_comparison_goes_at_the_next_start(site):
    (scan,) = series()
    site.send(scan)
    scan.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    site.send(scan)
    with mock.patch.object(type(site.spool), "remove", side_effect=SystemExit), pytest.raises(SystemExit):
        site.after(2)
    supervisor._recover(site.settings, site.database)
    assert (site.files(), site.overview().unreceived) == (site.stored(), [])
