"""The process that takes scans in: from devices, from a PACS and from watched folders."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Protocol

from octdaemon.dicom.listener import listen
from octdaemon.domain.logs import describe
from octdaemon.service.commitment import Commitments
from octdaemon.service.data_dir import open_database
from octdaemon.service.fetching.backlog import Backlog
from octdaemon.service.fetching.night import night_clock
from octdaemon.service.fetching.polling import Poller
from octdaemon.service.intake import Intake
from octdaemon.service.membership import Membership
from octdaemon.service.watcher import Watcher
from octdaemon.settings import Settings
from octdaemon.settings.hosting import Role
from octdaemon.store import members, watched
from octdaemon.store.database import Database

logger = logging.getLogger(__name__)

FINISH_SECONDS = 4  # for a study that is on its way when the daemon stops
RETRY_SECONDS = 5


class Errand(Protocol):
    def step(self) -> float:
        """Gives the seconds from its start to the next step's."""

    def close(self) -> None: ...


def run(settings: Settings, ready: Callable[[], None], stopping: threading.Event) -> None:
    with open_database(settings) as database, Membership(settings, database, Role.RECEIVER) as member:
        intake = Intake(settings, database)
        intake.recover()
        with database.write() as tx:
            if sum(each.role == Role.RECEIVER for each in members.listed(tx)) <= 1:  # others may watch other folders
                watched.keep_only(tx, list(map(str, settings.watch_dirs)))
        duties = {
            "the backlog": partial(_work_off_backlog, settings, database, intake),
            **{f"polling {each}": partial(_poll, settings, database, intake, str(each)) for each in settings.sources},
        }
        errands = [
            *(partial(member.on_duty, duty, stopping, work) for duty, work in duties.items()),
            # On every host, as one path may be another folder on each. What two hosts read is a resend.
            *(
                partial(_keep_going, Watcher(settings, database, intake, each), stopping)
                for each in settings.watch_dirs
            ),
        ]
        with listen(
            (str(settings.host), settings.port),
            settings.local_entity,
            admits=partial(admits, settings),
            welcome=intake.welcome,
            office=Commitments(settings, database),
            tls_port=settings.tls_port,
        ):
            threads = [threading.Thread(target=errand, daemon=True) for errand in errands]
            for thread in threads:
                thread.start()
            _announce(settings)
            ready()
            intake.keep_sweeping(stopping)
            deadline = time.monotonic() + FINISH_SECONDS
            for thread in threads:
                thread.join(max(0.0, deadline - time.monotonic()))


def admits(settings: Settings, ae_title: str, address: str) -> bool:
    if settings.host.is_loopback and not settings.senders:
        return True
    return any(sender.matches(ae_title, address) for sender in settings.senders)


def _work_off_backlog(settings: Settings, database: Database, intake: Intake, over: threading.Event) -> None:
    with night_clock(settings, database) as night:
        _keep_going(Backlog(settings, database, intake, night.is_set, over), over)


def _poll(settings: Settings, database: Database, intake: Intake, source: str, over: threading.Event) -> None:
    _keep_going(Poller(settings, database, intake, source, over), over)


def _keep_going(errand: Errand, stopping: threading.Event) -> None:
    with closing(errand):
        while not stopping.is_set():
            started = time.monotonic()
            try:
                seconds = errand.step()
            except Exception as error:  # devices must still be served
                logger.error("%s", describe(error))
                seconds = RETRY_SECONDS
            stopping.wait(started + seconds - time.monotonic())


def _announce(settings: Settings) -> None:
    logger.info(
        "Listening as %s on %s:%d; data is in %s", settings.ae_title, settings.host, settings.port, settings.data_dir
    )
    if settings.tls_port:
        logger.info("Taking TLS on port %d", settings.tls_port)
    if settings.host.is_loopback:
        logger.info(
            "Only this machine can send. To open up, put host = '0.0.0.0' and senders = ['AET@ADDRESS'] "
            "in a file and give it with --config"
        )
    elif not settings.senders:
        logger.warning("No `senders` are listed, so all are refused. Each refusal logs the line to add")
    for source in settings.sources:
        logger.info("Polling %s every %g s", source, settings.poll_seconds)
    for folder in settings.watch_dirs:
        logger.info("Watching %s", folder)
