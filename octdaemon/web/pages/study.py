"""One study, and the way from it to the next."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from octdaemon.store.reading import listing, readings
from octdaemon.store.reading.case import case_of
from octdaemon.store.reading.listing import View
from octdaemon.store.reading.readings import Finding, StaleError, Verdict
from octdaemon.web import studies
from octdaemon.web.desk import MAX_NUMBER, AtDesk, MaybeNumber, Number
from octdaemon.web.login import Login
from octdaemon.web.pages.reading_form import Draft, SubmittedDraft, get_form_values, is_saved_as, restore_draft
from octdaemon.web.pictures import DELETED
from octdaemon.web.rendering import is_from_script, render, see_other

routes = APIRouter()

_MAX_SKIPPED = 100

Skipped = Annotated[list[Annotated[int, Field(ge=1, le=MAX_NUMBER)]], Query(default_factory=list)]


@routes.get("/next")
def next_study(desk: AtDesk, login: Login, skipped: Skipped, past: bool = False, saved: MaybeNumber = None) -> Response:
    skipped, news = skipped[-_MAX_SKIPPED:], {"saved": saved} if saved else {}
    with desk.database.read() as tx:
        found = listing.next_to_read(tx, login.user.name, is_past=past, passed_over=skipped)
    if found is None:
        return see_other("/?" + urlencode({"view": View.PAST if past else View.TO_READ, **news}))
    return see_other(f"/studies/{found}?{urlencode({'skipped': skipped, **news}, doseq=True)}".rstrip("?"))


@routes.get("/studies/{study}")
def study_page(
    request: Request,
    desk: AtDesk,
    login: Login,
    study: Number,
    skipped: Skipped,
    saved: MaybeNumber = None,
    undone: MaybeNumber = None,
) -> Response:
    evidence = studies.open_study(desk, study, login.user.name)
    restorable = (reading for reading in evidence.undone_readings if reading.id == undone and undone > evidence.follows)
    draft = next((restore_draft(reading, evidence.follows) for reading in restorable), None)
    saved_reading = studies.get_saved_reading(desk, saved, login.user.name)
    return _render_study(request, evidence, skipped, draft, saved=saved_reading, is_undone=draft is not None)


@routes.post("/studies/{study}")
def decide(
    request: Request, desk: AtDesk, login: Login, study: Number, skipped: Skipped, draft: SubmittedDraft
) -> Response:
    reader = login.user.name
    try:
        entry = studies.decide(
            desk, study, reader, version=draft.version, follows=draft.follows, choices=draft.verdicts, note=draft.note
        )
    except StaleError as error:
        # After a lost response the reader submits again what is stored already.
        saved = studies.get_saved_reading(desk, study, reader)
        evidence = studies.open_study(desk, study, reader)
        if not (saved and is_saved_as(draft, saved.reading) and draft.version == evidence.version and evidence.flag):
            return _render_study(request, evidence, skipped, draft, 409, error=str(error))
        entry = saved.study
    next_url = _next(entry.is_past, skipped, saved=study)
    return PlainTextResponse(next_url) if is_from_script(request) else see_other(next_url)


@routes.post("/studies/{study}/refresh")
def refresh_form(
    request: Request, desk: AtDesk, login: Login, study: Number, skipped: Skipped, draft: SubmittedDraft
) -> Response:
    """Render the current state of the study with the reader's unsaved input."""
    return _render_study(request, studies.open_study(desk, study, login.user.name), skipped, draft)


@routes.post("/studies/{study}/readings/{reading}/undo")
def undo_reading(desk: AtDesk, login: Login, study: Number, reading: Number) -> Response:
    with desk.database.write() as tx:
        readings.undo_reading(tx, study, reading, login.user.name)
    return see_other(f"/studies/{study}?undone={reading}")


@routes.get("/studies/{study}/state")
def state(desk: AtDesk, study: Number) -> Response:
    """An open page compares this with its own."""
    with desk.database.read() as tx:
        case, history = case_of(tx, study), readings.of_study(tx, study)
    return PlainTextResponse(f"{case.version} {history[0].id if history else 0} {case.summary.outcome}")


@routes.get("/studies/{study}/images/{image}/{frame}")
def picture(desk: AtDesk, login: Login, study: Number, image: Number, frame: Number, heat: bool = False) -> Response:
    return studies.picture(desk, study, image, frame, login.user.name, heat=heat)


def _render_study(
    request: Request,
    evidence: studies.Evidence,
    skipped: list[int],
    draft: Draft | None,
    status: int = 200,
    **messages: object,
) -> Response:
    constants = {"Verdict": Verdict, "Finding": Finding, "DELETED": DELETED, "MAX_NOTE": studies.MAX_NOTE_CHARACTERS}
    values = constants | {"saved": None, "is_undone": False, "draft": draft} | messages
    skip = _next(evidence.study.is_past, [*skipped, evidence.study.id])
    return render(
        request, "study.html", status, evidence=evidence, form=get_form_values(evidence, draft), skip=skip, **values
    )


def _next(is_past: bool, skipped: list[int], **news: int) -> str:
    return "/next?" + urlencode({"past": is_past, "skipped": skipped, **news}, doseq=True)
