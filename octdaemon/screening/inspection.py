"""How a file is understood, short of scoring it. No fact here names the patient, and free text is never quoted."""

from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from octdaemon.dicom import sop_classes
from octdaemon.domain.errors import OctdaemonError, UnusableError
from octdaemon.domain.scan import Refusal
from octdaemon.imaging.arrays import Bytes
from octdaemon.screening.files import Frame, ScanFile
from octdaemon.screening.frame_gate import assess_frames
from octdaemon.screening.pipeline import Screener
from octdaemon.screening.preparation import prepare_or_refuse


class Inspector:
    def __init__(self, screener: Screener) -> None:
        self._screener = screener

    def facts(self, path: Path, picture_stem: Path | None = None) -> dict[str, Any]:
        """With `picture_stem`, each frame is saved under a name that starts with it."""
        facts: dict[str, Any] = {}
        qualities: list[dict[str, float]] = []
        foveal_frames: list[int] = []
        skipped: dict[Refusal, list[int]] = defaultdict(list)
        try:
            for part in self._screener.reader.parts(path):
                if isinstance(part, ScanFile):
                    facts = _header_facts(part)
                    continue
                view, prepared = None, prepare_or_refuse(part, self._screener.bundle.manifest.preprocessing)
                if isinstance(prepared, Refusal):
                    skipped[prepared].append(part.number)
                else:
                    located = self._screener.run([prepared])[0]
                    (assessment,) = assess_frames(located)
                    if assessment.refusal:
                        skipped[assessment.refusal].append(part.number)
                    else:
                        view = located.images[0]
                        qualities.append(assessment.quality)
                        foveal_frames += [part.number] * assessment.is_foveal
                if picture_stem:
                    _save(part, view, picture_stem)
                    facts["pictures"] = f"{picture_stem}-*.png"
        except UnusableError as error:
            facts["refused"] = str(error)
        return facts | {
            "usable_frames": len(qualities),
            "foveal_frames": foveal_frames,
            "quality": {name: round(median(q[name] for q in qualities), 3) for name in next(iter(qualities), ())},
            "skipped": [
                f"frame {', '.join(map(str, numbers))}: {refusal.reason.explain(refusal.detail)}"
                for refusal, numbers in skipped.items()
            ],
        }


def _header_facts(scan: ScanFile) -> dict[str, Any]:
    acquisition = scan.acquisition
    sop_class = scan.header and (sop_classes.standard_name(scan.header.sop_class_uid) or "private SOP class")
    return {
        "object": sop_class or "plain image",
        "kind": scan.kind,
        "encoding": acquisition.encoding,
        "manufacturer": acquisition.manufacturer,
        "model": acquisition.model,
        "profile": scan.profile_file,
        "device": scan.device,
        "geometry": {"columns": acquisition.columns, "rows": acquisition.rows, "frames": len(scan.places)},
        "spacing_mm": list(acquisition.spacing),
        "pattern": scan.pattern,
        "described_as": sorted({topic for text in acquisition.descriptions for topic in scan.profile.topics(text)}),
        "eye": sorted({place.laterality or "unknown" for place in scan.places}),
        "refused": scan.refusal and scan.refusal.reason.explain(scan.refusal.detail),
    }


def _save(frame: Frame, view: Bytes | None, stem: Path) -> None:
    pictures = {"input": (frame.pixels * (255 / max(int(frame.pixels.max()), 1))).astype(np.uint8)}
    if view is not None:
        pictures["normalised"] = view
    for name, pixels in pictures.items():
        path = Path(f"{stem}-frame{frame.number:03}-{name}.png")
        try:
            Image.fromarray(pixels).save(path)
        except OSError as error:
            raise OctdaemonError(f"Cannot write {path}: {error.strerror}.") from None
