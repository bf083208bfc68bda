from typing import Annotated

import typer

from octdaemon.cli.options import ConfigOption, DataDirOption, audit_command, database_of
from octdaemon.domain.endpoints import Destination, parse_destination
from octdaemon.domain.listeners import Hl7Listener


def retry(
    redirect: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="OLD NEW", help="Instead, readdress what is owed to one destination or listener to another."
        ),
    ] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Queue again what has failed. That is jobs, fetches, and refused HL7 and FHIR messages."""
    from octdaemon.store import announcements, outbox
    from octdaemon.store.retries import retry_all

    peers = _addresses(*redirect) if redirect else None
    with database_of(config, data_dir) as database, database.write() as tx:
        if peers:
            moved = announcements.redirect(tx, *peers) + outbox.redirect(tx, *peers)
            audit_command(tx, f"redirected {moved} deliveries from {peers[0]} to {peers[1]}")
            done = f"Readdressed {moved} reports. They go once {peers[1]} is in the settings."
        else:
            retried = retry_all(tx)
            audit_command(tx, retried.describe())
            done = f"Queued {retried.jobs} failed jobs and {retried.fetches} failed fetches again."
            if retried.messages:
                done += f" {retried.messages} refused HL7 or FHIR messages will be written anew."
    print(done)


def _addresses(old: str, new: str) -> tuple[str, str]:
    """As the outbox has them."""
    try:
        before, after = _parsed(old), _parsed(new)
        if isinstance(before, Hl7Listener) != isinstance(after, Hl7Listener):
            raise ValueError("an HL7 listener, HOST:PORT, can only stand in for another")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--redirect") from None
    return str(before), str(after)


def _parsed(text: str) -> Destination | Hl7Listener:
    address = text.partition("?")[0] if "://" in text or "/" not in text else text
    return parse_destination(address) if "@" in address or "/" in address else Hl7Listener.parse(address)
