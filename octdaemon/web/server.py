"""The process that serves the worklist, its API and STOW-RS. It runs only if `http_port` is set."""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing

import uvicorn
from fastapi import FastAPI
from starlette.routing import Mount, Router

from octdaemon.dicom.tls import server_context
from octdaemon.domain.errors import ConfigError
from octdaemon.service import accounts, worklist
from octdaemon.service.data_dir import open_database
from octdaemon.service.intake import Intake
from octdaemon.settings import Settings
from octdaemon.store.spool import WEB_DOOR
from octdaemon.web import api, health, pages, stow
from octdaemon.web.desk import Desk, new_app
from octdaemon.web.guard import Guard
from octdaemon.web.pictures import Pictures

logger = logging.getLogger(__name__)

FINISH_SECONDS = 4


def run(settings: Settings, ready: Callable[[], None], stopping: threading.Event) -> None:
    # Readers have connections of their own, so that they leave STOW-RS none to wait for.
    with (
        open_database(settings) as for_senders,
        open_database(settings) as for_readers,
        closing(Pictures(settings)) as pictures,
        _listen(settings) as listener,
    ):
        intake, desk = Intake(settings, for_senders, WEB_DOOR), Desk(settings, for_readers, pictures)
        intake.sweep()
        server = _server(settings, build_app(desk, intake))
        _announce(desk)
        threads = [
            threading.Thread(target=server.run, args=([listener],)),
            threading.Thread(target=worklist.keep_up, args=(settings, for_readers, stopping, desk.stuck)),
            threading.Thread(target=pictures.keep_resting, args=(stopping,)),
        ]
        for thread in threads:
            thread.start()
        ready()
        intake.keep_sweeping(stopping)
        server.should_exit = True
        for thread in threads:
            thread.join()


def build_app(desk: Desk, intake: Intake) -> FastAPI:
    as_json = api.build(desk)
    for_readers = Router([Mount(api.ROOT, as_json), Mount("", pages.build(desk, as_json))])
    app = new_app()
    app.include_router(stow.router(desk.settings, intake))
    app.include_router(health.router(desk.settings))
    app.mount("", Guard(for_readers, desk.settings))
    return app


def _server(settings: Settings, app: FastAPI) -> uvicorn.Server:
    tls = _tls(settings)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # a STOW-RS client may put a patient's ID in its URL
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=FINISH_SECONDS,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    return uvicorn.Server(config)


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.http_certificate:
        return None
    context = server_context(settings.web_entity)
    context.verify_mode = ssl.CERT_NONE  # readers log in instead
    return context


def _announce(desk: Desk) -> None:
    url = desk.settings.worklist_url
    logger.info("Serving the worklist at %s, and taking STOW-RS at %s", url, url + stow.ROOT)
    with desk.database.write() as tx:
        link = accounts.first_link(tx, url)
    if link:
        logger.warning(
            "The worklist's first user, %s, has no password. %s", accounts.FIRST_ADMIN, accounts.link_advice(link)
        )


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if settings.http_host.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(settings.http_host), settings.http_port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)  # without the address again
        raise ConfigError(
            f"Cannot listen on {settings.http_host}:{settings.http_port}: {cause}. Choose another --http-port."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
