"""The starter's front end on single images, without its networks."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs

from octdaemon.domain.errors import UnusableError
from octdaemon.imaging.frame import convert_to_grey, prepare_frame
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.openvino_runtime import load_front_end
from octdaemon.screening.frame_gate import assess_frames


@cache
def _load_front_end(preprocessing):
    bundle = load_bundle("starter")
    if preprocessing:
        manifest = bundle.manifest.model_copy(update={"preprocessing": preprocessing})
        bundle = replace(bundle, manifest=manifest, content_hash=repr(preprocessing))
    return load_front_end(
        bundle, Path(os.environ.get("OCTDAEMON_CACHE_DIR") or platformdirs.user_cache_path("octdaemon"))
    )


def locate(pixels, preprocessing=None):
    return _load_front_end(preprocessing)(prepare_frame(convert_to_grey(np.ascontiguousarray(pixels))))


def assess(pixels):
    return assess_frames(locate(pixels))[0]


def find_refusal_reason(pixels):
    """Why the image cannot be normal even if it scores low, or None."""
    try:
        assessment = assess(pixels)
    except UnusableError as error:
        return error.reason
    refusal = assessment.refusal or assessment.refusal_unless_abnormal
    return refusal and refusal.reason
