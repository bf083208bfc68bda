"""What a decoder process does for screening. It resizes too, which so runs on every core."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2

from octdaemon.domain.errors import UnusableError
from octdaemon.domain.logs import describe
from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Refusal
from octdaemon.imaging.arrays import Bytes, Floats, Pixels
from octdaemon.imaging.features import segment_areas
from octdaemon.imaging.frame import convert_to_grey, get_whole_frame, prepare_frame
from octdaemon.screening import files
from octdaemon.screening.files import Frame, ScanFile
from octdaemon.screening.profiles import Profiles

logger = logging.getLogger(__name__)

# A section is the longest that an urgent scan waits for a decoder, but the header is read again for each.
SECTION_FRAMES = 16
_MAX_SECTIONS = 16


@dataclass(frozen=True, kw_only=True)
class EngineInput:
    frame: Bytes
    areas: Floats | None  # only for a forest that reads the checkup paper's five


@dataclass(frozen=True)
class Prepared:
    number: int  # from 1
    result: EngineInput | Refusal


def sections(scan: ScanFile) -> list[slice]:
    """Runs of frames for several processes to share. There are none if the file is prepared in one go."""
    count = len(scan.places)
    if not (scan.is_screened and scan.seekable) or count <= SECTION_FRAMES:
        return []
    length = max(SECTION_FRAMES, -(-count // _MAX_SECTIONS))
    return [slice(first, first + length) for first in range(0, count, length)]


def prepare_file(
    path: Path, preprocessing: Preprocessing, profiles: Profiles, character_set: str | None
) -> Iterator[ScanFile | Prepared]:
    """How the file is understood, then its frames unless they are left to its sections."""
    scan = files.describe(path, profiles, character_set)
    yield scan
    if scan.is_screened and not sections(scan):
        yield from prepare_section(scan, slice(None), preprocessing)


def prepare_section(scan: ScanFile, section: slice, preprocessing: Preprocessing) -> Iterator[Prepared]:
    for frame in files.frames_of(scan, section):
        yield Prepared(frame.number, prepare_or_refuse(frame, preprocessing))


def prepare_engine_input(frame: Frame, preprocessing: Preprocessing) -> EngineInput:
    """Raises UnusableError for a tiny, blank or coloured image."""
    grey = get_oriented_grey(frame)
    reads_areas = preprocessing.forest_features == "segment_areas"
    areas = segment_areas(get_whole_frame(grey, preprocessing)) if reads_areas else None
    return EngineInput(frame=prepare_frame(grey), areas=areas)


def get_oriented_grey(frame: Frame) -> Pixels:
    """Left eyes are mirrored to look like right ones."""
    grey = convert_to_grey(frame.pixels)
    return cv2.flip(grey, 1) if frame.mirror else grey


def prepare_or_refuse(frame: Frame, preprocessing: Preprocessing) -> EngineInput | Refusal:
    try:
        return prepare_engine_input(frame, preprocessing)
    except UnusableError as error:
        return Refusal(reason=error.reason, detail=error.detail)
    except Exception as error:  # a fault of ours that one odd frame brings out must not stop the others
        logger.error("A frame of shape %s could not be normalised: %s", frame.pixels.shape, describe(error))
        return Refusal(reason=Reason.FAILED, detail="the image could not be normalised")
