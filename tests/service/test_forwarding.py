"""The ways out besides C-STORE of a report, and Storage Commitment in both directions."""

import subprocess
import threading

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from octdaemon.dicom import commitment
from octdaemon.domain.errors import PeerError
from octdaemon.domain.peers import LocalEntity, Peer
from tests.support import scans
from tests.support.outside import program
from tests.support.peers import Pacs, associated
from tests.support.scans import item
from tests.support.studies import each_once, eye, reported, visit
from tests.support.waiting import free_port, until


def elsewhere(site):
    return [each.is_elsewhere for each in site.instances()]


@pytest.mark.parametrize("web", [False, True], ids=["C-STORE", "STOW-RS"])
def test_originals_are_forwarded_as_they_came_and_only_then_count_as_elsewhere(new_site, orthanc, web):
    images = [*eye(), scans.scan(device=scans.NIDEK)]
    with new_site(forward_to=[orthanc.url if web else orthanc.peer]) as site:
        site.send(*images, images[0])
        orthanc.stop()
        with pytest.raises(PeerError):
            site.deliver_all()
        assert elsewhere(site) == [False, False]
        orthanc.start()
        site.deliver_all()
        assert (elsewhere(site), site.overview().undelivered) == ([True, True], [])
    there = {each.SOPInstanceUID: (each.file_meta.TransferSyntaxUID, each.PixelData) for each in orthanc.objects("OPT")}
    assert there == {each.SOPInstanceUID: (each.file_meta.TransferSyntaxUID, each.PixelData) for each in images}


def test_what_is_held_or_came_from_an_archive_is_not_forwarded(new_site, tmp_path):
    (image,) = eye()
    with Pacs() as pacs:
        with new_site(forward_to=[pacs.peer]) as site:
            site.send(image, scans.beside(image, PatientID="ANOTHER"))
            site.deliver_all()
        with new_site(tmp_path / "b", forward_to=[pacs.peer], archives=["OCT@127.0.0.1"]) as site:
            site.send(*eye())
            site.deliver_all()
            assert elsewhere(site) == [True]
    assert [each.SOPInstanceUID for each in pacs.reports] == [image.SOPInstanceUID]


def test_an_original_that_the_pacs_does_not_take_stays_owed_and_holds_up_no_other(new_site):
    only_implicit = [build_context(uid.OphthalmicTomographyImageStorage, uid.ImplicitVRLittleEndian)]
    with Pacs(contexts=only_implicit) as pacs, new_site(forward_to=[pacs.peer]) as site:
        site.send(scans.scan(device=scans.NIDEK), *(plain := eye()))
        site.deliver_all()
        assert ([each.PixelData for each in pacs.reports], elsewhere(site)) == ([plain[0].PixelData], [False, True])
        assert "as it is encoded" in site.overview().undelivered[0].error


def test_reports_go_to_a_folder_once_it_is_there(new_site, tmp_path):
    folder = tmp_path / "out"
    with new_site(destinations=[folder]) as site:
        site.send(*(series := eye()))
        (report,) = site.after(2)
        with pytest.raises(PeerError, match="Make or mount it"):
            site.deliver_all()
        folder.mkdir()
        site.deliver_all()
    (file,) = folder.iterdir()
    assert (file.name, reported([dcmread(file)])) == (f"{report.SOPInstanceUID}.dcm", each_once(series))


def test_a_url_that_is_not_stow_rs_has_not_got_the_report(new_site, orthanc):
    with new_site(destinations=[orthanc.url.replace("dicom-web", "wrong")]) as site:
        site.send(*eye())
        site.after(2)
        site.deliver_all()
        assert "HTTP 404" in site.overview().undelivered[0].error


def test_a_superseded_report_is_rejected_where_that_is_set_and_only_after_its_successor(new_site, orthanc, tmp_path):
    first_image, second_image = eye(visit(patient_name="Yamada^Tarou=山田^太郎"), images=2)
    with Pacs() as plain, Pacs() as slow:
        notified = [orthanc.peer, slow.peer]
        with new_site(destinations=[plain.peer, *notified], rejection_notes=notified) as site:
            site.send(first_image)
            site.after(2)
            site.deliver_all()
            site.send(second_image)
            old, new = site.after(2)
            slow.answer = lambda event: 0xA700 if event.request.AffectedSOPInstanceUID == new.SOPInstanceUID else 0
            site.deliver_all()
            site.deliver_all()
    assert [[each.Modality for each in pacs.reports] for pacs in (plain, slow)] == [["SR", "SR"], ["SR"]]
    (note,) = orthanc.objects("KO")
    assert (note.ConceptNameCodeSequence[0].CodeValue, note.PatientName) == ("113001", first_image.PatientName)
    assert note.ContentSequence[-1].ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    verdict = subprocess.run([program("dciodvfy"), scans.save(note, tmp_path / "note")], capture_output=True, text=True)
    assert "KeyObjectSelectionDocument" in verdict.stderr
    assert "Error" not in verdict.stderr


