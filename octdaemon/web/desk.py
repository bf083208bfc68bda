"""What the pages and the API both work with."""

import threading
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Path, Query, Request

from octdaemon.domain.errors import OctdaemonError, UnusableError
from octdaemon.service.accounts import RefusedError, ThrottledError
from octdaemon.settings import Settings
from octdaemon.store.database import Database, DatabaseError, Transaction
from octdaemon.store.reading.case import NotFoundError
from octdaemon.store.reading.readings import StaleError
from octdaemon.web.pictures import Pictures

MAX_NUMBER = 2**63 - 1

_STATUSES: dict[type[OctdaemonError], int] = {
    ThrottledError: 429,
    RefusedError: 401,
    NotFoundError: 404,
    StaleError: 409,
    UnusableError: 422,
    DatabaseError: 503,
}


@dataclass(frozen=True)
class Desk:
    settings: Settings
    database: Database
    pictures: Pictures
    stuck: threading.Event = field(default_factory=threading.Event)  # as `worklist.keep_up` sets it

    def today(self, tx: Transaction) -> date:
        return datetime.fromtimestamp(tx.now, self.settings.zone).date()


async def desk_of(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


def new_app(**options: Any) -> FastAPI:
    # FastAPI's own pages load scripts from a CDN, and a variable could turn its telemetry on.
    return FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **options,
    )


def status_of(error: OctdaemonError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)


AtDesk = Annotated[Desk, Depends(desk_of)]
Number = Annotated[int, Path(ge=1, le=MAX_NUMBER)]
MaybeNumber = Annotated[int | None, Query(ge=1, le=MAX_NUMBER)]
Actor = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]
