"""Tiny frames whose pixel value is their diagnosis, for tests of transfers that involve thousands of frames."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from octdaemon.domain.results import FrameScore
from octdaemon.domain.scan import ScoredFrame
from octdaemon.screening import files
from octdaemon.screening.pipeline import failed_file
from octdaemon.screening.profiles import load_profiles
from tests.support import scans
from tests.support.records import PROVENANCE

_HEALTHY_VALUE, _DISEASED_VALUE = 5, 254


def make_series(frame_count, *, diseased=(), off_centre=(), has_stack=False, per_instance=1, **options):
    """`diseased` and `off_centre` are frame indexes. The headers declare no count, nor by default stack positions."""
    values = [_DISEASED_VALUE if index in diseased else _HEALTHY_VALUE for index in range(frame_count)]
    frames = [np.full((scans.TINY.rows, scans.TINY.columns), value, np.uint8) for value in values]
    for index in off_centre:
        frames[index][0, 1] = 0
    groups = {} if has_stack else scans.NO_FRAME_GROUPS
    return scans.series(frames, scans.TINY, per_instance=per_instance, **groups | options)


class LabelledScreener:
    """Parses and decodes as the real one does, and takes each frame's probability from its first pixel."""

    engine = SimpleNamespace(batch_size=8)
    _profiles = load_profiles()

    def provenance(self):
        return PROVENANCE

    def score(self, paths, rank=()):
        return map(self._score_file, paths)

    def _score_file(self, path):
        scan = files.describe(path, self._profiles)
        frames = []
        for frame in files.frames_of(scan) if scan.is_screened else ():
            probability = int(frame.pixels[0, 0]) / 255
            score = FrameScore(probability=probability, votes={"pixel": probability}, findings={"AMD": probability})
            place = scan.places[frame.number - 1]
            frames.append(
                ScoredFrame(
                    number=frame.number,
                    place=place,
                    probability=probability,
                    score=score,
                    is_foveal=bool(frame.pixels[0, 1]),
                )
            )
        identified = failed_file(path, scan.header, PROVENANCE)
        return replace(identified, refusal=scan.refusal, pattern=scan.pattern, frames=tuple(frames))
