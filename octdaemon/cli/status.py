import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import ConfigOption, DataDirOption, JsonOption, load_settings
from octdaemon.cli.wording import PASSED_OVER_ADVICE, get_display_zone, local_time, progress_line

if TYPE_CHECKING:
    from octdaemon.store.database import Transaction
    from octdaemon.store.overview import Overview
    from octdaemon.store.study_flag import Study


def status(
    data_dir: DataDirOption = None,
    as_json: JsonOption = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the newest studies and faults.")] = 20,
    config: ConfigOption = None,
) -> None:
    """Show the daemon's work and what needs attention. It ends with the newest studies."""
    from octdaemon.service.data_dir import existing_database, is_served, open_spool
    from octdaemon.store.outbox import GIVEN_UP_TOTAL
    from octdaemon.store.overview import overview
    from octdaemon.store.reports import WITHHELD_TOTAL
    from octdaemon.store.serving import last

    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database, database.read() as tx:
        found, daemon, hosts = overview(tx, limit=limit), last(tx), _hosts(tx)
        zone = get_display_zone(tx, settings)
        unsent = {name: tx.total(name) for name in (WITHHELD_TOTAL, GIVEN_UP_TOTAL)}
    free = open_spool(settings).free_bytes()
    is_low = free < (daemon or settings).min_free_bytes
    serving = is_served(settings.data_dir) or not all(process["is_silent"] for process in hosts)
    if as_json:
        disk = {"free_bytes": free, "is_low": is_low}
        print(
            json.dumps(
                {"serving": serving, "hosts": hosts, "disk": disk, "unsent": unsent, **asdict(found)}, default=str
            )
        )
    else:
        print(f"Daemon    {'running' if serving else 'NOT RUNNING'} in {settings.data_dir}")
        if hosts:
            print(f"Hosts     {_hosts_line(hosts)}")
        low = ". LOW: new scans are REFUSED. Free some space, or see `octdaemon purge --help`" if is_low else ""
        print(f"Disk      {free / 1e9:.1f} GB free{low}", *_lines(found, zone, *unsent.values()), sep="\n")


def _hosts(tx: "Transaction") -> list[dict[str, object]]:
    from octdaemon.store import members

    return [
        {"machine": each.machine, "role": each.role, "is_silent": tx.now - each.heard_at > each.lease_seconds}
        for each in members.listed(tx)
        if each.role != "supervisor"
    ]


def _hosts_line(hosts: list[dict[str, object]]) -> str:
    roles: dict[object, list[str]] = {}
    for process in hosts:
        roles.setdefault(process["machine"], []).append(f"{process['role']}{' SILENT' if process['is_silent'] else ''}")
    return "; ".join(f"{machine}: {', '.join(its)}" for machine, its in roles.items())


def _lines(found: "Overview", zone: tzinfo, withheld: int, given_up: int) -> Iterator[str]:
    yield "Objects   {received} received".format_map(found.totals)
    yield "Jobs      {queued} queued, {running} running, {blocked} waiting, {failed} failed".format_map(found.jobs)
    yield "Eyes      {abnormal} abnormal, {not_analysed} not analysed, {normal} normal".format_map(found.totals)
    yield "Reports   {reports} made, {delivered} deliveries".format_map(found.totals)
    if withheld:
        yield f"Shadow    {withheld} of those were made in shadow, and sent to nobody"
    if given_up:
        yield f"Given up  {given_up} key images, selections or rejection notes. The log says why"
    fetching = found.fetching
    for poll in fetching.polls:
        last = f"last at {local_time(poll.polled_at, zone)}" if poll.polled_at else "not yet"
        yield f"Polling   {poll.source}, {last}" + (f". FAILING: {poll.error}" if poll.error else "")
    if fetching.last_night and fetching.backfills:
        yield f"Night     to {local_time(fetching.last_night.closed_at, zone)}: {fetching.last_night}"
    sections = {
        "Backlog (see `octdaemon backfill status`)": list(map(progress_line, fetching.backfills)),
        "Polling may be missing studies": [f"{gap.source}: {gap.what}" for gap in fetching.gaps],
        f"Passed over by polling. {PASSED_OVER_ADVICE}": fetching.passed_over,
        "Undelivered": [
            f"{owed.reports} {owed.kind}s for {owed.destination}. {owed.error or ''}" for owed in found.undelivered
        ],
        "Failed (`octdaemon retry` runs them again)": [
            f"{failure.kind} job of series {failure.series_uid}: {failure.error}" for failure in found.failures
        ]
        + [f"fetch of study {fetch.study_uid}: {fetch.error}" for fetch in fetching.failures],
        "Not taken from a watched folder": [
            f"`find {shlex.quote(file.folder)} -inum {file.inode}`: {file.refusal}"
            if file.inode
            else f"{file.folder}: {file.refusal}"
            for file in found.refused_files
        ],
        "Held (see `octdaemon held --help`)": [
            f"{group.number}: {group.objects} of series {group.series_uid}: {group.cause}" for group in found.held
        ],
        "Not received (see `octdaemon unreceived --help`)": [
            f"image {image.uid} of series {image.series_uid or 'unknown'}: {image.cause}" for image in found.unreceived
        ],
        "Newest studies": [line for study in found.studies for line in _study_lines(study, zone)],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}".rstrip() for line in lines))


def _study_lines(study: "Study", zone: tzinfo) -> Iterator[str]:
    from octdaemon.store.study_flag import absence

    absent = absence(study.notes, is_in_progress=study.is_in_progress, has_unknown_side=bool(study.unknown_side))
    eyes = f"right {study.right or absent}, left {study.left or absent}"
    if study.unknown_side:
        eyes += f", side unknown {study.unknown_side}"
    summary = f"{(study.outcome or 'in progress').upper():12}  {eyes:39}".replace("_", " ")
    yield f"{local_time(study.changed_at, zone)}  {summary}  {study.uid}"
    yield from (f"    {note}" for note in study.notes)
