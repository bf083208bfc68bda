"""The real daemon, as its command line runs it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from unittest import mock

import psutil
from typer.testing import CliRunner

from octdaemon.cli.app import app
from octdaemon.dicom.export import NIDEK, Device, Study, export_series
from octdaemon.domain.results import Laterality
from octdaemon.imaging.phantom import phantom
from tests.support.waiting import free_port, until

COMMAND = [sys.executable, "-m", "octdaemon"]
PATIENT = {"patient_id": "ID-7731-Q", "patient_name": "Yamada^Tarou=山田^太郎"}
_UNCOMPRESSED = Device(manufacturer=NIDEK.manufacturer, model=NIDEK.model, rows=NIDEK.rows, columns=NIDEK.columns)
_SHORT_WAITS = {"OCTDAEMON_SINGLE_EYE_STUDIES": "true", "OCTDAEMON_RASTER_SECONDS": "2"}
_phantom = cache(phantom)


def series(count=1, *, lesion=None, side="R", study=None):
    """Synthetic single-frame instances, numbered from 1, in a new study."""
    frames = [_phantom(seed, lesion=lesion) for seed in range(count)]
    study = study or Study(**PATIENT)
    return export_series(frames, _UNCOMPRESSED, laterality=Laterality(side), study=study, frames_per_instance=1)


def octdaemon(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def command(*arguments, typed=None):
    """As `octdaemon` gives it, but in this process, which saves the imports."""
    with mock.patch("octdaemon.cli.options.log_to_stderr"), mock.patch("octdaemon.cli.app.log_to_stderr"):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=typed)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return result


class Daemon:
    def __init__(self, folder, *arguments, environment=None, under=()):
        """`under` is a command that runs it, such as a tracer."""
        self._environment = _SHORT_WAITS | (environment or {})
        self.data_dir = folder / "data"
        self.port = free_port()
        self._log = folder / "daemon.log"
        self._command = list(
            map(str, [*under, *COMMAND, "serve", "--data-dir", self.data_dir, "--port", self.port, *arguments])
        )

    def __enter__(self):
        self._log.write_text("")
        self.start()
        return self

    def start(self):
        starts = self.log().count("Ready: ")
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stderr=log, env=os.environ | self._environment, process_group=0
            )
        try:
            until(
                lambda: self.log().count("Ready: ") > starts or self.process.poll() is not None,
                self.log,
                seconds=240,
            )
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def log(self):
        return self._log.read_text()

    def children(self):
        """The newest process of each role."""
        return {role: int(pid) for role, pid in re.findall(r"Started the (\w+) process, (\d+)", self.log())}

    def survivors(self):
        """Of its whole process group, decoders included."""
        found = []
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getpgid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def status(self):
        return json.loads(octdaemon("status", "--data-dir", self.data_dir, "--json").stdout)
