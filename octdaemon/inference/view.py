"""The points at which the front end samples a bundle's view. They are graph inputs, so one graph serves any size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from octdaemon.domain.preprocessing import FRAME_SIZE, Preprocessing


class ViewGrid[Array](NamedTuple):
    rows: Array  # (view rows, samples averaged for each), from 0 to 1
    columns: Array  # (view columns, samples averaged for each)
    flatten: Array  # (1,): 1 for the flattened retina, 0 for the whole B-scan


def build_view_grid(preprocessing: Preprocessing) -> ViewGrid[NDArray[np.float32]]:
    flatten = preprocessing.view == "retina"
    # The retina's window covers about half of a frame's rows.
    rows = _build_positions(preprocessing.rows, FRAME_SIZE // 2 if flatten else FRAME_SIZE)
    return ViewGrid(rows, _build_positions(preprocessing.columns, FRAME_SIZE), np.array([flatten], np.float32))


def _build_positions(count: int, source_count: int) -> NDArray[np.float32]:
    """A view that is coarser than its source averages several samples, so that speckle is not aliased."""
    total = count * max(source_count // count, 1)
    return ((np.arange(total) + 0.5) / total).astype(np.float32).reshape(count, -1)
