"""Device profiles: which device made an image, and what makes its frames upright, bright-on-dark B-scans."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from octdaemon.dicom.acquisition import Acquisition
from octdaemon.dicom.pixels import Pixels
from octdaemon.domain.errors import ConfigError, UnusableError
from octdaemon.domain.reasons import Reason
from octdaemon.domain.shipped import CONFIG_DIR
from octdaemon.inference.operating_point import ASSUMED_SUFFIX, UNKNOWN_DEVICE

_GENERIC = "generic.toml"
# As in DISC_MAP, OpticDisc, OCTAngio and Disc3D.
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)")

Expression = Annotated[re.Pattern[str], AfterValidator(lambda pattern: re.compile(pattern.pattern, re.IGNORECASE))]
Topic = Literal[
    "angiography", "en_face", "anterior_segment", "circle", "disc", "macula", "cross", "radial", "raster", "line"
]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Match(_Table):
    manufacturer: Expression | None = None
    model: Expression | None = None
    rows: PositiveInt | None = None
    columns: PositiveInt | None = None

    def fits(self, acquisition: Acquisition) -> bool:
        texts = ((self.manufacturer, acquisition.manufacturer), (self.model, acquisition.model))
        sizes = ((self.rows, acquisition.rows), (self.columns, acquisition.columns))
        return all(pattern.search(text) for pattern, text in texts if pattern) and all(
            wanted == size for wanted, size in sizes if wanted
        )

    def identifies(self, acquisition: Acquisition) -> bool:
        """Whether it fits on what the file states, with no image size standing in for the model."""
        is_stated = (self.manufacturer and acquisition.manufacturer) or (self.model and acquisition.model)
        is_model_assumed = (self.rows or self.columns) and not acquisition.model
        return bool(is_stated and not is_model_assumed) and self.fits(acquisition)


class Crop(_Table):
    """Pixels taken off each edge of the frame as stored."""

    top: NonNegativeInt = 0
    bottom: NonNegativeInt = 0
    left: NonNegativeInt = 0
    right: NonNegativeInt = 0


class Profile(_Table):
    name: str | None = Field(None, min_length=1, max_length=64)
    match: tuple[Match, ...] = ()
    crop: Crop = Crop()
    rotate: Literal[0, 90, 180, 270] = 0  # degrees clockwise
    flip: Literal["none", "horizontal", "vertical"] = "none"
    invert: bool = False
    gamma: float = Field(1.0, ge=0.1, le=10)
    descriptions: dict[Topic, Expression] = {}

    def device(self, acquisition: Acquisition) -> str:
        """The name under which results are reported and thresholds are calibrated."""
        if self.name:
            is_identified = any(match.identifies(acquisition) for match in self.match)
            return self.name if is_identified else self.name + ASSUMED_SUFFIX
        return " ".join(f"{acquisition.manufacturer} {acquisition.model}".split())[:64] or UNKNOWN_DEVICE

    def topics(self, description: str) -> set[Topic]:
        words = _WORD_BREAK.sub(" ", unicodedata.normalize("NFKC", description))
        # An empty expression switches its topic off.
        return {topic for topic, pattern in self.descriptions.items() if pattern.pattern and pattern.search(words)}

    def adjusted(self, pixels: Pixels) -> Pixels:
        rows, columns = pixels.shape[:2]
        crop = self.crop
        if crop.top + crop.bottom >= rows or crop.left + crop.right >= columns:
            raise UnusableError(Reason.NO_RETINA, "the profile's crop leaves nothing of it")
        pixels = np.rot90(pixels[crop.top : rows - crop.bottom, crop.left : columns - crop.right], -self.rotate // 90)
        if self.flip != "none":
            pixels = np.flip(pixels, axis=int(self.flip == "horizontal"))
        if self.invert:
            pixels = pixels.max() - pixels
        if self.gamma != 1:
            brightness = pixels.astype(np.float32) / max(int(pixels.max()), 1)
            pixels = np.rint(brightness**self.gamma * np.iinfo(np.uint16).max).astype(np.uint16)
        return np.ascontiguousarray(pixels)


@dataclass(frozen=True)
class Profiles:
    by_file: dict[str, Profile]  # in the order in which they are tried

    def choose(self, acquisition: Acquisition) -> tuple[str, Profile]:
        for file, profile in self.by_file.items():
            if any(match.fits(acquisition) for match in profile.match):
                return file, profile
        return _GENERIC, self.by_file[_GENERIC]


def load_profiles(site_dir: Path | None = None) -> Profiles:
    """A site's profiles are tried first, and one with a shipped profile's file name replaces it."""
    shipped = _read_folder(CONFIG_DIR / "profiles")
    site = _read_folder(site_dir) if site_dir else {}
    profiles = site | {file: profile for file, profile in shipped.items() if file not in site}
    defaults = shipped[_GENERIC].descriptions | profiles[_GENERIC].descriptions
    return Profiles(
        {
            file: profile.model_copy(update={"descriptions": defaults | profile.descriptions})
            for file, profile in profiles.items()
        }
    )


def _read_folder(folder: Path) -> dict[str, Profile]:
    try:
        paths = [path for path in folder.iterdir() if path.suffix.lower() == ".toml" and path.name[0] != "."]
    except OSError as error:
        raise ConfigError(f"The profiles folder {folder} cannot be read: {error.strerror}.") from None
    return {path.name.lower(): _read_profile(path) for path in sorted(paths)}


def _read_profile(path: Path) -> Profile:
    try:
        profile = Profile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise ConfigError(f"The profile {path} is wrong: {faults}. docs/devices.md lists the keys.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"The profile {path} cannot be read as TOML in UTF-8: {error}.") from None
    if path.name.lower() != _GENERIC and not (profile.match and all(m.model_fields_set for m in profile.match)):
        raise ConfigError(f"The profile {path} needs a [[match]] table with a manufacturer, model, rows or columns.")
    return profile
