"""STOW-RS as provider (PS3.18 10.5). An object is listed as stored only once it is durable."""

import asyncio
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from octdaemon.dicom.listener import SILENCE_SECONDS, Status
from octdaemon.dicom.multipart import Parts
from octdaemon.dicom.streaming import finish
from octdaemon.domain.errors import PeerError
from octdaemon.service.intake import Channel, Intake, Transfer, Visit
from octdaemon.settings import Settings
from octdaemon.web.access import require_sender

ROOT = "/dicom-web"

Item = dict[str, dict[str, Any]]


def router(settings: Settings, intake: Intake) -> APIRouter:
    routes = APIRouter(prefix=ROOT)

    @routes.post("/studies")
    @routes.post("/studies/{study_uid}")
    async def store(request: Request) -> JSONResponse:
        require_sender(settings, request)
        address = request.client.host if request.client else "unknown"
        visit = intake.welcome(
            f"STOW-RS@{address}", only_study=request.path_params.get("study_uid"), channel=Channel.REQUEST
        )
        receipt = _Receipt(visit)
        try:
            parts = Parts(request.headers.get("Content-Type", ""), visit.begin, receipt.take)
        except PeerError as error:
            raise HTTPException(415, str(error)) from None
        fault = await _read(request, parts)
        await run_in_threadpool(visit.end, released=not fault, quietly=not fault)
        if not (receipt.stored or receipt.failed):
            raise HTTPException(400, fault or "The request holds no object.")
        return receipt.response(is_cut_short=bool(fault))

    return routes


async def _read(request: Request, parts: Parts[Transfer]) -> str | None:
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks), SILENCE_SECONDS):
            await run_in_threadpool(parts.write, chunk)
        parts.close()
    except (ClientDisconnect, TimeoutError):
        return "The request was cut short."
    except PeerError as error:
        return str(error)
    return None


class _Receipt:
    def __init__(self, visit: Visit) -> None:
        self._sender = visit.sender
        self.stored: list[Item] = []
        self.failed: list[Item] = []
        self._is_out_of_resources = False

    def take(self, transfer: Transfer) -> None:
        status, _ = finish(transfer, self._sender)
        item: Item = {}
        if header := transfer.header:
            item = {"00081150": _value("UI", header.sop_class_uid), "00081155": _value("UI", header.sop_instance_uid)}
        if status is Status.SUCCESS:
            self.stored.append(item)
        else:
            self.failed.append(item | {"00081197": _value("US", status.value)})
            self._is_out_of_resources |= status is Status.OUT_OF_RESOURCES

    def response(self, *, is_cut_short: bool) -> JSONResponse:
        """PS3.18 10.5.3"""
        if self.stored:
            code = 400 if is_cut_short else 202 if self.failed else 200
        else:
            code = 503 if self._is_out_of_resources else 409
        sequences = {"00081198": self.failed, "00081199": self.stored}
        body = {"00081190": {"vr": "UR"}} | {tag: _value("SQ", *items) for tag, items in sequences.items() if items}
        return JSONResponse(body, code, media_type="application/dicom+json")


def _value(vr: str, *values: object) -> dict[str, Any]:
    return {"vr": vr, "Value": list(values)}
