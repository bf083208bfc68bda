"""What `train`, `evaluate` and `calibrate` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.screen import make_folder
from octdaemon.domain.errors import OctdaemonError

if TYPE_CHECKING:
    from rich.progress import Progress

    from octdaemon.modelling.cases import Case
    from octdaemon.modelling.labels import LabelledScan
    from octdaemon.screening.pipeline import Screener
    from octdaemon.settings import Settings


def _strictly_between_0_and_1(share: float) -> float:
    if not 0 < share < 1:
        raise typer.BadParameter("give a share between 0 and 1, such as 0.95 for 95%")
    return share


def share_option(help_: str) -> object:
    return typer.Option(metavar="SHARE", callback=_strictly_between_0_and_1, help=help_)


LabelsArgument = Annotated[
    Path,
    typer.Argument(
        metavar="LABELS", help="A CSV file with columns file, label, patient; or a folder of label folders."
    ),
]
OnlyOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Use only the rows that match. May be repeated.")
]
LabelMapOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A CSV file with columns label, meaning (NORMAL, a finding or EXCLUDE)."),
]
NewBundleOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder for the bundle.")]
PrevalenceOption = Annotated[float, share_option("The share of abnormal eyes among those that the site screens.")]


def make_bundle_folder(out: Path) -> None:
    """A bundle that made results must stay as it is, so none is ever overwritten."""
    from octdaemon.inference.bundle import MANIFEST_FILE

    if (out / MANIFEST_FILE).exists():
        raise OctdaemonError(f"{out} already holds a bundle. Choose another folder.")
    make_folder(out)


def progress_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True, markup=False, soft_wrap=True), redirect_stdout=False)


def read_sampled_scans(
    settings: "Settings", labels: Path, only: list[str] | None, label_map: Path | None
) -> list["LabelledScan"]:
    """The scans to measure the bundle on. Those labelled because a model flagged them would inflate its sensitivity."""
    from octdaemon.inference.bundle import load_bundle
    from octdaemon.modelling.labels import read_labels

    classes = load_bundle(settings.bundle).manifest.labels
    scans = read_labels(labels, settings.labels_encoding, only or (), classes=classes, label_map=label_map)
    sampled_scans = [scan for scan in scans if scan.is_sampled]
    cause = "scans have sampled=no: they were labelled because a model flagged them, so they would inflate sensitivity"
    if not sampled_scans:
        raise OctdaemonError(f"All {len(scans)} {cause}. Label scans that were sampled whatever their outcome.")
    if excluded_count := len(scans) - len(sampled_scans):
        typer.echo(f"{excluded_count} of {len(scans)} {cause}. They are excluded.", err=True)
    return sampled_scans


@contextmanager
def screened(
    settings: "Settings", scans: list["LabelledScan"]
) -> Iterator[tuple[list["Case"], "Screener", "Progress"]]:
    from octdaemon.modelling.cases import screened_cases
    from octdaemon.screening.pipeline import Screener

    with Screener.open(**settings.for_screening()) as screener, progress_bars() as progress:
        yield screened_cases(scans, screener, progress), screener, progress
