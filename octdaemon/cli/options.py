"""Options that several commands share. Each defaults to None, which leaves the choice to the settings."""

import getpass
import logging
import os
import re
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.domain.logs import log_to_stderr

if TYPE_CHECKING:
    from octdaemon.settings import Settings
    from octdaemon.store.database import Database, Transaction

logger = logging.getLogger(__name__)

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", envvar="OCTDAEMON_CONFIG", help="TOML file of settings.")
]
BundleOption = Annotated[
    str | None, typer.Option("--bundle", metavar="NAME_OR_DIR", help="Model bundle.", show_default="starter")
]
RuntimeOption = Annotated[
    str | None, typer.Option("--runtime", metavar="NAME", help="Inference runtime.", show_default="auto")
]
DataDirOption = Annotated[
    Path | None, typer.Option("--data-dir", metavar="DIR", help="Folder of the daemon's spool and database.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def _day(text: str) -> date:
    """Only with the year first, as 01/02/2026 is two different days."""
    if not (
        parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text)
    ):
        raise typer.BadParameter(f"write {text!r} as YYYY-MM-DD, such as 2026-03-31.")
    try:
        return date(*map(int, parts.groups()))
    except ValueError as error:
        raise typer.BadParameter(f"there is no day {text}: {error}.") from None


def day_option(flag: str, help_: str, show_default: str | bool = False) -> object:
    return typer.Option(flag, parser=_day, metavar="DATE", help=help_, show_default=show_default)


def load_settings(config: Path | None, **flags: object) -> "Settings":
    """The settings for one command, with the log set to their level. A flag that is None was not given."""
    from octdaemon.settings import mistyped_variables, read_settings

    settings = read_settings(config, {name: value for name, value in flags.items() if value is not None})
    log_to_stderr(settings.log_level, settings.log_format, settings.time_zone)
    for warning in mistyped_variables():
        logger.warning(warning)
    return settings


def database_of(config: Path | None, data_dir: Path | None) -> AbstractContextManager["Database"]:
    from octdaemon.service.data_dir import existing_database

    return existing_database(load_settings(config, data_dir=data_dir))


def operator() -> str:
    """The person behind `sudo -u octdaemon`, where there is one."""
    return os.environ.get("SUDO_USER") or getpass.getuser()


def audit_name() -> str:
    """In the worklist's audit trail, where a user may have the operator's name."""
    return f"{operator()} (command line)"


def audit_command(tx: "Transaction", detail: str, *, study_id: int | None = None) -> None:
    """List a state-changing command on the Audit page. Call it in the transaction that makes the change."""
    from octdaemon.store.reading import access_log

    access_log.note(tx, audit_name(), access_log.Action.OPERATED, detail, study_id=study_id)
