"""`octdaemon screen`: files and folders to outcomes, with no daemon."""

import json
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, JsonOption, RuntimeOption, load_settings
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import SCOPE, EyeResult, Laterality, Outcome, probability_text

if TYPE_CHECKING:
    from octdaemon.screening.batch import Group
    from octdaemon.settings import Settings

PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="DICOM, TIFF, JPEG, PNG or BMP files, or folders of them.")
]

_EYES = {Laterality.RIGHT: "right", Laterality.LEFT: "left", None: "eye?"}


def screen(
    paths: PathsArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a structured report for each DICOM series here.")
    ] = None,
    as_json: JsonOption = False,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """Screen files or folders, and print an outcome for each eye."""
    from rich.console import Console
    from rich.progress import Progress

    from octdaemon.screening.batch import group_files, screen_groups
    from octdaemon.screening.pipeline import Screener

    settings = load_settings(config, bundle=bundle, runtime=runtime)
    scan_paths = scans_under(paths)
    if out:
        make_folder(out)
    outcomes: Counter[Outcome] = Counter()
    console = Console(stderr=True)
    with (
        Screener.open(**settings.for_screening()) as screener,
        # On a terminal the results themselves show the progress.
        Progress(console=console, transient=True, redirect_stdout=False, disable=not _bar_is_useful()) as progress,
    ):
        groups = group_files(screener, scan_paths, settings.character_set)
        for group, eyes in progress.track(screen_groups(screener, groups), len(groups), description="Screening"):
            report = _write_report(group, eyes, out, settings) if out and group.gets_report else None
            for eye in eyes:
                typer.echo(_as_json(eye, report) if as_json else _as_line(eye))
                outcomes[eye.outcome] += 1
    counts = ", ".join(f"{outcomes[outcome]} {outcome.replace('_', ' ')}" for outcome in Outcome)
    typer.echo(f"{counts}. {SCOPE}", err=True)


def _bar_is_useful() -> bool:
    return sys.stderr.isatty() and not sys.stdout.isatty()


def scans_under(paths: list[Path]) -> list[Path]:
    from octdaemon.screening.files import find_files

    found = find_files(paths)
    if found.strays:
        examples = ", ".join(sorted({printable(stray.name) for stray in found.strays})[:3])
        typer.echo(f"Files passed over as not scans: {len(found.strays)}, such as {examples}.", err=True)
    if not found.scans:
        raise OctdaemonError(f"There are no scans in {', '.join(map(printable, paths))}.")
    return found.scans


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OctdaemonError(f"Cannot write to the folder {folder}: {error.strerror}.") from None


def printable(text: object) -> str:
    """A file's name may be in another encoding, and a header may hold a terminal's control codes."""
    return "".join(character if character.isprintable() else "?" for character in str(text))


def _write_report(group: "Group", eyes: tuple[EyeResult, ...], out: Path, settings: "Settings") -> Path:
    from octdaemon.dicom.report import build_report

    report = build_report(group.images, eyes, character_set=settings.character_set, zone=settings.zone)
    path = out / f"{report.sop_instance_uid}.dcm"  # our own UID: no value from a sender becomes a path
    try:
        path.write_bytes(report.data)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise OctdaemonError(f"Cannot write the report {path}: {error.strerror}.") from None
    return path


def _as_json(eye: EyeResult, report: Path | None) -> str:
    wording = {"reason": eye.reason and eye.reason.explain(eye.detail), "reason_code": eye.reason}
    return json.dumps(asdict(eye) | wording | {"scope": SCOPE, "report": report and str(report)})


def _as_line(eye: EyeResult) -> str:
    probability = "" if eye.probability is None else probability_text(eye.probability)
    source = printable(eye.sources[0]) + (f" and {len(eye.sources) - 1} more" if len(eye.sources) > 1 else "")
    notes = (
        [eye.reason.explain(eye.detail)] if eye.reason else [eye.finding and f"Likeliest: {eye.finding}.", eye.detail]
    )
    return "  ".join([f"{eye.outcome:<12} {probability:<8} {_EYES[eye.laterality]:<5}", source, *filter(None, notes)])
