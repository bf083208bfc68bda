"""Pages from templates, and how values are worded in them."""

import re
from datetime import datetime, tzinfo
from functools import partial

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from octdaemon.domain.results import DISCLAIMER, SCOPE
from octdaemon.settings import Settings
from octdaemon.store.reading import passes
from octdaemon.store.reading.listing import MAX_COUNT
from octdaemon.store.study_flag import absence
from octdaemon.web import login


def environment(settings: Settings) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("octdaemon.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"DISCLAIMER": DISCLAIMER, "SCOPE": SCOPE, "is_shadow": settings.shadow, "absence": absence}
    templates.globals |= {"create_submission_id": passes.new_secret, "logout_seconds": 60 * settings.logout_minutes}
    templates.filters |= {
        "moment": partial(_moment, settings.zone),
        "day": lambda text: re.sub(r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3", text),
        "clock": lambda text: f"{text[:2]}:{text[2:4]}" if len(text) >= 4 else "",
        "person": _person,
        "words": lambda name: name.replace("_", " "),
        "probability": _probability,
        "percent": lambda rate: f"{rate:.1%}",
        "number": lambda count: f"{count:,}",
        "capped": lambda count: f"{MAX_COUNT:,}+" if count > MAX_COUNT else f"{count:,}",
    }
    return templates


def render(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    secret = login.secret_of(request) or passes.new_secret()
    csrf = Markup('<input type="hidden" name="csrf" value="{}">').format(login.form_token(secret))
    usual = {"user": getattr(request.state, "user", None), "csrf": csrf, "path": request.url.path, "error": None}
    usual["is_duplicate"] = request.method == "GET" and "duplicate" in request.query_params
    response = HTMLResponse(request.app.state.templates.get_template(template).render(usual | values), status)
    # Another site's POST comes without the cookie, and a new one would log the reader out.
    if secret != login.secret_of(request) and request.method == "GET":
        login.give_secret(response, request.app.state.desk.settings, secret)
    return response


def is_from_script(request: Request) -> bool:
    return request.headers.get("Accept") == "text/plain"


def see_other(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def _moment(zone: tzinfo, seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M %Z}"


def _person(name: str) -> str:
    """Each of DICOM's spellings, the family name first."""
    spellings = (" ".join(spelling.replace("^", " ").split()) for spelling in name.split("="))
    return " · ".join(filter(None, spellings))


def _probability(value: float | None) -> str:
    """Rounding must not make it look certain, nor hide which side it is of a calibrated threshold, such as 0.0013."""
    if value is None:
        return ""
    if value < 0.01:
        return f"{value:.2g}" if value >= 0.0001 else "<0.0001"
    if 0.49 < value < 0.5:
        return "0.49"
    return ">0.99" if value > 0.99 else f"{value:.2f}"
