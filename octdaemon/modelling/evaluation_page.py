"""An evaluation as one self-contained HTML page."""

import base64
from collections.abc import Sequence

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined

from octdaemon.domain.results import DISCLAIMER, SCOPE, probability_text
from octdaemon.imaging.arrays import Bytes, resized
from octdaemon.modelling.cases import Case
from octdaemon.modelling.evaluation import Evaluation


def evaluation_page(evaluation: Evaluation, errors: Sequence[tuple[Case, Bytes]]) -> str:
    """`errors` are the worst ones, each with its heat map."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("evaluation.html").render(
        **evaluation,
        errors=[(case, _inline_jpeg(picture)) for case, picture in errors],
        probability_text=probability_text,
        notice=f"{DISCLAIMER} {SCOPE}",
    )


def _inline_jpeg(picture: Bytes) -> str:
    content = cv2.imencode(".jpg", resized(picture, 360, 540))[1].tobytes()
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
