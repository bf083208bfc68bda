"""What one worker does for all hosts: it follows the clock, and clears up after a host that has died."""

import logging
import threading

from octdaemon.service.leftovers import clear_up_after_the_dead
from octdaemon.service.loops import keep_repeating
from octdaemon.store import clock, marks
from octdaemon.store.database import Database
from octdaemon.store.marks import Mark
from octdaemon.store.spool import Spool

logger = logging.getLogger(__name__)

PASS_SECONDS = 1
STEP_SECONDS = 2  # a smaller one is not worth the writes
MARK_SECONDS = 60


def keep_house(database: Database, spool: Spool, over: threading.Event) -> None:
    watch = ClockWatch(database)

    def step() -> None:
        watch.look()
        if database.is_shared:
            clear_up_after_the_dead(database, spool)

    keep_repeating("keep house", step, over, PASS_SECONDS)


class ClockWatch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen = 0.0

    def look(self) -> None:
        with self._database.read() as tx:
            marked = float(marks.get(tx, Mark.CLOCK) or 0)
        step = max(self._seen, marked) - tx.now
        if step > STEP_SECONDS or tx.now - marked > MARK_SECONDS:
            with self._database.write() as tx:
                marks.put(tx, Mark.CLOCK, str(tx.now))
                if step > STEP_SECONDS:
                    clock.move_back(tx, step)
                    logger.warning("The clock has gone back by %d s. Waiting work is moved with it", step)
        self._seen = tx.now
