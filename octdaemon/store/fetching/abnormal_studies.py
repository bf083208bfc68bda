"""The abnormal studies that a backfill or rescreen found, and those of them that a listener was not sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo

import sqlalchemy as sa

from octdaemon.domain.listeners import first_recent_day
from octdaemon.domain.origin import Origin
from octdaemon.domain.results import Outcome
from octdaemon.store.database import Transaction
from octdaemon.store.fetching.backfills import Backfill, ChosenBy
from octdaemon.store.fetching.tables import backfill_entries
from octdaemon.store.outbox_tables import outbox
from octdaemon.store.tables import reports, results, series, studies


@dataclass(frozen=True, kw_only=True)
class AbnormalStudies:
    study_uids: list[str]  # newest first
    too_old_for: dict[str, list[str]]  # by HL7 or FHIR listener, the studies past its `backlog_days`


def find_abnormal_studies(
    tx: Transaction, backfill: Backfill, backlog_days: Mapping[str, float], zone: tzinfo
) -> AbnormalStudies:
    """`backlog_days` is by listener. The cost grows with the size of the backfill."""
    is_abnormal = sa.exists().where(
        series.c.study_id == studies.c.id,
        reports.c.series_id == series.c.id,
        reports.c.is_current == sa.true(),
        reports.c.origin != Origin.LIVE,
        results.c.report_id == reports.c.id,
        results.c.outcome == Outcome.ABNORMAL,
    )
    query = sa.select(studies.c.uid).where(_is_selected_by(backfill), is_abnormal).order_by(studies.c.day.desc(), "uid")
    too_old_for = {}
    for listener, days in backlog_days.items():
        has_message = sa.exists().where(
            outbox.c.study_id == studies.c.id, outbox.c.destination == listener, outbox.c.flag == Outcome.ABNORMAL
        )
        unsent = query.where(studies.c.day < first_recent_day(tx.now, days, zone), ~has_message)
        if study_uids := list(tx.execute(unsent).scalars()):
            too_old_for[listener] = study_uids
    return AbnormalStudies(study_uids=list(tx.execute(query).scalars()), too_old_for=too_old_for)


def _is_selected_by(backfill: Backfill) -> sa.ColumnElement[bool]:
    if backfill.first_day and backfill.last_day:
        return studies.c.day.between(f"{backfill.first_day:%Y%m%d}", f"{backfill.last_day:%Y%m%d}")
    column = studies.c.uid if backfill.chosen_by is ChosenBy.STUDY_UIDS else studies.c.accession_number
    return column.in_(sa.select(backfill_entries.c.value).where(backfill_entries.c.backfill_id == backfill.id))
