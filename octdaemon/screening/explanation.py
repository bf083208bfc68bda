"""Why the ensemble scored a B-scan as it did, as pictures in the B-scan's own geometry."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from octdaemon.domain.errors import UnusableError
from octdaemon.domain.results import EyeResult
from octdaemon.imaging.arrays import Bytes, Floats, resized
from octdaemon.imaging.overlay import plain, project_view, with_boundaries, with_heat, with_segments
from octdaemon.inference.runtime import Located, Outputs
from octdaemon.screening.files import Frame
from octdaemon.screening.frame_gate import assess_frames
from octdaemon.screening.pipeline import Screener
from octdaemon.screening.preparation import EngineInput, prepare_engine_input

# Heat is in log odds. Weaker evidence than this is drawn faint, so that a healthy scan does not glow.
_FULL_HEAT = 3.0


@dataclass(frozen=True)
class Explanation:
    screener: Screener
    frame: Frame
    size: tuple[int, int] | None = None  # the rows and columns of heat maps; the frame's if not given

    @cached_property
    def _engine_input(self) -> EngineInput:
        return prepare_engine_input(self.frame, self.screener.bundle.manifest.preprocessing)

    @cached_property
    def _engine_results(self) -> tuple[Located, Outputs]:
        """Raises UnusableError for a frame that screening skips."""
        located, outputs = self.screener.run([self._engine_input])
        (assessment,) = assess_frames(located)
        if assessment.refusal and not assessment.is_peripapillary:
            raise UnusableError(assessment.refusal.reason, assessment.refusal.detail)
        return located, outputs

    @property
    def located(self) -> Located:
        """Of this one frame."""
        return self._engine_results[0]

    @property
    def forest_features(self) -> Floats:
        areas = self._engine_input.areas
        return self.located.features[0] if areas is None else areas

    @cached_property
    def picture(self) -> Bytes:
        return resized(plain(self.frame.pixels), *(self.size or self.frame.pixels.shape[:2]))

    @cached_property
    def heat(self) -> dict[str, Floats]:
        """Each network's evidence for abnormal (positive) and normal (negative), over the normalised image."""
        maps = self._engine_results[1].heat[0]
        return dict(zip(self.screener.bundle.manifest.members, maps, strict=False))

    def cam(self) -> Bytes:
        """Evidence both ways, weighted as the networks' votes are."""
        return self.drawn(self._voted_heat(), _FULL_HEAT)

    def grad_cam(self, network: str | None = None) -> Bytes:
        """Evidence for abnormal only, of one network or of all."""
        return self.drawn(np.maximum(self.heat[network] if network else self._voted_heat(), 0), _FULL_HEAT)

    def forest(self) -> Bytes:
        if self.screener.bundle.manifest.preprocessing.forest_features == "layers":
            return with_boundaries(
                self.frame.pixels, self.located.box[0], self.located.boundaries[0], mirror=self.frame.mirror
            )
        return with_segments(self.frame.pixels, mirror=self.frame.mirror)

    def _voted_heat(self) -> Floats:
        weights = [self.screener.bundle.manifest.vote_weights[name] for name in self.heat]
        return np.asarray(np.average(list(self.heat.values()), axis=0, weights=weights))

    def drawn(self, heat: Floats, least_full: float) -> Bytes:
        scaled = heat / max(float(np.abs(heat).max()), least_full)
        box, window = self.located.box[0], self.located.window[0]
        return with_heat(self.picture, project_view(scaled, box, window, self.picture.shape, mirror=self.frame.mirror))


def explained(eye: EyeResult, screener: Screener, number: int | None = None) -> Explanation:
    """Of the B-scan that decided an analysed eye, or of another frame of the same file."""
    deciding = eye.driving_frames[0]
    return Explanation(screener, screener.frame(Path(deciding.source), number or deciding.number))
