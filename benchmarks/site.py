"""A site on loopback: the daemon or Orthanc, DCMTK's storescu as the device, and a PACS that notes the time."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
from pydicom import dcmread

from octdaemon.dicom.report_reading import read_outcomes
from octdaemon.settings import Settings
from octdaemon.store.database import Database
from tests.support.daemon import Daemon, octdaemon
from tests.support.outside import program
from tests.support.waiting import free_port, until

NO_DELAY = {"TCP_NODELAY": "1"}  # DCMTK's switch, which Orthanc obeys too; without it each object waits 40 ms
LARGEST_DCMTK_PDU = 131072
_PATIENCE_SECONDS = 3600


def send(
    port: int, paths: Sequence[Path], *, repeat: int = 1, senders: int = 1, ae_title: str = "OCT", as_new: bool = True
) -> float:
    """The seconds that it takes, on one association a sender. `as_new` makes each object a new patient's series."""
    command = [program("storescu"), "--required", "--propose-j2k-lossless", "--aetitle", ae_title]
    command += ["+IR", "1", "+IS", "1", "+IP", "1"] if as_new else []
    command += ["--repeat", str(repeat), "127.0.0.1", str(port), *paths]
    started = time.perf_counter()
    processes = [subprocess.Popen(command, env=os.environ | NO_DELAY) for _ in range(senders)]
    if any([process.wait() for process in processes]):  # noqa: C419 - all are waited for
        raise RuntimeError("storescu could not store everything")
    return time.perf_counter() - started


def screen_seconds(paths: Sequence[Path], bundle: str) -> float:
    """The whole command, with reports written."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        result = octdaemon("screen", *paths, "--bundle", bundle, "--out", out, "--json")
        seconds = time.perf_counter() - started
    if result.returncode or any(json.loads(line)["reason"] for line in result.stdout.splitlines()):
        raise RuntimeError(f"`screen` did not analyse the benchmark's scans: {result.stderr}")
    return seconds


@contextmanager
def _listening(command: Sequence[object], port: int) -> Iterator[subprocess.Popen]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | NO_DELAY, **quiet) as process:
        try:
            until(lambda: answers_echo(port), f"{command[0]} to listen")
            yield process
        finally:
            process.terminate()


def answers_echo(port: int) -> bool:
    return not subprocess.run([program("echoscu"), "127.0.0.1", str(port)], capture_output=True, check=False).returncode


@contextmanager
def orthanc(scratch: Path) -> Iterator[int]:
    """Its port. It syncs each file and indexes it, as it does by default, and takes the largest PDU that it can."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        port, config = free_port(), Path(folder, "orthanc.json")
        settings = {"StorageDirectory": folder, "IndexDirectory": folder, "SyncStorageArea": True}
        settings |= {"DicomPort": port, "MaximumPduLength": LARGEST_DCMTK_PDU, "HttpServerEnabled": False}
        # It cannot be bound to loopback, so it stores only what comes from there.
        settings |= {"DicomAlwaysAllowStore": False, "DicomCheckModalityHost": True}
        config.write_text(json.dumps(settings | {"DicomModalities": {"oct": ["OCT", "127.0.0.1", 1]}}))
        with _listening([shutil.which("Orthanc") or "/usr/sbin/Orthanc", config], port):
            yield port


