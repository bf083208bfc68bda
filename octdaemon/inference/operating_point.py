"""A device's threshold and validation, and the scale on which probabilities are reported."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from octdaemon.domain.preprocessing import StrictModel

# The threshold of every reported probability, so that none seems to contradict its outcome.
THRESHOLD = 0.5
UNKNOWN_DEVICE = "unknown"
# Ends the name of a device that a profile chose without the file's own statement, as by image size.
ASSUMED_SUFFIX = " (assumed)"

Probability = Annotated[float, Field(gt=0, lt=1)]
Proportion = Annotated[float, Field(ge=0, le=1)]


def log_odds(probability: float) -> float:
    clipped = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(clipped / (1 - clipped))


def shift_log_odds(probability: float, offset: float) -> float:
    scaled = probability * math.exp(offset)
    return scaled / (scaled + (1 - probability))


def centre_probability(probability: float, threshold: float) -> float:
    """Shift `probability` in log odds by the offset that maps `threshold` to THRESHOLD."""
    scaled = probability * (1 - threshold)
    return scaled / (scaled + (1 - probability) * threshold)


def is_identified(device: str) -> bool:
    """Whether the name comes from the file's manufacturer or model. No other device can be validated."""
    return device != UNKNOWN_DEVICE and not device.endswith(ASSUMED_SUFFIX)


class ValidationResult(StrictModel):
    """The figures with which a device passed, on patients that set neither weights nor its threshold."""

    abnormal_patient_count: PositiveInt
    normal_patient_count: PositiveInt
    sensitivity: Proportion
    specificity: Proportion


class OperatingPoint(StrictModel):
    """How scores from one device become probabilities and outcomes."""

    threshold: Probability = THRESHOLD
    slope: float = Field(default=1.0, gt=0)
    intercept: float = 0.0
    validated: bool = False
    validation: ValidationResult | None = Field(default=None, exclude_if=lambda result: result is None)

    @model_validator(mode="before")
    @classmethod
    def _derive_validated(cls, fields: Any) -> Any:
        """A manifest's `validated` flag counts only with the `validation` figures that support it."""
        return fields | {"validated": fields.get("validation") is not None} if isinstance(fields, dict) else fields

    def calibrated(self, probability: float) -> float:
        return 0.5 + 0.5 * math.tanh((self.slope * log_odds(probability) + self.intercept) / 2)

    def centre_threshold(self) -> Self:
        """The point with the same outcomes whose threshold is THRESHOLD."""
        intercept = self.intercept - math.log(self.threshold / (1 - self.threshold))
        return self.model_copy(update={"threshold": THRESHOLD, "intercept": intercept})

    def remove_validation(self) -> Self:
        return self.model_copy(update={"validated": False, "validation": None})

    def clearance(self, probability: float) -> float:
        """How far an uncalibrated score is from changing the outcome, in log odds."""
        return abs(log_odds(probability) + self.centre_threshold().intercept / self.slope)
