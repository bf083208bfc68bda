"""Deletes originals: by age where that loses nothing, or on an operator's word."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from octdaemon.dicom.pixels import readable_digest, rest_digester
from octdaemon.domain.logs import describe
from octdaemon.domain.scan import Kind
from octdaemon.service import worklist
from octdaemon.service.data_dir import open_spool
from octdaemon.service.disk_reserve import WORKING_BYTES, is_disk_full, release_reserve_if_full
from octdaemon.service.loops import keep_repeating
from octdaemon.settings import Settings
from octdaemon.store import instances, retention
from octdaemon.store.database import Database, Transaction
from octdaemon.store.instances import Instance
from octdaemon.store.retention import Condition
from octdaemon.store.spool import Spool

logger = logging.getLogger(__name__)

DAY_SECONDS = 24 * 3600
PASS_SECONDS = 3600


def keep_deleting(settings: Settings, database: Database, stopping: threading.Event) -> None:
    days = settings.retention_days

    def step() -> None:
        if count := delete_expired(settings, database, stopping):
            logger.info("Deleted %d originals that are in an archive and older than %g days", count, days)

    keep_repeating("delete old originals", step, stopping, min(max(days * DAY_SECONDS, 1), PASS_SECONDS))


def delete_expired(settings: Settings, database: Database, stopping: threading.Event | None = None) -> int:
    worklist.catch_up(settings, database, stopping)
    with database.read() as tx:
        expired = retention.expired(tx.now - settings.retention_days * DAY_SECONDS)
    return delete(database, open_spool(settings), expired, stopping)


def delete(database: Database, spool: Spool, condition: Condition, stopping: threading.Event | None = None) -> int:
    count = 0
    for instance in retention.matching(database, condition):
        if stopping and stopping.is_set():
            break
        try:
            count += _delete_one(database, spool, instance, condition)
        except OSError as error:  # or every pass would end at this file, and the disk would fill
            logger.error("Could not delete %s: %s", spool.location(instance.file), describe(error))
    rest_digester()
    return count


def purge(settings: Settings, database: Database, condition: Condition, audit: Callable[[Transaction], None]) -> int:
    """Returns the number of files deleted. On a full disk, the first of them make room for the commit of `audit`."""
    spool, first_batch, batch_bytes = open_spool(settings), [], 0
    if is_disk_full(settings.data_dir) and not database.is_shared:
        for instance in retention.matching(database, condition):
            first_batch.append((instance, _get_pixel_digest(spool, instance)))
            if (batch_bytes := batch_bytes + instance.size) >= WORKING_BYTES:
                break
        release_reserve_if_full(settings.data_dir)
    count = 0
    with database.write() as tx:
        audit(tx)
        for instance, digest in first_batch:
            instances.update(tx, instance, pixel_digest=digest)
            with suppress(OSError):  # `delete` tries this file again, and logs the error
                count += _remove_if_matching(tx, spool, instance, condition)
    return count + delete(database, spool, condition)


def _delete_one(database: Database, spool: Spool, instance: Instance, condition: Condition) -> bool:
    # Committed before the file goes: it is what tells a later resend from other pixels under the same UID.
    if (digest := _get_pixel_digest(spool, instance)) != instance.pixel_digest:
        with database.write() as tx:
            instances.update(tx, instance, pixel_digest=digest)
    with database.write() as tx:
        return _remove_if_matching(tx, spool, instance, condition)


def _get_pixel_digest(spool: Spool, instance: Instance) -> str | None:
    if instance.pixel_digest or instance.header.kind is not Kind.IMAGE:
        return instance.pixel_digest
    return readable_digest(spool.path(instance.file))


def _remove_if_matching(tx: Transaction, spool: Spool, instance: Instance, condition: Condition) -> bool:
    if is_matching := retention.still_matches(tx, instance, condition):
        spool.remove(instance.file)  # a crash before the commit leaves a row that the next pass completes
        instances.file_deleted(tx, instance)
    return is_matching
