"""The daemon as real processes."""

import os
import re
import signal
import socket
import stat
import struct
import subprocess
from random import Random

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from octdaemon.dicom.export import CANON, NIDEK, Study, export_series
from octdaemon.domain.results import Laterality
from tests.support import outside
from tests.support.daemon import PATIENT, Daemon, octdaemon, series
from tests.support.peers import Pacs, association_request, device, outcomes, send, send_start
from tests.support.waiting import free_port, until

# Scans of `tvhl`, which nothing is trained on: gross macular oedema, and clean normal foveas.
DISEASED = ["2052_OD_o_3.jpg", "2059_OD_o_10.jpg", "2061_OI_o_6.jpg"]
HEALTHY = ["1959_OD_o_1.jpg", "1998_OD_o_2.jpg", "2032_OI_o_1.jpg"]


@pytest.fixture(scope="module")
def pacs():
    with Pacs() as pacs:
        yield pacs


@pytest.fixture(scope="module")
def storescp_port():
    return free_port()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, pacs, storescp_port):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / "site.toml").write_text("log_level = 'debug'")
    destinations = ["--destination", pacs.peer, "--destination", f"DCMTK@127.0.0.1:{storescp_port}"]
    with Daemon(folder, "--config", folder / "site.toml", *destinations) as daemon:
        yield daemon


def run(program, *arguments):
    command = [outside.program(program), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False)


def processes():
    """The parent and state of each."""
    rows = map(str.split, run("ps", "-e", "-o", "pid=,ppid=,stat=").stdout.splitlines())
    return {int(pid): (int(parent), state) for pid, parent, state in rows}


def is_alive(pid):
    return not processes().get(pid, (0, "Z"))[1].startswith("Z")


@pytest.fixture
def storescp(tmp_path, storescp_port):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    with subprocess.Popen([outside.program("storescp"), "-od", inbox, str(storescp_port)]) as process:
        until(lambda: run("echoscu", "127.0.0.1", storescp_port).returncode == 0)
        yield inbox
        process.terminate()


def test_real_scans_from_storescu_come_back_to_storescp_as_valid_reports(daemon, storescp, tmp_path):
    paths = {row["path"].name: row["path"] for row in outside.real_scans("external", source="tvhl")}
    expected = {}
    for name in DISEASED + HEALTHY:
        side = Laterality.RIGHT if "_OD_" in name else Laterality.LEFT
        for shape in (CANON, NIDEK):
            with Image.open(paths[name]) as picture:
                (scan,) = export_series([np.asarray(picture)], shape, laterality=side, study=Study(**PATIENT))
            scan.save_as(tmp_path / f"{scan.SOPInstanceUID}.dcm", enforce_file_format=True)
            expected[scan.StudyInstanceUID] = (name, shape.model, {side: "abnormal" if name in DISEASED else "normal"})

    assert run("echoscu", "127.0.0.1", daemon.port).returncode == 0
    sent = run("storescu", "-R", "--propose-jpeg8", "127.0.0.1", daemon.port, *tmp_path.glob("*.dcm"))
    assert (sent.returncode, sent.stdout) == (0, "")
    until(lambda: len(re.findall(r"Delivered report \S+ to DCMTK@", daemon.log())) >= len(expected), daemon.log)

    reports = [(path, dcmread(path)) for path in storescp.glob("SR*")]
    ours = [(path, report) for path, report in reports if report.StudyInstanceUID in expected]
    for path, report in ours:
        assert (report.PatientID, report.PatientName) == tuple(PATIENT.values())
        checked, dumped = run("dciodvfy", path), run("dsrdump", "+U8", path)
        assert (checked.returncode, dumped.returncode) == (0, 0), checked.stdout + dumped.stdout
        lines = (checked.stdout + dumped.stdout).splitlines()
        assert [line for line in lines if line.startswith(("Error", "E:", "F:"))] == []
    found = [(*expected[report.StudyInstanceUID][:2], outcomes(report)) for _, report in ours]
    assert sorted(found, key=str) == sorted(expected.values(), key=str)


def test_a_peer_that_breaks_the_protocol_costs_only_its_own_association(daemon):
    request, receiver = association_request(daemon.port), daemon.children()["receiver"]
    random = Random(0)
    for _ in range(30):
        garbled = bytearray(request + struct.pack(">BxLLBB", random.randint(1, 7), 30, 26, 1, 3) + random.randbytes(24))
        garbled[random.randrange(6, len(garbled))] = random.randrange(256)
        with socket.create_connection(("127.0.0.1", daemon.port)) as connection:
            connection.sendall(garbled)
    assert send(daemon.port, *series()) == [0]
    assert daemon.children()["receiver"] == receiver


