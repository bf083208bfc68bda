"""`backfill`, `rescreen`, `retry`, `purge`, `status` and `doctor`, as an administrator types them."""

import json
import shutil
import socket

import pytest
from pynetdicom import build_context
from pynetdicom.sop_class import Verification

from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.fragment import Fragment
from octdaemon.domain.shipped import ENGINES_DIR
from octdaemon.inference.bundle import load_bundle, seal
from octdaemon.store import unreceived
from octdaemon.store.readouts import readouts
from tests.support.archives import Dcmqrscp
from tests.support.daemon import command
from tests.support.peers import Pacs, outcomes
from tests.support.studies import DAY, each_once, eye, reported, visit
from tests.support.waiting import free_port


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **options):
        return command(*arguments, "--data-dir", tmp_path, **options)

    return run


def test_a_dry_run_counts_and_changes_nothing(new_site, orthanc, run, tmp_path):
    study = visit()
    orthanc.add(*eye(study))
    with new_site(destinations=[orthanc.peer]) as site:
        run("backfill", "--source", orthanc.peer, "--from", f"{DAY:%Y/%m/%d}", "--to", f"{DAY:%Y%m%d}")
        site.work_off()
        orthanc.add(*eye(study, "L", images=3), *eye())
        dry_run = ["backfill", "--source", orthanc.url, "--from", DAY, "--to", DAY, "--dry-run"]
        assert "2 series, 4 objects, in 2 studies" in run(*dry_run).stdout
        here = json.loads(run(*dry_run, "--json").stdout)
        assert (len(site.stored()), len(site.overview().fetching.backfills)) == (1, 1)
    elsewhere = json.loads(command(*dry_run, "--json", "--data-dir", tmp_path / "new").stdout)
    counts = ("studies", "series", "series_screened", "series_reported", "series_to_fetch")
    assert [[found[name] for name in counts] for found in (here, elsewhere)] == [[2, 3, 1, 0, 2], [2, 3, 0, 1, 2]]
    assert not (tmp_path / "new").exists()


def test_a_list_is_queued_before_the_first_start_then_paused_resumed_and_cancelled(new_site, orthanc, run, tmp_path):
    for number in "ABC":
        orthanc.add(*eye(visit(accession_number=number)))
    (listing := tmp_path / "list.csv").write_text("Accession\r\nA\r\nB\r\nC\r\n0042\r\n")
    assert "No daemon is running" in run("backfill", "--source", orthanc.peer, "--accessions", listing).stderr
    with new_site() as site:
        backlog = site.backlog()

        def done_after(action, steps):
            assert run("backfill", action, 1).exit_code == 0
            for _ in range(steps):
                backlog.step()
            return site.progress().done

        assert [done_after("resume", 2), done_after("pause", 3), done_after("resume", 1), done_after("cancel", 3)] == [
            1,
            1,
            2,
            2,
        ]
        assert len(site.after(0)) == 2
    shown = run("backfill", "status", "--follow").stdout
    assert "cancelled, 2 of 3 studies" in shown
    assert "Was not found: 0042" in shown
    assert "1 NOT FOUND" in run("status").stdout
    with pytest.raises(OctdaemonError, match="is cancelled"):
        run("backfill", "resume", 1)
    with pytest.raises(OctdaemonError, match="no backfill 7"):
        run("backfill", "pause", 7)


def test_a_backfill_that_waits_for_the_night_can_be_told_not_to(run):
    queued = run("backfill", "--source", "P@127.0.0.1:1", "--from", DAY).stdout
    assert "backfill resume 1 --now" in queued
    run("backfill", "resume", 1, "--now")
    assert json.loads(run("backfill", "status", "--json").stdout)["ignores_window"]


