import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    YesOption,
    audit_command,
    database_of,
    load_settings,
    operator,
)
from octdaemon.cli.wording import get_display_zone, local_time

if TYPE_CHECKING:
    from octdaemon.store.database import Transaction
    from octdaemon.store.instances import Instance

app = typer.Typer(no_args_is_help=True, help="Decide on objects whose identity conflicts with another.")

Number = Annotated[int, typer.Argument(min=1, max=2**63 - 1, help="As `held list` shows it.")]


@app.command("list")
def list_held(data_dir: DataDirOption = None, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show what is held, with patient IDs and the files to look at."""
    from octdaemon.service.data_dir import existing_database, open_spool
    from octdaemon.store import held

    settings = load_settings(config, data_dir=data_dir)
    spool = open_spool(settings)
    with existing_database(settings) as database, database.read() as tx:
        groups = {group: held.members(tx, group.number) for group in held.groups(tx)}
        zone = get_display_zone(tx, settings)
    if not groups and not as_json:
        print("Nothing is held.")
    for group, members in groups.items():
        files = [spool.location(instance.file) for instance in members]
        if as_json:
            print(json.dumps({**asdict(group), "files": files}))
        else:
            print(f"{group.number}: {group.objects} from {group.sender} at {local_time(group.received_at, zone)}")
            print(f"  Held because {group.cause.explain()}.")
            print(f"  Patient ID {group.patient_id!r}, study {group.study_uid}, series {group.series_uid}")
            print(*(f"  {file}" for file in files), sep="\n")


@app.command()
def release(number: Number, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Screen held objects. They are reported on their own, under the patient that they name."""
    from octdaemon.store import held

    with database_of(config, data_dir) as database, database.write() as tx:
        released = held.release(tx, number, operator())
        _audit_decision(tx, "released", released)
    print(f"Released {len(released)}.")


@app.command()
def discard(
    number: Number,
    yes: YesOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Delete held objects for good."""
    from octdaemon.service.data_dir import existing_database, open_spool
    from octdaemon.service.spool_label import require_same_spool
    from octdaemon.store import held

    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database:
        require_same_spool(database, spool := open_spool(settings))
        with database.read() as tx:
            count = len(held.members(tx, number))
        if not yes:
            typer.confirm(f"Delete {count} unscreened objects? The sender may have no other copy.", abort=True)
        with database.write() as tx:
            discarded = held.discard(tx, number, operator())
            _audit_decision(tx, "discarded", discarded)
    for instance in discarded:
        spool.remove(instance.file)
    print(f"Discarded {len(discarded)}.")


@app.command()
def history(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Show who released, discarded, dismissed or purged what."""
    from octdaemon.service.data_dir import existing_database
    from octdaemon.store import held

    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database, database.read() as tx:
        decisions, zone = held.decisions(tx), get_display_zone(tx, settings)
    if not decisions:
        print("Nothing has been released, discarded, dismissed or purged.")
    for decision in decisions:
        print(local_time(decision.at, zone), decision.actor, decision.action, decision.detail)


def _audit_decision(tx: "Transaction", verb: str, group: list["Instance"]) -> None:
    from octdaemon.store.reading.access_log import find_study_id

    header = group[0].header
    detail = f"{verb} {len(group)} held objects of series {header.series_uid}, study {header.study_uid}"
    audit_command(tx, detail, study_id=find_study_id(tx, header.study_uid, header.patient_id))
