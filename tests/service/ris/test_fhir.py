import pytest

from octdaemon.service.doctor import peers
from octdaemon.settings import Settings
from tests.support import scans
from tests.support.ris import Fhir, announce
from tests.support.studies import eye, visit


@pytest.fixture
def fhir():
    with Fhir() as fhir:
        yield fhir


def code(concept):
    return concept["coding"][0]["code"]


def eyes(fhir):
    return {
        code(each["code"]): code(each["interpretation"][0]) if each["status"] == "preliminary" else each["status"]
        for each in fhir.of_type("Observation")
    }


def test_a_study_is_one_report_however_often_it_changes(new_site, fhir, tmp_path):
    (tmp_path / "logins").write_text("machine 127.0.0.1 password TOKEN")
    with new_site(fhir=[fhir.url], credentials_file=tmp_path / "logins") as site:
        study = visit()
        site.send(*eye(study), sideless := scans.scan([scans.retina(0, "fluid")], laterality=None, study=study))
        announce(site)
        assert eyes(fhir) == {"RIGHT_EYE": "N", "UNKNOWN_EYE": "A"}
        site.send(scans.changed(sideless, ImageLaterality="L"))
        announce(site)
    assert eyes(fhir) == {"RIGHT_EYE": "N", "LEFT_EYE": "A", "UNKNOWN_EYE": "entered-in-error"}
    (report,) = fhir.of_type("DiagnosticReport")
    assert (report["status"], code(report["conclusionCode"][0])) == ("preliminary", "263654008")
    assert report["conclusion"].startswith("Updated result: ABNORMAL. Right eye: normal. Left eye: abnormal.")
    assert report["subject"]["identifier"]["value"] == study.patient_id
    assert report["basedOn"][0]["identifier"]["value"] == study.accession_number
    right, left = (fhir.resources[each["reference"]]["component"][1]["valueQuantity"] for each in report["result"])
    assert right["value"] < left["value"] <= 1
    assert set(fhir.authorizations) == {"Bearer TOKEN"}


def test_an_unconfirmed_transaction_is_sent_again_and_changes_nothing(new_site, fhir):
    failed_entry = b'{"type": "transaction-response", "entry": [{"response": {"status": "409"}}]}'
    with new_site(fhir=[f"{fhir.url}?patient_system=urn:oid:2.999"]) as site:
        site.send(*eye(visit(patient_id="1,2&x=3|$", accession_number="")))
        seen = []
        for fhir.fault in [(500, b"Yamada"), (200, b"<html>Log in"), (200, b"[]"), (200, failed_entry), None]:
            announce(site, 60)
            seen.append(dict(fhir.resources))
            assert len(site.overview().undelivered) == bool(fhir.fault)
    assert all(each == seen[0] for each in seen)
    (report,) = fhir.of_type("DiagnosticReport")
    assert report["subject"] == {"reference": "Patient?identifier=urn%3Aoid%3A2.999%7C1%5C%2C2%26x%3D3%5C%7C%5C%24"}


def test_doctor_reads_the_servers_capabilities(fhir):
    def verdict():
        (finding,) = peers.examine(Settings(fhir=[fhir.url]))
        return finding.verdict

    assert verdict() == "ok"
    for fhir.fault in [(200, b"{}"), (200, b'{"fhirVersion": "3.0.2", "rest": []}'), (401, b"")]:
        assert verdict() == "failed"
