"""Logins, API tokens and one-time links. Each is 256 random bits, of which only a digest is kept."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from octdaemon.store.database import Row, Transaction
from octdaemon.store.reading.tables import passes, users
from octdaemon.store.reading.users import User, user_in

_HOUR_SECONDS = 3600


class Kind(StrEnum):
    LOGIN = "login"
    TOKEN = "token"
    LINK = "link"
    SUBMISSION = "submission"  # a form that has been submitted; it grants no access


LIFE_SECONDS = {Kind.LOGIN: 12 * _HOUR_SECONDS, Kind.TOKEN: 365 * 24 * _HOUR_SECONDS, Kind.LINK: 24 * _HOUR_SECONDS}
LIFE_SECONDS[Kind.SUBMISSION] = LIFE_SECONDS[Kind.LOGIN]  # a form is valid only within its login

_rows = passes.c
_PASSES = sa.select(users, _rows.id.label("number"), _rows.label, _rows.used_at, _rows.expires_at).join_from(
    passes, users
)
_VALID = _PASSES.where(
    _rows.kind == sa.bindparam("kind"), _rows.expires_at > sa.bindparam("now"), users.c.is_disabled == sa.false()
)
_BY_DIGEST = _VALID.where(_rows.digest == sa.bindparam("digest"))


@dataclass(frozen=True, kw_only=True)
class Pass:
    id: int
    user: User
    label: str
    used_at: float
    expires_at: float


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def issue(tx: Transaction, user: User, kind: Kind, label: str = "") -> str:
    secret = new_secret()
    _insert_pass(tx, user, kind, secret, label)
    return secret


def consume_submission_id(tx: Transaction, user: User, submission_id: str) -> bool:
    """Record `submission_id`. Return False if it was recorded already."""
    secret = f"{Kind.SUBMISSION} {submission_id}"
    if tx.any(_rows.digest == _digest(secret)):
        return False
    _insert_pass(tx, user, Kind.SUBMISSION, secret, "")
    return True


def find(tx: Transaction, kind: Kind, secret: str) -> Pass | None:
    return next(map(_pass, tx.execute(_BY_DIGEST, kind=kind, now=tx.now, digest=_digest(secret))), None)


def tokens_of(tx: Transaction, user: User) -> list[Pass]:
    own = _VALID.where(_rows.user_id == user.id).order_by(_rows.id)
    return list(map(_pass, tx.execute(own, kind=Kind.TOKEN, now=tx.now)))


def used(tx: Transaction, held: Pass, label: str | None = None) -> None:
    news = {"used_at": tx.now} | ({} if label is None else {"label": label})
    tx.execute(passes.update().where(_rows.id == held.id).values(news))


def revoke(tx: Transaction, user: User, number: int) -> bool:
    return bool(tx.execute(passes.delete().where(_rows.user_id == user.id, _rows.id == number)).rowcount)


def revoke_all(tx: Transaction, user: User, *kinds: Kind) -> None:
    tx.execute(passes.delete().where(_rows.user_id == user.id, _rows.kind.in_(kinds)))


def _insert_pass(tx: Transaction, user: User, kind: Kind, secret: str, label: str) -> None:
    tx.execute(passes.delete().where(_rows.expires_at <= tx.now))
    times = {"used_at": tx.now, "expires_at": tx.now + LIFE_SECONDS[kind]}
    tx.insert(passes, digest=_digest(secret), kind=kind, user_id=user.id, label=label, **times)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _pass(row: Row) -> Pass:
    return Pass(id=row.number, user=user_in(row), label=row.label, used_at=row.used_at, expires_at=row.expires_at)
