"""How the daemon is doing, for the page and the API alike."""

from dataclasses import astuple, dataclass

from octdaemon.service import drift
from octdaemon.service.data_dir import open_spool
from octdaemon.settings import Settings
from octdaemon.store import held, serving, unreceived
from octdaemon.store.overview import Overview, overview
from octdaemon.store.reading import access_log
from octdaemon.store.reading.access_log import Action
from octdaemon.store.retries import retry_all
from octdaemon.web.desk import Desk

MAX_LISTED = 50


@dataclass(frozen=True, kw_only=True)
class Peer:
    name: str
    uses: list[str]
    owed: int
    error: str | None
    polled_at: float | None


@dataclass(frozen=True, kw_only=True)
class Operations:
    is_shadow: bool
    bundle: str | None
    free_bytes: int
    is_disk_low: bool
    status: Overview
    held: list[held.HeldGroup]
    peers: list[Peer]
    devices: list[drift.Device]
    alerts: list[str]


def survey(desk: Desk) -> Operations:
    free = open_spool(desk.settings).free_bytes()
    with desk.database.read() as tx:
        status, daemon = overview(tx, limit=MAX_LISTED), serving.last(tx)
        devices, groups = drift.devices(tx, desk.today(tx)), held.groups(tx)
    return Operations(
        is_shadow=desk.settings.shadow,
        bundle=daemon.bundle if daemon else None,
        free_bytes=free,
        is_disk_low=free < desk.settings.min_free_bytes,
        status=status,
        held=groups[:MAX_LISTED],
        peers=_peers(desk.settings, status),
        devices=devices,
        alerts=drift.alerts(devices),
    )


def retry(desk: Desk, actor: str) -> int:
    with desk.database.write() as tx:
        count = sum(astuple(retry_all(tx)))
        access_log.note(tx, actor, Action.OPERATED, f"queued {count} failed jobs, fetches and messages again")
    return count


def release(desk: Desk, number: int, actor: str) -> None:
    with desk.database.write() as tx:
        count = len(held.release(tx, number, actor))
        access_log.note(tx, actor, Action.OPERATED, f"released {count} held objects")


def dismiss(desk: Desk, uid: str, actor: str) -> None:
    with desk.database.write() as tx:
        if count := unreceived.dismiss(tx, unreceived.awaited(tx, [uid]), actor):
            access_log.note(tx, actor, Action.OPERATED, f"dismissed {count} images that were not received")


def _peers(settings: Settings, status: Overview) -> list[Peer]:
    named = {
        "polled": settings.sources,
        "reports": settings.destinations,
        "originals": settings.forward_to,
        "HL7": settings.hl7,
        "FHIR": settings.fhir,
    }
    uses: dict[str, list[str]] = {owed.destination: [] for owed in status.undelivered}
    for use, peers in named.items():
        for peer in peers:
            uses.setdefault(str(peer), []).append(use)
    found = []
    for name, own in sorted(uses.items()):
        owed = [each for each in status.undelivered if each.destination == name]
        polls = [each for each in status.fetching.polls if each.source == name]
        errors = [each.error for each in owed] + [each.error for each in polls]
        found.append(
            Peer(
                name=name,
                uses=own,
                owed=sum(each.reports for each in owed),
                error=next(filter(None, errors), None),
                polled_at=polls[0].polled_at if polls else None,
            )
        )
    return found
