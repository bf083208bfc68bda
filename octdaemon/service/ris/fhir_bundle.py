"""A study's flag as a FHIR R4 transaction: a DiagnosticReport and an Observation for each eye.

Each is PUT under an ID that follows from the study, so sending again or correcting never makes a second one.
"""

import json
import re
from collections.abc import Collection
from datetime import date, datetime
from typing import Any
from urllib.parse import quote
from uuid import NAMESPACE_OID, uuid5

from octdaemon.dicom import report_codes as codes
from octdaemon.dicom.report_codes import PRIVATE_SCHEME, Code
from octdaemon.domain.listeners import FhirListener
from octdaemon.domain.notice import EyeFlag, Notice
from octdaemon.domain.results import Laterality
from octdaemon.service.ris.wording import EYE_CODES, INTERPRETATIONS, NO_RESULT, NOT_SCANNED

Json = dict[str, Any]

_SYSTEMS = {
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "SCT": "http://snomed.info/sct",
    PRIVATE_SCHEME: f"urn:uuid:{uuid5(NAMESPACE_OID, PRIVATE_SCHEME)}",
}
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem/"


def build_bundle(
    notice: Notice, to: FhirListener, at: datetime, *, former_sides: Collection[Laterality | None] | None
) -> bytes:
    """`former_sides` are given for a correction: the server may have an Observation of each."""
    common = _present(
        status="preliminary",  # FHIR's "corrected" is for what was final
        subject=_subject(notice, to),
        basedOn=_order(notice),
        effectiveDateTime=notice.day and date.fromisoformat(notice.day).isoformat(),
        issued=at.isoformat(timespec="seconds"),
    )
    observations = [_observation(notice, eye.side) | common | _result(eye) for eye in notice.eyes]
    gone = [side for side in EYE_CODES if side in (former_sides or ()) and all(eye.side != side for eye in notice.eyes)]
    withdrawn = [_observation(notice, side) | common | {"status": "entered-in-error"} for side in gone]
    report = _present(
        resourceType="DiagnosticReport",
        id=_id(notice, "report"),
        identifier=[{"system": "urn:dicom:uid", "value": f"urn:oid:{notice.study_uid}"}],
        code=_concept(codes.PROCEDURE),
        result=[{"reference": _path(each)} for each in observations],
        conclusion=_conclusion(notice, is_correction=former_sides is not None),
        conclusionCode=[_concept(codes.OUTCOMES[notice.flag])],
        **common,
    )
    entries = [
        {"fullUrl": f"{to.server}/{_path(each)}", "resource": each, "request": {"method": "PUT", "url": _path(each)}}
        for each in (report, *observations, *withdrawn)
    ]
    return json.dumps({"resourceType": "Bundle", "type": "transaction", "entry": entries}).encode()


def _subject(notice: Notice, to: FhirListener) -> Json | None:
    """The server's own Patient is never written. With `patient_system` the server finds it, or refuses."""
    if not notice.patient_id:
        return None
    if to.patient_system:
        token = "|".join(re.sub(r"[\\|,$]", r"\\\g<0>", part) for part in (to.patient_system, notice.patient_id))
        return {"reference": f"Patient?identifier={quote(token, safe='')}"}
    issuer = notice.particulars.issuer
    return {"type": "Patient", "identifier": _present(value=notice.patient_id, assigner=issuer and {"display": issuer})}


def _order(notice: Notice) -> list[Json]:
    identifier = {"type": _term("v2-0203", "ACSN"), "value": notice.accession_number}
    return [{"type": "ServiceRequest", "identifier": identifier}] if notice.accession_number else []


def _observation(notice: Notice, side: Laterality | None) -> Json:
    return {
        "resourceType": "Observation",
        "id": _id(notice, EYE_CODES[side].value),
        "category": [_term("observation-category", "imaging")],
        "code": _concept(EYE_CODES[side]),
        "bodySite": _concept(codes.RETINA) | {"text": codes.EYE_NAMES[side]},
    }


def _result(eye: EyeFlag) -> Json:
    components = []
    if eye.side:
        components.append({"code": _concept(codes.LATERALITY), "valueCodeableConcept": _concept(codes.SIDES[eye.side])})
    if eye.probability is not None:
        amount = {"value": eye.probability, "system": "http://unitsofmeasure.org", "code": "1"}
        components.append({"code": _concept(codes.PROBABILITY), "valueQuantity": amount})
    return _present(
        valueCodeableConcept=_concept(codes.OUTCOMES[eye.outcome]),
        interpretation=[_term("v3-ObservationInterpretation", INTERPRETATIONS[eye.outcome])],
        component=components,
    )


def _conclusion(notice: Notice, *, is_correction: bool) -> str:
    absent = (NOT_SCANNED if notice.is_whole else NO_RESULT).meaning.lower()
    sides: dict[Laterality | None, str] = dict.fromkeys(Laterality, absent)
    sides |= {eye.side: eye.outcome.replace("_", " ") for eye in notice.eyes}
    opening = f"{'Updated result' if is_correction else 'Result'}: {notice.flag.replace('_', ' ').upper()}."
    return " ".join([opening, *(f"{codes.EYE_NAMES[side]}: {word}." for side, word in sides.items()), *notice.remarks])


def _id(notice: Notice, role: str) -> str:
    return str(uuid5(NAMESPACE_OID, json.dumps([notice.study_uid, notice.patient_id, role])))


def _path(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _concept(code: Code) -> Json:
    return {"coding": [{"system": _SYSTEMS[code.scheme_designator], "code": code.value}], "text": code.meaning}


def _term(system: str, code: str) -> Json:
    return {"coding": [{"system": _TERMINOLOGY + system, "code": code}]}


def _present(**elements: object) -> Json:
    """FHIR allows no empty string or list."""
    return {name: value for name, value in elements.items() if value}