def test_a_dismissed_image_is_no_longer_listed_and_its_series_never_turns_normal(site, run):
    (scan,) = eye()
    site.send(scan)
    lost = Fragment(uid="1.2", series_uid=scan.SeriesInstanceUID, study_uid=scan.StudyInstanceUID)
    with site.database.write() as tx:
        unreceived.note(tx, lost, "it broke off")
        unreceived.note(tx, Fragment(uid="1.3"), "it broke off")

    def listed():
        return [json.loads(line)["uid"] for line in run("unreceived", "list", "--json").stdout.splitlines()]

    assert "Nothing has been" in run("held", "history").stdout
    with pytest.raises(OctdaemonError, match="No such image"):
        run("unreceived", "dismiss", "--older-than", 1e6)
    run("unreceived", "dismiss", lost.series_uid, typed="n\n")
    assert listed() == ["1.2", "1.3"]
    run("unreceived", "dismiss", lost.series_uid, typed="y\n")
    assert (listed(), "dismiss {" in run("held", "history").stdout) == (["1.3"], True)
    assert [image.uid for image in site.overview().unreceived] == ["1.3"]
    with site.database.read() as tx:
        assert readouts(tx).troubles["unreceived_image"] == 1
    site.after(2)
    assert list(map(outcomes, site.after(300))) == [{"R": "not_analysed"}]

    with site.database.write() as tx:
        unreceived.note(tx, lost, "it broke off again")
    assert listed() == ["1.2", "1.3"]


def test_a_folder_that_cannot_be_made_for_a_backup_is_named(site, run, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OctdaemonError, match="Cannot write to the folder"):
        run("backup", tmp_path / "file")


