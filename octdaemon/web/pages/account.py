"""A user's own password and API tokens."""

from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response

from octdaemon.service import accounts
from octdaemon.store.reading import access_log, passes
from octdaemon.store.reading.access_log import Action
from octdaemon.store.reading.passes import Pass
from octdaemon.web.desk import AtDesk, Desk, Number
from octdaemon.web.login import Login, form_token, secret_of
from octdaemon.web.pages.entrance import Text, enter, typed_twice
from octdaemon.web.pages.submissions import SubmissionId, require_first_submission
from octdaemon.web.rendering import render, see_other

routes = APIRouter()


@routes.get("/account")
def account(request: Request, desk: AtDesk, login: Login, done: str = "") -> Response:
    return _page(request, desk, login, has_new_password=done == "password")


@routes.post("/account/password")
def change_password(
    request: Request, desk: AtDesk, login: Login, old: Text = "", password: Text = "", again: Text = ""
) -> Response:
    def attempt(address: str) -> str:
        return accounts.change_password(desk.database, login.user.name, old, typed_twice(password, again), address)

    return enter(request, desk, attempt, "/account?done=password", partial(_page, request, desk, login))


@routes.post("/account/tokens")
def add_token(request: Request, desk: AtDesk, login: Login, label: Text, submission_id: SubmissionId = "") -> Response:
    with desk.database.write() as tx:
        require_first_submission(tx, login.user, submission_id, "/account")
        token = passes.issue(tx, login.user, passes.Kind.TOKEN, label)
        access_log.note(tx, login.user.name, Action.CHANGED_ACCOUNT, f"made the token {label}")
    return _page(request, desk, login, new_token=token)


@routes.post("/account/tokens/{token}/revoke")
def revoke_token(desk: AtDesk, login: Login, token: Number) -> Response:
    with desk.database.write() as tx:
        if passes.revoke(tx, login.user, token):
            access_log.note(tx, login.user.name, Action.CHANGED_ACCOUNT, "revoked a token")
    return see_other("/account")


@routes.get("/account/openapi.json")
def api_schema(request: Request) -> dict[str, Any]:
    api: FastAPI = request.app.state.api
    return api.openapi()


@routes.get("/session")
def get_session(request: Request, login: Login) -> dict[str, str]:
    """Every open page polls this, to notice a logout or a new login in another tab."""
    return {"user": login.user.name, "csrf": form_token(secret_of(request))}


def _page(request: Request, desk: Desk, login: Pass, status: int = 200, **news: object) -> Response:
    with desk.database.read() as tx:
        tokens = passes.tokens_of(tx, login.user)
    values = {"new_token": None, "has_new_password": False} | news
    return render(request, "account.html", status, tokens=tokens, calls=api_schema(request)["paths"], **values)
