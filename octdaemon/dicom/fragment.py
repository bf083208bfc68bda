"""What the first bytes of an object tell of it, when the rest has not come or cannot be read."""

import zlib
from io import BytesIO
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID

from octdaemon.dicom.contexts import COMPANION_CLASSES
from octdaemon.domain.fragment import Fragment

HEAD_BYTES = 1024 * 1024

_SERIES_UID = Tag("SeriesInstanceUID")
_BEFORE_META_BYTES = 144  # preamble, prefix and the group length element


def identify_image(path: Path) -> Fragment | None:
    try:
        with path.open("rb") as file:
            return identify_head(file.read(HEAD_BYTES))
    except OSError:
        return None


def identify_head(head: bytes) -> Fragment | None:
    """From a file's first bytes. None if it is no image, or if not even its file meta information is there."""
    try:
        meta = _read_meta(head)
        uid, syntax = str(meta.MediaStorageSOPInstanceUID), meta.TransferSyntaxUID
        if meta.MediaStorageSOPClassUID in COMPANION_CLASSES:
            return None
        data_set = head[_BEFORE_META_BYTES + meta.FileMetaInformationGroupLength :]
    except Exception:  # pydicom raises many kinds on a file that stops short
        return None
    try:
        return _placed(uid, data_set, syntax)
    except Exception:
        return Fragment(uid=uid)


def is_companion(head: bytes) -> bool:
    try:
        return _read_meta(head).MediaStorageSOPClassUID in COMPANION_CLASSES
    except Exception:
        return False


def _read_meta(head: bytes) -> Dataset:
    stream = BytesIO(head)
    read_preamble(stream, force=False)
    return read_dataset(stream, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)


def _placed(uid: str, head: bytes, syntax: UID) -> Fragment:
    if syntax.is_deflated:
        head = zlib.decompressobj(-zlib.MAX_WBITS).decompress(head, HEAD_BYTES)
    passed = False

    def past_series_uid(tag: BaseTag, *_: object) -> bool:
        nonlocal passed
        passed = bool(tag > _SERIES_UID)
        return passed

    dataset = read_dataset(BytesIO(head), syntax.is_implicit_VR, syntax.is_little_endian, stop_when=past_series_uid)
    if not passed:  # the UID itself may be cut
        return Fragment(uid=uid)
    uids = [str(dataset.get(f"{level}InstanceUID") or "") or None for level in ("SOP", "Series", "Study")]
    return Fragment(uid=uids[0] or uid, series_uid=uids[1], study_uid=uids[2])
