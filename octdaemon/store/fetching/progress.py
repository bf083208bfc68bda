"""What `status` and `backfill status` show of fetching."""

from dataclasses import dataclass

from octdaemon.store import serving
from octdaemon.store.database import Transaction
from octdaemon.store.fetching import backfills, fetches, gaps, nights, passed_over, polls
from octdaemon.store.fetching.backfills import Backfill

ENDED_BACKFILLS = 3


@dataclass(frozen=True, kw_only=True)
class Progress(Backfill):
    studies_left: int
    working_seconds_left: float | None
    nights_left: float | None  # None if it ignores the window
    gaps: int
    not_found: int
    passed_over: int


@dataclass(frozen=True, kw_only=True)
class Fetching:
    polls: list[polls.Poll]
    gaps: list[gaps.Gap]  # of polling
    passed_over: list[str]  # by polling
    backfills: list[Progress]
    failures: list[fetches.Fetch]
    last_night: nights.Summary | None


def fetching(tx: Transaction, *, limit: int) -> Fetching:
    daemon = serving.last(tx)
    sources = daemon.sources if daemon else []
    return Fetching(
        polls=polls.of_sources(tx, sources),
        gaps=[gap for gap in gaps.of(tx, None, limit=limit) if gap.source in sources],
        passed_over=passed_over.list_studies(tx, None, limit=limit),
        backfills=[progress(tx, backfill) for backfill in backfills.of_interest(tx, ended=ENDED_BACKFILLS)],
        failures=fetches.failures(tx, limit=limit),
        last_night=nights.last_summary(tx),
    )


def progress(tx: Transaction, backfill: Backfill) -> Progress:
    daemon, seconds = serving.last(tx), backfill.seconds_left
    ranges, not_found = gaps.counts(tx, backfill.id)
    return Progress(
        **vars(backfill),
        studies_left=backfill.remaining,
        working_seconds_left=seconds,
        nights_left=seconds / daemon.night_seconds if seconds and daemon and not backfill.ignores_window else None,
        gaps=ranges,
        not_found=not_found,
        passed_over=passed_over.count_studies(tx, backfill.id),
    )