def test_orthanc_commits_to_what_it_has_and_gets_again_what_it_lost(new_site, orthanc):
    peers = [orthanc.peer]
    with new_site(destinations=peers, forward_to=peers, commitment_peers=peers) as site:
        orthanc.know("OCTDAEMON", site.port)
        site.send(*(series := eye(images=2)))
        site.after(2)
        site.deliver_once()
        assert ([owed.reports for owed in site.overview().undelivered], elsewhere(site)) == ([2, 1], [False, False])
        (lost,) = orthanc.ask("/tools/lookup", series[1].SOPInstanceUID.encode())
        orthanc.ask(lost["Path"], method="DELETE")

        site.deliver_once()
        until(
            lambda: (
                [owed.error for owed in site.overview().undelivered] == ["It would not commit to it (reason 0x0112)."]
            )
        )
        assert elsewhere(site) == [True, False]
        site.clock.now += 60
        site.deliver_all()
        until(lambda: not site.overview().undelivered)
        assert (elsewhere(site), len(orthanc.objects("OPT"))) == ([True, True], 2)


def test_a_peer_that_is_silent_is_asked_again_and_its_late_answer_on_the_same_association_counts(new_site):
    asked = []

    def on_action(event):
        asked.append(event.action_information)
        if len(asked) == 2:
            report = (asked[0], 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
            event.assoc.bind(evt.EVT_PDU_SENT, lambda _: answering.ident or answering.start())
            answering = threading.Thread(target=event.assoc.send_n_event_report, args=report)
        return 0, None

    contexts = [*AllStoragePresentationContexts, build_context(StorageCommitmentPushModel)]
    with (
        Pacs(contexts=contexts, handlers=[(evt.EVT_N_ACTION, on_action)]) as pacs,
        new_site(forward_to=[pacs.peer], commitment_peers=[pacs.peer]) as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        site.send(*eye())
        patch.setattr("octdaemon.service.courier.ANSWER_SECONDS", 0)
        site.deliver_all()
        assert (len(asked), elsewhere(site)) == (1, [False])
        patch.setattr("octdaemon.service.courier.ANSWER_SECONDS", 60)
        site.clock.now += 30
        site.deliver_all()
        assert (elsewhere(site), len(pacs.reports)) == ([True], 1)
        assert asked[0].TransactionUID != asked[1].TransactionUID


def test_orthanc_is_promised_only_what_is_durably_held(new_site, orthanc):
    kept, damaged, deleted, misnamed, never_sent = (eye()[0] for _ in range(5))
    with new_site(commitment_peers=[orthanc.peer]) as site:
        orthanc.know("OCTDAEMON", site.port)
        site.send(deleted)
        site.after(2)
        site.purge()
        site.send(kept, damaged, misnamed)
        site.stored()[2].write_bytes(site.stored()[2].read_bytes()[:-1] + b"?")
        misnamed.SOPClassUID = uid.CTImageStorage
        references = [
            [each.SOPClassUID, each.SOPInstanceUID] for each in (kept, damaged, deleted, misnamed, never_sent)
        ]
        request = orthanc.ask("/modalities/OCTDAEMON/storage-commitment", {"DicomInstances": references})
        site.deliver_all()
        assert site.overview().undelivered == []
    answer = orthanc.ask(request["Path"])
    assert [each["SOPInstanceUID"] for each in answer["Success"]] == [kept.SOPInstanceUID]
    assert {each["SOPInstanceUID"]: each["FailureReason"] for each in answer["Failures"]} == {
        damaged.SOPInstanceUID: 0x0110,
        deleted.SOPInstanceUID: 0x0112,
        misnamed.SOPInstanceUID: 0x0119,
        never_sent.SOPInstanceUID: 0x0112,
    }


def test_a_device_with_no_address_to_call_is_answered_on_its_own_association(new_site):
    (image,), heard, answers = eye(), [], []
    device = AE("OCT")
    device.add_requested_context(StorageCommitmentPushModel)
    others = [
        item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=uid.generate_uid()) for _ in range(700)
    ]
    ours = item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
    request = item(TransactionUID="1.2.3", ReferencedSOPSequence=[ours, *others])
    with new_site(commitment_peers=[Peer(ae_title="OTHER", host="127.0.0.1", port=free_port())]) as site:
        site.send(image)
        with associated(device, site.port) as association:
            association.bind(evt.EVT_N_EVENT_REPORT, lambda event: (heard.append(event.event_information) or 0, None))
            # pynetdicom breaks if it is released before it has responded.
            association.bind(evt.EVT_PDU_SENT, lambda _: answers.extend(heard))
            status, _ = association.send_n_action(
                request, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
            )
            answer = until(lambda: answers)[0]
    assert (status.Status, answer.TransactionUID, list(answer.ReferencedSOPSequence)) == (0, "1.2.3", [ours])
    assert len(answer.FailedSOPSequence) == 700


def test_an_answer_on_our_own_association_is_taken_and_the_release_is_clean(site):
    (image,), answers = eye(), []
    site.send(image)
    request = commitment.Request(
        uid="1.2.3", references=(commitment.Reference(image.SOPClassUID, image.SOPInstanceUID),)
    )
    daemon = Peer(ae_title="OCTDAEMON", host="127.0.0.1", port=site.port)
    with commitment.associate(daemon, local=LocalEntity("OCT")) as association:
        commitment.ask_and_wait(association, [request], answers.append, seconds=60)
    assert ([answer.kept for answer in answers], association.is_released) == ([request.references], True)
