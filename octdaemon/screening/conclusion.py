"""From the scored files of one series to an outcome for each eye. Pure: it needs no engine and reads no file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, mode

from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import DrivingFrame, EyeResult, Laterality, Outcome
from octdaemon.domain.scan import Kind, Refusal, ScoredFile
from octdaemon.inference.operating_point import THRESHOLD, centre_probability, log_odds, shift_log_odds
from octdaemon.inference.vote import eye_vote, likeliest_finding
from octdaemon.screening.evidence import (
    NO_TRANSFER,
    OFF_TARGET_REASONS,
    SeriesEvidence,
    estimate_coverage,
    find_normal_blocker,
    find_scan_refusal,
    find_series_refusal,
)
from octdaemon.screening.layout import Scan, Slice, scans_of

_NON_MACULAR_REASONS = (Reason.NOT_A_BSCAN, Reason.NO_RETINA, *OFF_TARGET_REASONS)
# Of a scan with no foveal frame. Gross disease can hide the fovea, and make a few frames look like the disc.
_MIN_PERIPAPILLARY_SHARE = 0.2


def conclude(files: Iterable[ScoredFile], evidence: SeriesEvidence = NO_TRANSFER) -> tuple[EyeResult, ...]:
    """One result for each eye, right first. Empty only if the series is all companions and our own output."""
    images = sorted(
        (file for file in files if file.kind is Kind.IMAGE), key=lambda f: (f.instance_number or 0, f.source)
    )
    bscans = select_bscan_files(images)
    # A photograph or a report page beside the B-scans is no third eye.
    sides = {side for file in images for side in file.sides if side or not bscans}
    sides |= {side for file in bscans for side in file.sides}
    results = []
    for side in (side for side in (*Laterality, None) if side in sides):
        own = [f for f in bscans if side in f.sides] or [f for f in images if side in f.sides]
        eye = _conclude_eye(side, own, bscans, evidence)
        if eye.outcome is Outcome.NORMAL and (others := len(images) - len(bscans)):
            eye = replace(eye, detail=f"{eye.detail} Images that are not macular B-scans: {others}.".strip())
        results.append(eye)
    return tuple(results)


def is_non_macular(eyes: Iterable[EyeResult]) -> bool:
    """Whether a series holds only disc scans, photographs or report pages."""
    return all(eye.reason in _NON_MACULAR_REASONS and not eye.coverage for eye in eyes)


def is_report_redundant(eyes: Sequence[EyeResult], study_eyes: Iterable[EyeResult]) -> bool:
    """Whether an SR on a non-macular series would seem to contradict that on the same eyes' macular scans."""
    macular_sides = {eye.laterality for eye in study_eyes if eye.coverage}
    return is_non_macular(eyes) and bool(macular_sides) and {eye.laterality for eye in eyes} <= {*macular_sides, None}


def select_bscan_files(images: Sequence[ScoredFile]) -> list[ScoredFile]:
    """A disc scan, a photograph or a report page takes nothing from the macular B-scans beside it."""
    has_tomograms = any(file.tomogram for file in images)
    bscan_shapes = {file.shape for file in images if any(frame.score for frame in file.frames)}

    def shows_something_else(file: ScoredFile) -> bool:
        if file.refusal:
            return file.refusal.reason in (Reason.NOT_A_BSCAN, Reason.NOT_MACULA)
        reasons = {frame.refusal and frame.refusal.reason for frame in file.frames}
        if file.tomogram or None in reasons:
            return False
        if has_tomograms:
            return not reasons & {Reason.WRONG_ORIENTATION, Reason.MACULA_OBSCURED, Reason.FAILED}
        # Among secondary captures, one of the B-scans' own shape is a lost B-scan.
        return file.shape not in bscan_shapes and reasons <= {Reason.NOT_A_BSCAN, Reason.NO_RETINA}

    return [file for file in images if not shows_something_else(file)]


