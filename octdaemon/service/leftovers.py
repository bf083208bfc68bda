"""Objects that began to arrive and were never recorded: their series is noted as incomplete, and their files go."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from octdaemon.dicom.fragment import HEAD_BYTES, identify_image
from octdaemon.domain.fragment import Fragment
from octdaemon.domain.logs import event
from octdaemon.domain.results import Outcome
from octdaemon.store import instances, journal, members, notices, unreceived
from octdaemon.store.database import Database, Transaction
from octdaemon.store.outbox import Delivery, Kind
from octdaemon.store.spool import RECEIVER_DOOR, WEB_DOOR, Spool

logger = logging.getLogger(__name__)

CUT_SHORT = "the transfer was cut short"
NO_ROOM = "the disk is nearly full"
STILL_ARRIVING = "it is still arriving"


def clear_up(database: Database, spool: Spool, name: str, cause: str, fragment: Fragment | None = None) -> None:
    """`fragment` is the image that the file began, if the caller knows more of it than the file shows."""
    # A commit may have gone through although it raised, or the process died just after it. As a write, this waits for
    # one that the server is still making.
    with database.write() if database.is_shared else database.read() as tx:
        is_recorded = instances.has_file(tx, name)
    if is_recorded:
        spool.keep(name)
        return
    path = spool.path(name)
    if fragment := fragment or identify_image(path):
        with suppress(FileNotFoundError):
            os.truncate(path, min(HEAD_BYTES, path.stat().st_size))  # on a full disk, this makes room for the note
        with database.write() as tx:
            unreceived.note(tx, fragment, cause)
        fields = event("not received", fragment.series_uid, uid=fragment.uid)
        logger.info("Image %r of series %r was not kept: %s", fragment.uid, fragment.series_uid, cause, extra=fields)
    spool.remove(name)


def list_unrecorded_images(data_dir: Path, spool: Spool) -> list[journal.Entry]:
    """Images that this host is receiving or has rejected, and that the database may not show yet."""
    names = [name for door in (RECEIVER_DOOR, WEB_DOOR) for name in spool.at(door, spool.host).unfinished()]
    fragments = [identify_image(spool.get_local_path(name)) for name in names]
    # The journal is read last, as a rejection enters it before its file is removed.
    return [*journal.read_entries(data_dir), *((fragment, STILL_ARRIVING) for fragment in fragments if fragment)]


def exclude_journaled(tx: Transaction, data_dir: Path, deliveries: list[Delivery]) -> list[Delivery]:
    """Without the reports and normal flags that a rejection, not yet in the database, may make outdated."""
    fragments = [fragment for fragment, _ in journal.read_entries(data_dir)] if deliveries else []
    study_uids = {fragment.study_uid for fragment in fragments}
    series_uids = {
        uid
        for fragment in fragments
        for uid in unreceived.find_affected_series(tx, fragment.series_uid, fragment.study_uid)
    }

    def is_affected(delivery: Delivery) -> bool:
        if delivery.study_id and delivery.flag is Outcome.NORMAL:
            return notices.subject(tx, delivery.study_id).uid in study_uids
        return delivery.kind in (Kind.REPORT, Kind.KEY_IMAGE) and delivery.series_uid in series_uids

    return [delivery for delivery in deliveries if not (fragments and is_affected(delivery))]


def clear_up_after_the_dead(database: Database, spool: Spool) -> None:
    if not (unfinished := spool.unfinished_elsewhere()):
        return
    with database.read() as tx:
        living = members.hosts(tx)
    for theirs, name in unfinished:
        if theirs.host in living:
            continue
        with database.write() as tx:
            if theirs.host in members.hosts(tx):
                continue
            instances.forbid_file(tx, name)  # it may only be frozen, and must not acknowledge a file that is gone
        clear_up(database, theirs, name, CUT_SHORT)


def hold_series_of_other_hosts(database: Database, spool: Spool) -> None:
    """At a start after a power cut it is not yet known who is dead, and no series cut short may be taken for whole."""
    for theirs, name in spool.unfinished_elsewhere():
        if (fragment := identify_image(theirs.path(name))) and fragment.series_uid:
            with database.write() as tx:
                unreceived.note(tx, fragment, STILL_ARRIVING)
