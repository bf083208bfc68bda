"""One role's process, from both ends: how the supervisor keeps it running, and how it runs.

Down their pipe the child hears that it may begin. It answers that it is ready or why not, and from then on sends a
pulse with its timings.
"""

import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.logs import describe, log_to_stderr
from octdaemon.domain.starting import imported_for_good
from octdaemon.service import timings
from octdaemon.settings import Settings
from octdaemon.settings.hosting import Role

logger = logging.getLogger(__name__)

MAX_RESTART_SECONDS = 30
PULSE_SECONDS = 0.5
FROZEN_LEASES = 6  # without a pulse, after which a process is killed

# Each has `run(settings, ready, stopping)`, and is imported only in its own process.
MODULES = {
    Role.WORKER: "octdaemon.service.worker",
    Role.DELIVERY: "octdaemon.service.delivery",
    Role.WEB: "octdaemon.web.server",
    Role.RECEIVER: "octdaemon.service.receiver",
}
Run = Callable[[Settings, Callable[[], None], threading.Event], None]


class Child:
    process: BaseProcess | None = None

    def __init__(self, role: Role, settings: Settings) -> None:
        self.role = role
        self.restarts = 0
        self.observe: Callable[[str, float], None] = lambda stage, seconds: None
        self._settings = settings
        self._has_started = False
        self._restart_at: float | None = None
        self._failed_starts = 0
        self._silent_seconds = 0.0

    @property
    def is_ready(self) -> bool:
        return self._has_started and self._silent_seconds < self._settings.lease_seconds

    def spawn(self) -> None:
        # A fresh interpreter: neither CUDA nor a database connection survives a fork.
        context = multiprocessing.get_context("spawn")
        self._news, theirs = context.Pipe()
        process = context.Process(
            target=_run_role, args=(self.role, self._settings, theirs), name=str(self.role), daemon=True
        )
        process.start()
        self.process = process
        theirs.close()
        logger.info("Started the %s process, %s", self.role, self.process.pid)

    def begin(self) -> None:
        with suppress(ConnectionError):  # `hear` tells of its death
            self._news.send(None)

    def hear(self, timeout: float | None) -> None:
        """Take the child's word that it is ready, or raise why it is not."""
        while not self._news.closed and self._news.poll(timeout):
            try:
                news = self._news.recv()
            except (EOFError, ConnectionError):
                news = None if self._has_started else f"The {self.role} process died while starting."
            if not isinstance(news, list):
                self._news.close()
                self._has_started = False
                if news:
                    raise OctdaemonError(news)
                return
            self._has_started, self._failed_starts, self._silent_seconds, timeout = True, 0, 0, 0
            for timing in news:
                self.observe(*timing)

    def keep_running(self, seconds: float) -> None:
        """`seconds` have passed since the last call."""
        assert self.process
        alive = self.process.is_alive()
        self._silent_seconds += seconds
        try:
            self.hear(timeout=0)
        except OctdaemonError as error:
            self._failed_starts += 1
            logger.error("The %s process could not start: %s", self.role, error)
        if not alive:
            self._restart(self.process.exitcode)
        elif self._has_started and self._silent_seconds > FROZEN_LEASES * self._settings.lease_seconds:
            logger.error("The %s process has been frozen for %d s, and is killed", self.role, self._silent_seconds)
            self.process.kill()
            self._has_started = False
            self._news.close()

    def _restart(self, exit_code: int | None) -> None:
        self._has_started = False
        if self._restart_at is None:
            delay = min(2**self._failed_starts - 1, MAX_RESTART_SECONDS)
            self._restart_at = time.monotonic() + delay
            logger.error("The %s process ended with code %s; restarting it in %d s", self.role, exit_code, delay)
        elif time.monotonic() >= self._restart_at:
            self._restart_at = None
            self.restarts += 1
            self._news.close()
            self.spawn()
            self.begin()


def _run_role(role: Role, settings: Settings, news: Connection) -> None:
    log_to_stderr(settings.log_level, settings.log_format, settings.time_zone)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold patient data
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the supervisor answers for it
    threading.Thread(target=_die_with_parent, daemon=True).start()
    threading.excepthook = partial(_on_thread_failure, role)
    stopping = threading.Event()
    pulse = threading.Thread(target=_keep_pulsing, args=(news,), daemon=True)

    def ready() -> None:
        # Until now there was nothing to finish first. A thread sets the event: this may interrupt its own `wait`.
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stopping.set).start())
        pulse.start()

    try:
        run: Run = imported_for_good(MODULES[role]).run
        news.recv()
        run(settings, ready, stopping)
    except Exception as error:
        if pulse.ident:
            _die_of(role, error)
        news.send(describe(error))
        sys.exit(1)


def _keep_pulsing(news: Connection) -> None:
    with suppress(OSError):  # the supervisor is gone, which ends this process too
        while True:
            news.send(timings.collect())
            time.sleep(PULSE_SECONDS)


def _on_thread_failure(role: Role, failure: threading.ExceptHookArgs) -> None:
    # A peer that breaks the protocol can end one of pynetdicom's threads, which costs only its own association.
    if not type(failure.thread).__module__.startswith("pynetdicom"):
        _die_of(role, failure.exc_value)
    logger.warning("An association broke down: %s", failure.exc_value and describe(failure.exc_value))


def _die_of(role: Role, error: BaseException | None) -> None:
    logger.error("The %s process failed: %s", role, error and describe(error))
    os._exit(1)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(1)
