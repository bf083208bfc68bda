"""The `octdaemon` command. Its modules import anything heavy inside the command, so that `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from octdaemon.cli import (
    backfill,
    backup,
    calibrate,
    demo,
    doctor,
    engines,
    evaluate,
    explain,
    held,
    inspect,
    purge,
    readings,
    rescreen,
    retry,
    screen,
    serve,
    status,
    train,
    unreceived,
    users,
)
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.logs import log_to_stderr
from octdaemon.domain.results import DISCLAIMER

# Locals in a traceback could show a patient's name or the database password.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"octdaemon {version('octdaemon')}")
        raise typer.Exit


@app.callback(epilog=DISCLAIMER)
def octdaemon(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Screen retinal OCT scans and report each eye as normal, abnormal or not analysed."""
    log_to_stderr()


app.command()(serve.serve)
app.command()(screen.screen)
app.command()(inspect.inspect)
app.command()(status.status)
app.add_typer(held.app, name="held")
app.add_typer(unreceived.app, name="unreceived")
app.add_typer(backfill.app, name="backfill")
app.command()(rescreen.rescreen)
app.command()(retry.retry)
app.command()(purge.purge)
app.add_typer(users.app, name="users")
app.add_typer(readings.app, name="readings")
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(doctor.doctor)
app.command()(demo.demo)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(calibrate.calibrate)
app.command()(explain.explain)
app.add_typer(engines.app, name="engines")


def main() -> None:
    # A short command is mostly imports, whose objects are not worth searching for garbage, least of all at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="octdaemon")
    except OctdaemonError as error:
        sys.exit(f"octdaemon: {error}")
    except OSError as error:
        sys.exit(f"octdaemon: {error.filename}: {error.strerror}." if error.filename else f"octdaemon: {error}")
