"""Gathers what listeners are told of a study. Read it all in one snapshot."""

from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from octdaemon.domain.notice import EyeFlag, Notice, Particulars
from octdaemon.domain.origin import Origin
from octdaemon.domain.results import Laterality, Outcome, probability_text, study_outcome
from octdaemon.store import orders, study_flag
from octdaemon.store.database import Transaction
from octdaemon.store.outbox_tables import orders as order_rows
from octdaemon.store.outbox_tables import withheld
from octdaemon.store.tables import InstanceState, instances, reports, results, series, studies

_ORDER_DAYS = 7  # further apart, an accession number is taken to have been used again
_NEIGHBOUR_NOTES = {
    Outcome.ABNORMAL: "Another study under this accession number is abnormal.",
    Outcome.NOT_ANALYSED: "Another study under this accession number was not analysed.",
}

_OF_STUDY = series.c.study_id == sa.bindparam("study")
_ACCESSION = sa.func.coalesce(sa.func.nullif(studies.c.accession_number, ""), order_rows.c.accession_number, "")
_STUDIES = sa.select(
    *studies.c["id", "uid", "patient_id", "day", "changed_at"], _ACCESSION.label("accession_number")
).outerjoin_from(studies, order_rows, orders.IS_OF_STUDY)
_STUDY = _STUDIES.where(studies.c.id == sa.bindparam("study"))
_OF_ACCESSION = sa.union(
    *(
        _STUDIES.where(
            table.c.accession_number == sa.bindparam("number"), studies.c.patient_id == sa.bindparam("patient")
        )
        for table in (studies, order_rows)
    )
)
_LIVE_AT = sa.select(sa.func.max(series.c.changed_at)).where(_OF_STUDY, series.c.origin == Origin.LIVE)
_CURRENT = sa.select(reports.c.id).join_from(series, reports).where(_OF_STUDY, reports.c.is_current == sa.true())
_WITHHELD = _CURRENT.with_only_columns(withheld.c.report_id).outerjoin(withheld)
_NEWEST_REPORT = (
    _CURRENT.with_only_columns(reports.c.content).order_by(series.c.changed_at.desc(), series.c.id).limit(1)
)
_NEWEST_FILE = (
    sa.select(instances.c.file).join_from(series, instances).where(_OF_STUDY).order_by(instances.c.id.desc()).limit(1)
)
_IS_HELD = (
    (instances.c.state == InstanceState.HELD)
    & (instances.c.study_uid == sa.bindparam("uid"))
    & (instances.c.patient_id == sa.bindparam("patient"))
)
_HELD_LIVE_AT = sa.select(sa.func.max(instances.c.received_at)).where(_IS_HELD, instances.c.origin == Origin.LIVE)
_HELD_FILE = sa.select(instances.c.file).where(_IS_HELD).order_by(instances.c.id.desc()).limit(1)
_SIDES_EVER = sa.select(results.c.laterality).join_from(series, reports).join(results).where(_OF_STUDY).distinct()


@dataclass(frozen=True, kw_only=True)
class Subject:
    id: int
    uid: str
    patient_id: str
    accession_number: str  # its own, or else its order's
    day: str
    changed_at: float


def subject(tx: Transaction, study_id: int) -> Subject:
    return Subject(**tx.execute(_STUDY, study=study_id).mappings().one())


def live_at(tx: Transaction, study: Subject) -> float | None:
    """When an image last came that was neither backfilled nor has been rescreened."""
    return tx.execute(_LIVE_AT, study=study.id).scalar() or _of_held(tx, _HELD_LIVE_AT, study)


def is_of_shadow(tx: Transaction, study: Subject) -> bool:
    marks = tx.execute(_WITHHELD, study=study.id).scalars().all()
    return bool(marks) and None not in marks


def newest_report(tx: Transaction, study_id: int) -> bytes | None:
    """On the series that changed last, which has any correction of the patient."""
    return tx.execute(_NEWEST_REPORT, study=study_id).scalar()


def newest_file(tx: Transaction, study: Subject) -> str | None:
    return tx.execute(_NEWEST_FILE, study=study.id).scalar() or _of_held(tx, _HELD_FILE, study)


def _of_held[T](tx: Transaction, query: sa.Select[T], study: Subject) -> T | None:
    """A study that is wholly held has no series."""
    return tx.connection.scalar(query, {"uid": study.uid, "patient": study.patient_id})


def sides_ever_reported(tx: Transaction, study: Subject) -> set[Laterality | None]:
    return {side and Laterality(side) for side in tx.execute(_SIDES_EVER, study=study.id).scalars()}


def notice(tx: Transaction, study: Subject) -> Notice | None:
    """With no particulars yet. None while it is in progress and not known to be abnormal."""
    members = study_flag.members_of(tx, study.id)
    own = study_flag.summary_of(tx, members, study.id, study.uid, study.changed_at)
    outcomes = [own.outcome, *_neighbours(tx, study)]
    flag = study_outcome(filter(None, outcomes))
    if own.outcome is None or (None in outcomes and flag is not Outcome.ABNORMAL):
        return None
    scans = [eye for member in members for eye in member.eyes]
    sides = {Laterality.RIGHT: own.right, Laterality.LEFT: own.left, None: own.unknown_side}
    deciding = [
        max(
            (scan for scan in scans if (scan.laterality, scan.outcome) == (side, outcome)),
            key=lambda scan: scan.probability or 0,
        )
        for side, outcome in sides.items()
        if outcome
    ]
    return Notice(
        study_uid=study.uid,
        patient_id=study.patient_id,
        accession_number=study.accession_number,
        day=study.day,
        particulars=Particulars(),
        order=orders.of_study(tx, study.id),
        flag=flag,
        eyes=tuple(
            EyeFlag(
                side=eye.laterality,
                outcome=eye.outcome,
                probability=eye.probability and float(probability_text(eye.probability)),
            )
            for eye in deciding
        ),
        notes=(*own.notes, *([_NEIGHBOUR_NOTES[flag]] if flag is not own.outcome else [])),
        made_by=tuple(dict.fromkeys(eye.provenance for eye in deciding)),
        has_unscanned_eye=own.has_unscanned_eye,
    )


def find_related_studies(tx: Transaction, study: Subject) -> list[Subject]:
    """Some devices make a study of each eye. A RIS files both under one order, where the later message stands."""
    if not study.accession_number:
        return []
    rows = tx.execute(_OF_ACCESSION, number=study.accession_number, patient=study.patient_id).mappings()
    others = [Subject(**row) for row in rows]
    return [other for other in others if other.id != study.id and _are_close(other.day, study.day)]


def _neighbours(tx: Transaction, study: Subject) -> list[Outcome | None]:
    return [
        study_flag.summary(tx, other.id, other.uid, other.changed_at).outcome
        for other in find_related_studies(tx, study)
    ]


def _are_close(day: str, other: str) -> bool:
    try:
        return abs((date.fromisoformat(day) - date.fromisoformat(other)).days) <= _ORDER_DAYS
    except ValueError:  # with no date, the worse flag is the safe one
        return True
