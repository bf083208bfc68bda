"""Operations, users, the audit trail and the export."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response

from octdaemon.domain.errors import OctdaemonError
from octdaemon.service import accounts, drift
from octdaemon.store.reading import access_log, users
from octdaemon.store.reading.users import Role
from octdaemon.web import operations
from octdaemon.web.desk import Actor, AtDesk, Desk, MaybeNumber, Number, status_of
from octdaemon.web.export import Export
from octdaemon.web.login import Login
from octdaemon.web.pages.entrance import Text
from octdaemon.web.pages.submissions import SubmissionId, require_first_submission
from octdaemon.web.rendering import render, see_other

routes = APIRouter()


@routes.get("/operations")
def operations_page(request: Request, desk: AtDesk) -> Response:
    return render(request, "operations.html", found=operations.survey(desk), MIN_EYES=drift.MIN_EYES)


@routes.post("/operations/retry")
def retry(desk: AtDesk, login: Login) -> Response:
    operations.retry(desk, login.user.name)
    return see_other("/operations")


@routes.post("/operations/held/{number}/release")
def release(desk: AtDesk, login: Login, number: Number) -> Response:
    operations.release(desk, number, login.user.name)
    return see_other("/operations")


@routes.post("/operations/unreceived/dismiss")
def dismiss(desk: AtDesk, login: Login, uid: Text) -> Response:
    operations.dismiss(desk, uid, login.user.name)
    return see_other("/operations")


@routes.post("/operations/labels")
def export(desk: AtDesk, login: Login, since: Annotated[date | None, Form()] = None) -> Response:
    return Export(desk.settings, desk.database, since, by=login.user.name).download()


@routes.get("/audit")
def audit(
    request: Request, desk: AtDesk, actor: Actor = None, study: MaybeNumber = None, before: MaybeNumber = None
) -> Response:
    with desk.database.read() as tx:
        events = access_log.events(tx, actor=actor, study_id=study, before=before)
    chosen = {name: value for name, value in {"actor": actor, "study": study}.items() if value}
    return render(request, "audit.html", events=events, chosen=chosen, has_more=len(events) == access_log.PAGE)


@routes.get("/users")
def users_page(request: Request, desk: AtDesk) -> Response:
    return _users(request, desk)


@routes.post("/users")
def change_user(
    request: Request,
    desk: AtDesk,
    login: Login,
    name: Text,
    deed: Annotated[Literal["add", "reset", "enable", "disable", "role"], Form()],
    role: Annotated[Role, Form()] = Role.READER,
    submission_id: SubmissionId = "",
) -> Response:
    url, by, link = desk.settings.http_url or str(request.base_url).rstrip("/"), login.user.name, None
    try:
        with desk.database.write() as tx:
            require_first_submission(tx, login.user, submission_id, "/users")
            if deed == "add":
                link = accounts.invite(tx, name, role, url, by=by)
            elif deed in ("reset", "enable"):
                link = accounts.reset(tx, name, url, by=by, may_enable=deed == "enable")
            elif deed == "disable":
                accounts.disable(tx, name, by=by)
            else:
                accounts.set_role(tx, name, role, by=by)
            if users.named(tx, by) != login.user:
                raise OctdaemonError(
                    "That could lock every admin out, so nothing was done. Ask another admin to do it."
                )
    except OctdaemonError as error:
        return _users(request, desk, status_of(error), error=str(error))
    return _users(request, desk, link=link, owner=name) if link else see_other("/users")


def _users(request: Request, desk: Desk, status: int = 200, **news: object) -> Response:
    with desk.database.read() as tx:
        return render(request, "users.html", status, everyone=users.everyone(tx), **{"link": None} | news)
