"""How a bundle wants its B-scans prepared. Recipes state it, and bundles keep it for serving."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

# Rows and columns of the square that each frame is resized to for the engine.
FRAME_SIZE = 512
# Columns at which the locator gives each boundary.
BOUNDARY_COLUMNS = 128


class StrictModel(BaseModel):
    """A record read from a file, in which a mistyped key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Preprocessing(StrictModel):
    # "retina" flattens and crops to the retina; "frame" keeps the whole picture, as the papers do.
    view: Literal["retina", "frame"] = "retina"
    rows: int = Field(default=128, ge=32, le=2048)
    columns: int = Field(default=384, ge=32, le=2048)
    # Rows and columns that the whole frame is brought to first.
    frame_size: tuple[int, int] | None = None
    forest_features: Literal["layers", "segment_areas"] = "layers"
