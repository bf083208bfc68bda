"""Runs receiving, screening and delivering as separate processes, and starts again any that dies or freezes."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from octdaemon.domain.errors import ConfigError, DiskLowError, OctdaemonError
from octdaemon.service.children import Child
from octdaemon.service.data_dir import claim_data_dir, open_database, open_spool
from octdaemon.service.disk_reserve import allocate_reserve, is_disk_full, release_reserve_if_full
from octdaemon.service.loops import keep_repeating
from octdaemon.service.membership import Membership
from octdaemon.service.monitoring.health import Health
from octdaemon.service.spool_label import prepare_spool
from octdaemon.service.systemd import Notifier
from octdaemon.settings import Settings
from octdaemon.settings.hosting import Role
from octdaemon.store.database import Database
from octdaemon.store.spool import DOORS

logger = logging.getLogger(__name__)

STOP_SECONDS = 8
TICK_SECONDS = 0.1
TIDY_SECONDS = 60


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), running(settings) as supervise_until:
            supervise_until(lambda: False)
    except OctdaemonError as error:
        if not is_disk_full(settings.data_dir):
            raise
        advice = f"The disk of {settings.data_dir} is full. Free some space, or see `octdaemon purge --help`."
        raise DiskLowError(f"{str(error).rstrip('.')}. {advice}") from None


@contextmanager
def running(settings: Settings) -> Iterator[Callable[[Callable[[], bool]], None]]:
    """Start the daemon, and yield a function that keeps it running until a condition holds."""
    os.umask(0o077)
    systemd = Notifier()
    children = [Child(role, settings) for role in _roles(settings)]

    def supervise_until(done: Callable[[], bool]) -> None:
        while not done():
            # Time is counted in ticks, so a machine that was suspended does not find its children frozen.
            for child in children:
                child.keep_running(TICK_SECONDS)
            health.tick()
            systemd.ping_if_due()
            time.sleep(TICK_SECONDS)

    with claim_data_dir(settings.data_dir), open_database(settings) as database, ExitStack() as stack:
        release_reserve_if_full(settings.data_dir)
        try:
            for child in children:
                child.spawn()  # their imports overlap
            health = Health(settings, database, children)
            if settings.monitor_port or settings.http_port:
                from octdaemon.service.monitoring.server import monitoring  # most of its imports serve nothing else

                stack.enter_context(monitoring(settings, database, health))
            _recover(settings, database)
            # While it is a member, no other host touches what this one is taking in.
            stack.enter_context(Membership(settings, database, "supervisor"))
            if isinstance(settings.shared_spool, str):
                stack.enter_context(
                    _repeat_in_background("drop this host's copies of the spool's objects", open_spool(settings).tidy)
                )
            stack.enter_context(
                _repeat_in_background("allocate the disk reserve", partial(allocate_reserve, settings.data_dir))
            )
            # The worker first: no scan is accepted until it has shown that it can screen.
            for child in children:
                systemd.tell(f"STATUS=Starting the {child.role} process")
                child.begin()
                child.hear(timeout=None)
            roles = ", ".join(child.role for child in children)
            logger.info("Ready: %s", roles)
            systemd.tell("READY=1", f"STATUS=Running: {roles}")
            yield supervise_until
        finally:
            systemd.tell("STOPPING=1")
            _stop(children)


def _roles(settings: Settings) -> list[Role]:
    roles = [role for role in Role if role in settings.roles and (role is not Role.WEB or settings.http_port)]
    if not roles:
        raise ConfigError("The web role needs a port. Give --http-port.")
    if not settings.database_url and (lacking := [role for role in Role if role not in (*roles, Role.WEB)]):
        logger.warning("There is no %s, and with SQLite no other host can be one", " or ".join(lacking))
    return roles


def _recover(settings: Settings, database: Database) -> None:
    if copy := database.migrate():
        logger.info("Upgraded the database. It is kept as it was in %s, which may be deleted", copy)
    prepare_spool(database, spool := open_spool(settings))
    # Before the worker starts, or it could report as whole a series whose transfer the crash cut short.
    unfinished = [(own, name) for own in (open_spool(settings, door) for door in DOORS) for name in own.unfinished()]
    if unfinished or spool.unfinished_elsewhere():
        from octdaemon.service import leftovers  # brings in pydicom, which the supervisor rarely needs

        for own, name in unfinished:
            leftovers.clear_up(database, own, name, leftovers.CUT_SHORT)
        leftovers.hold_series_of_other_hosts(database, spool)


@contextmanager
def _repeat_in_background(description: str, step: Callable[[], None]) -> Iterator[None]:
    over = threading.Event()
    work = (description, step, over, TIDY_SECONDS)
    threading.Thread(target=keep_repeating, args=work, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _stop(children: list[Child]) -> None:
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))
        if process.is_alive():
            logger.warning(
                "The %s process was still busy and was killed; its work is redone at the next start", process.name
            )
            process.kill()
            process.join()
    logger.info("Stopped")
