import socket

import pytest

from octdaemon.domain.errors import UnreachableError
from octdaemon.domain.orders import Order, Urgency
from octdaemon.service.doctor import peers
from octdaemon.service.ris.ordering import look_up_orders
from octdaemon.settings import Settings
from octdaemon.store import orders
from tests.support import scans
from tests.support.ris import Ris, announce, modality_worklist, strictly_parsed
from tests.support.studies import eye, visit
from tests.support.waiting import free_port


@pytest.fixture(scope="module")
def worklist(tmp_path_factory):
    with modality_worklist(tmp_path_factory.mktemp("worklist")) as found:
        yield found


def look_up(site):
    return look_up_orders(site.settings, site.database, site.settings.modality_worklist)


def test_only_an_unambiguous_order_of_the_same_patient_is_attached(new_site, worklist):
    peer, schedule = worklist
    by_uid = visit(patient_id="TWO", accession_number="")
    schedule("ONE", "A1")
    schedule("ONE", "A2", modality="CT")
    schedule("ONE", "A3", day="20200315")
    schedule("TWO", "B1", StudyInstanceUID=by_uid.uid)
    schedule("TWO", "B2")
    cases = [
        (visit(patient_id="ONE", accession_number=""), "A1"),
        (visit(patient_id="ONE", accession_number="A3"), "A3"),
        (visit(patient_id="ONE", accession_number="B1"), None),
        (visit(patient_id="O*", accession_number="A1"), None),
        (by_uid, "B1"),
        (visit(patient_id="TWO", accession_number=""), None),
    ]
    with new_site(modality_worklist=peer) as site:
        site.send(*(scans.tiny(study=study) for study, _ in cases))
        assert [look_up(site), look_up(site)] == [True, False]
        with site.database.read() as tx:
            found = [orders.of_study(tx, number) for number in range(1, len(cases) + 1)]
    assert [order and order.accession_number for order in found] == [expected for _, expected in cases]


def test_the_order_reaches_the_message_and_the_report(new_site, worklist):
    peer, schedule = worklist
    details = {"PlacerOrderNumberImagingServiceRequest": "P9", "FillerOrderNumberImagingServiceRequest": "F9"}
    named = {"SpecificCharacterSet": "ISO_IR 192", "RequestedProcedureDescription": "眼底三次元画像解析"}
    schedule("THREE", "C1", RequestedProcedurePriority="STAT", **details, **named)
    with Ris() as ris, new_site(modality_worklist=peer, hl7=[ris.address], character_set="utf-8") as site:
        site.send(*eye(visit(patient_id="THREE", accession_number="")))
        look_up(site)
        announce(site)
        (request,) = site.after(0)[0].ReferencedRequestSequence
        with site.database.read() as tx:
            assert orders.of_study(tx, 1) == Order(
                accession_number="C1",
                placer_number="P9",
                filler_number="F9",
                procedure_id="RP1",
                description="眼底三次元画像解析",
                priority=Urgency.STAT,
            )
    (message,) = ris.messages
    strictly_parsed(message.data)
    assert [message[f"OBR-{field}"] for field in (2, 3, 18, 19)] == ["P9", "F9", "C1", "RP1"]
    assert (message["TQ1-9"][0], request.AccessionNumber) == ("S", "C1")


def test_a_dead_worklist_delays_no_report_and_a_message_by_seconds(new_site, worklist):
    peer, schedule = worklist
    schedule("FOUR", "D1")
    with Ris() as ris, new_site(modality_worklist=f"MWL@127.0.0.1:{free_port()}", hl7=[ris.address]) as site:
        site.send(*eye(visit(patient_id="FOUR", accession_number="")))
        with pytest.raises(UnreachableError):
            look_up(site)
        announce(site)
        assert (len(site.after(0)), ris.story) == (1, [])
        announce(site, 3)
        look_up_orders(site.settings, site.database, peer)
        announce(site)
    assert [(message["OBR-18"], message["OBR-25"]) for message in ris.messages] == [("", "P"), ("D1", "P")]


def test_doctor_tries_the_worklist_and_the_listeners(worklist):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hl7 = [f"127.0.0.1:{port}" for port in (listener.getsockname()[1], free_port())]
        findings = peers.examine(Settings(modality_worklist=worklist[0], hl7=hl7, shadow=True))
        assert [finding.verdict for finding in findings] == ["warning", "ok", "failed", "ok"]
