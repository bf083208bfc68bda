"""What the locator's outputs mean for a frame: refused, screened, or screened but never enough for "normal"."""

from dataclasses import dataclass

import numpy as np

from octdaemon.domain.frame_kind import FrameKind
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Refusal
from octdaemon.imaging.foveal_pit import measure_pit_depths
from octdaemon.inference.runtime import Located

# Between these, a frame is scored, and is abnormal or not analysed: gross disease can look unlike a macula.
_MAX_REFUSED_PROBABILITY = 0.15
_MIN_MACULA_PROBABILITY = 0.5
_MIN_BOUNDARY_CONFIDENCE = 0.6
_MAX_EXCAVATION = 0.35  # in retinal thicknesses; healthy eyes stay under 0.2
_MIN_FOVEA_PROBABILITY = 0.5
# In retinal thicknesses. The fovea's probability means little on an unfamiliar image, so the boundaries must agree.
_MIN_PIT_DEPTH = 0.09
_MAX_PIT_DISTANCE = 0.06  # from the fovea's column, as a share of the frame's width

_REFUSALS = {
    FrameKind.DISC: Refusal(reason=Reason.NOT_MACULA, detail="it shows the optic disc"),
    FrameKind.CIRCLE: Refusal(reason=Reason.NOT_MACULA, detail="it looks like a circle around the optic disc"),
    FrameKind.ANTERIOR_SEGMENT: Refusal(reason=Reason.NOT_MACULA, detail="it looks like the anterior segment"),
    FrameKind.OTHER_IMAGE: Refusal(
        reason=Reason.NOT_A_BSCAN, detail="a photograph, a page, several B-scans in one image, or scrambled pixels"
    ),
    FrameKind.LOW_SIGNAL: Refusal(reason=Reason.LOW_SIGNAL, detail="no retina stands out from the noise"),
    FrameKind.BLINK: Refusal(reason=Reason.MACULA_OBSCURED, detail="no signal in the middle of the scan"),
    FrameKind.CUT_OFF: Refusal(reason=Reason.MACULA_OBSCURED, detail="the retina runs out of the frame"),
    FrameKind.ROTATED: Refusal(reason=Reason.WRONG_ORIENTATION),
    FrameKind.FALSE_COLOUR: Refusal(
        reason=Reason.NOT_A_BSCAN, detail="false colour that was saved as grey; export the scan with a grey scale"
    ),
}
_UNTRACEABLE = Refusal(reason=Reason.NO_RETINA, detail="its boundaries cannot be traced, or follow no smooth wall")


@dataclass(frozen=True, kw_only=True)
class Assessment:
    refusal: Refusal | None
    refusal_unless_abnormal: Refusal | None
    # The refusal is for the disc or a circle around it. The edge of a macular volume can look the same.
    is_peripapillary: bool
    is_foveal: bool  # it passes through or close by the fovea
    quality: dict[str, float]


def assess_frames(located: Located) -> list[Assessment]:
    return [_assess_frame(Located(*arrays)) for arrays in zip(*located, strict=True)]


def _assess_frame(frame: Located) -> Assessment:
    kinds, confidence = frame.kinds, frame.confidence
    fovea_probability, pit_depth = float(frame.fovea[0]), _measure_foveal_pit(frame)
    macula_probability = float(kinds[FrameKind.MACULA])
    likeliest_other_kind = max(_REFUSALS, key=kinds.__getitem__)
    likeliest_fault, is_macula = _REFUSALS[likeliest_other_kind], macula_probability >= _MIN_MACULA_PROBABILITY
    # The sides may be hidden by the pupil's edge, or hold the disc.
    margin = confidence.shape[1] // 5
    boundary_confidence = float(np.mean(confidence[:, margin:-margin], axis=1).min())
    is_traced = boundary_confidence >= _MIN_BOUNDARY_CONFIDENCE
    doubt = None if is_traced and _measure_excavation(frame, margin) <= _MAX_EXCAVATION else _UNTRACEABLE
    return Assessment(
        refusal=likeliest_fault if macula_probability < _MAX_REFUSED_PROBABILITY else None,
        refusal_unless_abnormal=doubt if is_macula else likeliest_fault,
        is_peripapillary=not is_macula and likeliest_other_kind in (FrameKind.DISC, FrameKind.CIRCLE),
        is_foveal=is_macula and fovea_probability >= _MIN_FOVEA_PROBABILITY and pit_depth >= _MIN_PIT_DEPTH,
        quality={
            "macula": macula_probability,
            "fovea": fovea_probability,
            "pit_depth": pit_depth,
            "boundary_confidence": boundary_confidence,
        },
    )


def _measure_foveal_pit(frame: Located) -> float:
    thickness = frame.boundaries[2] - frame.boundaries[0]
    is_near = np.abs(np.linspace(frame.box[0], frame.box[1], len(thickness)) - frame.fovea[1]) < _MAX_PIT_DISTANCE
    return float(np.max(measure_pit_depths(thickness) * is_near) / max(np.median(thickness), 1e-3))


def _measure_excavation(frame: Located, margin: int) -> float:
    """How far Bruch's membrane strays from a parabola, as in a cup or a staphyloma."""
    surface, _, bruch = frame.boundaries[:, margin:-margin]
    columns = np.linspace(-1, 1, len(bruch))
    residuals = bruch - np.polyval(np.polyfit(columns, bruch, 2), columns)
    return float(np.abs(residuals).max() / max(np.median(bruch - surface), 1e-3))
