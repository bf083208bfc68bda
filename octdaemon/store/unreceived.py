"""Images that a sender began and we do not have. Until one comes, its series is known to be incomplete."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from octdaemon.domain.fragment import Fragment
from octdaemon.store import jobs
from octdaemon.store.database import Transaction
from octdaemon.store.tables import audit, instances, series, studies, unreceived

# A dismissed image keeps its row: it may have shown disease, so what came without it must never turn normal.
_DISMISSED = "dismissed"
IS_AWAITED = unreceived.c.cause != _DISMISSED

_LOCATION = unreceived.c["series_uid", "study_uid"]
_CLEAR = unreceived.delete().where(unreceived.c.uid == sa.bindparam("image")).returning(*_LOCATION)
_SERIES_OF = sa.select(*_LOCATION).where(unreceived.c.uid == sa.bindparam("image"))
# An image that names no series may belong to any series of its study.
_COUNT = sa.select(sa.func.count()).where(
    (unreceived.c.series_uid == sa.bindparam("series"))
    | (unreceived.c.series_uid.is_(None) & (unreceived.c.study_uid == sa.bindparam("study")))
)
_SERIES_OF_STUDY = sa.select(series.c.uid).join_from(series, studies).where(studies.c.uid == sa.bindparam("study"))


@dataclass(frozen=True, kw_only=True)
class Awaited:
    uid: str
    series_uid: str | None
    study_uid: str | None
    cause: str
    noted_at: float


def note(tx: Transaction, fragment: Fragment, cause: str) -> None:
    if tx.any(instances.c.uid == fragment.uid):
        return  # only a resend
    known = tx.execute(unreceived.select().where(unreceived.c.uid == fragment.uid)).first()
    if known and (known.series_uid or not (fragment.series_uid or (fragment.study_uid and not known.study_uid))):
        # The series' wait is not renewed, or a device that keeps retrying would put its report off for ever.
        tx.execute(unreceived.update().where(unreceived.c.uid == fragment.uid).values(cause=cause))
        return
    place = {"series_uid": fragment.series_uid, "study_uid": fragment.study_uid}
    tx.execute(unreceived.delete().where(unreceived.c.uid == fragment.uid))
    tx.execute(unreceived.insert().values(uid=fragment.uid, cause=cause, noted_at=tx.now, **place))
    for series_uid in find_affected_series(tx, fragment.series_uid, fragment.study_uid):
        tx.execute(series.update().where(series.c.uid == series_uid).values(changed_at=tx.now))
        jobs.reconsider(tx, series_uid)


def series_lacking(tx: Transaction, uid: str) -> list[str]:
    """It was guessed if the image broke off early, so it may not be the series that the image names."""
    location = tx.execute(_SERIES_OF, image=uid).first()
    return find_affected_series(tx, *location) if location else []


def clear(tx: Transaction, uid: str) -> None:
    if location := tx.execute(_CLEAR, image=uid).first():
        for series_uid in find_affected_series(tx, *location):
            jobs.reconsider(tx, series_uid)


def count_for(tx: Transaction, study_uid: str, series_uid: str) -> int:
    return int(tx.execute(_COUNT, study=study_uid, series=series_uid).scalar_one())


def find_affected_series(tx: Transaction, series_uid: str | None, study_uid: str | None) -> list[str]:
    return [series_uid] if series_uid else list(tx.execute(_SERIES_OF_STUDY, study=study_uid).scalars())


def awaited(tx: Transaction, uids: Collection[str] = (), *, older_than_days: float | None = None) -> list[Awaited]:
    """The oldest first. `uids` are of images, series or studies."""
    query = sa.select(*unreceived.c["uid", "series_uid", "study_uid", "cause", "noted_at"]).where(IS_AWAITED)
    if uids:
        query = query.where(sa.or_(*(column.in_(uids) for column in unreceived.c["uid", "series_uid", "study_uid"])))
    if older_than_days is not None:
        query = query.where(unreceived.c.noted_at <= tx.now - older_than_days * 86400)
    return [Awaited(**row) for row in tx.execute(query.order_by(unreceived.c.noted_at, unreceived.c.uid)).mappings()]


def dismiss(tx: Transaction, images: Iterable[Awaited], actor: str) -> int:
    """Those that have not come or failed otherwise since they were read. Another failed try brings one back."""
    by_series: dict[tuple[str | None, str | None], list[str]] = {}
    for image in images:
        change = unreceived.update().where(unreceived.c.uid == image.uid, unreceived.c.cause == image.cause)
        if tx.execute(change.values(cause=_DISMISSED)).rowcount:
            by_series.setdefault((image.study_uid, image.series_uid), []).append(image.uid)
    for (study_uid, series_uid), uids in by_series.items():
        detail = json.dumps({"study_uid": study_uid, "series_uid": series_uid, "objects": uids})
        tx.insert(audit, at=tx.now, actor=actor, action="dismiss", detail=detail)
    return sum(map(len, by_series.values()))
