"""Brings the entries of changed studies up to date.

They are worked out from a snapshot, so that intake waits only for the short write. That write removes just the changes
that the snapshot held, so one made meanwhile stays to be done. If any is already gone, another process got there first.
"""

import hashlib
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

import sqlalchemy as sa

from octdaemon.domain.listeners import first_recent_day
from octdaemon.domain.logs import describe
from octdaemon.domain.orders import Order, Urgency
from octdaemon.domain.origin import Origin
from octdaemon.domain.results import Outcome
from octdaemon.store import notices, orders
from octdaemon.store.database import Database, Row, Transaction
from octdaemon.store.reading import readings, tallies, terms
from octdaemon.store.reading.carryover import carry_over_verdicts
from octdaemon.store.reading.case import Case, case_of
from octdaemon.store.reading.entry import SHOWN, EyeLine, Patient, Shown, Stage, Status
from octdaemon.store.reading.readings import Reading, Verdict
from octdaemon.store.reading.tables import entries, study_changes
from octdaemon.store.reading.upsert import insert_into
from octdaemon.store.tables import studies

logger = logging.getLogger(__name__)

_CHANGES_PER_STEP = 300
_ENTRY = entries.select().where(entries.c.study_id == sa.bindparam("study"))
_STAGES = {Outcome.ABNORMAL: Stage.ABNORMAL, Outcome.NOT_ANALYSED: Stage.NOT_ANALYSED, Outcome.NORMAL: Stage.NORMAL}


@dataclass(frozen=True, kw_only=True)
class Rules:
    sample_share: float
    zone: tzinfo
    patient_in: Callable[[bytes], Patient]  # reads a report


@dataclass(frozen=True, kw_only=True)
class _Update:
    values: dict[str, Any]
    terms: set[str]
    old_tally: list[tallies.Mark]


class _OvertakenError(Exception):
    pass


def catch_up(database: Database, rules: Rules, should_stop: Callable[[], bool] = lambda: False) -> bool:
    """Do every change that was committed before the call. False if a study could not be done."""
    ids, is_whole = study_changes.c.id, True
    with database.read() as tx:
        after, last = 0, tx.execute(sa.select(sa.func.max(ids))).scalar() or 0
    while after < last and not should_stop():
        with database.read() as tx:
            step = tx.execute(study_changes.select().where(ids > after).order_by(ids).limit(_CHANGES_PER_STEP)).all()
        if not step:
            break
        is_whole &= refresh(database, rules, {change.study_uid for change in step})
        after = step[-1].id
    return is_whole


def refresh(database: Database, rules: Rules, study_uids: Collection[str]) -> bool:
    while True:
        with database.read() as tx:
            changes = tx.execute(study_changes.select().where(study_changes.c.study_uid.in_(study_uids))).all()
            updates, broken = _updates(tx, rules, {change.study_uid for change in changes})
        with suppress(_OvertakenError):
            if done := [change.id for change in changes if change.study_uid not in broken]:
                with database.write() as tx:
                    _write(tx, done, updates)
            return not broken


def backlog(tx: Transaction, *, up_to: int) -> int:
    """Studies whose entry may be out of date."""
    some = sa.select(study_changes.c.study_uid).distinct().limit(up_to)
    return int(tx.execute(sa.select(sa.func.count()).select_from(some.subquery())).scalar_one())


def _updates(tx: Transaction, rules: Rules, study_uids: set[str]) -> tuple[list[_Update], set[str]]:
    updates, broken = [], set()
    for study_id, uid in tx.execute(sa.select(studies.c.id, studies.c.uid).where(studies.c.uid.in_(study_uids))).all():
        try:
            updates.append(_update(tx, rules, case_of(tx, study_id)))
        except (ValueError, LookupError) as error:  # a damaged row must not keep other studies from the list
            logger.error("The worklist cannot show study %r: %s", uid, describe(error))
            broken.add(uid)
    return updates, broken


