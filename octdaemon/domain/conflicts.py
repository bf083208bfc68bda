"""What an instance is when its SOP Instance UID is already known. Pure, and shared by `screen` and the daemon."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from octdaemon.domain.holds import Owner
from octdaemon.domain.scan import Header, Kind, ScoredFile


class Disposition(Enum):
    RESEND = auto()
    CORRECTION = auto()  # it supersedes the existing version
    CONFLICT = auto()  # it is held


@dataclass(frozen=True, kw_only=True)
class Version:
    header: Header
    sender: str = ""
    is_from_archive: bool = False
    pixel_digest: str | None = None  # None if the pixel data cannot be decoded
    scored: ScoredFile | None = None  # needed only of an existing version that cannot be decoded


def is_duplicate_candidate(header: Header, other: Header) -> bool:
    """Whether two instances with one SOP Instance UID can be versions of each other."""
    return (Owner.of(header), header.kind) == (Owner.of(other), other.kind)


def classify_duplicate(new: Version, existing: Version, superseded: Iterable[Version] = ()) -> Disposition:
    """`existing` is a duplicate candidate of `new`, and `superseded` are its earlier versions."""
    if new.pixel_digest and new.pixel_digest == existing.pixel_digest:
        is_identical = new.header.attributes_digest == existing.header.attributes_digest
        return Disposition.RESEND if is_identical or is_stale(new, existing, superseded) else Disposition.CORRECTION
    if existing.pixel_digest is None:
        is_readable_export = new.pixel_digest is not None and _has_no_abnormal_frame(existing.scored)
        if is_readable_export or new.header.kind is Kind.COMPANION:
            return Disposition.CORRECTION
    return Disposition.CONFLICT


def is_stale(new: Version, existing: Version, superseded: Iterable[Version]) -> bool:
    """Whether `new` repeats a superseded version from a source that missed the correction.

    From any other source, the sender of the correction included, it reverts the correction.
    """
    senders = {old.sender for old in superseded if old.header.attributes_digest == new.header.attributes_digest}
    return bool(senders) and new.sender != existing.sender and (new.is_from_archive or new.sender in senders)


def _has_no_abnormal_frame(scored: ScoredFile | None) -> bool:
    return scored is not None and all((frame.probability or 0) < scored.provenance.threshold for frame in scored.frames)
