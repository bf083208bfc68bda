"""Recipes: what to train and how, as TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.preprocessing import Preprocessing, StrictModel
from octdaemon.domain.shipped import ENGINES_DIR
from octdaemon.inference.manifest import FOREST, NORMAL, UNSPECIFIED, Architecture, Name
from octdaemon.inference.operating_point import Probability

RANDOM = "random"
_SETTINGS_TABLES = ("preprocessing", "schedule", "validation", "augmentation", "forest", "vote", "locator")
Share = Annotated[float, Field(ge=0, le=1)]


class Member(Architecture):
    # The name of pretrained weights on the hub, or "random".
    weights: str
    learning_rate: float = Field(gt=0)
    # Modules that keep their pretrained weights, such as "trunk" for all but the head.
    frozen: tuple[str, ...] = ()
    # A teacher trains beside the others, which imitate it. It is not in the bundle.
    teacher: bool = False
    # Its least weight in a fitted vote. Above 1 - threshold, this member alone can settle a healthy B-scan.
    min_vote_weight: Share = 0

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class Schedule(StrictModel):
    epochs: int = Field(ge=1)
    batch_size: int = Field(default=32, ge=2)
    weight_decay: float = Field(default=0, ge=0)
    decay: Literal["none", "cosine", "halve"] = "none"
    # For "halve": the shares of the epochs at which the learning rate is halved.
    halve_at: tuple[Share, ...] = ()
    # "undersample" draws as many normal scans as abnormal ones; "weighted" also favours rare findings.
    balance: Literal["none", "undersample", "weighted"] = "none"
    label_smoothing: Share = 0
    # Weight of a second loss, on abnormal against normal.
    screening_loss: float = Field(default=0, ge=0)
    # For the "retina" view: weight of a loss on the difference between a scan's score and its noisy copy's.
    consistency_loss: float = Field(default=0, ge=0)


class LocatorSchedule(StrictModel):
    """Further training of the starter's locator, on the scans as it traces them."""

    steps: int = Field(ge=1)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=0.002, gt=0)


class Validation(StrictModel):
    folds: int = Field(default=5, ge=2)
    # True: train once for each fold, then once on all. False: train once, and validate on the first fold.
    cross_validate: bool = True
    # Patients that nothing is trained or chosen on.
    test_share: float = Field(default=0, ge=0, le=0.5)


class Augmentation(StrictModel):
    centre_crop: int | None = Field(default=None, ge=32)
    brightness: tuple[float, float] = (1, 1)
    contrast: tuple[float, float] = (1, 1)
    rotation_degrees: float = 0
    shift_pixels: float = 0
    mirror: bool = False
    upside_down: bool = False
    padding: tuple[int, int, int] = (0, 0, 0)
    # For the "retina" view: the shares of scans that imitate another device, of scans redrawn as a slice that
    # misses the fovea, of normal scans that are given a made-up lesion, and of scans given marks of healthy eyes.
    other_devices: Share = 0
    off_centre: Share = 0
    made_up_lesions: Share = 0
    harmless_marks: Share = 0


class Forest(StrictModel):
    trees: int = Field(ge=1)
    depth: int = Field(ge=1, le=16)
    # Augmented copies of each scan to learn from, besides the scan itself.
    copies: int = Field(default=0, ge=0)


class Vote(StrictModel):
    weights: Literal["equal", "fitted"] = "equal"
    threshold: Probability | Literal["fitted"] = 0.5
    # Augmented copies of each validation scan to fit them on, besides the scan itself.
    copies: int = Field(default=0, ge=0)


class Recipe(StrictModel):
    name: Name
    seed: int = Field(default=0, ge=0)
    # Each class with the labels that it stands for. "*" stands for every other label.
    classes: dict[str, list[str]]
    preprocessing: Preprocessing = Preprocessing()
    members: list[Member] = Field(min_length=1)
    schedule: Schedule
    validation: Validation = Validation()
    augmentation: Augmentation = Augmentation()
    forest: Forest | None = None
    vote: Vote = Vote()
    locator: LocatorSchedule | None = None

    @property
    def voting_members(self) -> list[Member]:
        return [member for member in self.members if not member.teacher]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [member.name for member in self.members] + [FOREST]
        augmentation = self.augmentation
        if len(self.classes) < 2 or next(iter(self.classes)) != NORMAL:
            raise ValueError(f"classes must start with {NORMAL!r} and have at least one more")
        if len(set(names)) < len(names):
            raise ValueError(f"members need distinct names other than {FOREST!r}")
        if len(self.voting_members) < max(len(self.members) - 1, 1):
            raise ValueError("at most one member can be a teacher, and not the only one")
        if sum(member.min_vote_weight for member in self.members) >= 1:
            raise ValueError("the members' min_vote_weight must sum to less than 1")
        if self.schedule.consistency_loss and self.preprocessing.view != "retina":
            raise ValueError('consistency_loss needs the view "retina"')
        if augmentation.made_up_lesions and UNSPECIFIED not in self.classes:
            raise ValueError(f"made-up lesions need a class named {UNSPECIFIED!r}")
        for key in ("other_devices", "off_centre", "made_up_lesions", "harmless_marks"):
            if getattr(augmentation, key) and self.preprocessing.view != "retina":
                raise ValueError(f'{key} needs the view "retina"')
        layers = (self.preprocessing.view, self.preprocessing.forest_features) == ("retina", "layers")
        if not layers and (self.vote.copies or (self.forest and self.forest.copies)):
            raise ValueError('copies need the view "retina" and the forest features "layers"')
        if len(set(augmentation.padding)) > 1 and any(member.channels == 1 for member in self.members):
            raise ValueError("coloured padding needs members with 3 channels")
        return self


def load_recipe(name_or_file: str) -> Recipe:
    try:
        return Recipe.model_validate(_fields(name_or_file))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise ConfigError(f"The recipe {name_or_file} is wrong: {faults}") from None


def _fields(name_or_file: str) -> dict[str, Any]:
    """With `based_on`, a shipped recipe gives the keys that are left out. Classes and members are replaced whole."""
    shipped = {path.stem: path for path in ENGINES_DIR.glob("*.toml")}
    path, names = shipped.get(name_or_file, Path(name_or_file)), ", ".join(sorted(shipped))
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read the recipe {path}: {error.strerror}. Give a file or one of: {names}.") from None
    except ValueError as error:
        raise ConfigError(f"The recipe {path} is not TOML in UTF-8: {error}") from None
    if "based_on" not in fields:
        return fields
    if (base := str(fields.pop("based_on"))) not in shipped:
        raise ConfigError(f"The recipe {path} is based on {base!r}. Choose from: {names}.")
    merged = _fields(base)
    for key, value in fields.items():
        merged[key] = merged.get(key, {}) | value if key in _SETTINGS_TABLES and isinstance(value, dict) else value
    return merged


def adjusted(recipe: Recipe, *, name: str, epochs: int | None, seed: int | None, from_scratch: bool) -> Recipe:
    fields = recipe.model_dump()
    fields.update(name=name, seed=recipe.seed if seed is None else seed)
    fields["schedule"]["epochs"] = epochs or recipe.schedule.epochs
    if from_scratch:
        fields["members"] = [member | {"weights": RANDOM, "frozen": []} for member in fields["members"]]
    try:
        return Recipe.model_validate(fields)
    except ValidationError:
        raise ConfigError(
            f"{name!r} cannot name a bundle. Give --name with up to 48 letters, digits, - or _."
        ) from None
