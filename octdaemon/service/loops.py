"""A thread's work, done over and over whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

from octdaemon.domain.logs import describe
from octdaemon.store.bells import POLL_SECONDS, Bell
from octdaemon.store.outbox import backoff_seconds

logger = logging.getLogger(__name__)


def keep_doing(what: str, step: Callable[[], bool], stopping: threading.Event, bell: Bell | None = None) -> None:
    """`step` says whether it found work. `what` follows "Cannot" in the log."""
    failures = 0
    if bell:
        bell.ring_when(stopping)
    while not stopping.is_set():
        try:
            if not step():
                (bell or stopping).wait(POLL_SECONDS)
            failures = 0
        except Exception as error:
            failures += 1
            logger.warning("Cannot %s: %s Trying again in %d s.", what, describe(error), backoff_seconds(failures))
            stopping.wait(backoff_seconds(failures))


def keep_repeating(what: str, step: Callable[[], object], stopping: threading.Event, seconds: float) -> None:
    """At an even pace, with one line in the log for each trouble, however long it lasts."""
    trouble = None
    while not stopping.is_set():
        try:
            step()
            trouble = None
        except Exception as error:
            if trouble != (trouble := describe(error)):
                logger.error("Cannot %s for now: %s", what, trouble)
        stopping.wait(seconds)
