"""Explicit VR Little Endian to Implicit VR (PS3.5 7.1), by rewriting element headers only.

pydicom decodes and re-encodes every value for this, which loses text that it cannot encode, such as two half-width
katakana words in ISO_IR 13.
"""

import struct
from typing import BinaryIO, NamedTuple

from pydicom.filereader import read_dataset, read_preamble
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from octdaemon.dicom.attributes import ascii_text
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.reasons import Reason

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM = b"\xfe\xff\x00\xe0"
_ITEM_DELIMITER = b"\xfe\xff\x0d\xe0"
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0"
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_CHUNK_BYTES = 1024 * 1024


class FileMeta(NamedTuple):
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str


def read_file_meta(file: BinaryIO) -> FileMeta | None:
    """Leaves `file` at the start of its data set. None if it has no preamble."""
    preamble = read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    keywords = ("MediaStorageSOPClassUID", "MediaStorageSOPInstanceUID", "TransferSyntaxUID")
    return FileMeta(*(ascii_text(meta, keyword) for keyword in keywords)) if preamble else None


def transcode_to_implicit(source: BinaryIO, target: BinaryIO) -> None:
    """Copy the data set from the position of `source` to its end. Raises UnusableError if it is malformed."""
    start = source.tell()
    end = source.seek(0, 2)
    source.seek(start)
    _copy_elements(source, target, end, is_implicit=False)


def _copy_elements(source: BinaryIO, target: BinaryIO, end: int | None, *, is_implicit: bool) -> None:
    """Up to the offset `end`, or with None up to an item delimiter."""
    while end is None or source.tell() < end:
        tag, vr, length = _read_header(source, is_implicit=is_implicit)
        if tag == _ITEM_DELIMITER:
            return
        if tag == _PIXEL_DATA and length == _UNDEFINED_LENGTH:
            raise UnusableError(Reason.UNREADABLE, "encapsulated Pixel Data cannot be sent as Implicit VR")
        if vr == "SQ" or length == _UNDEFINED_LENGTH:
            # With an undefined length, a receiver recognises even a private sequence.
            _write_header(target, tag, _UNDEFINED_LENGTH)
            _copy_items(source, target, length, is_implicit=vr != "SQ")  # UN holds Implicit VR (PS3.5 6.2.2)
            _write_header(target, _SEQUENCE_DELIMITER, 0)
        elif tag[2:] == b"\0\0":  # a retired group length, which shorter headers would make wrong
            _read_exactly(source, length)
        else:
            _write_header(target, tag, length)
            for offset in range(0, length, _CHUNK_BYTES):
                target.write(_read_exactly(source, min(_CHUNK_BYTES, length - offset)))


def _copy_items(source: BinaryIO, target: BinaryIO, length: int, *, is_implicit: bool) -> None:
    end = _get_end(source, length)
    while end is None or source.tell() < end:
        tag, _, item_length = _read_header(source, is_implicit=True)
        if tag == _SEQUENCE_DELIMITER:
            return
        if tag != _ITEM:
            raise UnusableError(Reason.UNREADABLE, "a sequence holds an element that is not an item")
        _write_header(target, _ITEM, _UNDEFINED_LENGTH)
        _copy_elements(source, target, _get_end(source, item_length), is_implicit=is_implicit)
        _write_header(target, _ITEM_DELIMITER, 0)


def _read_header(source: BinaryIO, *, is_implicit: bool) -> tuple[bytes, str | None, int]:
    """The tag, VR and value length. An element with no VR is accepted, as some devices mix both encodings."""
    header = _read_exactly(source, 8)
    tag, vr = header[:4], header[4:6]
    if is_implicit or not (vr.isalpha() and vr.isupper()):
        return tag, None, int.from_bytes(header[4:], "little")
    length = _read_exactly(source, 4) if vr.decode() in EXPLICIT_VR_LENGTH_32 else header[6:]
    return tag, vr.decode(), int.from_bytes(length, "little")


def _write_header(target: BinaryIO, tag: bytes, length: int) -> None:
    target.write(struct.pack("<4sL", tag, length))


def _get_end(source: BinaryIO, length: int) -> int | None:
    return None if length == _UNDEFINED_LENGTH else source.tell() + length


def _read_exactly(source: BinaryIO, size: int) -> bytes:
    if len(data := source.read(size)) < size:
        raise UnusableError(Reason.UNREADABLE, "the data set is truncated")
    return data
