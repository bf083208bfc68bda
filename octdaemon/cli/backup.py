from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import ConfigOption, DataDirOption, audit_command, load_settings
from octdaemon.domain.errors import OctdaemonError

if TYPE_CHECKING:
    from octdaemon.service.backup import Copied
    from octdaemon.settings import Settings


def backup(
    folder: Annotated[Path, typer.Argument(help="An empty folder, or an earlier backup to bring up to date.")],
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Copy the database and the received objects. The daemon may go on serving."""
    from octdaemon.service import backup

    settings = load_settings(config, data_dir=data_dir)
    copied = backup.back_up(settings, folder.absolute())
    _audit_copy(settings, f"backed up the database and {copied.objects} objects to {folder.absolute()}")
    _tell("Backed up", copied)


def restore(
    folder: Annotated[Path, typer.Argument(help="A folder made by `backup`.")],
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Put a backup into a new data folder. With database_url, that PostgreSQL database must be empty."""
    from octdaemon.service import backup

    settings = load_settings(config, data_dir=data_dir)
    copied = backup.restore(settings, folder.absolute())
    _audit_copy(settings, f"restored the database and {copied.objects} objects from {folder.absolute()}")
    _tell("Restored", copied)


def _audit_copy(settings: "Settings", detail: str) -> None:
    from octdaemon.service.data_dir import existing_database

    with existing_database(settings) as database, database.write() as tx:
        audit_command(tx, detail)


def _tell(done: str, copied: "Copied") -> None:
    print(f"{done} the database and {copied.objects} objects.")
    if copied.lacking:
        raise OctdaemonError(
            "\n  ".join(["These were damaged or missing, and were left out. Send their scans again.", *copied.lacking])
        )
