"""`octdaemon inspect`: how each file is understood, so that a site can write its device's profile."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, JsonOption, load_settings
from octdaemon.cli.screen import PathsArgument, make_folder, printable, scans_under


def inspect(
    paths: PathsArgument,
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save each frame here, after its profile and as the networks see it."),
    ] = None,
    as_json: JsonOption = False,
    bundle: BundleOption = None,
    config: ConfigOption = None,
) -> None:
    """Show each file's profile, geometry, eye and quality. It names no patient."""
    from octdaemon.screening.inspection import Inspector
    from octdaemon.screening.pipeline import Screener

    settings = load_settings(config, bundle=bundle)
    files = scans_under(paths)
    if save:
        make_folder(save)
    with Screener.open(**settings.for_screening()) as screener:
        inspector = Inspector(screener)
        for number, path in enumerate(files, 1):
            facts = {"file": str(path)} | inspector.facts(path, save and save / f"{number:04}")
            typer.echo(json.dumps(facts) if as_json else _as_text(facts))


def _as_text(facts: dict[str, Any]) -> str:
    lines = [f"  {name:<13} {_worded(value)}" for name, value in facts.items() if value and name != "file"]
    return "\n".join(map(printable, [facts["file"], *lines]))


def _worded(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {part}" for name, part in value.items())
    return "; ".join(map(str, value)) if isinstance(value, list) else str(value)