def test_a_mistyped_variable_is_warned_of(site, run, monkeypatch, caplog):
    monkeypatch.setenv("OCTDAEMON_DESTINATION", "P@127.0.0.1:1")
    monkeypatch.setenv("OCTDAEMON_SERVICE_HOST", "as Kubernetes sets it")
    assert "There are no users" in run("users", "list").stdout
    assert ("Did you mean OCTDAEMON_DESTINATIONS?" in caplog.text, "SERVICE" in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("backfill --source P@h:1", "Choose the studies in one way"),
        ("backfill --source P@h:1 --to 2020-01-01", "Choose the studies in one way"),
        ("backfill --source P@h:1 --from 2020-01-02 --to 2020-01-01", "not a range"),
        ("backfill --source P@h:1 --from 01/02/2020", "as YYYY-MM-DD"),
        ("backfill --source P@h:1 --from 2020-11-31", "there is no day 2020-11-31"),
        ("unreceived dismiss", "Name images"),
        ("backfill --source pacs --from 2020-01-01", "not AET@HOST:PORT"),
        ("rescreen 1.2.*", "not a study UID"),
        ("purge", "Name studies"),
    ],
)
def test_a_wrong_command_line_is_refused_with_its_cause(run, arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_rescreen_takes_the_daemons_new_bundle_and_refuses_another(new_site, run, tmp_path):
    shutil.copytree(ENGINES_DIR / "starter", other := tmp_path / "other")
    seal(other, load_bundle(other).manifest.model_copy(update={"figures": {}}))
    with new_site() as site:
        site.record_settings()
        site.send(*(series := eye()))
        site.after(2)
        site.pretend_another_bundle_scored()
        with pytest.raises(OctdaemonError, match="Restart it with --bundle"):
            run("rescreen", series[0].StudyInstanceUID, "--bundle", other)
        for mistyped in (["1.2.3"], ["--from", "1999-01-01", "--to", "1999-12-31"]):
            with pytest.raises(OctdaemonError, match="nothing was queued"):
                run("rescreen", *mistyped)
        run("rescreen", series[0].StudyInstanceUID, "1.2.3", "--bundle", "starter")
        done = site.work_off(backlog=site.backlog(is_night=lambda: False))
        assert (done.fetched, done.not_found, reported(site.after(0))) == (1, 1, each_once(series, series))
        assert site.instances()[0].scored.provenance.bundle_hash != "old"


def test_purge_asks_first_is_recorded_and_retry_requeues_what_then_fails(new_site, run):
    with new_site() as site:
        site.clock.now = 1e9
        site.send(*(chosen := eye(lesion="fluid")), *eye())
        site.after(2)
        uid = chosen[0].StudyInstanceUID
        assert "nothing" in run("purge", "--older-than", 0, "--only-elsewhere", "--yes").stdout
        assert "1 may be the ONLY COPY, and 1 have yet to be seen" in run("purge", uid, typed="n\n").stdout
        assert len(site.files()) == 2
        run("purge", uid, typed="y\n")
        assert (len(site.files()), uid in run("held", "history").stdout) == (1, True)

        run("rescreen", uid)
        site.work_off()
        assert f"fetch of study {uid}: Its originals were deleted" in run("status").stdout
        assert "1 failed fetches" in run("retry").stdout
        assert (site.progress().state, site.overview().fetching.failures) == ("running", [])


def test_status_says_that_the_disk_is_low_by_the_daemons_own_setting(new_site, run):
    with new_site(min_free_gb=1e9) as site:
        assert "LOW" not in run("status").stdout
        site.record_settings()
    assert "LOW: new scans are REFUSED" in run("status").stdout
    assert json.loads(run("status", "--json").stdout)["disk"]["is_low"]


def examine(run, tmp_path, **settings):
    (config := tmp_path / "site.toml").write_text(
        "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in settings.items())
    )
    result = run("doctor", "--config", config, "--json")
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    return result.exit_code, {each["subject"]: f"{each['verdict']}: {each['detail']}" for each in findings}


def test_doctor_passes_a_sound_site(site, orthanc, run, tmp_path):
    orthanc.add(*eye())
    orthanc.know("OCTDAEMON", site.port)
    both, dimse = [str(orthanc.peer), orthanc.url], [str(orthanc.peer)]
    peers = {"sources": both, "destinations": [*both, tmp_path], "forward_to": dimse, "commitment_peers": dimse}
    code, found = examine(run, tmp_path, port=free_port(), min_free_gb=0, rejection_notes=dimse, **peers)
    assert (code, len(found)) == (0, 13)
    assert [subject for subject, said in found.items() if not said.startswith("ok")] == ["daemon"]
    assert "C-GET and C-MOVE" in found[f"source {orthanc.peer}"]
    assert len(orthanc.ask("/instances")) == 1


def test_doctor_says_how_to_fix_each_fault(run, tmp_path):
    (tmp_path / "octdaemon.sqlite").write_text("not a database" * 99)
    down = f"DOWN@127.0.0.1:{free_port()}"
    with (
        Dcmqrscp(tmp_path / "archive", "--disable-get", receiver=1) as moving,
        Pacs(contexts=[build_context(Verification)]) as choosy,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        code, found = examine(
            run,
            tmp_path,
            port=taken.getsockname()[1],
            senders=["OCT@127.0.0.1"],
            min_free_gb=1e9,
            bundle="none",
            sources=[down, str(moving.peer)],
            destinations=[str(choosy.peer), tmp_path / "absent"],
            commitment_peers=[str(choosy.peer)],
        )
    advice = {
        "database": "restore a backup",
        "disk": "Free some space",
        "daemon": "Choose another port",
        "bundle": "Give a folder made by `octdaemon train`",
        f"source {down}": "Check its host and port",
        f"source {moving.peer}": "Add 'DCMQR@127.0.0.1' to `senders`",
        f"destination {choosy.peer}": "does not accept Comprehensive SR Storage",
        f"destination {tmp_path / 'absent'}": "Make or mount it",
        f"commitment_peers {choosy.peer}": "does not accept Storage Commitment",
    }
    assert code == 1
    assert {
        subject: found[subject]
        for subject, text in advice.items()
        if not (found[subject].startswith("failed") and text in found[subject])
    } == {}
    assert "Did you mean 'sources'" in examine(run, tmp_path, source=[])[1]["config"]


def test_doctor_sees_lost_images_and_a_web_certificate_that_serve_would_refuse(site, run, tmp_path):
    with site.database.write() as tx:
        unreceived.note(tx, Fragment(uid="1.2"), "it broke off")
    _, found = examine(run, tmp_path, roles=["web"], http_port=free_port(), http_certificate=tmp_path / "none.pem")
    assert "not received" in found["database"]
    assert found["daemon"].startswith("failed: Cannot use the certificate")
