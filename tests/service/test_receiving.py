import os
import resource
import socket
import stat
import struct
import subprocess
import tracemalloc
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.dsutils import encode

from octdaemon.dicom import doorway, limits
from octdaemon.dicom.listener import Status
from octdaemon.service.intake import Intake
from octdaemon.service.receiver import admits
from octdaemon.settings import Settings
from tests.support import outside
from tests.support.daemon import series
from tests.support.peers import associated, association_request, device, send_start
from tests.support.waiting import until


def test_the_bytes_are_kept_as_sent_and_for_our_user_only(site):
    (scan,) = series()
    assert site.send(scan) == [Status.SUCCESS]
    (file,) = site.stored()
    assert site.files() == [file]
    assert file.read_bytes().endswith(encode(scan, False, True))
    private = (file, file.parent, site.settings.data_dir / "octdaemon.sqlite")
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o600, 0o700, 0o600]


def test_file_folder_and_row_are_durable_before_success_is_answered(site, monkeypatch):
    steps, fsync = [], os.fsync

    def watched_fsync(descriptor):
        fsync(descriptor)
        steps.append("folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file")

    monkeypatch.setattr(os, "fsync", watched_fsync)
    sa.event.listen(site.database._engine, "commit", lambda _: steps.append("commit"))
    (scan,) = series()
    with device(site.port, scan) as association:
        association.send_c_store(scan)
        assert (sorted(steps[:2]), steps[2:]) == (["file", "folder"], ["commit"])
        assert len(site.stored()) == 1


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (
            [uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEGLSNearLossless, uid.ExplicitVRBigEndian],
            uid.ExplicitVRBigEndian,
        ),
        ([uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless], uid.JPEG2000Lossless),
        ([uid.JPEGBaseline8Bit], uid.JPEGBaseline8Bit),
    ],
)
def test_a_lossy_syntax_is_chosen_only_when_nothing_else_is_offered(site, offered, chosen):
    entity = AE()
    entity.add_requested_context(uid.OphthalmicTomographyImageStorage, offered)
    with associated(entity, site.port) as association:
        assert association.accepted_contexts[0].transfer_syntax == [chosen]


def test_more_silent_connections_than_there_is_room_for_lock_no_device_out(site):
    with ExitStack() as stack:
        for number in range(doorway.MAX_WAITING + 20):
            silent = stack.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            silent.sendall([b"", b"\x01\x00", b"\x01\x00\x00\x00\x01\x00half a request"][number % 3])
        assert site.send(*series()) == [Status.SUCCESS]


def test_an_ae_title_padded_with_nul_is_accepted_and_an_absurd_pdu_length_is_not(site):
    with socket.create_connection(("127.0.0.1", site.port)) as connection, closing(connection.makefile("rb")) as reply:
        connection.sendall(association_request(site.port).replace(b"OCT" + b" " * 13, b"OCT" + b"\0" * 13))
        kind, length = struct.unpack(">BxL", reply.read(6))
        assert (kind, len(reply.read(length))) == (2, length)  # A-ASSOCIATE-AC
        connection.sendall(struct.pack(">BxL", 4, 0xFFFFFFF0))
        assert reply.read() == b""
    site.wait_for_senders()
    assert site.send(*series()) == [Status.SUCCESS]


def test_an_unlisted_sender_is_refused_and_the_log_gives_the_line_to_add(new_site, caplog):
    with new_site(senders=["OCT@127.0.0.1", "ELSEWHERE@192.0.2.1"]) as site:
        # Not by pynetdicom, which on a busy machine can take a quick rejection for a failure to connect.
        echo = [outside.program("echoscu"), "--aetitle", "ELSEWHERE", "127.0.0.1", str(site.port)]
        assert "Calling AE Title Not Recognized" in subprocess.run(echo, capture_output=True, text=True).stderr
        with device(site.port, ae_title="OCT") as association:
            assert association.send_c_echo().Status == 0
    assert "'ELSEWHERE@127.0.0.1'," in caplog.text


