"""Opens a DICOM file of any wrapping within the limits, and stops at its pixel data.

`dcmread` would inflate without bound, read every private value, and lose the place where the pixels start.
"""

import io
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.dataelem import DataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag, ItemTag, Tag
from pydicom.uid import UID

from octdaemon.dicom import limits, sop_classes
from octdaemon.dicom.attributes import ascii_text
from octdaemon.domain.errors import OctdaemonError, UnusableError
from octdaemon.domain.reasons import Reason

PIXEL_DATA = Tag("PixelData")
_FIRST_PIXEL_TAG = Tag("FloatPixelData")
_AFTER_IDENTITY = Tag(0x0021, 0x0000)
_PUBLIC_TAGS: list[BaseTag | int] = list(keyword_dict.values())
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_HEADER_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class DicomFile:
    dataset: Dataset  # the public attributes before the pixel data, still undecoded
    transfer_syntax: UID
    pixels: BinaryIO | None  # at the first byte of the pixel data's value
    pixel_vr: str | None = None
    pixel_bytes: int | None = None  # None when encapsulated


def looks_like_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes. With no preamble it must open on a low element of group 2 or 8."""
    little = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    big = start[:3] == b"\x00\x08\x00" and start[4:6].isalpha()
    return start[128:132] == b"DICM" or little or big


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    """Parsers and codecs raise anything at all on bad bytes, and their messages may quote the patient."""
    try:
        yield
    except OctdaemonError:
        raise
    except Exception as error:
        raise _as_unusable(error, what) from None


def _as_unusable(error: Exception, what: str) -> UnusableError:
    # pydicom turns whatever is raised while it reads an item's tag into an OSError.
    for cause in (error, error.__context__):
        if isinstance(cause, UnusableError):
            return cause
        if isinstance(cause, RecursionError):
            return UnusableError(Reason.TOO_LARGE, f"more than {limits.MAX_NESTING} levels of nesting")
        if isinstance(cause, MemoryError):
            return UnusableError(Reason.TOO_LARGE, "decoding it needs too much memory")
    if isinstance(error, OSError) and error.strerror:
        return UnusableError(Reason.UNREADABLE, error.strerror.lower())
    return UnusableError(Reason.UNREADABLE, f"damaged {what}")


@contextmanager
def open_dicom(path: Path) -> Iterator[DicomFile]:
    with ExitStack() as stack:
        with refusing_damage("DICOM header"):
            limits.require_within(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
            stream: BinaryIO = stack.enter_context(path.open("rb"))
            meta = _read_file_meta(stream)
            syntax = UID(ascii_text(meta, "TransferSyntaxUID") or _evident_syntax(stream))
            if syntax == uid.DeflatedExplicitVRLittleEndian:
                inflated = cast(BinaryIO, stack.enter_context(tempfile.SpooledTemporaryFile(16 * limits.MIB)))
                _inflate(stream, inflated)
                stream = inflated
            # Raw and PDF objects keep their bulk in the header, and only their identity is wanted.
            bulky = sop_classes.holds_no_image(ascii_text(meta, "MediaStorageSOPClassUID"))
            file = _read_up_to(_AFTER_IDENTITY if bulky else _FIRST_PIXEL_TAG, stream, syntax)
        yield file


def _read_file_meta(stream: BinaryIO) -> Dataset:
    if not looks_like_dicom(stream.read(132)):
        raise UnusableError(Reason.UNREADABLE, "not a DICOM file")
    stream.seek(0)
    read_preamble(stream, force=True)
    return read_dataset(_metered(stream), False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)


def _evident_syntax(stream: BinaryIO) -> str:
    first = stream.read(6)
    stream.seek(-len(first), io.SEEK_CUR)
    if not first[4:].isalpha():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRBigEndian if first[0] == 0 else uid.ExplicitVRLittleEndian


def _inflate(deflated: BinaryIO, inflated: BinaryIO) -> None:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        chunk = inflater.unconsumed_tail or deflated.read(limits.MIB)
        if not inflated.write(inflater.decompress(chunk, limits.MIB)) and not chunk:
            break
        limits.require_within(inflated.tell(), limits.MAX_INFLATED_BYTES, "bytes once inflated")
    inflated.seek(0)


def _read_up_to(end: BaseTag, stream: BinaryIO, syntax: UID) -> DicomFile:
    little_endian = syntax != uid.ExplicitVRBigEndian
    order = "<" if little_endian else ">"
    dataset = read_dataset(
        _metered(stream, order),
        syntax == uid.ImplicitVRLittleEndian,
        little_endian,
        stop_when=lambda tag, _vr, _length: tag >= end,
        specific_tags=_PUBLIC_TAGS,
    )
    limits.require_within(_nesting(dataset), limits.MAX_NESTING, "levels of nesting")
    if stream.read(4) != struct.pack(f"{order}HH", PIXEL_DATA.group, PIXEL_DATA.element):
        return DicomFile(dataset=dataset, transfer_syntax=syntax, pixels=None)
    implicit, _ = dataset.original_encoding
    vr = None if implicit else stream.read(4)[:2].decode("latin-1")
    (length,) = struct.unpack(f"{order}L", stream.read(4))
    size = None if length == _UNDEFINED_LENGTH else length
    return DicomFile(dataset=dataset, transfer_syntax=syntax, pixels=stream, pixel_vr=vr, pixel_bytes=size)


def _nesting(dataset: Dataset) -> int:
    """Of the sequences parsed so far. One of a stated length stays as bytes unless it is asked for."""
    sequences = (element for element in dataset.values() if isinstance(element, DataElement) and element.VR == "SQ")
    return max((1 + _nesting(item) for sequence in sequences for item in sequence.value), default=0)


class _Meter:
    """Stops a parser that reads more than any real header holds, before the memory is spent."""

    def __init__(self, stream: BinaryIO, byte_order: str) -> None:
        self._item_tag = struct.pack(f"{byte_order}HH", ItemTag.group, ItemTag.element)
        self._read, self._seek = stream.read, stream.seek
        self._position = stream.tell()  # asked for at each element, and from the file that is a system call
        self._bytes = self._reads = self._item_count = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = self._seek(offset, whence)
        return self._position

    def read(self, size: int) -> bytes:
        data = self._read(min(size, limits.MAX_HEADER_BYTES + 1))
        self._position += len(data)
        self._bytes += len(data)
        self._reads += 1
        limits.require_within(self._bytes, limits.MAX_HEADER_BYTES, "bytes of header")
        limits.require_within(self._reads, limits.MAX_HEADER_READS, "parts in the header")
        # A sequence of defined length is read as one value; otherwise each item's header is one read.
        if len(data) >= _ITEM_HEADER_BYTES:
            self._item_count += data.count(self._item_tag)
            limits.require_within(self._item_count, limits.MAX_SEQUENCE_ITEMS, "items in sequences")
        return data


def _metered(stream: BinaryIO, byte_order: str = "<") -> BinaryIO:
    return cast(BinaryIO, _Meter(stream, byte_order))
