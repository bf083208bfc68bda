"""Outcomes on real scans that are hard for a front end: other anatomy, single-shot noise, volumes and export styles."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.figures import Figure
from octdaemon.domain.results import EyeResult, Outcome
from octdaemon.domain.scan import Pattern
from octdaemon.imaging.frame import prepare_frame
from octdaemon.inference.openvino_runtime import load_front_end
from octdaemon.screening.pipeline import Screener, conclude
from tests.support import export_styles
from tests.support.outside import SHARED_DATA, real_scans

_CHECKS = SHARED_DATA / "checks"
_STYLES = (*export_styles.READABLE_STYLES, export_styles.make_grey_false_colour)
_TIMED_FRAMES = 200


def measure(bundle: str, scratch: Path) -> Iterator[Figure]:
    with Screener.open(bundle=bundle, cache_dir=scratch) as screener:
        yield _time_front_end(screener, scratch)
        for directory in sorted((_CHECKS / "not_macula").iterdir()):
            counts = Counter(eye.outcome for eye in _screen_each(screener, sorted(directory.iterdir())))
            yield Figure(
                name=f"{directory.name} called normal",
                value=counts[Outcome.NORMAL],
                unit="scans",
                at_most=0,
                details=dict(counts),
            )
        yield _compare_pairs(screener)
        for directory in sorted((_CHECKS / "volumes").iterdir()):
            files = enumerate(screener.score(sorted(directory.iterdir())), 1)
            (eye,) = conclude(replace(file, instance_number=number, pattern=Pattern.RASTER) for number, file in files)
            details = {"outcome": eye.outcome, "reason": eye.reason, "frames_skipped": eye.frames_skipped}
            yield Figure(
                name=f"volume {directory.name}", value=eye.probability or 0, unit="probability", details=details
            )
        yield from _compare_styles(screener, scratch)


def _screen_each(screener: Screener, paths: Iterable[Path]) -> list[EyeResult]:
    return [conclude([file])[0] for file in screener.score(paths)]


def _time_front_end(screener: Screener, scratch: Path) -> Figure:
    front_end = load_front_end(screener.bundle, scratch)
    canon_frame = cv2.resize(cv2.imread(str(real_scans("external")[0]["path"]), cv2.IMREAD_GRAYSCALE), (1024, 1176))
    started = time.process_time()
    for _ in range(_TIMED_FRAMES):
        front_end(prepare_frame(canon_frame))
    milliseconds = 1000 * (time.process_time() - started) / _TIMED_FRAMES
    return Figure(name="front end for a Canon frame, with resizing", value=milliseconds, unit="processor ms", at_most=4)


def _compare_pairs(screener: Screener) -> Figure:
    raw, averaged = (_screen_each(screener, sorted(_CHECKS.glob(f"pairs/*_{kind}.jpg"))) for kind in ("raw", "avg"))
    counts = Counter(f"{first.outcome}, averaged {second.outcome}" for first, second in zip(raw, averaged, strict=True))
    differing = sum(first.outcome != second.outcome for first, second in zip(raw, averaged, strict=True))
    return Figure(
        name="single-shot and averaged pairs that differ",
        value=differing,
        unit="pairs",
        at_most=0,
        details=dict(counts),
    )


def _compare_styles(screener: Screener, scratch: Path) -> Iterator[Figure]:
    paths = [row["path"] for row in real_scans("external", source="tvhl")]
    plain = _screen_each(screener, paths)
    for style in _STYLES:
        random, styled_paths = np.random.default_rng(0), [scratch / f"{index}.tif" for index in range(len(paths))]
        for path, styled_path in zip(paths, styled_paths, strict=True):
            Image.fromarray(style(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), random)).save(styled_path)
        pairs = zip(plain, _screen_each(screener, styled_paths), strict=True)
        changes = Counter(
            f"{before.outcome} to {after.outcome}" for before, after in pairs if before.outcome != after.outcome
        )
        yield Figure(
            name=f"outcomes changed by {style.__name__}",
            value=100 * changes.total() / len(paths),
            unit="%",
            details=dict(changes),
        )