def test_a_decoder_that_crashes_costs_no_scan_and_no_worker(daemon, pacs):
    (warm,), (scan,), worker = series(), series(), daemon.children()["worker"]
    send(daemon.port, warm)
    until(lambda: pacs.on(warm), daemon.log)
    decoders = [pid for pid, (parent, _) in processes().items() if parent == worker]
    assert decoders
    for pid in decoders:
        os.kill(pid, signal.SIGSEGV)
    send(daemon.port, scan)
    assert list(map(outcomes, until(lambda: pacs.on(scan), daemon.log))) == [{"R": "normal"}]
    assert daemon.children()["worker"] == worker


def test_the_log_names_no_patient_even_when_their_attributes_are_malformed(daemon, pacs):
    odd, clash, refused = series(3)
    odd.PatientName = PATIENT["patient_name"] + "^" * 70
    odd.PatientBirthDate = "1957-03-11"
    odd.SpecificCharacterSet = ["ISO_IR 192", "nonsense"]
    clash.PatientID += "-2"
    clash.SeriesInstanceUID += ".2"  # in the same series, it would keep the report waiting
    refused.StudyInstanceUID += ".2"  # likewise
    del refused.SeriesInstanceUID
    assert send(daemon.port, odd, clash, refused) == [0, 0, 0xC000]
    until(lambda: pacs.on(odd), daemon.log)
    shown = daemon.log() + str(daemon.status())
    assert odd.SOPInstanceUID in shown
    assert [
        secret for secret in ("Yamada", "山田", PATIENT["patient_id"], "1957-03", "Traceback") if secret in shown
    ] == []


def test_a_running_daemon_keeps_its_folder_private_and_to_itself(daemon):
    assert "Only this machine can send" in daemon.log()
    assert daemon.status()["serving"]
    everything = [daemon.data_dir, *daemon.data_dir.rglob("*")]
    assert [path for path in everything if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    second = octdaemon("serve", "--data-dir", daemon.data_dir, "--port", free_port())
    assert second.returncode == 1
    assert "Another octdaemon is serving" in second.stderr


def test_without_a_bundle_it_does_not_start(tmp_path):
    result = octdaemon("serve", "--data-dir", tmp_path, "--port", free_port(), "--bundle", tmp_path / "none")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("octdaemon: There is no trained bundle")
    assert "Listening" not in result.stderr


def test_a_kill_in_mid_transfer_loses_nothing_acknowledged_and_sigterm_then_stops_it_cleanly(tmp_path, pacs):
    (tmp_path / "site.toml").write_text("idle_seconds = 3\nincomplete_seconds = 3")
    daemon = Daemon(tmp_path, "--destination", pacs.peer, "--config", tmp_path / "site.toml")
    (whole,), (first, cut) = series(), series(2)
    with daemon, device(daemon.port, whole) as association:
        os.kill(daemon.children()["worker"], signal.SIGSTOP)  # so that all is still to do at the kill
        assert [association.send_c_store(scan).Status for scan in (whole, first)] == [0, 0]
        send_start(association, cut)
        until(lambda: sum(path.stat().st_size > 20_000 for path in daemon.data_dir.rglob("*.dcm")) == 3)
        daemon.process.kill()
        daemon.process.wait()
        os.kill(daemon.children()["worker"], signal.SIGCONT)
        until(lambda: not any(map(is_alive, daemon.children().values())), "the children to die with their supervisor")
        until(lambda: not association.is_established)
    assert not daemon.status()["serving"]

    with daemon, socket.create_connection(("127.0.0.1", daemon.port)), device(daemon.port) as idle:
        until(lambda: pacs.on(whole) and pacs.on(first), daemon.log)
        daemon.process.terminate()
        assert daemon.process.wait() == 0
        until(lambda: not idle.is_established)
    assert [outcomes(report) for report in pacs.on(whole) + pacs.on(first)] == [{"R": "not_analysed"}] * 2
    assert not any(map(is_alive, daemon.children().values()))
    assert [line for line in daemon.log().splitlines() if " INFO " not in line] == []