def _update(tx: Transaction, rules: Rules, case: Case) -> _Update:
    old = tx.execute(_ENTRY, study=case.id).first()
    history = readings.of_study(tx, case.id)
    reading = readings.standing(case, history)
    is_sampled = old.is_sampled if old else _lot(case.summary.uid) < rules.sample_share
    day = case.day or f"{datetime.fromtimestamp(case.summary.changed_at, rules.zone):%Y%m%d}"
    order = orders.of_study(tx, case.id)
    shown = _shown(tx, rules, case, reading, order, _get_overrides(case, history))
    flag = shown.reader_flag or shown.flag
    status = Status.CHANGED if history else Status.UNREAD
    if reading:
        status = Status.OVERRIDDEN if reading.overrides else Status.CONFIRMED
    values = {
        "study_id": case.id,
        "is_past": _is_past(case, old, first_recent_day(tx.now, zone=rules.zone)),
        "stage": _stage(shown.flag and flag, status, is_sampled=is_sampled),
        "urgency": list(Urgency).index(shown.priority or Urgency.ROUTINE),
        "day": day,
        "flag": flag,
        "status": status,
        "is_sampled": is_sampled,
        "read_at": history[0].at if history else None,
        "shown": SHOWN.dump_json(shown).decode(),
        "tally": tallies.marks_of(case, reading, day, is_sampled=is_sampled),
    }
    return _Update(
        values=values,
        terms=terms.terms_of(shown.patient.name, case.patient_id, shown.accession_number),
        old_tally=list(map(tuple, old.tally)) if old else [],
    )


def _lot(study_uid: str) -> float:
    """From 0 to 1. It owes nothing to the flag, so the studies that it draws are a fair sample of all."""
    return int.from_bytes(hashlib.sha256(study_uid.encode()).digest()[:6]) / (1 << 48)


def _stage(flag: Outcome | None, status: Status, *, is_sampled: bool) -> Stage:
    if flag is None:
        return Stage.SCREENING
    is_offered = flag is not Outcome.NORMAL or is_sampled or status is Status.CHANGED
    return _STAGES[flag] if is_offered and status in (Status.UNREAD, Status.CHANGED) else Stage.DONE


def _is_past(case: Case, old: Row | None, first_recent: str) -> bool:
    """A study that waits in the main list stays there, so that a rescreen takes nothing from under a reader's eyes."""
    if not case.members or (old and not old.is_past and old.stage != Stage.DONE):  # one that is wholly held has none
        return False
    return all(member.origin is not Origin.LIVE for member in case.members) and case.day < first_recent


def _get_overrides(case: Case, history: list[Reading]) -> dict[str, Verdict]:
    """The latest reading's verdicts that still apply and differ from the model's current outcome, by eye key."""
    if not history:
        return {}
    is_unchanged = history[0].version == case.version
    carryovers = carry_over_verdicts(case.eyes, history[0].decisions, is_study_unchanged=is_unchanged)
    return {
        eye.key: carryover.source.verdict
        for eye in case.eyes
        if (carryover := carryovers.get(eye.key))
        and carryover.is_kept
        and carryover.source.verdict is not Verdict.confirming(eye.outcome)
    }


def _get_reader_flag(flag: Outcome | None, overrides: Collection[Verdict]) -> Outcome | None:
    """An override only raises a study's flag, as one normal eye says nothing of a missing one."""
    worst = max(overrides, key=lambda verdict: verdict.severity, default=Verdict.NORMAL)
    return worst.to_outcome() if worst.severity > Verdict.confirming(flag or Outcome.NORMAL).severity else None


def _shown(
    tx: Transaction,
    rules: Rules,
    case: Case,
    reading: Reading | None,
    order: Order | None,
    overrides: dict[str, Verdict],
) -> Shown:
    report = notices.newest_report(tx, case.id)
    return Shown(
        patient=rules.patient_in(report) if report else Patient(),
        eyes=[
            EyeLine(
                key=eye.key,
                outcome=eye.outcome,
                probability=eye.result.probability,
                finding=eye.result.finding,
                verdict=overrides.get(eye.key),
            )
            for eye in case.eyes
        ],
        accession_number=case.accession_number or (order.accession_number if order else ""),
        notes=case.summary.notes,
        is_in_progress=case.summary.is_in_progress,
        priority=order.priority if order else None,
        reader=reading.reader if reading else None,
        flag=case.summary.outcome,
        reader_flag=_get_reader_flag(case.summary.outcome, overrides.values()),
    )


def _write(tx: Transaction, change_ids: list[int], updates: list[_Update]) -> None:
    ids = study_changes.c.id
    for start in range(0, len(change_ids), 10_000):  # a statement takes only so many values
        some = change_ids[start : start + 10_000]
        if tx.execute(study_changes.delete().where(ids.in_(some))).rowcount != len(some):
            raise _OvertakenError
    if not updates:
        return
    insert = insert_into(tx, entries)
    anew = {column.name: column for column in insert.excluded if column.name != "study_id"}
    upsert = insert.on_conflict_do_update(index_elements=entries.primary_key, set_=anew)
    tx.connection.execute(upsert, [update.values for update in updates])
    terms.replace(tx, {update.values["study_id"]: update.terms for update in updates})
    before = (mark for update in updates for mark in update.old_tally)
    tallies.move(tx, before, (mark for update in updates for mark in update.values["tally"]))
