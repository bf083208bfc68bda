"""Rows written under schema 0004 keep their meaning and their digests."""

import hashlib
from dataclasses import replace

import sqlalchemy as sa
from alembic import command, config

from octdaemon.domain.notice import Notice, Particulars
from octdaemon.domain.results import Outcome
from octdaemon.domain.scan import Receipt
from octdaemon.domain.shipped import MIGRATIONS_DIR
from octdaemon.store import instances, jobs, study_flag
from octdaemon.store.database import Database
from octdaemon.store.jobs import Lane

_HEADER = (
    '{"study_uid": "1", "series_uid": "2", "sop_instance_uid": "3", "sop_class_uid": "c", '
    '"transfer_syntax_uid": "t", "kind": "image"}'
)
_EYE = (
    '{"sources": [], "series_uid": "2", "sop_instance_uids": ["3"], "laterality": "R", "outcome": "normal", '
    '"probability": 0.1, "frames_screened": 1, "provenance": {"bundle": "b", "bundle_hash": "h", "runtime": "r", '
    '"threshold": 0.5, "device": "d", "validated_on_device": false}}'
)
_ROWS = {
    "studies": {"uid": "1", "patient_id": "P", "day": "", "accession_number": "", "changed_at": 0},
    "series": {"study_id": 1, "uid": "2", "branch": 0, "claims_patient": True, "origin": "live", "changed_at": 0},
    "instances": {
        **{"uid": "3", "series_uid": "2", "study_uid": "1", "patient_id": "P", "series_id": 1, "state": "current"},
        **{"file": "f", "size": 1, "digest": "d", "header": _HEADER, "sender": "OCT", "received_at": 0},
        **{"origin": "live", "is_elsewhere": False},
    },
    "reports": {
        **{"series_id": 1, "is_current": True, "uid": "4", "series_uid": "5", "basis": "b", "origin": "live"},
        **{"created_at": 0, "content": b""},
    },
    "results": {"report_id": 1, "laterality": "R", "outcome": "normal", "eye": _EYE},
    "jobs": {
        **{"kind": "score", "state": "queued", "instance_id": 1},
        **{"priority": 0, "frames": 1, "due_at": 0, "attempts": 0},
    },
}


def test_upgrade_keeps_a_single_eye_study_normal_and_its_work_claimable(tmp_path, url):
    alembic = config.Config()
    alembic.set_main_option("script_location", str(MIGRATIONS_DIR))
    with Database(tmp_path, url) as database:
        with database.write() as tx:
            alembic.attributes["connection"] = tx.connection
            command.upgrade(alembic, "0004")
            for name, row in _ROWS.items():
                tx.execute(sa.table(name, *map(sa.column, row)).insert().values(row))
        database.migrate()
        with database.write() as tx:
            summary = study_flag.summary(tx, 1, "1", 0)
            assert (summary.outcome, summary.notes, summary.has_unscanned_eye) == (Outcome.NORMAL, [], False)
            assert instances.get(tx, 1).receipt is Receipt.LISTED
            assert [job.instance_id for job in jobs.claim(tx, "w", max_frames=8, lane=Lane(live_only=True))] == [1]


def test_notice_digest_is_that_of_release_0_1_unless_an_eye_is_unscanned():
    keys = {"study_uid": "1", "patient_id": "P", "accession_number": "", "day": ""}
    notice = Notice(**keys, particulars=Particulars(), order=None, flag=Outcome.NORMAL, eyes=(), notes=(), made_by=())
    released_repr = (
        "Notice(study_uid='1', patient_id='P', accession_number='', day='', particulars=Particulars(names=(), "
        "issuer='', birth_date='', sex='', study_time=''), order=None, flag=<Outcome.NORMAL: 'normal'>, eyes=(), "
        "notes=(), made_by=())"
    )
    assert notice.basis == hashlib.sha256(released_repr.encode()).hexdigest()
    assert replace(notice, has_unscanned_eye=True).basis != notice.basis
