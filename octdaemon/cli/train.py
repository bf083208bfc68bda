"""`octdaemon train`: labelled scans and a recipe to a bundle."""

import importlib.util
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from octdaemon.cli.modelling_options import (
    LabelMapOption,
    LabelsArgument,
    NewBundleOption,
    OnlyOption,
    make_bundle_folder,
    progress_bars,
)
from octdaemon.cli.options import ConfigOption, load_settings
from octdaemon.cli.screen import make_folder
from octdaemon.domain.errors import OctdaemonError


def train(
    labels: LabelsArgument,
    out: NewBundleOption,
    recipe: Annotated[
        str, typer.Option(metavar="NAME_OR_FILE", help="starter, checkup, explainable or TOML.")
    ] = "starter",
    name: Annotated[str | None, typer.Option(help="The name that results give.", show_default="DIR's name")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="BUNDLE", help="Start from its networks.")] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Start from random weights.")] = False,
    weights_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Pretrained weights, instead of the hub.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Instead of the recipe's.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Instead of the recipe's.")] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Leave the GPU alone.")] = False,
    work_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For checkpoints.", show_default="DIR.work")
    ] = None,
    only: OnlyOption = None,
    label_map: LabelMapOption = None,
    config: ConfigOption = None,
) -> None:
    """Train a bundle. Run the same command again to resume."""
    from octdaemon.inference.bundle import load_bundle
    from octdaemon.modelling.labels import read_labels
    from octdaemon.modelling.recipe import adjusted, load_recipe
    from octdaemon.screening.reader import ScanReader

    settings = load_settings(config)
    if bool(start) + from_scratch + bool(weights_dir) > 1:
        raise OctdaemonError("--from, --from-scratch and --weights-dir each choose the initial weights. Give one.")
    out = out.resolve()
    chosen = adjusted(load_recipe(recipe), name=name or out.name, epochs=epochs, seed=seed, from_scratch=from_scratch)
    scans = read_labels(labels, settings.labels_encoding, only or (), classes=chosen.classes, label_map=label_map)
    if not all(map(importlib.util.find_spec, ("torch", "timm", "onnxscript", "nncf"))):
        raise OctdaemonError('Training needs the extra `train`. In the checkout, run: pip install ".[train]"')
    work_dir = work_dir or out.with_name(f"{out.name}.work")
    make_bundle_folder(out)
    make_folder(work_dir)

    import torch

    from octdaemon.modelling import member_training, training

    with closing(ScanReader(settings.profiles_dir, settings.character_set)) as reader, progress_bars() as progress:
        run = member_training.Run(
            recipe=chosen,
            work_dir=work_dir,
            device=torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu"),
            progress=progress,
            start=load_bundle(start) if start else None,
            weights_dir=weights_dir,
        )
        bundle = training.train(scans, run, out, reader)
    typer.echo(f"Wrote the bundle {bundle.name} ({bundle.content_hash[:12]}) to {out}")
    for figure, value in {"threshold": bundle.manifest.default.threshold, **bundle.manifest.figures}.items():
        typer.echo(f"  {figure.replace('_', ' ')}: {value:g}")
    if chosen.validation.test_share:
        test_labels = work_dir / training.TEST_LABELS_FILE
        typer.echo(f"Test it on the patients kept back: octdaemon evaluate {test_labels} --bundle {out} --out DIR")
