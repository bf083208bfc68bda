import html
import re

from octdaemon.cli.options import audit_name
from tests.support import scans
from tests.support.daemon import command
from tests.support.studies import eye
from tests.support.web import serving


def test_state_changing_commands_are_listed_on_the_audit_page(new_site, tmp_path):
    data_dir, backup_directory = tmp_path / "data", tmp_path / "backup"
    (screened,), (first,), (second,) = eye(), eye(), eye()
    with new_site(data_dir) as site:
        site.send(screened, first, second, *(scans.beside(scan, PatientID="OTHER") for scan in (first, second)))
        site.after(600)
        released, discarded = site.overview().held
    pacs, study_uid = "PACS@127.0.0.1:1", screened.StudyInstanceUID
    expected_details = {
        ("retry",): "retried 0 jobs, 0 fetches and 0 messages",
        ("retry", "--redirect", pacs, "/reports"): f"redirected 0 deliveries from {pacs} to /reports",
        ("held", "release", released.number): (
            f"released 1 held objects of series {first.SeriesInstanceUID}, study {first.StudyInstanceUID}"
        ),
        ("held", "discard", discarded.number, "--yes"): (
            f"discarded 1 held objects of series {second.SeriesInstanceUID}, study {second.StudyInstanceUID}"
        ),
        ("purge", study_uid, "--yes"): f"purged 1 originals of studies {study_uid}; 1 may have been the only copy",
        ("backfill", "--source", pacs, "--from", "2020-01-01", "--to", "2020-01-31"): (
            f"queued backfill 1 of 2020-01-01 to 2020-01-31 from {pacs}"
        ),
        ("backfill", "pause", 1): "set backfill 1 to paused",
        ("backfill", "resume", 1, "--now"): "set backfill 1 to running, ignoring the night window",
        ("backfill", "cancel", 1): "set backfill 1 to cancelled",
        ("rescreen", study_uid): "queued rescreen 2 of 1 study UIDs",
        ("backup", backup_directory): f"backed up the database and 3 objects to {backup_directory}",
    }
    for arguments in expected_details:
        assert command(*arguments, "--data-dir", data_dir).exit_code == 0
    assert read_audit_details(data_dir) == list(expected_details.values())

    command("restore", backup_directory, "--data-dir", tmp_path / "restored")
    assert (
        read_audit_details(tmp_path / "restored")[-1] == f"restored the database and 3 objects from {backup_directory}"
    )


def read_audit_details(data_dir):
    """The last column of the command line's rows, oldest first."""
    with serving(data_dir) as web:
        page = web.logged_in("admin", "admin").get("/audit", params={"actor": audit_name()}).text
    return [html.unescape(detail) for detail in reversed(re.findall(r"<td>([^<]*)</td>\s*</tr>", page))]
