"""Who is at a page, and whether a form is theirs.

A browser holds one secret in a cookie. It is a login's once the user has logged in, and before that it only ties the
login form to the browser. Each form carries a digest of it, which no other site can work out.
"""

import hashlib
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response

from octdaemon.settings import Settings
from octdaemon.store.reading import passes
from octdaemon.store.reading.passes import Pass
from octdaemon.store.reading.users import Role
from octdaemon.web.desk import AtDesk

LOGOUT_PATH = "/logout"

_USE_SECONDS = 20  # how often a login's last use is noted


class NotLoggedInError(Exception):
    pass


def secret_of(request: Request) -> str:
    return request.cookies.get(_cookie(request.app.state.desk.settings), "")


def give_secret(response: Response, settings: Settings, secret: str) -> Response:
    response.set_cookie(_cookie(settings), secret, httponly=True, samesite="lax", secure=_is_https(settings))
    return response


def form_token(secret: str) -> str:
    return hashlib.sha256(f"form {secret}".encode(errors="replace")).hexdigest()


def address_of(request: Request) -> str:
    return request.client.host if request.client else "unknown"


async def require_own_form(request: Request) -> None:
    if request.method in ("GET", "HEAD"):
        return
    # A tab from before the latest login has an outdated form token, and must still end the current login.
    if request.url.path == LOGOUT_PATH and _is_same_origin(request):
        return
    secret, given = secret_of(request), str((await request.form()).get("csrf", ""))
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if (
        is_foreign
        or not secret
        or not secrets.compare_digest(given.encode(errors="replace"), form_token(secret).encode())
    ):
        raise HTTPException(
            403, "That form is out of date or from another site, so nothing was done. Open the page again."
        )


def _is_same_origin(request: Request) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback URLs, and Origin with every POST."""
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site == "same-origin"
    own_origins = (request.app.state.desk.settings.worklist_url, str(request.base_url).rstrip("/"))
    return request.headers.get("Origin") in own_origins


def _login(request: Request, desk: AtDesk) -> Pass:
    with desk.database.read() as tx:
        login = passes.find(tx, passes.Kind.LOGIN, secret_of(request))
    if not login or tx.now - login.used_at > 60 * desk.settings.logout_minutes:
        raise NotLoggedInError
    # A page that updates itself is no sign that anyone is there.
    if tx.now - login.used_at > _USE_SECONDS and "Poll" not in request.headers:
        with desk.database.write() as tx:
            passes.used(tx, login)
    request.state.user = login.user
    return login


Login = Annotated[Pass, Depends(_login)]


def require_reader(_: Login) -> None:
    pass


def require_admin(login: Login) -> None:
    if login.user.role is not Role.ADMIN:
        raise HTTPException(403, "This page is for admins. Ask one of them.")


def _is_https(settings: Settings) -> bool:
    return settings.worklist_url.startswith("https:")


def _cookie(settings: Settings) -> str:
    """Cookies know no ports, and a machine may run two daemons. The prefix keeps other hosts from setting it."""
    return f"{'__Host-' * _is_https(settings)}octdaemon-{settings.http_port}"