def test_only_loopback_is_open_without_a_list():
    assert admits(Settings(), "ANY", "127.0.0.1")
    assert not admits(Settings(host="0.0.0.0"), "ANY", "127.0.0.1")
    listed = Settings(host="0.0.0.0", senders=["OCT@192.0.2.0/24"])
    callers = [("OCT", "192.0.2.7"), ("OCT", "198.51.100.7"), ("OTHER", "192.0.2.7")]
    assert [admits(listed, *caller) for caller in callers] == [True, False, False]


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_no_value_from_a_sender_becomes_a_path(site):
    (scan,) = series()
    scan.SOPInstanceUID = scan.SeriesInstanceUID = scan.StudyInstanceUID = scan.PatientID = "../../escaped"
    assert site.send(scan) == [Status.SUCCESS]
    assert site.files() == site.stored()
    assert not list(site.settings.data_dir.parent.rglob("*escaped*"))


def test_a_bad_object_is_refused_with_its_cause_and_the_next_is_stored(site):
    (nameless,), (endless,), (good,) = series(), series(), series()
    del nameless.StudyInstanceUID
    endless.NumberOfFrames = limits.MAX_FRAMES + 1
    with device(site.port, good) as association:
        replies = [association.send_c_store(scan) for scan in (nameless, endless, good)]
    assert [reply.Status for reply in replies] == [Status.CANNOT_UNDERSTAND, Status.TOO_LARGE, Status.SUCCESS]
    assert "StudyInstanceUID" in replies[0].ErrorComment
    assert "frames" in replies[1].ErrorComment
    assert site.files() == site.stored()
    assert {image.uid for image in site.overview().unreceived} == {nameless.SOPInstanceUID, endless.SOPInstanceUID}


def test_an_object_past_the_byte_limit_is_refused_without_being_held_in_memory(site, tmp_path, monkeypatch):
    (scan,) = series()
    scan.PixelData = bytes(96 * limits.MIB)
    scan.save_as(tmp_path / "huge.dcm", enforce_file_format=True)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 64 * limits.MIB)
    sender = [outside.program("storescu"), "-v", "-R", "127.0.0.1", str(site.port), tmp_path / "huge.dcm"]
    tracemalloc.start()
    try:
        sent = subprocess.run(sender, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "Refused: OutOfResources" in sent.stdout
    assert peak < 24 * limits.MIB
    assert site.files() == []
    assert "size limit" in site.overview().unreceived[0].cause


def test_a_write_that_the_disk_refuses_is_answered_as_out_of_resources(site):
    (scan,) = series()
    scan.PixelData = bytes(4 * limits.MIB)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 * limits.MIB, usual[1]))
    try:
        assert site.send(scan) == [Status.OUT_OF_RESOURCES]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert site.files() == []
    assert site.send(scan) == [Status.SUCCESS]
    assert site.overview().unreceived == []


def test_an_aborted_transfer_leaves_no_file_and_is_shown(site):
    (scan,) = series()
    with device(site.port, scan) as association:
        send_start(association, scan)
        until(site.files)
        association.abort()
    site.wait_for_senders()
    assert site.files() == []
    (lost,) = site.overview().unreceived
    assert (lost.uid, lost.series_uid) == (scan.SOPInstanceUID, scan.SeriesInstanceUID)


def test_after_a_crash_what_was_committed_stays_and_what_was_not_is_cleared(site, tmp_path):
    committed, cut = series(2)
    site.send(committed)
    (kept,) = site.stored()
    (site.settings.data_dir / "spool" / "incoming" / kept.stem).touch()  # died between the commit and the reply
    half = site.spool.create()
    half.close()
    cut.save_as(half.path, enforce_file_format=True)
    os.truncate(half.path, 50_000)
    site.spool.create().close()  # died before the first byte

    Intake(site.settings, site.database).sweep()
    assert site.files() == [kept]
    assert dcmread(kept).PixelData == committed.PixelData
    assert [image.uid for image in site.overview().unreceived] == [cut.SOPInstanceUID]
