"""What is already here of a study, and how it is screened again."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.domain.found_report import FoundReport
from octdaemon.domain.origin import Origin
from octdaemon.domain.scan import Kind
from octdaemon.store import instances as instance_store
from octdaemon.store import jobs
from octdaemon.store import reports as report_store
from octdaemon.store.database import Transaction
from octdaemon.store.fetching.backfills import Choice, ChosenBy
from octdaemon.store.fetching.tables import found_reports
from octdaemon.store.instances import Instance
from octdaemon.store.jobs import Priority
from octdaemon.store.tables import InstanceState, instances, reports, series, studies

_FOUND = TypeAdapter(FoundReport)

_OF_STUDY = (instances.c.state.in_(list(InstanceState)), instances.c.study_uid == sa.bindparam("study"))
_OBJECTS = sa.select(instances.c.series_uid, instances.c.uid, instances.c.state, instances.c.deleted_at).where(
    *_OF_STUDY
)
_AT_ONCE = 1000  # a statement takes only so many values
_SERIES = sa.select(series.c.id).join_from(series, studies).where(studies.c.uid == sa.bindparam("study"))
_REPORT_SERIES = sa.select(reports.c.series_uid).where(reports.c.series_id.in_(_SERIES))
_FOUND_REPORTS = sa.select(found_reports.c.report).where(found_reports.c.study_uid == sa.bindparam("study"))


@dataclass(frozen=True, kw_only=True)
class Holdings:
    objects: dict[str, set[str]] = field(default_factory=dict)  # UIDs by series, whether or not the file is still here
    deleted: set[str] = field(default_factory=set)  # the series that lack a file
    report_series: set[str] = field(default_factory=set)  # of the reports that this database made
    found_reports: list[FoundReport] = field(default_factory=list)
    comparing: bool = False


def of_study(tx: Transaction, study_uid: str) -> Holdings:
    rows = tx.execute(_OBJECTS, study=study_uid).all()
    objects = defaultdict(set)
    for row in rows:
        objects[row.series_uid].add(row.uid)
    return Holdings(
        objects=dict(objects),
        deleted={row.series_uid for row in rows if row.deleted_at and row.state == InstanceState.CURRENT},
        report_series=set(tx.execute(_REPORT_SERIES, study=study_uid).scalars()),
        found_reports=reports_found(tx, study_uid),
        comparing=any(row.state == InstanceState.COMPARING for row in rows),
    )


def reports_found(tx: Transaction, study_uid: str) -> list[FoundReport]:
    return [_FOUND.validate_json(each) for each in tx.execute(_FOUND_REPORTS, study=study_uid).scalars()]


def unread_reports(tx: Transaction, study_uid: str) -> list[Instance]:
    """Our own output that came here and that this database neither made nor has noted."""
    made = sa.exists().where(reports.c.uid == instances.c.uid)
    noted = sa.exists().where(found_reports.c.study_uid == study_uid, found_reports.c.uid == instances.c.uid)
    own = (instances.c.state == InstanceState.OWN, instances.c.study_uid == study_uid)
    return instance_store.where(tx, *own, ~made, ~noted)


def note_report(tx: Transaction, study_uid: str, report: FoundReport) -> None:
    key = {"study_uid": study_uid, "uid": report.uid}
    tx.execute(found_reports.delete().filter_by(**key))
    tx.execute(found_reports.insert().values(report=_FOUND.dump_json(report).decode(), **key))


def chosen_studies(tx: Transaction, choice: Choice) -> list[tuple[str, str, date | None]]:
    """The UID, accession number and day of each."""
    rows = tx.execute(sa.select(studies.c.uid, studies.c.accession_number, studies.c.day).where(_is_chosen(choice)))
    return [(uid, number, date.fromisoformat(day) if day else None) for uid, number, day in rows]


def any_chosen(tx: Transaction, choice: Choice) -> bool:
    return any(tx.any(_is_chosen(choice.part(start, _AT_ONCE))) for start in range(0, len(choice), _AT_ONCE))


def _is_chosen(choice: Choice) -> sa.ColumnElement[bool]:
    if choice.first_day and choice.last_day:
        return studies.c.day.between(f"{choice.first_day:%Y%m%d}", f"{choice.last_day:%Y%m%d}")
    return (studies.c.uid if choice.by is ChosenBy.STUDY_UIDS else studies.c.accession_number).in_(choice.entries)


def screen_again(tx: Transaction, study_uid: str, fresh: Collection[str]) -> None:
    """Each series gets a new report, except the `fresh` ones, which have only just come."""
    for series_id in tx.execute(_SERIES.where(series.c.uid.not_in(fresh)), study=study_uid).scalars().all():
        images = [each for each in instance_store.of_series(tx, series_id) if each.header.kind is Kind.IMAGE]
        tx.execute(series.update().where(series.c.id == series_id).values(origin=Origin.RESCREEN))
        report_store.make_outdated(tx, series_id)
        for image in images:
            jobs.cancel(tx, image.id)
            instance_store.record_score(tx, image, None)
            jobs.add(tx, jobs.Kind.SCORE, instance=image, series_id=series_id, priority=Priority.BACKLOG)