def _conclude_eye(
    side: Laterality | None, files: Sequence[ScoredFile], bscans: Sequence[ScoredFile], evidence: SeriesEvidence
) -> EyeResult:
    slices = [Slice(file, frame) for file in files for frame in file.frames if frame.place.laterality == side]
    scans = [_refuse_if_peripapillary(scan) for scan in scans_of(slices)]
    skipped = sum(slice_.frame.refusal is not None for scan in scans for slice_ in scan.slices)
    result = partial(
        EyeResult,
        sources=tuple(file.source for file in files),
        series_uid=files[0].series_uid,
        sop_instance_uids=tuple(file.sop_instance_uid for file in files if file.sop_instance_uid),
        laterality=side,
        frames_screened=len(slices) - skipped,
        frames_skipped=skipped,
    )
    voted = [(scan, _voted(scan, result)) for scan in scans if any(s.frame.score for s in scan.slices)]
    if candidates := [(scan, eye) for scan, eye in voted if eye.outcome is Outcome.ABNORMAL]:
        warning = _worded(find_series_refusal(side, bscans, evidence))
    elif blocker := find_normal_blocker(side, scans, files, bscans, evidence):
        return result(
            outcome=Outcome.NOT_ANALYSED,
            provenance=files[0].provenance,
            reason=blocker.reason,
            detail=blocker.detail,
            coverage=0 if blocker.reason in OFF_TARGET_REASONS else estimate_coverage(side, bscans, evidence),
        )
    else:
        candidates, warning = [(scan, eye) for scan, eye in voted if not find_scan_refusal(scan)], ""
    notes = (f"{skipped} of {len(slices)} B-scans were skipped." if skipped else "", warning)
    worst = max((eye for _, eye in candidates), key=lambda eye: eye.probability or 0)
    return replace(worst, detail=" ".join(filter(None, notes)), coverage=max(scan.coverage for scan, _ in candidates))


def _refuse_if_peripapillary(scan: Scan) -> Scan:
    """Frames of the disc are scored, and count in a scan that reaches the fovea too. A scan of the disc is refused."""
    frames = [slice_.frame for slice_ in scan.slices]
    refusals = [frame.peripapillary_refusal for frame in frames if frame.peripapillary_refusal]
    if any(frame.is_foveal for frame in frames) or len(refusals) < _MIN_PERIPAPILLARY_SHARE * len(frames):
        return scan
    refused = (replace(frame, refusal=mode(refusals), score=None, probability=None) for frame in frames)
    return replace(scan, slices=[Slice(slice_.file, frame) for slice_, frame in zip(scan.slices, refused, strict=True)])


def _worded(fault: Refusal | None) -> str:
    return fault.reason.explain(fault.detail) if fault else ""


def _voted(scan: Scan, result: "partial[EyeResult]") -> EyeResult:
    """What the scan's readable B-scans say, as if nothing were missing."""
    vote = eye_vote(list(map(_get_probability, scan.slices)), volume=scan.is_volume)
    driving = [scan.slices[index] for index in vote.frames]
    provenance = driving[0].file.provenance
    if not scan.is_volume:  # the runners-up drove nothing unless they are abnormal too
        driving[1:] = [s for s in driving[1:] if (_get_probability(s) or 0) >= THRESHOLD]
    # Members and classes can be averaged only within one bundle, and an upgrade may fall inside a series.
    counted = driving if scan.is_volume else driving[:1]
    counted = [s for s in counted if s.file.provenance == provenance]
    scores = [s.frame.score for s in counted if s.frame.score]
    abnormal = vote.probability >= THRESHOLD
    votes = _means([score.votes for score in scores])
    if scan.is_volume:  # an edge or lone slice is discounted, and so are its members' votes
        offset = log_odds(vote.probability) - fmean(log_odds(_get_probability(s) or 0) for s in counted)
        votes = {name: shift_log_odds(value, offset) for name, value in votes.items()}
    return result(
        outcome=Outcome.ABNORMAL if abnormal else Outcome.NORMAL,
        provenance=replace(provenance, threshold=THRESHOLD),
        probability=vote.probability,
        finding=likeliest_finding(_means([score.findings for score in scores])) if abnormal else None,
        votes=votes,
        driving_frames=tuple(
            DrivingFrame(
                source=s.file.source,
                sop_instance_uid=s.file.sop_instance_uid,
                number=s.frame.number,
                probability=_get_probability(s) or 0,
            )
            for s in driving
        ),
    )


def _get_probability(slice_: Slice) -> float | None:
    """On one scale, as the stored scores of a series may have different thresholds."""
    probability = slice_.frame.probability
    return None if probability is None else centre_probability(probability, slice_.file.provenance.threshold)


def _means(tables: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(table[name] for table in tables) for name in tables[0]}
