"""The list of studies."""

from dataclasses import replace
from datetime import date
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request, Response

from octdaemon.domain.results import Outcome
from octdaemon.service import drift
from octdaemon.store.overview import any_trouble
from octdaemon.store.reading import listing, passes, refresh
from octdaemon.store.reading.entry import Stage, Status
from octdaemon.store.reading.listing import Filter, View
from octdaemon.web import studies
from octdaemon.web.desk import AtDesk, MaybeNumber
from octdaemon.web.login import Login
from octdaemon.web.pages.entrance import Text
from octdaemon.web.rendering import render, see_other

routes = APIRouter()

_MAX_USUAL_LAG = 50  # studies; a busy moment leaves a few for the next half second


@routes.get("/")
def worklist(
    request: Request,
    desk: AtDesk,
    login: Login,
    view: View = View.TO_READ,
    flag: Outcome | None = None,
    status: Status | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
    after: str | None = None,
    searched: bool = False,
    saved: MaybeNumber = None,
) -> Response:
    chosen = Filter(view=view, flag=flag, status=status, first_day=first_day, last_day=last_day, after=after)
    search = login.label if searched else ""
    with desk.database.read() as tx:
        page = listing.page(tx, chosen, search)
        waiting = {each: listing.waiting(tx, is_past=each is View.PAST) for each in (View.TO_READ, View.PAST)}
        news = {
            "alerts": drift.alerts(drift.devices(tx, desk.today(tx))),
            "has_trouble": any_trouble(tx),
            "is_behind": refresh.backlog(tx, up_to=_MAX_USUAL_LAG) >= _MAX_USUAL_LAG,
            "is_stuck": desk.stuck.is_set(),
        }
    return render(
        request,
        "worklist.html",
        200,
        chosen=chosen,
        search=search,
        page=page,
        waiting=waiting,
        Stage=Stage,
        first_page=_address(replace(chosen, after=None), searched),
        next_page=page.next and _address(replace(chosen, after=page.next), searched),
        saved=studies.get_saved_reading(desk, saved, login.user.name),
        **news,
    )


@routes.post("/search")
def search(
    desk: AtDesk,
    login: Login,
    view: Annotated[View, Form()] = View.TO_READ,
    text: Text = "",
    flag: Annotated[Outcome | None, Form()] = None,
    status: Annotated[Status | None, Form()] = None,
    first_day: Annotated[date | None, Form()] = None,
    last_day: Annotated[date | None, Form()] = None,
) -> Response:
    """The text is kept with the login, as an address would carry it into logs and the browser's history."""
    if text := text.strip():
        with desk.database.write() as tx:
            passes.used(tx, login, label=text)
    # Whoever looks for a patient, or for what was read, means every study.
    view = View.ALL if text or status in (Status.CONFIRMED, Status.OVERRIDDEN) else view
    chosen = Filter(view=view, flag=flag, status=status, first_day=first_day, last_day=last_day)
    return see_other(_address(chosen, bool(text)))


def _address(chosen: Filter, searched: bool) -> str:
    return "/?" + urlencode({name: value for name, value in (vars(chosen) | {"searched": searched}).items() if value})
