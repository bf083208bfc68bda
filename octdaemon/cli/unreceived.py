import json
from collections import Counter
from dataclasses import asdict
from typing import Annotated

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
from octdaemon.domain.errors import OctdaemonError

app = typer.Typer(no_args_is_help=True, help="Deal with images that a sender began and we do not have.")


@app.command("list")
def list_unreceived(data_dir: DataDirOption = None, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each, with its study, series and cause."""
    from octdaemon.store import unreceived

    with database_of(config, data_dir) as database, database.read() as tx:
        images, zone = unreceived.awaited(tx), get_display_zone(tx, load_settings(config, data_dir=data_dir))
    if not images and not as_json:
        print("No image is awaited.")
    for image in images:
        if as_json:
            print(json.dumps(asdict(image)))
        else:
            print(f"{image.uid} at {local_time(image.noted_at, zone)}: {image.cause}")
            print(f"  Study {image.study_uid or 'unknown'}, series {image.series_uid or 'unknown'}")


@app.command()
def dismiss(
    uids: Annotated[list[str] | None, typer.Argument(metavar="UID", help="Of images, series or studies.")] = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Only what was lost at least this long ago.")
    ] = None,
    yes: YesOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Stop listing images that will never be sent again. No report or flag changes."""
    from octdaemon.store import unreceived

    if not uids and older_than is None:
        raise typer.BadParameter("Name images, series or studies by UID, or give --older-than DAYS.")
    with database_of(config, data_dir) as database:
        with database.read() as tx:
            images = unreceived.awaited(tx, uids or (), older_than_days=older_than)
        if not images:
            raise OctdaemonError("No such image is awaited. See `octdaemon unreceived list`.")
        for study_uid, count in Counter(image.study_uid for image in images).items():
            print(f"{count} of study {study_uid or 'unknown'}")
        if not yes:
            typer.confirm("Nobody has screened these, so a patient may need a new scan. Dismiss them?", abort=True)
        with database.write() as tx:
            dismissed = unreceived.dismiss(tx, images, operator())
            audit_command(tx, f"dismissed {dismissed} images that were not received")
    print(f"Dismissed {dismissed}. Their series stay incomplete.")
