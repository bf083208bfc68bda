"""Times and progress, as several commands print them."""

import math
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

if TYPE_CHECKING:
    from octdaemon.settings import Settings
    from octdaemon.store.database import Transaction
    from octdaemon.store.fetching.progress import Progress

PASSED_OVER_ADVICE = "If these are B-scans, add that modality to `modalities` and backfill them"


def get_display_zone(tx: "Transaction", settings: "Settings") -> tzinfo:
    """The command's `time_zone`, else the daemon's, so that a command with only --data-dir agrees with the pages."""
    from octdaemon.store import serving

    daemon = serving.last(tx)
    return ZoneInfo(daemon.time_zone) if daemon and daemon.time_zone and not settings.time_zone else settings.zone


def local_time(seconds: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S %Z}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def progress_line(backfill: "Progress") -> str:
    days = f"{backfill.first_day} to {backfill.last_day}"
    chosen = days if backfill.first_day else f"{backfill.to_list} {backfill.chosen_by}"
    is_estimate = backfill.listed < backfill.to_list and backfill.studies_left
    total = f"about {backfill.done + backfill.studies_left}" if is_estimate else backfill.found
    counts = f"{backfill.fetched} taken, {backfill.skipped} skipped, {backfill.failed} failed"
    parts = [
        f"{backfill.id}: {backfill.origin} of {chosen}" + (f" from {backfill.source}" if backfill.source else ""),
        backfill.state,
        f"{backfill.done} of {total} studies ({counts})" if backfill.listed else "nothing listed yet",
    ]
    if backfill.working_seconds_left:
        nights = math.ceil(backfill.nights_left or 0)
        parts.append(f"{duration(backfill.working_seconds_left)} left" + (f" ({nights} nights)" if nights > 1 else ""))
    if backfill.gaps:
        parts.append(f"{backfill.gaps} RANGES MAY BE INCOMPLETE")
    if backfill.not_found:
        parts.append(f"{backfill.not_found} NOT FOUND")
    if backfill.passed_over:
        parts.append(f"{backfill.passed_over} PASSED OVER")
    if backfill.waiting_for:
        parts.append(f"waiting for {backfill.waiting_for}")
    return ", ".join(parts)
