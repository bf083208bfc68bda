"""Received objects, and the series that they belong to."""

from dataclasses import dataclass, fields

import sqlalchemy as sa
from pydantic import TypeAdapter

from octdaemon.domain.conflicts import Version
from octdaemon.domain.origin import Origin
from octdaemon.domain.scan import Header, Receipt, ScoredFile
from octdaemon.store.database import Row, Transaction
from octdaemon.store.tables import InstanceState, instances, swept

BACKLOG_BYTES = "backlog_bytes"  # the total of the files that backfills and rescreens have brought

_HEADER = TypeAdapter(Header)
_SCORED = TypeAdapter(ScoredFile)

_IN_ORDER = instances.select().order_by(instances.c.id)
_BY_ID = _IN_ORDER.where(instances.c.id == sa.bindparam("id"))
_OF_SERIES = _IN_ORDER.where(instances.c.series_id == sa.bindparam("series_id"))
_NAMESAKES = _IN_ORDER.where(instances.c.uid == sa.bindparam("uid"))
_OTHER_NAMESAKES = _NAMESAKES.where(instances.c.id != sa.bindparam("id"))
_OUTSIDE_SERIES = _IN_ORDER.where(
    instances.c.state.in_([InstanceState.CURRENT, InstanceState.HELD, InstanceState.SUPERSEDED]),
    instances.c.series_uid == sa.bindparam("series_uid"),
    instances.c.series_id.is_distinct_from(sa.bindparam("series_id")),
)
_SWEPT = swept.select().where(swept.c.file == sa.bindparam("name"))
_UPDATE = instances.update().where(instances.c.id == sa.bindparam("instance"))


@dataclass(frozen=True, kw_only=True)
class Copy:
    """A file in the spool, and how it came."""

    file: str
    size: int
    digest: str
    sender: str
    origin: Origin = Origin.LIVE
    is_elsewhere: bool = False
    receipt: Receipt = Receipt.UNCONFIRMED
    session_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Instance(Copy):
    id: int
    state: InstanceState
    series_id: int | None
    header: Header
    scored: ScoredFile | None
    is_deleted: bool = False  # its file is
    pixel_digest: str | None = None  # then stands in for the file

    def to_version(self, pixel_digest: str | None = None) -> Version:
        return Version(
            header=self.header,
            sender=self.sender,
            is_from_archive=self.is_elsewhere,
            pixel_digest=pixel_digest,
            scored=self.scored,
        )


# Restoring a deleted file does not change how the series first arrived.
_OF_COPY = [field.name for field in fields(Copy) if field.name not in ("receipt", "session_id")]


def add(tx: Transaction, header: Header, state: InstanceState, copy: Copy) -> Instance:
    tx.add_to_total("received")
    _count_bytes(tx, copy, +1)
    instance_id = tx.insert(
        instances,
        uid=header.sop_instance_uid,
        series_uid=header.series_uid,
        study_uid=header.study_uid,
        patient_id=header.patient_id,
        header=_HEADER.dump_json(header).decode(),
        state=state,
        received_at=tx.now,
        **vars(copy),
    )
    return Instance(id=instance_id, state=state, series_id=None, header=header, scored=None, **vars(copy))


def came_again(tx: Transaction, instance: Instance, header: Header, copy: Copy) -> bool:
    """Whether the copy has taken the place of a file that was deleted."""
    is_elsewhere = instance.is_elsewhere or copy.is_elsewhere
    if instance.is_deleted:
        _count_bytes(tx, copy, +1)
        anew = {name: getattr(copy, name) for name in _OF_COPY} | {"is_elsewhere": is_elsewhere}
        update(tx, instance, header=_HEADER.dump_json(header).decode(), received_at=tx.now, deleted_at=None, **anew)
    elif is_elsewhere != instance.is_elsewhere:
        update(tx, instance, is_elsewhere=True)
    return instance.is_deleted


def file_deleted(tx: Transaction, instance: Instance) -> None:
    _count_bytes(tx, instance, -1)
    update(tx, instance, deleted_at=tx.now)


def get(tx: Transaction, instance_id: int) -> Instance:
    (instance,) = _found(tx, _BY_ID, id=instance_id)
    return instance


def of_series(tx: Transaction, series_id: int) -> list[Instance]:
    return _found(tx, _OF_SERIES, series_id=series_id)


def find_outside_series(tx: Transaction, series_id: int, series_uid: str) -> list[Instance]:
    """Those with the series' UID that are held, superseded, or were released into another series."""
    return _found(tx, _OUTSIDE_SERIES, series_id=series_id, series_uid=series_uid)


def with_uid(tx: Transaction, uid: str) -> list[Instance]:
    return _found(tx, _NAMESAKES, uid=uid)


def namesakes(tx: Transaction, instance: Instance) -> list[Instance]:
    return _found(tx, _OTHER_NAMESAKES, uid=instance.header.sop_instance_uid, id=instance.id)


def where(tx: Transaction, *conditions: sa.ColumnElement[bool]) -> list[Instance]:
    """In order of arrival."""
    return _found(tx, _IN_ORDER.where(*conditions))


def has_file(tx: Transaction, file: str) -> bool:
    return tx.any(instances.c.file == file)


def forbid_file(tx: Transaction, file: str) -> None:
    if not is_forbidden(tx, file):
        tx.execute(swept.insert().values(file=file))


def is_forbidden(tx: Transaction, file: str) -> bool:
    return tx.execute(_SWEPT, name=file).first() is not None


def update(tx: Transaction, instance: Instance, **values: object) -> None:
    tx.execute(_UPDATE, instance=instance.id, **values)


def record_score(tx: Transaction, instance: Instance, scored: ScoredFile | None) -> None:
    update(tx, instance, scored=scored and _SCORED.dump_json(scored).decode())


def delete(tx: Transaction, instance: Instance) -> None:
    """The caller removes the file once this is committed."""
    _count_bytes(tx, instance, -1)
    tx.execute(instances.delete().where(instances.c.id == instance.id))


def _count_bytes(tx: Transaction, copy: Copy, sign: int) -> None:
    if copy.origin is not Origin.LIVE:
        tx.add_to_total(BACKLOG_BYTES, sign * copy.size)


def _found(tx: Transaction, query: sa.Executable, **parameters: object) -> list[Instance]:
    return [_instance(row) for row in tx.execute(query, **parameters)]


def _instance(row: Row) -> Instance:
    return Instance(
        id=row.id,
        state=InstanceState(row.state),
        series_id=row.series_id,
        file=row.file,
        size=row.size,
        digest=row.digest,
        sender=row.sender,
        origin=Origin(row.origin),
        is_elsewhere=row.is_elsewhere,
        receipt=Receipt(row.receipt),
        session_id=row.session_id,
        is_deleted=row.deleted_at is not None,
        pixel_digest=row.pixel_digest,
        header=_HEADER.validate_json(row.header),
        scored=_SCORED.validate_json(row.scored) if row.scored else None,
    )
