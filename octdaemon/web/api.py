"""The worklist as JSON. It takes tokens and never cookies, so no other site can make a browser call it."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from octdaemon.dicom.encoding import VERSION
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.results import DISCLAIMER
from octdaemon.store.reading import access_log, listing, passes
from octdaemon.store.reading.listing import Entry, Filter, Page
from octdaemon.store.reading.readings import Choice
from octdaemon.store.reading.users import Role, User
from octdaemon.web import operations, studies
from octdaemon.web.desk import Actor, AtDesk, Desk, MaybeNumber, Number, new_app, status_of
from octdaemon.web.export import Export

ROOT = "/api/v1"

_TOKEN_USE_SECONDS = 3600  # how often its last use is noted

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _holder(desk: AtDesk, given: Bearer) -> User:
    with desk.database.read() as tx:
        token = passes.find(tx, passes.Kind.TOKEN, given.credentials if given else "")
    if not token:
        advice = "Give a token from the Account page, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    if tx.now - token.used_at > _TOKEN_USE_SECONDS:
        with desk.database.write() as tx:
            passes.used(tx, token)
    return token.user


Holder = Annotated[User, Depends(_holder)]


def _require_admin(user: Holder) -> None:
    if user.role is not Role.ADMIN:
        raise HTTPException(403, "This needs the token of an admin.")


class Search(BaseModel):
    text: Annotated[str, Field(min_length=1, max_length=200)]


class NewReading(BaseModel):
    version: Annotated[str, Field(description="As the study gave it.")]
    follows: Annotated[int, Field(description="As the study gave it.")]
    eyes: Annotated[dict[str, Choice], Field(description="By the key of each of the study's eyes.")]
    note: Annotated[str, Field(max_length=studies.MAX_NOTE_CHARACTERS)] = ""


for_readers = APIRouter(dependencies=[Depends(_holder)], tags=["reading"])
for_admins = APIRouter(dependencies=[Depends(_require_admin)], tags=["administration"])
Chosen = Annotated[Filter, Depends()]


@for_readers.get("/studies")
def list_studies(desk: AtDesk, chosen: Chosen) -> Page:
    """Give a page's `next` as `after` for the one that follows."""
    with desk.database.read() as tx:
        return listing.page(tx, chosen)


@for_readers.post("/studies/search")
def search_studies(desk: AtDesk, chosen: Chosen, search: Search) -> Page:
    """By the start of a patient ID, accession number or name, in the body so that it reaches no proxy's log."""
    with desk.database.read() as tx:
        return listing.page(tx, chosen, search.text)


@for_readers.get("/studies/{study}")
def open_study(desk: AtDesk, user: Holder, study: Number) -> studies.Evidence:
    return studies.open_study(desk, study, user.name)


@for_readers.get("/studies/{study}/images/{image}/{frame}", response_class=Response)
def picture(desk: AtDesk, user: Holder, study: Number, image: Number, frame: Number, heat: bool = False) -> Response:
    """A B-scan as PNG, or its heat map as JPEG, with the hash of the bundle that drew it in `Bundle-Hash`."""
    return studies.picture(desk, study, image, frame, user.name, heat=heat)


@for_readers.post("/studies/{study}/readings", status_code=201)
def read_study(desk: AtDesk, user: Holder, study: Number, new: NewReading) -> Entry:
    """Answers 409 if the study has changed or been read since it was opened."""
    return studies.decide(
        desk, study, user.name, version=new.version, follows=new.follows, choices=new.eyes, note=new.note
    )


@for_readers.get("/openapi.json", include_in_schema=False)
def schema(request: Request) -> dict[str, Any]:
    app: FastAPI = request.app
    return app.openapi()


@for_admins.get("/operations")
def survey(desk: AtDesk) -> operations.Operations:
    return operations.survey(desk)


@for_admins.post("/operations/retry")
def retry(desk: AtDesk, user: Holder) -> dict[str, int]:
    return {"queued": operations.retry(desk, user.name)}


@for_admins.get("/audit")
def audit(
    desk: AtDesk, actor: Actor = None, study: MaybeNumber = None, before: MaybeNumber = None
) -> list[access_log.Event]:
    """The latest first. Give the last one's `id` as `before` for more."""
    with desk.database.read() as tx:
        return access_log.events(tx, actor=actor, study_id=study, before=before)


@for_admins.get("/labels.zip", response_class=Response)
def labels(desk: AtDesk, user: Holder, since: date | None = None) -> Response:
    """`labels.csv` with a copy of each scan."""
    return Export(desk.settings, desk.database, since, by=user.name).download()


def build(desk: Desk) -> FastAPI:
    app = new_app(title="octdaemon", version=VERSION, description=DISCLAIMER, servers=[{"url": ROOT}])
    app.state.desk = desk
    app.include_router(for_readers)
    app.include_router(for_admins)

    @app.exception_handler(OctdaemonError)
    def explain(_: Request, error: OctdaemonError) -> Response:
        return JSONResponse({"detail": str(error)}, status_of(error))

    @app.exception_handler(RequestValidationError)
    def refuse(_: Request, error: RequestValidationError) -> Response:
        # Without the input, which need not be valid text.
        faults = [
            {"loc": list(map(ascii, each["loc"])), "msg": each["msg"], "type": each["type"]} for each in error.errors()
        ]
        return JSONResponse({"detail": faults}, 422)

    return app
