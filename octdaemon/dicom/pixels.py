"""Decodes pixel data one frame at a time, into unsigned grey where bright is signal, or RGB."""

import atexit
import hashlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate, generate_fragmented_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from octdaemon.dicom.attributes import integer, terms
from octdaemon.dicom.isolation import DecoderProcess
from octdaemon.dicom.parsing import DicomFile, open_dicom, refusing_damage
from octdaemon.dicom.places import frame_count
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.reasons import Reason

Pixels = NDArray[np.unsignedinteger[Any]]

# Named, because pydicom would try each installed plugin until one makes something of a damaged stream.
_PLUGINS = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "pylibjpeg"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "gdcm"),
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "gdcm"),  # Pillow hides what libjpeg says about damage
    uid.RLELossless: "pydicom",
}

# An end-of-image marker, optional padding, and the start of a JPEG, JPEG-LS, JPEG 2000 or JP2 stream.
_NEXT_CODESTREAM = re.compile(rb"\xff\xd9[\0\xff]*?(?:\xff\xd8\xff|\xff\x4f\xff\x51|\0\0\0\x0cjP  )")

_digester = DecoderProcess(preload=__name__)
_digester_lock = threading.Lock()
atexit.register(_digester.close)


def decode_frames(path: Path, section: slice = slice(None)) -> Iterator[Pixels]:
    """Every frame of the section, or an UnusableError after those that could be read."""
    with open_dicom(path) as file, refusing_damage("or scrambled pixel data"):
        for frame, interpretation in _stored_frames(file, section):
            yield _as_displayed(frame, interpretation, file)


def pixel_digest(path: Path) -> str:
    """Equal for the same pixels in any lossless syntax. Safe in a listener: it decodes in a child process."""
    with _digester_lock:
        (digest,) = _digester.stream(_digest_here, path)
    return digest


def rest_digester() -> None:
    """Give its process's memory back until a digest is next needed."""
    with _digester_lock:
        _digester.rest()


def _digest_here(path: Path) -> Iterator[str]:
    digest = hashlib.sha256()
    for frame in decode_frames(path):
        digest.update(repr(frame.shape).encode())
        digest.update(frame.astype("<u4" if frame.itemsize > 2 else "<u2").tobytes())
    yield digest.hexdigest()


def _stored_frames(file: DicomFile, section: slice) -> Iterator[tuple[NDArray[Any], str]]:
    if file.pixels is None:
        raise UnusableError(Reason.UNREADABLE, "it has no pixel data")
    if file.transfer_syntax not in _PLUGINS:
        raise UnusableError(Reason.UNREADABLE, "its transfer syntax is not supported")
    options = _pixel_options(file)
    if file.transfer_syntax == uid.JPEGExtended12Bit and options["bits_stored"] > 8:
        raise UnusableError(Reason.UNREADABLE, "12-bit lossy JPEG is not supported")
    count, decoder = options["number_of_frames"], get_decoder(file.transfer_syntax)
    if decoder.is_native:
        _require_stated_length(file, options)
        frames = decoder.iter_array(file.pixels, indices=range(count)[section], **options)
    else:
        options |= {"number_of_frames": 1, "decoding_plugin": _PLUGINS[file.transfer_syntax]}
        codestreams = _codestreams(file.pixels, file.transfer_syntax, count, range(count)[section])
        frames = (frame for each in codestreams for frame in decoder.iter_array(encapsulate([each]), **options))
    for frame, properties in frames:
        yield frame, str(properties["photometric_interpretation"])


def _codestreams(pixels: BinaryIO, syntax: uid.UID, count: int, wanted: range) -> Iterator[bytes]:
    """Counted from the first whatever is wanted, so that sections agree on where each frame is."""
    found = 0
    excess_error = UnusableError(Reason.UNREADABLE, f"it holds more frames than the {count} that it declares")
    for fragments in generate_fragmented_frames(pixels, number_of_frames=count):
        if found == count:
            raise excess_error
        if found == wanted.stop:
            return
        if found in wanted:
            yield (codestream := b"".join(fragments))
            # Without an offset table, undeclared frames are joined to a declared one, and a codec ignores them.
            if len(fragments) > 1 if syntax == uid.RLELossless else _NEXT_CODESTREAM.search(codestream):
                raise excess_error
        found += 1
    if found < wanted.stop:
        raise UnusableError(Reason.UNREADABLE, f"it holds {found} of its {count} frames")


def _pixel_options(file: DicomFile) -> dict[str, Any]:
    dataset = file.dataset
    rows, columns, allocated = (integer(dataset, keyword) for keyword in ("Rows", "Columns", "BitsAllocated"))
    if not (rows and columns and allocated):
        raise UnusableError(Reason.UNREADABLE, "its rows, columns or bits are not stated")
    samples = integer(dataset, "SamplesPerPixel") or 1
    interpretation = terms(dataset, "PhotometricInterpretation")[0] or ("MONOCHROME2" if samples == 1 else "RGB")
    return {
        "rows": rows,
        "columns": columns,
        "number_of_frames": frame_count(dataset),
        "samples_per_pixel": samples,
        "planar_configuration": integer(dataset, "PlanarConfiguration") or 0,
        "photometric_interpretation": interpretation,
        "bits_allocated": allocated,
        "bits_stored": _bits_stored(file),
        "pixel_representation": integer(dataset, "PixelRepresentation") or 0,
        "pixel_keyword": "PixelData",
        "pixel_vr": file.pixel_vr,
    }


def _bits_stored(file: DicomFile) -> int:
    """Counted up to the high bit, since old devices put their 12 bits at the top of the word."""
    allocated = integer(file.dataset, "BitsAllocated") or 0
    stored = integer(file.dataset, "BitsStored") or allocated
    return min(max(stored, (integer(file.dataset, "HighBit") or 0) + 1), allocated)


def _require_stated_length(file: DicomFile, options: dict[str, Any]) -> None:
    """Frames beyond the declared count would go unscreened, and a wrong row length would shear the image."""
    samples = 2 if options["photometric_interpretation"] == "YBR_FULL_422" else options["samples_per_pixel"]
    frame_bytes = options["rows"] * options["columns"] * samples * options["bits_allocated"] // 8
    if not 0 <= (file.pixel_bytes or 0) - frame_bytes * options["number_of_frames"] < options["rows"]:
        raise UnusableError(Reason.UNREADABLE, "its pixel data does not fit its rows, columns and frames")


def _as_displayed(frame: NDArray[Any], interpretation: str, file: DicomFile) -> Pixels:
    frame = frame.astype(frame.dtype.newbyteorder("="), copy=False)
    if interpretation == "PALETTE COLOR":
        return _through_palette(frame, file)
    bits = min(_bits_stored(file), 8 * frame.itemsize)
    if frame.dtype.kind == "i":
        frame = (frame.astype(np.int64) + (1 << bits - 1)).astype(f"u{frame.itemsize}")
    return frame ^ frame.dtype.type((1 << bits) - 1) if interpretation == "MONOCHROME1" else frame


def _through_palette(frame: NDArray[Any], file: DicomFile) -> Pixels:
    colours: Pixels = apply_color_lut(frame, file.dataset)[..., :3]
    return colours.byteswap() if file.transfer_syntax == uid.ExplicitVRBigEndian else colours


def readable_digest(path: Path) -> str | None:
    """The digest of its pixels, if they can be decoded."""
    try:
        return pixel_digest(path)
    except UnusableError:
        return None
