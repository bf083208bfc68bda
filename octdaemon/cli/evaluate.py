"""`octdaemon evaluate`: how well a bundle does on labelled scans that it has never seen."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from octdaemon.cli.modelling_options import (
    LabelMapOption,
    LabelsArgument,
    OnlyOption,
    PrevalenceOption,
    read_sampled_scans,
    screened,
)
from octdaemon.cli.options import BundleOption, ConfigOption, RuntimeOption, load_settings
from octdaemon.cli.screen import make_folder, printable

_ERRORS_SHOWN = 9


def evaluate(
    labels: LabelsArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For evaluation.html and evaluation.json.")],
    prevalence: PrevalenceOption = 0.1,
    only: OnlyOption = None,
    label_map: LabelMapOption = None,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure a bundle on labelled scans. It must not have been trained on their patients."""
    from octdaemon.modelling import evaluation
    from octdaemon.modelling.evaluation_page import evaluation_page
    from octdaemon.screening.explanation import explained

    settings = load_settings(config, bundle=bundle, runtime=runtime)
    scans = read_sampled_scans(settings, labels, only, label_map)
    make_folder(out)
    with screened(settings, scans) as (cases, screener, progress):
        worst = evaluation.worst_errors(cases, _ERRORS_SHOWN)
        errors = [(case, explained(case.eye, screener).grad_cam()) for case in worst]
        task = progress.add_task("Bootstrapping", total=None)
        found = evaluation.evaluate(cases, screener.bundle, prevalence)
        progress.update(task, total=1, completed=1)
    (out / "evaluation.json").write_text(json.dumps(found, default=asdict, indent=1, allow_nan=False), encoding="utf-8")
    (out / "evaluation.html").write_text(evaluation_page(found, errors), encoding="utf-8", errors="replace")

    for name, group in found["groups"].items():
        figures = group[evaluation.ENSEMBLE]
        listed = [f"{key} {figures[key]}" for key in ("auc", "sensitivity", "specificity") if figures[key]]
        typer.echo(f"{printable(name)} ({group['scans']}): {', '.join(listed)}")
    among, overall = found["findings"]["macro_f1_among_labels"], found["findings"]["macro_f1"]
    typer.echo(f"Mean F1 in naming the classes: {overall:.3f}, or {among:.3f} among only those that are labelled here.")
    typer.echo(f"{sum(found['not_analysed'].values())} not analysed, and counted as missed.")
    for line in (*found["caveats"], f"The report is {out / 'evaluation.html'}"):
        typer.echo(line, err=True)
