"""A bundle's manifest: all that is known about a trained ensemble besides its weights."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from octdaemon.domain.preprocessing import Preprocessing, StrictModel
from octdaemon.inference.operating_point import OperatingPoint

# Format 1 has no locator of its own.
FORMAT_VERSION = 2
NORMAL = "normal"
UNSPECIFIED = "unspecified"
FOREST = "forest"

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=48)]


class Architecture(StrictModel):
    name: Name
    # A timm model, or "alexnet".
    backbone: str
    # The last of timm's feature stages to keep, from 0; all of them if not given.
    last_stage: int | None = None
    channels: Literal[1, 3] = 3
    # "attention" scores each cell of the feature map and pools by abnormality, so a small lesion is not diluted.
    pooling: Literal["mean", "attention"] = "mean"


class TrainingData(StrictModel):
    """Who and what the bundle has seen, as salted hashes, so that an evaluation can refuse them."""

    salt: str
    patients: list[str]
    images: list[str]
    scans_per_class: dict[str, int]


class Manifest(StrictModel):
    format_version: int = FORMAT_VERSION
    name: Name
    classes: list[str] = Field(min_length=2)
    # The labels of a labels file that each class stands for.
    labels: dict[str, list[str]]
    preprocessing: Preprocessing
    networks: list[Architecture] = Field(min_length=1)
    # Where each network's weights came from before training.
    initial_weights: dict[str, str]
    forest_depth: int | None
    vote_weights: dict[str, Annotated[float, Field(ge=0)]]
    default: OperatingPoint
    devices: dict[str, OperatingPoint] = Field(default_factory=dict)
    # The most, in log odds, that INT8 is taken to move a score. None if the bundle has no INT8 graph.
    int8_margin: float | None = Field(default=None, gt=0)
    training_data: TrainingData
    figures: dict[str, float] = Field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return [network.name for network in self.networks] + [FOREST] * (self.forest_depth is not None)

    def too_close_for_int8(self, probability: float) -> bool:
        nearest = min(point.clearance(probability) for point in (self.default, *self.devices.values()))
        return self.int8_margin is None or nearest < self.int8_margin

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.classes[0] != NORMAL:
            raise ValueError(f"the first class must be {NORMAL!r}")
        if sorted(self.vote_weights) != sorted(self.members) or abs(sum(self.vote_weights.values()) - 1) > 1e-4:
            raise ValueError("there must be one vote weight for each member, and they must sum to 1")
        return self
