"""The evidence that a normal outcome requires. Pure, and shared by `screen` and the daemon."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from octdaemon.dicom.completeness import has_declared_count, missing_images
from octdaemon.domain.holds import SOME_ARE_HELD, is_missing_from
from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import Laterality
from octdaemon.domain.scan import Header, Kind, Pattern, Receipt, Refusal, ScoredFile
from octdaemon.screening.layout import DENSE_SLICES, Scan

# `reports.basis` hashes these texts, so rewording one reissues reports.
STILL_FETCHING = "the rest of it has yet to come from the PACS"
NOT_FETCHED = "the rest of it could not be fetched from the PACS"
SCORED_BEFORE = "some of its images were deleted here after another bundle had screened them"
NOT_RELEASED = "its transfer did not end in a clean release with every image accepted"
STILL_ARRIVING = "more of its B-scans may still be arriving"
SPLIT_SERIES = "some of its images are filed under another patient, study or version of the series"
CONFLICTING_VERSION = "another version of one of its images is held"
PARTLY_CORRECTED = "the laterality of only some of its images was corrected"

CROSS_FRAME_COUNT = 2
OFF_TARGET_REASONS = (Reason.NOT_MACULA, Reason.NO_FOVEA)


class FetchState(Enum):
    NONE = auto()
    IN_PROGRESS = auto()
    FAILED = auto()


@dataclass(frozen=True, kw_only=True)
class ReceivedInstance:
    header: Header
    receipt: Receipt
    session_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class SeriesEvidence:
    """What is known of how one series arrived."""

    instances: Sequence[ReceivedInstance]
    # Other instances with the same Series Instance UID.
    held: Sequence[Header] = ()
    released_elsewhere: Sequence[Header] = ()
    superseded: Sequence[Header] = ()  # in order of arrival
    unreceived_count: int = 0
    fetch_state: FetchState = FetchState.NONE
    has_outdated_scores: bool = False
    has_raster_timeout_elapsed: bool = False
    conflict: str = ""  # why the series itself is held

    @cached_property
    def headers(self) -> list[Header]:
        return [instance.header for instance in self.instances]

    @cached_property
    def images(self) -> list[ReceivedInstance]:
        return [instance for instance in self.instances if instance.header.kind is Kind.IMAGE]


# For files that the caller has enumerated itself, such as a labelled data set: no transfer can have lost any.
NO_TRANSFER = SeriesEvidence(instances=())


def find_normal_blocker(
    side: Laterality | None,
    scans: Sequence[Scan],
    eye_files: Sequence[ScoredFile],
    bscan_files: Sequence[ScoredFile],
    evidence: SeriesEvidence,
) -> Refusal | None:
    """Why this eye cannot be normal, or None if every requirement is met. Nothing else permits a normal outcome.

    `scans` and `eye_files` are the eye's; `bscan_files` are the series'. An abnormal outcome requires none of this.
    """
    if series_refusal := find_series_refusal(side, bscan_files, evidence):
        return series_refusal
    refusals = [(scan, find_scan_refusal(scan)) for scan in scans]
    screened_coverage = max((scan.coverage for scan, refusal in refusals if not refusal), default=0)
    # A repeated acquisition replaces a failed one, but a line scan does not replace a volume.
    for scan, refusal in refusals:
        # A scan of another part of the retina hides nothing of the macula.
        is_elsewhere = refusal and refusal.reason in OFF_TARGET_REASONS and screened_coverage
        if refusal and scan.coverage > screened_coverage and not is_elsewhere:
            return refusal
    if not screened_coverage:
        file_refusals = (file.refusal for file in eye_files if file.refusal)
        return next(file_refusals, Refusal(reason=Reason.UNREADABLE, detail="it has no frames"))
    return None


def find_scan_refusal(scan: Scan) -> Refusal | None:
    """The requirements on the frames of one acquisition."""
    has_fovea = any(slice_.frame.is_foveal for slice_ in scan.slices)
    return scan.spoiled_by() or (None if has_fovea else Refusal(reason=Reason.NO_FOVEA))


def find_series_refusal(
    side: Laterality | None, bscan_files: Sequence[ScoredFile], evidence: SeriesEvidence
) -> Refusal | None:
    """The requirements that every file of the eye arrived and was decoded."""
    # An undecodable file of unknown laterality may be of this eye.
    for file in bscan_files:
        if file.refusal and {side, None} & set(file.sides):
            return file.refusal
    if evidence.conflict:
        return Refusal(reason=Reason.CONFLICT, detail=evidence.conflict)
    detail = describe_incompleteness(bscan_files, evidence)
    return Refusal(reason=Reason.INCOMPLETE, detail=detail) if detail else None


def describe_incompleteness(bscan_files: Sequence[ScoredFile], evidence: SeriesEvidence) -> str:
    """Empty only if no image is known to be missing and the end of every transfer is confirmed."""
    if evidence.fetch_state is not FetchState.NONE:
        return NOT_FETCHED if evidence.fetch_state is FetchState.FAILED else STILL_FETCHING
    if evidence.unreceived_count:
        return f"{evidence.unreceived_count} of its images began to arrive and could not be stored"
    if any(is_missing_from(header, evidence.headers) for header in evidence.held):
        return SOME_ARE_HELD
    if missing := missing_images(evidence.headers):
        return missing
    if evidence.has_outdated_scores:
        return SCORED_BEFORE
    if any(is_missing_from(header, evidence.headers) for header in evidence.released_elsewhere):
        return SPLIT_SERIES
    if _has_conflicting_version(evidence):
        return CONFLICTING_VERSION
    if any(image.receipt is Receipt.UNCONFIRMED for image in evidence.images):
        return NOT_RELEASED
    if _is_partly_corrected(evidence):
        return PARTLY_CORRECTED
    if not evidence.has_raster_timeout_elapsed and _may_continue(bscan_files, evidence):
        return STILL_ARRIVING
    return ""


def estimate_coverage(side: Laterality | None, bscan_files: Sequence[ScoredFile], evidence: SeriesEvidence) -> int:
    """The B-scan count of an eye that was not analysed, including frames that were not decoded or received."""
    files = [file for file in bscan_files if side in file.sides]
    if not files:
        return 0
    headers = [image.header for image in _select_images(files, evidence)]
    frame_count = max(
        sum(frame.place.laterality == side for file in files for frame in file.frames),
        sum(header.frame_count for header in headers if header.laterality == side),
        1,
    )
    declared_count = max((header.images_in_acquisition or 0 for header in headers), default=0)
    is_line_scan = all(file.pattern in (Pattern.LINE, Pattern.CROSS) for file in files)
    if declared_count <= 1 and not is_line_scan and describe_incompleteness(bscan_files, evidence):
        return max(frame_count + 1, DENSE_SLICES)  # its extent is unknown, so it may be a volume
    return max(frame_count, declared_count)


def _select_images(files: Collection[ScoredFile], evidence: SeriesEvidence) -> list[ReceivedInstance]:
    uids = {file.sop_instance_uid for file in files}
    return [image for image in evidence.images if image.header.sop_instance_uid in uids]


def _has_conflicting_version(evidence: SeriesEvidence) -> bool:
    """Either version may be the one in the PACS, and the held one is not screened."""
    keys = {(image.header.patient_id, image.header.sop_instance_uid) for image in evidence.images}
    return any((header.patient_id, header.sop_instance_uid) in keys for header in evidence.held)


def _is_partly_corrected(evidence: SeriesEvidence) -> bool:
    """Part of one eye's scan would otherwise pass for a complete scan of the other eye."""
    sides = {image.header.sop_instance_uid: image.header.laterality for image in evidence.images}
    versions = [(old.sop_instance_uid, old.laterality) for old in evidence.superseded if old.sop_instance_uid in sides]
    former_sides = {side for uid, side in versions if side != sides[uid]}
    original_sides = dict(reversed(versions))
    are_eyes_swapped = all(original_sides.get(uid, side) != side for uid, side in sides.items())
    if are_eyes_swapped or former_sides.isdisjoint(sides.values()):
        return False
    eyes = ([i.header for i in evidence.images if i.header.laterality == side] for side in set(sides.values()))
    return not all(has_declared_count(eye, eye) for eye in eyes)


def _may_continue(bscan_files: Sequence[ScoredFile], evidence: SeriesEvidence) -> bool:
    """A release ends an association, not a series: a raster with no declared count can continue in the next one."""
    for side in {side for file in bscan_files for side in file.sides}:
        files = [file for file in bscan_files if side in file.sides]
        images = _select_images(files, evidence)
        headers = [image.header for image in images]
        if all(image.receipt is Receipt.LISTED for image in images) or has_declared_count(headers, evidence.headers):
            continue
        if not _is_self_contained(images, {file.pattern for file in files}):
            return True
    return False


def _is_self_contained(images: Sequence[ReceivedInstance], patterns: set[Pattern]) -> bool:
    """A multi-frame instance, or a line or cross scan that arrived in one session."""
    frame_count = sum(image.header.frame_count for image in images)
    if len(images) == 1 and frame_count > 1:
        return True
    if len({image.session_id for image in images}) > 1 or patterns & {Pattern.RASTER, Pattern.RADIAL}:
        return False
    if Pattern.CROSS in patterns:
        return frame_count >= CROSS_FRAME_COUNT
    return patterns == {Pattern.LINE} or frame_count <= CROSS_FRAME_COUNT
