"""Commands on a real filesystem with 0 bytes free."""

import shutil
import subprocess
from contextlib import suppress

import pytest

from octdaemon.service.disk_reserve import RESERVE_FILE, allocate_reserve
from octdaemon.store import held
from tests.support import peers
from tests.support.daemon import Daemon, command
from tests.support.studies import eye


@pytest.fixture
def data_dir(tmp_path):
    (mount_point := tmp_path / "data").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "tmpfs", mount_point], check=False
    ).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def fill_disk(directory):
    with suppress(OSError), (directory / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(65536))
    assert shutil.disk_usage(directory).free == 0


def store_scans(site):
    assert site.send(*eye(), *eye(), *eye()) == [0, 0, 0]
    site.after(600)


def purge_all(data_dir):
    fill_disk(data_dir)
    assert "LOW" in command("status", "--data-dir", data_dir).output
    assert "Deleted 3." in command("purge", "--older-than", 0, "--yes", "--data-dir", data_dir).output


def assert_purged(site):
    assert site.files() == []
    assert [(instance.is_deleted, bool(instance.pixel_digest)) for instance in site.instances()] == [(True, True)] * 3
    with site.database.read() as tx:
        assert [decision.action for decision in held.decisions(tx)] == ["purge"]


def test_purge_works_with_no_free_space_and_no_reserve(new_site, data_dir):
    with new_site(data_dir, min_free_gb=0) as site:
        store_scans(site)
    purge_all(data_dir)
    (data_dir / "filler").unlink()
    with new_site(data_dir) as site:
        assert_purged(site)


def test_purge_works_with_no_free_space_while_the_database_is_open(new_site, data_dir):
    with new_site(data_dir, min_free_gb=0) as site:
        store_scans(site)
        purge_all(data_dir)
        assert_purged(site)


def test_serve_starts_with_no_free_space_and_refuses_scans(new_site, data_dir):
    with new_site(data_dir):
        allocate_reserve(data_dir)
    fill_disk(data_dir)
    with Daemon(data_dir.parent) as daemon:
        assert peers.send(daemon.port, *eye()) == [0xA700]
    assert not (data_dir / RESERVE_FILE).exists()
