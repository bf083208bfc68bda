import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, RuntimeOption, load_settings
from octdaemon.domain.results import DISCLAIMER, SCOPE, Outcome, probability_text

if TYPE_CHECKING:
    from octdaemon.service.demo import Answer

_STYLES = {Outcome.ABNORMAL: "bold red", Outcome.NOT_ANALYSED: "yellow", Outcome.NORMAL: "green"}


def demo(
    folder: Annotated[Path | None, typer.Argument(help="Real scans to send in place of synthetic ones.")] = None,
    web: Annotated[bool, typer.Option("--web", help="Then leave the worklist running, until Ctrl-C.")] = False,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """See it work. It starts the daemon and a small PACS on loopback, sends scans, and shows their reports."""
    from octdaemon.service import demo

    settings = load_settings(config, bundle=bundle, runtime=runtime, log_level="warning")
    scans = demo.scans_in(folder) if folder else demo.synthetic_scans(with_volumes=web)
    print("Starting the daemon and a small PACS on loopback, then sending scans by DICOM...", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the demo's copies of the scans are removed
    with demo.running(settings, scans, web=web) as (answers, worklist):
        _show(answers, are_synthetic=not folder)
        if worklist:
            with suppress(KeyboardInterrupt):
                print(f"\nThe worklist is at {worklist.url}", f"  Name      {worklist.user}", sep="\n")
                print(f"  Password  {worklist.password}", "Ctrl-C stops it and deletes its data.", sep="\n", flush=True)
                worklist.keep_running()


def _show(answers: "list[Answer]", *, are_synthetic: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(Column("Sent", overflow="fold"), "Device", "Eye", "Report says", "P(abnormal)", box=None)
    notes = []
    for answer in answers:
        for eye in answer.eyes:
            outcome = Text(eye.outcome.replace("_", " "), _STYLES[eye.outcome])
            probability = "" if eye.probability is None else probability_text(eye.probability)
            table.add_row(Text(answer.label), Text(answer.device), eye.laterality or "?", outcome, probability)
        if not answer.eyes:
            table.add_row(Text(answer.label), Text(answer.device), "", "not sent" if answer.fault else "no report")
        notes += [f"{answer.label}: {note}" for note in (answer.fault, *(eye.comment for eye in answer.eyes)) if note]
    print("Structured reports that the PACS received:\n")
    Console().print(table)
    if are_synthetic:
        notes.append("The scans are synthetic; the verdicts are the model's. For real scans: octdaemon demo FOLDER")
    print("", *notes, f"{SCOPE} {DISCLAIMER}", sep="\n")
