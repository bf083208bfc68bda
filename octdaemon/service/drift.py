"""Each device's rates week by week, and whether the latest weeks stand out from those before them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from octdaemon.domain.results import Outcome
from octdaemon.store.database import Transaction
from octdaemon.store.reading import tallies
from octdaemon.store.reading.tallies import Count

WEEKS = 13
RECENT_WEEK_COUNTS = (1, 4)  # the longer window detects a gradual change
MIN_EYES = 30  # in the recent weeks, and in those before them
MIN_SHIFT = 0.03
# Beyond the usual 2 or 3, as it is looked at all day long, and a patient's two eyes are not independent.
MIN_STANDARD_ERRORS = 3.5

_RATES = {
    "abnormal rate": ((Outcome.ABNORMAL,), (Outcome.ABNORMAL, Outcome.NORMAL)),
    "not-analysed rate": ((Outcome.NOT_ANALYSED,), tuple(Outcome)),
    "agreement with readers": ((Count.FLAGS_UPHELD, Count.NORMALS_UPHELD), (Count.FLAGS_GRADED, Count.NORMALS_GRADED)),
}


@dataclass(frozen=True)
class Share:
    eyes: int
    of: int

    @property
    def rate(self) -> float:
        return self.eyes / self.of if self.of else 0


@dataclass(frozen=True, kw_only=True)
class Trend:
    name: str
    weeks: list[Share]  # of seven days each; the last ends today
    recent_week_count: int
    recent: Share
    before: Share  # all but the recent weeks
    can_be_judged: bool
    has_drifted: bool


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    last_day: date
    trends: list[Trend]
    missed: Share  # of the sampled normals that were read
    sensitivity: float | None  # estimated from those and from the flags that were read


def devices(tx: Transaction, today: date) -> list[Device]:
    found = tallies.by_device(tx, today, weeks=WEEKS)
    return [device_of(name, days, today) for name, days in sorted(found.items())]


def alerts(found: list[Device]) -> list[str]:
    return [
        f"{device.name}: the {trend.name} was {trend.recent.rate:.0%} in the last {7 * trend.recent_week_count} days, "
        f"against {trend.before.rate:.0%} before."
        for device in found
        for trend in device.trends
        if trend.has_drifted
    ]


def device_of(name: str, days: Mapping[date, Counter[str]], today: date) -> Device:
    weeks: list[Counter[str]] = [Counter() for _ in range(WEEKS)]
    for day, counts in days.items():
        weeks[-1 - (today - day).days // 7] += counts
    total = sum(weeks, Counter[str]())
    missed = Share(total[Count.SAMPLE_GRADED] - total[Count.SAMPLE_UPHELD], total[Count.SAMPLE_GRADED])
    found = total[Outcome.ABNORMAL] * Share(total[Count.FLAGS_UPHELD], total[Count.FLAGS_GRADED]).rate
    is_known = found and missed.of >= MIN_EYES
    return Device(
        name=name,
        last_day=max(days),
        trends=[
            _trend(rate, [Share(*(sum(week[key] for key in keys) for keys in fraction)) for week in weeks])
            for rate, fraction in _RATES.items()
        ],
        missed=missed,
        sensitivity=found / (found + total[Outcome.NORMAL] * missed.rate) if is_known else None,
    )


def _trend(name: str, weeks: list[Share]) -> Trend:
    trends = [_compare_weeks(name, weeks, week_count) for week_count in RECENT_WEEK_COUNTS]
    return next((trend for trend in trends if trend.has_drifted), trends[0])


def _compare_weeks(name: str, weeks: list[Share], recent_week_count: int) -> Trend:
    before, recent = (
        Share(sum(week.eyes for week in window), sum(week.of for week in window))
        for window in (weeks[:-recent_week_count], weeks[-recent_week_count:])
    )
    can_be_judged = min(recent.of, before.of) >= MIN_EYES
    has_drifted = can_be_judged and abs(recent.rate - before.rate) >= MIN_SHIFT and _stands_out(recent, before)
    return Trend(
        name=name,
        weeks=weeks,
        recent_week_count=recent_week_count,
        recent=recent,
        before=before,
        can_be_judged=can_be_judged,
        has_drifted=has_drifted,
    )


def _stands_out(one: Share, other: Share) -> bool:
    """On the arcsine scale, where the standard error holds for rates near 0 and 1 too (Anscombe's form)."""
    first, second = (2 * math.asin(math.sqrt((each.eyes + 3 / 8) / (each.of + 3 / 4))) for each in (one, other))
    return abs(first - second) >= MIN_STANDARD_ERRORS * math.sqrt(1 / one.of + 1 / other.of)
