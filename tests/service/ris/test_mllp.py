import ssl

import pytest

from octdaemon.domain.errors import UnreachableError
from octdaemon.service.ris import mllp
from tests.support.certificates import Authority
from tests.support.daemon import command
from tests.support.ris import Ris, ack, announce
from tests.support.studies import eye, visit
from tests.support.waiting import free_port


@pytest.fixture
def ris():
    with Ris() as ris:
        yield ris


FAULTS = {
    "AE": (lambda uid: ack("AE", uid), "found an error"),
    "AR": (lambda uid: ack("AR", uid), "rejected"),
    "silence": (lambda _: b"", "did not acknowledge"),
    "another's acknowledgement": (lambda _: ack("AA", "other"), "did not acknowledge"),
    "no HL7": (lambda _: b"\x0bhello\x1c\r", "did not acknowledge"),
    "hangs up": (lambda _: None, "gave no acknowledgement"),
}


def test_a_message_that_is_not_accepted_holds_up_no_other_and_is_sent_again_unchanged(
    new_site, ris, monkeypatch, caplog
):
    with new_site(hl7=[ris.address]) as site:
        site.send(*eye(troubled := visit()))
        site.clock.now += 1
        site.send(*eye())
        for name, (fault, said) in FAULTS.items():

            def reply(message, fault=fault, name=name):
                is_troubled = message.value("113014") == troubled.uid
                return fault(message["MSH-10"]) if is_troubled else ack("CA", message["MSH-10"])

            ris.reply = reply
            monkeypatch.setattr(mllp, "ACK_SECONDS", 0.2 if said == "did not acknowledge" else 30)
            announce(site, 60)
            (owed,) = site.overview().undelivered
            assert (owed.kind, owed.reports, said in owed.error) == ("HL7 message", 1, True), name
        ris.reply = lambda message: ack("AA", "stale") + ack("AA", message["MSH-10"])
        announce(site, 60)
        assert site.overview().undelivered == []
    assert len({message.data for message in ris.messages}) == 2
    assert "Yamada" not in caplog.text


@pytest.mark.parametrize(("fault", "is_update"), [("AE", False), ("hangs up", True)])
def test_a_newer_message_replaces_one_that_is_stuck_and_corrects_what_may_have_arrived(new_site, ris, fault, is_update):
    ris.reply = lambda message: (FAULTS[fault][0] if message.flag == "N" else lambda uid: ack("AA", uid))(
        message["MSH-10"]
    )
    with new_site(hl7=[ris.address]) as site:
        site.send(*eye(study := visit()))
        announce(site)
        site.send(*eye(study, "L", lesion="fluid"))
        announce(site)
        announce(site, 999)
    first, second = ris.messages[0], ris.messages[-1]
    assert (first.flag, second.flag, len(ris.messages)) == ("N", "A", 2)
    assert (b"Replaces any earlier" in first.data, b"Replaces any earlier" in second.data) == (False, is_update)


def test_retry_writes_a_refused_message_anew_with_the_mended_options(new_site, ris, tmp_path):
    ris.reply = lambda message: ack("AA" if message["MSH-5"] else "AE", message["MSH-10"])
    with new_site(hl7=[ris.address]) as site:
        site.send(*eye())
        announce(site)
    assert "1 refused" in command("retry", "--data-dir", tmp_path).output
    with new_site(hl7=[f"{ris.address}?application=RIS"]) as site:
        announce(site, 1e9)  # `retry` has the real time
        assert site.overview().undelivered == []
    assert ris.story == ["N P", "N P"]


def test_messages_wait_out_an_outage_and_can_be_redirected(new_site, ris, tmp_path):
    mistyped = f"127.0.0.1:{free_port()}"
    with new_site(hl7=[mistyped]) as site:
        site.send(*eye(lesion="fluid"))
        with pytest.raises(UnreachableError, match=f"{mistyped} cannot be reached"):
            announce(site)
    assert f"1 HL7 messages for {mistyped}" in command("status", "--data-dir", tmp_path).output
    assert command("retry", "--redirect", mistyped, "PACS@127.0.0.1:104", "--data-dir", tmp_path).exit_code == 2
    assert command("retry", "--redirect", mistyped, ris.address, "--data-dir", tmp_path).exit_code == 0
    with new_site(hl7=[ris.address]) as site:
        announce(site, 1e9)
    assert ris.story == ["A P"]


def test_tls_is_spoken_only_to_a_trusted_listener(new_site, tmp_path):
    authority = Authority(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*authority.issue("ris"))
    with Ris(tls=context) as ris:
        with new_site(hl7=[f"{ris.address}+tls"]) as site:
            site.send(*eye())
            with pytest.raises(UnreachableError, match="certificate"):
                announce(site)
        with new_site(hl7=[f"{ris.address}+tls"], tls_authorities=authority.certificate) as site:
            announce(site)
    assert ris.story == ["N P"]
