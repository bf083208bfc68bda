"""Checks of this machine: settings, database, disk, ports, bundle and runtime."""

import getpass
import os
import socket
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from octdaemon.dicom.tls import server_context
from octdaemon.domain.errors import ConfigError, DiskLowError
from octdaemon.inference.bundle import load_bundle
from octdaemon.screening.pipeline import Screener
from octdaemon.service.data_dir import has_database, is_served, open_database, open_spool
from octdaemon.service.doctor.finding import Doubt, Finding, Verdict, check
from octdaemon.service.spool_label import require_same_spool
from octdaemon.settings import Settings
from octdaemon.settings.hosting import Role
from octdaemon.store import serving
from octdaemon.store.database import DatabaseError
from octdaemon.store.overview import overview
from octdaemon.store.tables import SCHEMA_REVISION

_RESTORE = "Run this as the daemon's user; if the file is damaged, restore a backup."
_ROOMY = 5  # times min_free_gb


def examine(settings: Settings) -> Iterator[Finding]:
    yield Finding("config", Verdict.OK, f"The night window is {settings.night} in {settings.zone}.")
    yield from (Finding("config", Verdict.WARNING, doubt) for doubt in _doubts(settings))
    yield check("database", partial(_database, settings))
    yield check("disk", partial(_disk, settings))
    if settings.shared_spool or settings.database_url:
        yield check("spool", partial(_spool, settings))
    yield check("daemon", partial(_ports, settings))
    if Role.WORKER not in settings.roles:
        return
    yield (bundle := check("bundle", partial(_bundle, settings)))
    if bundle.verdict is not Verdict.FAILED:
        yield check("runtime", partial(_runtime, settings))


def require_access(folder: Path, mode: int) -> None:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        raise ConfigError(f"There is no folder {folder}. Make or mount it.")
    if not os.access(folder, mode | os.X_OK):
        verb = "write to" if mode & os.W_OK else "read"
        raise ConfigError(
            f"{getpass.getuser()} may not {verb} {folder}. Change its owner, or run this as the daemon's user."
        )


def _doubts(settings: Settings) -> Iterator[str]:
    if not settings.destinations:
        yield "No report is sent anywhere. Set `destinations`."
    if not settings.host.is_loopback and not settings.senders:
        yield "Every sender is refused. List them in `senders`."
    if not (settings.sources or settings.archives or settings.forward_to):
        yield "No scan that is sent here is known to be elsewhere, so none is deleted. Set `forward_to` or `archives`."
    if (
        settings.credentials_file
        and settings.credentials_file.exists()
        and settings.credentials_file.stat().st_mode & 0o007
    ):
        yield f"Anyone on this machine can read {settings.credentials_file}. Run chmod o-rwx on it."


def _database(settings: Settings) -> str:
    try:
        return _contents(settings)
    except DatabaseError as error:
        if str(error).endswith("."):  # it has its advice
            raise
        advice = "Check `database_url`, and that the server runs." if settings.database_url else _RESTORE
        raise DatabaseError(f"{error}. {advice}") from None


def _contents(settings: Settings) -> str:
    if not has_database(settings):
        return "There is none yet; `serve` makes it."
    with open_database(settings) as database:
        database.check_schema()
        database.check_integrity()
        with database.read() as tx:
            found = overview(tx, limit=1)
            failed = found.failures or found.fetching.failures
    if failed or found.held or found.unreceived or found.refused_files or any(owed.error for owed in found.undelivered):
        raise Doubt("It has work that is failed, held, not received or undelivered. See `octdaemon status`.")
    return f"It has schema {SCHEMA_REVISION}, and {found.totals['received']} objects."


def _disk(settings: Settings) -> str:
    require_access(next(each for each in (settings.data_dir, *settings.data_dir.parents) if each.exists()), os.W_OK)
    free = open_spool(settings).free_bytes()
    folder = settings.shared_spool if isinstance(settings.shared_spool, Path) else settings.data_dir
    room = f"{free / 1e9:.1f} GB are free for {folder}"
    advice = "Free some space, lower retention_days, or see `octdaemon purge --help`."
    if free < settings.min_free_bytes:
        raise DiskLowError(f"{room}, less than min_free_gb, so new scans are refused. {advice}")
    if free < _ROOMY * settings.min_free_bytes:
        raise Doubt(f"{room}, and scans are refused below {settings.min_free_gb:g} GB. {advice}")
    return f"{room}."


def _spool(settings: Settings) -> str:
    spool = open_spool(settings)
    if isinstance(settings.shared_spool, Path):
        require_access(settings.shared_spool, os.W_OK)
    spool.label()  # a bucket is asked
    if has_database(settings):
        with open_database(settings) as database:
            database.check_schema()
            require_same_spool(database, spool)
    return f"{spool} is in reach."


def _ports(settings: Settings) -> str:
    if settings.tls_port:
        server_context(settings.local_entity)
    if settings.http_port and settings.http_certificate and Role.WEB in settings.roles:
        server_context(settings.web_entity)
    if is_served(settings.data_dir):
        return "It is running."
    addresses = [(settings.monitor_host, settings.monitor_port)]
    if Role.RECEIVER in settings.roles:
        addresses += [(settings.host, settings.port), (settings.host, settings.tls_port)]
    if Role.WEB in settings.roles:
        addresses.append((settings.http_host, settings.http_port))
    for host, port in addresses:
        try:
            if port:
                socket.create_server(
                    (str(host), port), family=socket.AF_INET6 if host.version == 6 else socket.AF_INET
                ).close()
        except OSError as error:
            raise ConfigError(
                f"It cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. Choose another port or host."
            ) from None
    raise Doubt("It is not running, and its ports are free. Start it with `octdaemon serve`.")


def _bundle(settings: Settings) -> str:
    bundle = load_bundle(settings.bundle)
    name = f"{bundle.name} ({bundle.content_hash[:12]})"
    if is_served(settings.data_dir):
        with open_database(settings) as database, database.read() as tx:
            daemon = serving.last(tx)
        if daemon and daemon.bundle_hash != bundle.content_hash:
            raise Doubt(
                f"{name} is set, but the daemon serves {daemon.bundle} ({daemon.bundle_hash[:12]}). Restart it."
            )
    return f"{name} is whole."


def _runtime(settings: Settings) -> str:
    with Screener.open(**settings.for_screening()) as screener:
        return f"{screener.engine.runtime} reproduces the bundle's probes."
