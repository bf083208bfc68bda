"""A PACS, a RIS, a disk and a clock that misbehave."""

import threading

import pytest
from pynetdicom import evt

from tests.support.outages import fill_disk, mount_small_disk
from tests.support.peers import Pacs
from tests.support.ris import Ris, ack
from tests.support.waiting import free_port, until

HASTY = {
    "octdaemon.dicom.sender": {"REPLY_SECONDS": 2},
    "octdaemon.service.ris.mllp": {"ACK_SECONDS": 2},
    "octdaemon.store.outbox": {"MAX_BACKOFF_SECONDS": 1},
}


def test_reports_outlast_a_pacs_that_is_down_then_aborts_in_mid_send_then_refuses_then_stalls(new_rig):
    troubles, stalled = ["abort", "refuse", "stall"], threading.Event()

    def on_pdu(event):
        if event.data[0] == 4 and troubles[:1] == ["abort"]:
            troubles.pop(0)
            event.assoc.dul.socket.close()

    def answer(_):
        trouble = troubles.pop(0) if troubles else None
        if trouble == "stall":
            stalled.wait()
        return 0xA700 if trouble else 0

    with new_rig(constants=HASTY) as rig:
        rig.callback(stalled.set)
        rig.pacs.__exit__()
        for _ in range(3):
            rig.send(rig.new_series())
        until(lambda: "does not answer" in rig.daemon.log(), rig.daemon.log)
        rig.pacs = rig.enter_context(Pacs(rig.pacs.peer.port, handlers=[(evt.EVT_DATA_RECV, on_pdu)]))
        rig.pacs.answer = answer
        rig.check()
        stalled.set()
    assert troubles == []


def test_flags_outlast_a_ris_that_is_down_then_hangs_up_then_refuses_then_stalls(new_rig):
    port, troubles = free_port(), [None, "AR", "AE", b""]

    def reply(message):
        trouble = troubles.pop(0) if troubles else "AA"
        if trouble == "AA":
            flags[message.value("113014")] = message.flag
        return ack(trouble, message["MSH-10"]) if trouble else trouble

    flags = {}
    with new_rig("--hl7", f"127.0.0.1:{port}", constants=HASTY) as rig:
        healthy, diseased = (rig.send(rig.new_series())[0].StudyInstanceUID for _ in range(2))
        until(lambda: len(rig.pacs.reports) >= 2 and f"{port}" in rig.daemon.log(), rig.daemon.log)
        with Ris(port) as ris:
            ris.reply = reply
            until(lambda: flags == {healthy: "N", diseased: "A"}, rig.daemon.log)
            rig.check()
    assert troubles == []


@pytest.fixture
def small_disk(tmp_path):
    with mount_small_disk(tmp_path / "data") as directory:
        yield directory


def test_a_disk_that_fills_up_refuses_scans_and_loses_none_that_it_took(small_disk, new_rig):
    with new_rig(settle_seconds=2, idle_seconds=2) as rig:
        for _ in range(4):
            rig.send(rig.new_series())
        with fill_disk(small_disk):
            late = rig.new_series()
            assert rig.offer(late) == late
            until(lambda: "disk is full" in rig.daemon.log(), rig.daemon.log)
        rig.send(late)
        rig.check()


def test_a_clock_that_steps_back_or_forward_delays_no_report(new_rig, tmp_path):
    (error := tmp_path / "error").write_text("0")
    with new_rig(environment={"CLOCK_ERROR_FILE": str(error)}, settle_seconds=2, idle_seconds=2) as rig:
        for days in (-400, 400):
            rig.send(rig.new_series())
            (step := tmp_path / "step").write_text(str(days * 86400))
            step.replace(error)
            rig.check()
        assert len({line[:4] for line in rig.daemon.log().splitlines()}) == 3  # the years that it logged
