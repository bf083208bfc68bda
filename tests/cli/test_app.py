import subprocess
import sys
from importlib.metadata import version

from tests.support.daemon import command, octdaemon


def test_help_and_status_import_nothing_heavy():
    probe = "import sys, octdaemon.cli.app, octdaemon.service.data_dir, octdaemon.store.overview; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "pydicom", "torch", "openvino", "alembic"}.isdisjoint(loaded)


def test_a_fault_that_the_user_can_fix_is_one_line_and_creates_nothing(tmp_path):
    result = octdaemon("status", "--data-dir", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("octdaemon: There is no database")
    assert list(tmp_path.iterdir()) == []


def test_it_tells_its_version():
    assert command("--version").stdout == f"octdaemon {version('octdaemon')}\n"
