"""`octdaemon explain`: pictures of the evidence behind an outcome."""

from pathlib import Path
from typing import Annotated

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, RuntimeOption, load_settings
from octdaemon.cli.screen import make_folder
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import probability_text


def explain(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False, help="A DICOM or image file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the pictures.")],
    frame: Annotated[int | None, typer.Option(min=1, help="From 1.", show_default="the deciding one")] = None,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """Draw the evidence on a B-scan. That is CAM, Grad-CAM and LIME maps, and the forest's measurements."""
    import cv2

    from octdaemon.modelling.lime import lime
    from octdaemon.screening.explanation import explained
    from octdaemon.screening.pipeline import Screener, conclude

    settings = load_settings(config, bundle=bundle, runtime=runtime)
    make_folder(out)
    with Screener.open(**settings.for_screening()) as screener:
        eyes = conclude(screener.score([file]))
        eye = max(eyes, key=lambda eye: eye.probability or 0, default=None)
        if eye is None or eye.reason:
            why = eye.reason.explain(eye.detail) if eye and eye.reason else "It holds no B-scans."
            raise OctdaemonError(f"{file} was not analysed, so there is nothing to explain. {why}")
        explanation = explained(eye, screener, frame)
        pictures = {"cam": explanation.cam(), "grad-cam": explanation.grad_cam(), "lime": lime(explanation)}
        pictures |= {f"grad-cam-{network}": explanation.grad_cam(network) for network in explanation.heat}
        if screener.bundle.manifest.forest_depth:
            pictures["forest"] = explanation.forest()
    probability = probability_text(eye.probability or 0)
    typer.echo(f"{eye.outcome}, probability {probability}; showing frame {explanation.frame.number}", err=True)
    for name, picture in pictures.items():
        path = out / f"{file.stem}-{explanation.frame.number}-{name}.png"
        path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
        typer.echo(path)
