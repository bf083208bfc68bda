import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli import choosing
from octdaemon.cli.choosing import AccessionsOption, FollowOption, FromOption, NowOption, ToOption
from octdaemon.cli.options import ConfigOption, DataDirOption, JsonOption, audit_command, load_settings
from octdaemon.cli.wording import PASSED_OVER_ADVICE
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.origin import Origin

if TYPE_CHECKING:
    from octdaemon.settings import Settings
    from octdaemon.store.fetching.backfills import Choice

app = typer.Typer(subcommand_metavar="[COMMAND]")

Number = Annotated[int, typer.Argument(min=1, max=2**63 - 1, help="As `backfill status` shows it.")]


@app.callback(invoke_without_command=True)
def backfill(
    context: typer.Context,
    source: Annotated[str | None, typer.Option(metavar="AET@HOST:PORT", help="The PACS, or its DICOMweb URL.")] = None,
    first: FromOption = None,
    last: ToOption = None,
    accessions: AccessionsOption = None,
    now: NowOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be fetched.")] = False,
    follow: FollowOption = False,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Queue a PACS's past studies for the daemon. The commands follow, pause, resume or cancel that."""
    if context.invoked_subcommand:
        context.obj = {"data_dir": data_dir, "config": config}
        if any((source, first, last, accessions, now, dry_run, follow, as_json)):
            raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")
        return
    from octdaemon.service.data_dir import new_or_existing_database

    settings = load_settings(config, data_dir=data_dir)
    choice = choosing.chosen(settings, first, last, accessions)
    name = choosing.checked_source(source) if source else choosing.only_source(settings)
    if dry_run:
        _survey(settings, name, choice, as_json)
        return
    with new_or_existing_database(settings) as database:
        number = choosing.queue(settings, database, Origin.BACKFILL, name, choice, now, quietly=as_json)
        if follow:
            choosing.follow(database, number)
        if follow or as_json:
            choosing.show(settings, database, number, as_json=as_json)


@app.command()
def status(
    context: typer.Context,
    number: Annotated[int | None, typer.Argument(min=1, max=2**63 - 1, help="Only this one.")] = None,
    follow: FollowOption = False,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Show the progress of backfills and rescreens. It lists what they could not get."""
    from octdaemon.service.data_dir import existing_database
    from octdaemon.store.fetching import backfills

    settings = _settings(context, config, data_dir)
    with existing_database(settings) as database:
        with database.read() as tx:
            numbers = [number] if number else [each.id for each in backfills.of_interest(tx, ended=20)]
        if not numbers and not as_json:
            print("There has been no backfill.")
        for each in numbers:
            if follow:
                choosing.follow(database, each)
            choosing.show(settings, database, each, as_json=as_json)


@app.command()
def pause(context: typer.Context, number: Number, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Stop after the study in hand, and keep the position."""
    _change(_settings(context, config, data_dir), number, "paused", "running")


@app.command()
def resume(
    context: typer.Context,
    number: Number,
    now: NowOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Go on from where it was paused, or is waiting for the night."""
    _change(_settings(context, config, data_dir), number, "running", "paused", now=now)


@app.command()
def cancel(context: typer.Context, number: Number, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Stop for good after the study in hand. Its failures are dropped, and what was fetched is still reported."""
    _change(_settings(context, config, data_dir), number, "cancelled", "running", "paused", "finished")


def _settings(context: typer.Context, config: Path | None, data_dir: Path | None) -> "Settings":
    return load_settings(config or context.obj["config"], data_dir=data_dir or context.obj["data_dir"])


def _change(settings: "Settings", number: int, state: str, *was: str, now: bool = False) -> None:
    from octdaemon.service.data_dir import existing_database
    from octdaemon.store.fetching import backfills, fetches
    from octdaemon.store.fetching.backfills import State

    with existing_database(settings) as database:
        with database.write() as tx:
            if (present := backfills.get(tx, number).state) not in (state, *was):
                raise OctdaemonError(f"Backfill {number} is {present}. Queue a new one; it skips what is screened.")
            backfills.set_state(tx, number, State(state), was=list(map(State, was)))
            if now:
                backfills.ignore_window(tx, number)
            audit_command(tx, f"set backfill {number} to {state}" + (", ignoring the night window" if now else ""))
        dropping = state == State.CANCELLED
        while dropping:
            with database.write() as tx:
                dropping = fetches.drop_some(tx, number)
    print(f"Backfill {number} is {state}.")


def _survey(settings: "Settings", source: str, choice: "Choice", as_json: bool) -> None:
    from octdaemon.service.data_dir import existing_database, has_database
    from octdaemon.service.fetching.survey import survey
    from octdaemon.store.fetching import holdings

    def holdings_of(study_uid: str) -> holdings.Holdings:
        if not database:
            return holdings.Holdings()
        with database.read() as tx:
            return holdings.of_study(tx, study_uid)

    def tell(done: int) -> None:
        if sys.stderr.isatty():
            print(
                f"Asked about {done} of {len(choice)} {choice.by}",
                end="\r" if done < len(choice) else "\n",
                file=sys.stderr,
            )

    with existing_database(settings) if has_database(settings) else nullcontext() as database:
        found = survey(settings, source, choice, holdings_of, tell)
    if as_json:
        print(json.dumps(asdict(found)))
        return
    lines = [
        f"Found             {found.studies} studies with {found.series} series",
        f"Screened here     {found.series_screened} series",
        f"Reported in PACS  {found.series_reported} series, it seems; each report is read before one is skipped",
        f"To fetch          {found.series_to_fetch} series, {found.objects_to_fetch} objects, "
        f"in {found.studies_to_fetch} studies",
        *([f"No answer about   {found.studies_unreadable} studies"] if found.studies_unreadable else []),
        *(f"Would be passed over: {study}" for study in found.passed_over),
        *([f"{PASSED_OVER_ADVICE}."] if found.passed_over else []),
        *(f"May be incomplete: {gap}" for gap in found.gaps),
        *(f"Was not found: {entry}" for entry in found.not_found),
    ]
    print(*lines, "Nothing was queued.", sep="\n")
