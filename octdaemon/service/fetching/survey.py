"""What a backfill would do. It only asks: nothing is retrieved or written."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from octdaemon.domain.errors import PeerError, UnreachableError
from octdaemon.service.fetching.listing import STEP, list_studies, not_found
from octdaemon.service.fetching.planning import Plan, plan
from octdaemon.service.fetching.source import Source
from octdaemon.settings import Settings
from octdaemon.store.fetching.backfills import Choice
from octdaemon.store.fetching.holdings import Holdings
from octdaemon.store.fetching.passed_over import describe_study


@dataclass
class Survey:
    studies: int = 0
    series: int = 0
    series_screened: int = 0
    series_reported: int = 0  # by the look of it: such a report is read only when the backfill runs
    series_to_fetch: int = 0
    objects_to_fetch: int = 0
    studies_to_fetch: int = 0
    studies_unreadable: int = 0
    gaps: list[str] = field(default_factory=list)
    not_found: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)

    def add(self, todo: Plan, series: int) -> None:
        reported = min(len(todo.reports_to_read), len(todo.wanted))
        to_fetch = todo.wanted[reported:]
        lacking = series if any(want.series_uid is None for want in to_fetch) else len(to_fetch)
        self.studies += bool(series)
        self.series += series
        self.series_screened += series - reported - lacking
        self.series_reported += reported
        self.series_to_fetch += lacking
        self.objects_to_fetch += sum(want.objects for want in to_fetch)
        self.studies_to_fetch += bool(to_fetch)


def survey(
    settings: Settings, name: str, choice: Choice, holdings_of: Callable[[str], Holdings], tell: Callable[[int], None]
) -> Survey:
    """`tell` is given how many days or entries are done."""
    found, seen = Survey(), set[str]()
    with closing(Source(name, settings)) as source:
        for start in range(0, len(choice), STEP):
            part = choice.part(start, STEP)
            listed = list_studies(source, part)
            found.gaps += [gap.what for gap in listed.gaps]
            numbers = {study.accession_number for study in listed.studies.values()}
            found.not_found += [gap.what for gap in not_found(part, numbers)]
            for study in (study for uid, study in listed.studies.items() if uid not in seen):
                seen.add(study.uid)
                started = time.monotonic()
                try:
                    todo = plan(source, study, holdings_of(study.uid), settings.modalities)
                    found.add(todo, (study.series or 1) if todo.listed is None else len(todo.listed))
                    if todo.passed_over:
                        found.passed_over.append(describe_study(study.uid, todo.passed_over))
                except UnreachableError:
                    raise
                except PeerError:
                    found.studies_unreadable += 1
                # One query in place of a retrieval, so it may go faster.
                time.sleep(max(0.0, started + settings.seconds_per_study / 10 - time.monotonic()))
            tell(start + len(part))
    return found
