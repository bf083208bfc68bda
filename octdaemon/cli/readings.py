from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from octdaemon.cli.options import ConfigOption, DataDirOption, audit_name, day_option, load_settings

app = typer.Typer(no_args_is_help=True, help="Use the decisions that readers made in the worklist.")


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    since: Annotated[date | None, day_option("--since", "Only what was read from this day on.")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Write labels.csv, with a copy of each scan. It is patient data, for `train`, `evaluate` or `calibrate`."""
    from octdaemon.service.data_dir import existing_database
    from octdaemon.web.export import Export

    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database:
        export = Export(settings, database, since, by=audit_name())
        export.save(folder)
    print(export.account)
