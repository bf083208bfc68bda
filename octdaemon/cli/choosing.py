"""How `backfill` and `rescreen` choose their studies, queue them and follow them."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import audit_command, day_option
from octdaemon.cli.wording import PASSED_OVER_ADVICE, get_display_zone, progress_line
from octdaemon.domain.endpoints import parse_pacs
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.origin import Origin

if TYPE_CHECKING:
    from octdaemon.settings import Settings
    from octdaemon.store.database import Database
    from octdaemon.store.fetching.abnormal_studies import AbnormalStudies
    from octdaemon.store.fetching.backfills import Choice

FOLLOW_SECONDS = 1

FromOption = Annotated[date | None, day_option("--from", "First study date, YYYY-MM-DD.")]
ToOption = Annotated[date | None, day_option("--to", "Last study date.", "today")]
AccessionsOption = Annotated[
    Path | None, typer.Option("--accessions", metavar="FILE", help="Accession numbers: one a line, or a CSV column.")
]
NowOption = Annotated[bool, typer.Option("--now", help="Do not wait for the night window.")]
FollowOption = Annotated[
    bool, typer.Option("--follow", help="Show progress until it ends. Ctrl-C stops only the display.")
]


def chosen(
    settings: "Settings",
    first: date | None,
    last: date | None,
    accessions: Path | None,
    uids: Sequence[str] = (),
) -> "Choice":
    from octdaemon.service.fetching.accessions import read_accession_numbers
    from octdaemon.store.fetching.backfills import Choice, ChosenBy

    if sum(map(bool, (first or last, accessions, uids))) != 1 or (last and not first):
        raise typer.BadParameter("Choose the studies in one way, such as --from DATE --to DATE or --accessions FILE.")
    if accessions:
        return Choice(by=ChosenBy.ACCESSION_NUMBERS, entries=read_accession_numbers(accessions))
    if not first:
        return Choice(by=ChosenBy.STUDY_UIDS, entries=checked_uids(uids))
    last = last or datetime.now(settings.zone).date()
    if not date(1900, 1, 1) <= first <= last < date(2200, 1, 1):
        raise typer.BadParameter(f"{first} to {last} is not a range of study dates.", param_hint="--from")
    return Choice(by=ChosenBy.DAYS, first_day=first, last_day=last)


def checked_uids(texts: Sequence[str]) -> tuple[str, ...]:
    uids = tuple(dict.fromkeys(text.strip() for text in texts))
    for uid in uids:
        if not 0 < len(uid) <= 64 or not uid.isascii() or not uid.isprintable() or set(uid) & set(" *?,\\"):
            raise typer.BadParameter(f"{uid!r} is not a study UID.")
    return uids


def checked_source(text: str) -> str:
    try:
        return str(parse_pacs(text))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--source") from None


def queue(
    settings: "Settings",
    database: "Database",
    origin: Origin,
    source: str | None,
    choice: "Choice",
    now: bool,
    *,
    quietly: bool = False,
) -> int:
    from octdaemon.service.data_dir import is_served
    from octdaemon.store.fetching import backfills

    with database.write() as tx:
        number = backfills.add(tx, origin, source, choice, ignores_window=now)
        audit_command(tx, f"queued {origin} {number} of {choice.describe()}" + (f" from {source}" if source else ""))
    when = "now" if now else f"in the night window, or at once after `octdaemon backfill resume {number} --now`"
    if not quietly:
        print(f"Queued {origin} {number}, to run {when}. See `octdaemon backfill status {number}`.", flush=True)
    if not database.is_shared and not is_served(settings.data_dir):
        print(f"No daemon is running in {settings.data_dir}. Nothing happens until one does.", file=sys.stderr)
    return number


def follow(database: "Database", number: int) -> None:
    """Until it is no longer running."""
    from octdaemon.store.fetching import backfills
    from octdaemon.store.fetching.progress import progress

    shown = None
    with suppress(KeyboardInterrupt):
        while True:
            with database.read() as tx:
                backfill = progress(tx, backfills.get(tx, number))
            if backfill.state is not backfills.State.RUNNING:
                return
            if (line := progress_line(backfill)) != shown:
                print(shown := line, file=sys.stderr)
            time.sleep(FOLLOW_SECONDS)


def show(settings: "Settings", database: "Database", number: int, *, as_json: bool = False) -> None:
    """With every range, entry and study that needs attention."""
    from octdaemon.store import serving
    from octdaemon.store.fetching import backfills, fetches, gaps, passed_over
    from octdaemon.store.fetching.abnormal_studies import find_abnormal_studies
    from octdaemon.store.fetching.progress import progress

    with database.read() as tx:
        backfill, its_gaps = progress(tx, backfills.get(tx, number)), gaps.of(tx, number)
        failures = fetches.failures(tx, limit=backfill.failed, backfill_id=number)
        passed_over_studies = passed_over.list_studies(tx, number)
        daemon = serving.last(tx)
        backlog_days = settings.finite_backlog_days | (daemon.backlog_days if daemon else {})
        abnormal = find_abnormal_studies(tx, backfill, backlog_days, get_display_zone(tx, settings))
    details = {
        "may_be_incomplete": [gap.what for gap in its_gaps if not gap.not_found],
        "was_not_found": [gap.what for gap in its_gaps if gap.not_found],
        "could_not_be_fetched": [f"{fetch.study_uid}: {fetch.error}" for fetch in failures],
        "was_passed_over": passed_over_studies,
    }
    if as_json:
        found = {"abnormal": abnormal.study_uids, "abnormal_too_old_for": abnormal.too_old_for}
        print(json.dumps(asdict(backfill) | details | found, default=str))
    else:
        lines = (
            f"  {title.replace('_', ' ').capitalize()}: {each}" for title, some in details.items() for each in some
        )
        print(progress_line(backfill), *lines, sep="\n")
        if passed_over_studies:
            print(f"  {PASSED_OVER_ADVICE}.")
        for line in _describe_abnormal_studies(abnormal, backlog_days):
            print(f"  {line}")


def _describe_abnormal_studies(abnormal: "AbnormalStudies", backlog_days: Mapping[str, float]) -> Iterator[str]:
    if not abnormal.study_uids:
        return
    yield (
        f"Abnormal: {len(abnormal.study_uids)} studies. They are on the worklist at /?view=all&flag=abnormal, "
        "their SRs say ABNORMAL, and --json lists their UIDs."
    )
    for listener, study_uids in abnormal.too_old_for.items():
        yield (
            f"NOT SENT to {listener}: {len(study_uids)} of those, which are older than its backlog_days = "
            f"{backlog_days[listener]:g}. To send them, raise that and rescreen them."
        )


def only_source(settings: "Settings") -> str:
    if len(settings.sources) != 1:
        raise OctdaemonError("Say which PACS with --source AET@HOST:PORT, or with its DICOMweb URL.")
    return str(settings.sources[0])