class Site(ExitStack):
    """A new daemon with default settings, which reports to DCMTK's storescp."""

    def __init__(self, scratch: Path, bundle: str) -> None:
        super().__init__()
        self._scratch, self._bundle = scratch, bundle

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self) -> None:
        folder, pacs_port = Path(self.enter_context(tempfile.TemporaryDirectory(dir=self._scratch))), free_port()
        self._inbox = folder / "pacs"
        self._inbox.mkdir()
        self.enter_context(_listening([program("storescp"), "-od", self._inbox, pacs_port], pacs_port))
        self.daemon = Daemon(folder, "--bundle", self._bundle, "--destination", f"PACS@127.0.0.1:{pacs_port}")
        self.enter_context(self.daemon)
        self.port = self.daemon.port
        self._roles = {pid: role for role, pid in self.daemon.children().items()}

    def reports(self) -> list[Path]:
        return list(self._inbox.glob("SR*"))  # storescp names a file for its kind; key images come too

    def _report_count(self) -> int:
        return sum(name.startswith("SR") for name in os.listdir(self._inbox))  # noqa: PTH208 - polled, so kept light

    def last_report_at(self, count: int) -> float:
        """Waits for that many reports, and gives the time at which the last was stored."""
        until(lambda: self._report_count() >= count, self.daemon.log, _PATIENCE_SECONDS)
        return max(path.stat().st_mtime for path in self.reports())

    def seconds_to_clear(self, paths: Sequence[Path], repeat: int = 1) -> float:
        """From when the worker finds these stored and settled, to the last of their reports."""
        expected = len(self.reports()) + repeat * len(paths)
        with self.worker_paused():
            send(self.port, paths, repeat=repeat)
            time.sleep(Settings().settle_seconds)
            started = time.time()
        return self.last_report_at(expected) - started

    def seconds_to_report(self, path: Path) -> float:
        """From the release of the association that brings it."""
        made = re.compile(rf"Made report (\S+) on series '{dcmread(path, stop_before_pixels=True).SeriesInstanceUID}'")
        send(self.port, [path], as_new=False)
        released = time.time()
        uid = until(lambda: made.search(self.daemon.log()), self.daemon.log, _PATIENCE_SECONDS)[1]
        until(lambda: f"Delivered report {uid}" in self.daemon.log(), self.daemon.log)
        return next(self._inbox.glob(f"*.{uid}")).stat().st_mtime - released

    def require_busy(self) -> None:
        if not self.daemon.status()["jobs"]["blocked"]:  # reports that wait for their scores
            raise RuntimeError("The worker ran out of work before the measuring ended")

    def require_screened(self) -> None:
        """A refusal is quick, so a figure from refused scans would flatter."""
        until(lambda: self.daemon.log().count("Delivered report") >= len(self.reports()))
        if any(eye.probability is None for path in self.reports()[:32] for eye in read_outcomes(dcmread(path))):
            raise RuntimeError("The daemon did not analyse the benchmark's scans")

    @contextmanager
    def worker_paused(self) -> Iterator[None]:
        """For a backlog to build up in full before it is timed."""
        worker = psutil.Process(self.daemon.children()["worker"])
        paused = [worker, *worker.children()]
        # Or it could be paused within a commit, and nothing could be stored.
        with Database(self.daemon.data_dir) as database, database.write():
            for process in paused:
                process.suspend()
            until(lambda: worker.status() == psutil.STATUS_STOPPED)
        try:
            yield
        finally:
            for process in paused:
                process.resume()

    def processes(self) -> dict[psutil.Process, str]:
        """Each with its role."""
        roles = self._roles
        supervisor = psutil.Process(self.daemon.process.pid)
        found = {supervisor: "supervisor"}
        for process in supervisor.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found[process] = roles.get(process.pid) or ("decoders" if process.ppid() in roles else "supervisor")
        return found

    def _by_role(self, amount: Callable[[psutil.Process], float]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for process, role in self.processes().items():
            totals[role] = totals.get(role, 0) + amount(process)
        return totals

    def resident_mb(self) -> dict[str, float]:
        return self._by_role(lambda process: process.memory_info().rss / 1e6)

    def heap_mb(self) -> dict[str, float]:
        """Without the pages of files, which the kernel may drop at any time and so hide a leak."""
        return self._by_role(lambda process: ((memory := process.memory_info()).rss - memory.shared) / 1e6)

    def cpu_seconds(self) -> dict[str, float]:
        return self._by_role(lambda process: sum(process.cpu_times()[:2]))

    def cpu_ms_since(self, before: dict[str, float], each_of: int) -> dict[str, float]:
        """The receiver's share is for receiving, which is over before a backlog is timed."""
        return {role: 1000 * (used - before.get(role, 0)) / each_of for role, used in self.cpu_seconds().items()}
