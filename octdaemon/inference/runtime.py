"""What every runtime offers, and the cache of the engines that they compile."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from octdaemon.domain.preprocessing import Preprocessing

logger = logging.getLogger(__name__)

Images = NDArray[np.uint8]
Values = NDArray[np.float32]

# Of the two graphs: the front end's, and the ensemble's.
FRONT_END_INPUTS = ("frames",)
INPUTS = ("images", "features")
_CHECKSUM_BYTES = 32


class Located(NamedTuple):
    """What the front end makes of frames. Rows and columns are shares of the frame's height and width."""

    images: Images  # (scans, rows, columns): the networks' view
    features: Values  # (scans, features): the layer measurements
    kinds: Values  # (scans, FrameKind): probabilities
    fovea: Values  # (scans, 2): the probability that the frame passes through or close by it, and its column
    box: Values  # (scans, 4): left, right, top and bottom of the B-scan
    boundaries: Values  # (scans, 3, columns of the box): inner surface, pigment epithelium and Bruch's membrane
    confidence: Values  # as `boundaries`, from 0 to 1
    window: Values  # (scans, 2, columns of the box): the view's top and bottom edges


class Outputs(NamedTuple):
    vote: Values  # (scans, classes), normal first
    members: Values  # (scans, members, classes)
    heat: Values  # (scans, networks, rows, columns): evidence for abnormal, signed, over the normalised image


class Runtime(Protocol):
    batch_size: int

    def run(self, frames: Images, areas: Values | None) -> tuple[Located, Outputs]:
        """From one to `batch_size` resized frames. With `areas`, the forest reads those and not the layers."""

    def classify(self, images: Images, features: Values) -> Outputs:
        """The ensemble alone, on from one to `batch_size` views."""


def abnormal(classes: Values) -> Values:
    return np.asarray(np.clip(1 - classes[..., 0], 0, 1))


def joined[T: (Located, Outputs)](parts: Sequence[T]) -> T:
    return type(parts[0])(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def cached_engine(cache_dir: Path, key: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    """The engine for `key`, built if the cache has none or a damaged one. Loading a damaged engine can crash."""
    path = cache_dir / f"{key[0]}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.engine"
    if path.is_file():
        stored = path.read_bytes()
        engine = stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(engine).digest() == stored[:_CHECKSUM_BYTES]:
            return engine
        logger.warning("The cached engine %s is damaged", path)
    logger.info("Compiling the %s engine into %s", key[0], cache_dir)
    engine = build()
    cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_dir) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(hashlib.sha256(engine).digest() + engine)
        partial.replace(path)
    return engine


def gpu_batch_size(preprocessing: Preprocessing) -> int:
    """As many scans as have the pixels of sixteen at 512 x 512, which bounds the memory that a batch takes."""
    return max(16 * 512 * 512 // (preprocessing.rows * preprocessing.columns), 1)
