"""The only pages that need no login."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from octdaemon.domain.errors import OctdaemonError
from octdaemon.service import accounts
from octdaemon.store.reading import access_log, passes
from octdaemon.store.reading.access_log import Action
from octdaemon.web import login
from octdaemon.web.desk import AtDesk, Desk, status_of
from octdaemon.web.rendering import render, see_other

routes = APIRouter()

Text = Annotated[str, Form(max_length=200)]

_OWN_PAGE = re.compile(r"/[a-z]+(/[0-9]+)?")  # so that no link can send a reader elsewhere after logging in
_hashing = threading.Semaphore(2)  # each takes a core and 32 MB


def login_page(request: Request) -> str:
    if request.method != "GET":
        return "/login?lost=true"
    return f"/login?then={request.url.path}" if _OWN_PAGE.fullmatch(request.url.path) else "/login"


@routes.get("/login")
def login_form(request: Request, lost: bool = False) -> Response:
    error = "You had been logged out, so what you last did was NOT saved. Log in and do it again." if lost else None
    return render(request, "login.html", error=error)


@routes.post("/login")
def log_in(request: Request, desk: AtDesk, name: Text = "", password: Text = "", then: str = "") -> Response:
    attempt = partial(accounts.log_in, desk.database, name, password)
    return enter(
        request, desk, attempt, then if _OWN_PAGE.fullmatch(then) else "/", partial(render, request, "login.html")
    )


@routes.post(login.LOGOUT_PATH)
def log_out(request: Request, desk: AtDesk) -> Response:
    with desk.database.read() as tx:
        current_login = passes.find(tx, passes.Kind.LOGIN, login.secret_of(request))
    if current_login:
        with desk.database.write() as tx:
            passes.revoke(tx, current_login.user, current_login.id)
            access_log.note(tx, current_login.user.name, Action.LOGGED_OUT)
    return see_other("/login")


@routes.get(accounts.LINK_PATH)
def welcome_form(request: Request) -> Response:
    return render(request, "welcome.html", secret="")


@routes.post(accounts.LINK_PATH)
def welcome(request: Request, desk: AtDesk, secret: Text = "", password: Text = "", again: Text = "") -> Response:
    def attempt(address: str) -> str:
        return accounts.choose_password(desk.database, secret.strip(), typed_twice(password, again), address)

    return enter(
        request, desk, attempt, "/account?done=password", partial(render, request, "welcome.html", secret=secret)
    )


def enter(
    request: Request, desk: Desk, attempt: Callable[[str], str], then: str, form: Callable[..., Response]
) -> Response:
    """`attempt` takes the browser's address and gives the secret of a new login."""
    try:
        with _hashing:
            secret = attempt(login.address_of(request))
    except OctdaemonError as error:
        return form(status=status_of(error), error=str(error))
    return login.give_secret(see_other(then), desk.settings, secret)


def typed_twice(password: str, again: str) -> str:
    if password != again:
        raise OctdaemonError("The two new passwords differ. Type them again.")
    return password
