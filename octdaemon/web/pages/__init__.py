"""The worklist's pages, rendered on the server."""

from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from octdaemon.domain.errors import OctdaemonError
from octdaemon.web import login
from octdaemon.web.desk import Desk, new_app, status_of
from octdaemon.web.pages import account, admin, entrance, study, worklist
from octdaemon.web.pages.submissions import DuplicateSubmissionError
from octdaemon.web.rendering import environment, is_from_script, render, see_other


def build(desk: Desk, api: FastAPI) -> FastAPI:
    app = new_app(dependencies=[Depends(login.require_own_form)])
    app.state.desk, app.state.templates, app.state.api = desk, environment(desk.settings), api
    app.mount("/static", StaticFiles(directory=Path(__file__).parents[1] / "static"))
    app.include_router(entrance.routes)
    for page in (worklist, study, account):
        app.include_router(page.routes, dependencies=[Depends(login.require_reader)])
    app.include_router(admin.routes, dependencies=[Depends(login.require_admin)])

    @app.exception_handler(login.NotLoggedInError)
    def ask_to_log_in(request: Request, _: Exception) -> Response:
        if is_from_script(request):
            return PlainTextResponse("Log in again.", 401)
        return see_other(entrance.login_page(request))

    @app.exception_handler(DuplicateSubmissionError)
    def redirect_duplicate(_: Request, error: DuplicateSubmissionError) -> Response:
        return see_other(f"{error.page_path}?duplicate=true")

    @app.exception_handler(OctdaemonError)
    def explain(request: Request, error: OctdaemonError) -> Response:
        return _refusal(request, status_of(error), str(error))

    @app.exception_handler(HTTPException)
    def refuse(request: Request, error: HTTPException) -> Response:
        return _refusal(
            request, error.status_code, "There is no such page." if error.status_code == 404 else error.detail
        )

    @app.exception_handler(RequestValidationError)
    def refuse_input(request: Request, error: RequestValidationError) -> Response:
        faults = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return _refusal(request, 422, f"Nothing was done ({faults}). Go back and correct that.")

    return app


def _refusal(request: Request, status: int, message: str) -> Response:
    if is_from_script(request):
        return PlainTextResponse(message, status)
    return render(request, "refusal.html", status, error=message)
