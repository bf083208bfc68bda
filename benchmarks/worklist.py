"""The worklist's pages over HTTP, on SQLite with 1,000,000 series stored. It needs 4 GB of disk.

Each series is a study, over ten years, and none has been read: 100,000 abnormal and 50,000 not analysed wait.
"""

import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure
from benchmarks.history import LARGE, grow, in_bulk
from octdaemon.service import worklist
from octdaemon.settings import Settings
from octdaemon.store import outbox
from octdaemon.store.database import Database
from octdaemon.store.reading import tallies, terms
from tests.support.reading import screened
from tests.support.web import Visitor, serving

TRIALS = 15
DAYS = 3650
NEW_STUDIES = 300
NAMES_PER_INSERT = 20_000
_OUTCOMES = ["abnormal"] * 2 + ["not_analysed"] + ["normal"] * 17


def measure(bundle: str, scratch: Path, size: int = LARGE, url: str | None = None) -> Iterator[Figure]:
    with Database(scratch, url) as database:
        fill(database, size)
    os.sync()
    yield from pages(scratch, size, url)


def pages(folder: Path, size: int, url: str | None = None) -> Iterator[Figure]:
    with serving(folder, database_url=url) as web:
        for name, request in _requests(web.logged_in("admin", "admin"), size).items():
            started = time.process_time()
            times = [_timed(request) for _ in range(TRIALS)]
            details = {"slowest_ms": max(times), "processor_ms": 1000 * (time.process_time() - started) / TRIALS}
            yield Figure(
                name=f"{name} with {size:,} series", value=median(times), unit="ms", at_most=200, details=details
            )
    if not url:  # PostgreSQL's sequences know nothing of the copies
        with Database(folder) as database:
            database.write_each(
                [f"new {time.time()} {n}" for n in range(NEW_STUDIES)], lambda tx, uid: screened(tx, uid, "R normal")
            )
            spent = _timed(partial(worklist.catch_up, Settings(), database))
        yield Figure(name="bringing a new study into the list", value=spent / NEW_STUDIES, unit="ms")


def fill(database: Database, size: int) -> None:
    database.migrate()
    with database.write() as tx:
        for number, outcome in enumerate(_OUTCOMES):
            screened(tx, str(number), f"R {outcome}", destinations=["pacs"])
        outbox.delivered(tx, *outbox.due(tx, "pacs", limit=len(_OUTCOMES)))
    days = [_day(ago) for ago in reversed(range(DAYS))]

    def own(n: int) -> dict[str, object]:
        return {
            "day": days[(n - 1) * DAYS // size],
            "patient_id": f"{n * 7919 % size:08}",
            "accession_number": f"A{n:08}",
        }

    grow(database, size, own)
    for first in range(1, size + 1, NAMES_PER_INSERT):
        numbers = range(first, min(first + NAMES_PER_INSERT, size + 1))
        with in_bulk(database) as tx:
            # Each family name and each given name is shared by 2% of patients.
            named = {n: (f"Family{n % 50}x^Given{n // 50 % 50}x", *list(own(n).values())[1:]) for n in numbers}
            terms.replace(tx, {n: terms.terms_of(*each) for n, each in named.items()})
    with database.write() as tx:
        tallies.move(
            tx,
            [],
            (
                (day, f"OCT {device}", name)
                for day in days
                for device in range(4)
                for name in (*_OUTCOMES, *tallies.Count)
            ),
        )


def _requests(admin: Visitor, size: int) -> dict[str, Callable[[], object]]:
    def get(address: str) -> Callable[[], object]:
        return lambda: admin.get(address).raise_for_status()

    def search(text: str) -> Callable[[], object]:
        form = {"csrf": admin.form_token(), "text": text}
        return lambda: admin.post("/search", data=form).raise_for_status()

    old_day = datetime.now(UTC).date() - timedelta(DAYS // 2)
    return {
        "the list to read": get("/"),
        "a late page of it": get(f"/?after=1.2.{size * 9 // 10}"),
        "one day of it": get(f"/?first_day={old_day}&last_day={old_day}"),
        "all studies": get("/?view=all"),
        "a late page of all": get(f"/?view=all&after={_day(DAYS - 30)}.1"),
        "one day of all": get(f"/?view=all&first_day={old_day}&last_day={old_day}"),
        "all abnormal studies": get("/?view=all&flag=abnormal"),
        "a filter that nothing meets": get("/?view=all&flag=normal&status=overridden"),
        "a search by patient ID": search(f"{size // 2:08}"),
        "a search by accession number": search(f"A{size // 3:08}"),
        "a search by two common names": search("family7x given9x"),
        "a search by one letter": search("a"),
        "the next study": get("/next"),
        "operations": get("/operations"),
    }


def _day(ago: int) -> str:
    return f"{datetime.now(UTC) - timedelta(ago):%Y%m%d}"


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)
