"""A study's flag and its eyes, as they stand now.

The worklist keeps a copy, so each table that is read here needs a trigger that writes to `study_changes`.
"""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.domain.origin import Origin
from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import EyeResult, Laterality, Outcome, combine_scans, study_outcome
from octdaemon.store import reports
from octdaemon.store.database import Transaction
from octdaemon.store.fetching import fetches
from octdaemon.store.jobs import State
from octdaemon.store.tables import InstanceState, instances, jobs, series, studies, unreceived

NO_SCANS = (Reason.NOT_A_BSCAN, Reason.NOT_MACULA)
# By `studies.missing_eyes`.
_UNSCANNED_NOTES = {"R": "The right eye was not scanned.", "L": "The left eye was not scanned."}
_UNKNOWN_SIDE_NOTE = "Laterality is missing, so it is not known that both eyes were scanned."

_OF_STUDY = series.c.study_id == sa.bindparam("study")
_MEMBERS = sa.select(series.c.id, series.c.uid, series.c.origin).where(_OF_STUDY).order_by(series.c.id)
_JOB_STATES = sa.select(jobs.c.state).join_from(series, jobs).where(_OF_STUDY).distinct()
_HAS_HELD = sa.select(
    sa.exists().where(instances.c.state == InstanceState.HELD, instances.c.study_uid == sa.bindparam("uid"))
)
_EYE_WAIT = sa.select(studies.c.missing_eyes, studies.c.due_at).where(studies.c.id == sa.bindparam("study"))
_SHORT_SERIES = sa.select(unreceived.c.series_uid).where(unreceived.c.study_uid == sa.bindparam("uid")).distinct()


@dataclass(frozen=True, kw_only=True)
class Member:
    """A series, with the eyes of its current report."""

    id: int
    uid: str
    origin: Origin
    eyes: list[EyeResult]


@dataclass(frozen=True, kw_only=True)
class Study:
    uid: str
    changed_at: float
    outcome: Outcome | None  # None while it is in progress, unless it is already abnormal
    right: Outcome | None  # None when that eye has no result
    left: Outcome | None
    unknown_side: Outcome | None
    notes: list[str]
    is_in_progress: bool = False
    has_unscanned_eye: bool = False  # the wait for it is over, and nothing else can be of that eye


def summary(tx: Transaction, study_id: int, uid: str, changed_at: float) -> Study:
    return summary_of(tx, members_of(tx, study_id), study_id, uid, changed_at)


def members_of(tx: Transaction, study_id: int) -> list[Member]:
    return [
        Member(id=row.id, uid=row.uid, origin=Origin(row.origin), eyes=reports.current_eyes(tx, row.id))
        for row in tx.execute(_MEMBERS, study=study_id).all()
    ]


def summary_of(tx: Transaction, members: list[Member], study_id: int, uid: str, changed_at: float) -> Study:
    eyes = [eye for member in members for eye in member.eyes]
    states = set(tx.execute(_JOB_STATES, study=study_id).scalars())
    reported = {member.uid for member in members if member.eyes}
    has_failed = {fetch.failed for fetch in fetches.of_study(tx, uid)}
    # Each of these may hide an abnormal eye, so while one holds the study is not called normal.
    doubts = {
        "Screening failed for part of it.": State.FAILED in states,
        "Part of it could not be fetched.": True in has_failed,
        "Objects of it are held.": tx.execute(_HAS_HELD, uid=uid).scalar(),
        "A series of it did not arrive.": set(tx.execute(_SHORT_SERIES, uid=uid).scalars()) - reported,
    }
    notes = [note for note, applies in doubts.items() if applies]
    sides = _by_side(eyes)
    outcome = study_outcome([*sides.values(), *(Outcome.NOT_ANALYSED for _ in notes)])
    is_in_progress = bool(states - {State.FAILED}) or False in has_failed
    missing_eyes, due_at = tx.execute(_EYE_WAIT, study=study_id).one()
    is_waiting_for_eye = bool(missing_eyes) and due_at is not None and due_at > tx.now
    has_unscanned_eye = bool(missing_eyes) and not (is_waiting_for_eye or is_in_progress or notes or None in sides)
    if is_waiting_for_eye:
        is_in_progress |= outcome is not Outcome.NOT_ANALYSED
    elif missing_eyes and outcome is Outcome.NORMAL and not is_in_progress:
        # Only where it decides the flag: a new note reopens a study that has been read.
        outcome = Outcome.NOT_ANALYSED
        notes.append(_UNKNOWN_SIDE_NOTE if None in sides else _UNSCANNED_NOTES.get(missing_eyes, _UNKNOWN_SIDE_NOTE))
    if not (eyes or states or has_failed or notes):
        notes.append("Nothing in it can be screened.")
    unanalysed = (eye for eye in eyes if sides.get(eye.laterality) is Outcome.NOT_ANALYSED)
    notes += dict.fromkeys(eye.reason.explain(eye.detail) for eye in unanalysed if eye.reason)
    return Study(
        uid=uid,
        changed_at=changed_at,
        outcome=None if is_in_progress and outcome is not Outcome.ABNORMAL else outcome,
        right=sides.get(Laterality.RIGHT),
        left=sides.get(Laterality.LEFT),
        unknown_side=sides.get(None),
        notes=notes,
        is_in_progress=is_in_progress,
        has_unscanned_eye=has_unscanned_eye,
    )


def absence(notes: list[str], *, is_in_progress: bool, has_unknown_side: bool) -> str:
    """What to say of an eye that has no result. It was not scanned only if nothing else could be of it."""
    if is_in_progress:
        return "no result yet"
    return "no result" if set(notes) - set(_UNSCANNED_NOTES.values()) or has_unknown_side else "not scanned"


def is_an_eye(result: EyeResult, of_study: list[EyeResult]) -> bool:
    """A report page or a disc scan of no stated side is not a further eye."""
    return bool(result.laterality) or result.reason not in NO_SCANS or all(other.reason for other in of_study)


def _by_side(eyes: list[EyeResult]) -> dict[Laterality | None, Outcome]:
    scans: defaultdict[Laterality | None, list[EyeResult]] = defaultdict(list)
    for eye in eyes:
        if is_an_eye(eye, eyes):
            scans[eye.laterality].append(eye)
    # Scans of unknown side may be of different eyes, so a normal one does not make up for a failed one.
    return {
        side: combine_scans(found) if side else study_outcome(scan.outcome for scan in found)
        for side, found in scans.items()
    }
