"""Tells a resend from a correction from other pixels under the same UID."""

import logging

from octdaemon.dicom.pixels import readable_digest
from octdaemon.domain.conflicts import Disposition, Version, classify_duplicate
from octdaemon.domain.logs import event
from octdaemon.store import identity, instances, jobs
from octdaemon.store.database import Database
from octdaemon.store.identity import Fate
from octdaemon.store.instances import Instance
from octdaemon.store.jobs import Job
from octdaemon.store.spool import EXIT_DOOR, Spool
from octdaemon.store.tables import InstanceState

logger = logging.getLogger(__name__)


def compare(database: Database, spool: Spool, job: Job) -> None:
    with database.read() as tx:
        instance = instances.get(tx, job.instance_id)
        rivals = identity.rivals(tx, instance)
        earlier = instances.namesakes(tx, instance)
        pending_ids = {rival.id for rival in rivals if jobs.is_outstanding(tx, rival.id)}
    superseded = [other.to_version() for other in earlier if other.state is InstanceState.SUPERSEDED]
    twin, disposition = _find_duplicate(spool, instance, rivals, superseded)
    if twin and disposition is Disposition.CONFLICT:
        if twin.id in pending_ids:  # its scores decide whether this instance may replace it
            with database.write() as tx:
                jobs.put_back(tx, job, due_at=tx.now + jobs.RETRY_SECONDS)
            return
        twin = None
    (spool := spool.at(EXIT_DOOR, spool.host)).mark(instance.file)  # a resend loses its row before its file
    with database.write() as tx:
        fate = None
        if jobs.finish(tx, job):
            fate = identity.resolve(
                tx, instance, compared=rivals, twin=twin, disposition=disposition, priority=job.priority
            )
    (spool.remove if fate is Fate.RESEND else spool.keep)(instance.file)
    if not fate:
        return
    level = logging.WARNING if fate is Fate.HELD else logging.DEBUG
    uid, step = instance.header.sop_instance_uid, "held" if fate is Fate.HELD else "compared"
    logger.log(level, "Object %r is %s", uid, fate, extra=event(step, instance.header.series_uid, uid=uid))


def _find_duplicate(
    spool: Spool, instance: Instance, candidates: list[Instance], superseded: list[Version]
) -> tuple[Instance | None, Disposition]:
    """For a conflict, the instance returned is an undecodable candidate that is not yet scored, if there is one."""
    new = instance.to_version(readable_digest(spool.path(instance.file)))
    unscored = None
    for candidate in candidates:
        digest = candidate.pixel_digest if candidate.is_deleted else readable_digest(spool.path(candidate.file))
        disposition = classify_duplicate(new, candidate.to_version(digest), superseded)
        if disposition is not Disposition.CONFLICT:
            return candidate, disposition
        if digest is None and candidate.scored is None:
            unscored = unscored or candidate
    return unscored, Disposition.CONFLICT
