"""Users, their passwords, and the links with which they choose one. Nobody else ever knows a user's password."""

import hashlib
import re
import secrets
import unicodedata

from octdaemon.domain.errors import OctdaemonError
from octdaemon.store.database import Database, Transaction
from octdaemon.store.reading import access_log, passes, users
from octdaemon.store.reading.access_log import Action
from octdaemon.store.reading.case import NotFoundError
from octdaemon.store.reading.passes import Kind
from octdaemon.store.reading.users import Role, User

FIRST_ADMIN = "admin"
MIN_PASSWORD_CHARACTERS = 12
LINK_PATH = "/welcome"

_COST = (1 << 15, 8, 3)  # scrypt's N, r and p: 32 MB, and a quarter of a second
_NOBODYS_HASH = "$".join(map(str, ("scrypt", *_COST, "00", "")))


class RefusedError(OctdaemonError):
    """A password or link is not right."""


class ThrottledError(RefusedError):
    """There have been too many wrong passwords."""


def first_link(tx: Transaction, url: str) -> str | None:
    """A new one at each start until the first admin has a password, so that a lost log loses nothing."""
    admins = [user for user in users.everyone(tx) if user.role is Role.ADMIN]
    if not admins and not users.named(tx, FIRST_ADMIN):
        admins = [users.add(tx, FIRST_ADMIN, Role.ADMIN)]
    is_first_run = [(user.name, user.password_hash, user.is_disabled) for user in admins] == [
        (FIRST_ADMIN, None, False)
    ]
    return _link(tx, admins[0], url) if is_first_run else None


def link_advice(link: str) -> str:
    return f"Open this link to choose the password. It works once, within 24 hours: {link}"


def invite(tx: Transaction, name: str, role: Role, url: str, *, by: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name := _plain(name)):
        raise OctdaemonError("A name has up to 64 letters, digits and . _ @ -, and no space. Choose another.")
    if users.named(tx, name):
        raise OctdaemonError(f"There is a user {name} already. Reset that one, or choose another name.")
    access_log.note(tx, by, Action.CHANGED_ACCOUNT, f"added {name} as {role}")
    return _link(tx, users.add(tx, name, role), url)


def reset(tx: Transaction, name: str, url: str, *, by: str, may_enable: bool = True) -> str:
    if not may_enable and (user := users.named(tx, _plain(name))) and user.is_disabled:
        raise OctdaemonError(f"User {user.name} is disabled, so the password was not reset. Use Enable instead.")
    user = _change(tx, name, by, "reset", password_hash=None, is_disabled=False)
    passes.revoke_all(tx, user, *Kind)
    return _link(tx, user, url)


def disable(tx: Transaction, name: str, *, by: str) -> None:
    passes.revoke_all(tx, _change(tx, name, by, "disabled", is_disabled=True), *Kind)


def set_role(tx: Transaction, name: str, role: Role, *, by: str) -> None:
    _change(tx, name, by, f"gave the role {role} to", role=role)


def log_in(database: Database, name: str, password: str, address: str) -> str:
    """The secret of a new login."""
    with database.write() as tx:
        if not users.may_try(tx, name := _plain(name), address):
            minutes = users.THROTTLE_SECONDS // 60
            raise ThrottledError(f"Too many wrong passwords. Wait {minutes} minutes, or ask an admin to reset yours.")
        user = users.named(tx, name)
    # As slow for an unknown name, so that the wait tells nobody which names there are.
    is_right = _matches(password, (user and user.password_hash) or _NOBODYS_HASH)
    with database.write() as tx:
        if is_right and user and not user.is_disabled and user == users.named(tx, name):
            return _logged_in(tx, user, address)
        access_log.note(tx, user.name if user else "(unknown name)", Action.REFUSED, f"from {address}")
    raise RefusedError("The name or the password is wrong.")


def choose_password(database: Database, link_secret: str, password: str, address: str) -> str:
    """Uses up the link, and gives the secret of a new login."""
    with database.read() as tx:
        _owner_of_link(tx, link_secret)
    hashed = password_hash(password)
    with database.write() as tx:
        return _with_new_password(tx, _owner_of_link(tx, link_secret), hashed, address)


def change_password(database: Database, name: str, old: str, new: str, address: str) -> str:
    hashed, proof = password_hash(new), log_in(database, name, old, address)
    with database.write() as tx:
        if not (login := passes.find(tx, Kind.LOGIN, proof)):
            raise RefusedError("An admin has just changed this account, so the password was not changed.")
        return _with_new_password(tx, login.user, hashed, address)


def password_hash(password: str) -> str:
    if len(password) < MIN_PASSWORD_CHARACTERS or len(set(password)) < 5:
        raise OctdaemonError(
            f"That password is too easy to guess. Use {MIN_PASSWORD_CHARACTERS} or more characters, such as four words."
        )
    salt = secrets.token_hex(16)
    return "$".join(map(str, ("scrypt", *_COST, salt, _scrypt(password, salt, *_COST))))


def _matches(password: str, hashed: str) -> bool:
    _, *cost, salt, expected = hashed.split("$")
    return secrets.compare_digest(_scrypt(password, salt, *map(int, cost)), expected)


def _scrypt(password: str, salt: str, n: int, r: int, p: int) -> str:
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(typed, salt=bytes.fromhex(salt), n=n, r=r, p=p, maxmem=256 * n * r).hex()


def _with_new_password(tx: Transaction, user: User, hashed: str, address: str) -> str:
    _change(tx, user.name, user.name, "set the password of", password_hash=hashed)
    passes.revoke_all(tx, user, Kind.LINK, Kind.LOGIN)
    return _logged_in(tx, user, address)


def _logged_in(tx: Transaction, user: User, address: str) -> str:
    users.forget_tries(tx, user.name)
    access_log.note(tx, user.name, Action.LOGGED_IN, f"from {address}")
    return passes.issue(tx, user, Kind.LOGIN)


def _owner_of_link(tx: Transaction, secret: str) -> User:
    if not (link := passes.find(tx, Kind.LINK, secret)):
        raise RefusedError(
            "This link is used, expired or cut short. Ask an admin for a new one: `octdaemon users reset NAME`."
        )
    return link.user


def _change(tx: Transaction, name: str, by: str, deed: str, **values: object) -> User:
    if not (user := users.named(tx, _plain(name))):
        raise NotFoundError("There is no user of that name. `octdaemon users list` shows them.")
    users.update(tx, user, **values)
    access_log.note(tx, by, Action.CHANGED_ACCOUNT, f"{deed} {user.name}")
    return user


def _link(tx: Transaction, user: User, url: str) -> str:
    # After the #, which a browser sends to no server and so to no proxy's log.
    return f"{url}{LINK_PATH}#{passes.issue(tx, user, Kind.LINK)}"


def _plain(name: str) -> str:
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name).casefold())).strip()
