"""Builds the structured report on one series, in its source's study."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from io import BytesIO
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

from pydicom import Dataset, dcmread
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, generate_uid

from octdaemon.dicom.attributes import ascii_text
from octdaemon.dicom.character_sets import CharacterSet, character_set_of
from octdaemon.dicom.content_items import sop_reference
from octdaemon.dicom.encoding import VERSION, Value, encode, file_start
from octdaemon.dicom.header import MANUFACTURER, is_described_by
from octdaemon.dicom.parsing import open_dicom, refusing_damage
from octdaemon.dicom.patient import Patient, patient_and_study, read_utc_offset
from octdaemon.dicom.report_codes import PRIVATE_SCHEME
from octdaemon.dicom.report_content import report_content
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.orders import Order
from octdaemon.domain.results import EyeResult, Outcome
from octdaemon.domain.scan import Header

SERIES_NUMBER = 9000  # after the device's own series in a viewer's list
_DATES = ("InstanceCreationDate", "SeriesDate", "ContentDate")
_TIMES = ("InstanceCreationTime", "SeriesTime", "ContentTime")
_UTC_OFFSET = "TimezoneOffsetFromUTC"
_MAX_DESCRIPTION_LENGTH = 64  # of VR LO
_UPDATE_SUFFIX = re.compile(r", updated.*")
OUTCOME_WORDS = {Outcome.ABNORMAL: "ABNORMAL", Outcome.NORMAL: "normal", Outcome.NOT_ANALYSED: "not analysed"}


@dataclass(frozen=True, kw_only=True)
class ReportUids:
    study_uid: str
    series_uid: str
    sop_instance_uid: str
    sop_class_uid: str = str(ComprehensiveSRStorage)


@dataclass(frozen=True, kw_only=True)
class Report(ReportUids):
    data: bytes  # a Part 10 file in Explicit VR Little Endian


def build_report(
    sources: Mapping[Path, Header],
    eyes: Sequence[EyeResult],
    *,
    predecessor: ReportUids | None = None,
    delivered: Sequence[ReportUids] = (),
    character_set: str | None = None,
    order: Order | None = None,
    zone: tzinfo | None = None,
) -> Report:
    """`sources` are the images' files, with their headers as they came and in that order. The last names the patient.

    Each report has a series of its own: an archive keeps a series' first description, which holds the outcome.
    `delivered` are named beside `predecessor`, which may never have been sent. `zone` defaults to the host's.
    """
    latest, patient, source_zone = _last_patient(sources, character_set)
    # One offset covers every time in an instance (PS3.3 C.12.1.1.8), including the Study Time copied from the source.
    created_at = datetime.now().astimezone(source_zone or zone)
    by_uid = {header.sop_instance_uid: header for header in sources.values()}
    return new_document(
        our_uids(ComprehensiveSRStorage, latest.study_uid),
        **patient,
        **dict.fromkeys(_DATES, f"{created_at:%Y%m%d}"),
        **dict.fromkeys(_TIMES, f"{created_at:%H%M%S.%f}"),
        **report_content(eyes, by_uid),
        TimezoneOffsetFromUTC=f"{created_at:%z}",
        Modality="SR",
        SeriesNumber=SERIES_NUMBER,
        SeriesDescription=_build_series_description(eyes, created_at if predecessor else None),
        CodingSchemeIdentificationSequence=[
            encode(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName=MANUFACTURER)
        ],
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        PerformedProcedureCodeSequence=[],
        ReferencedPerformedProcedureStepSequence=[],
        ReferencedRequestSequence=[_request(order, latest.study_uid)] if order else None,
        CurrentRequestedProcedureEvidenceSequence=references(by_uid.values()),
        PredecessorDocumentsSequence=references(dict.fromkeys([predecessor, *delivered])) if predecessor else None,
    )


def our_uids(sop_class_uid: str, study_uid: str, uid: str | None = None) -> ReportUids:
    """Of a new object, or of the one with that `uid`. Each is in a series of its own."""
    uid = uid or str(generate_uid(prefix=None))
    return ReportUids(
        study_uid=study_uid,
        series_uid=derived_uid(uid, "series"),
        sop_instance_uid=uid,
        sop_class_uid=str(sop_class_uid),
    )


def derived_uid(uid: str, role: str) -> str:
    return f"2.25.{uuid5(NAMESPACE_OID, f'{uid} {role}').int}"


def new_document(uids: ReportUids, **attributes: Value | None) -> Report:
    document = encode(
        **attributes,
        SOPClassUID=uids.sop_class_uid,
        SOPInstanceUID=uids.sop_instance_uid,
        StudyInstanceUID=uids.study_uid,
        SeriesInstanceUID=uids.series_uid,
        InstanceNumber=1,
        Manufacturer=MANUFACTURER,
        SoftwareVersions=VERSION,
    )
    return Report(
        **vars(uids), data=file_start(uids.sop_class_uid, uids.sop_instance_uid, ExplicitVRLittleEndian) + document
    )


def shared_with(report: bytes) -> dict[str, Value | None]:
    """The patient, study and time of a report, for an object that goes with it."""
    source = dcmread(BytesIO(report))
    made = {keyword: ascii_text(source, keyword) or None for keyword in (*_DATES, *_TIMES, _UTC_OFFSET)}
    return {**patient_and_study(source, character_set_of(source, None)), **made}


def get_update_suffix(report: bytes) -> str:
    """The end of the report's Series Description that marks a replacement. Empty for a series' first report."""
    description = ascii_text(dcmread(BytesIO(report), specific_tags=["SeriesDescription"]), "SeriesDescription")
    return "".join(_UPDATE_SUFFIX.findall(description))


def describe_outcome(eye: EyeResult) -> str:
    """For a Series Description, such as `R ABNORMAL`."""
    return f"{eye.laterality or 'side unknown'} {OUTCOME_WORDS[eye.outcome]}"


def append_update_suffix(description: str, suffix: str) -> str:
    """Shortens `suffix` by whole words to fit a Series Description, so that no outcome is cut off."""
    while suffix and len(description + suffix) > _MAX_DESCRIPTION_LENGTH:
        suffix = suffix.rpartition(" ")[0].rstrip(",")
    return description + suffix


def _last_patient(sources: Mapping[Path, Header], character_set: str | None) -> tuple[Header, Patient, tzinfo | None]:
    """A source that has been damaged since it came must not keep its "not analysed" from being reported."""
    for path, header in reversed(list(sources.items())):
        with suppress(UnusableError), open_dicom(path) as file, refusing_damage("DICOM header"):
            characters = character_set_of(file.dataset, character_set)
            if is_described_by(file.dataset, characters, header):
                return header, patient_and_study(file.dataset, characters), read_utc_offset(file.dataset)
    *_, last = sources.values()
    return last, _patient_as_recorded(last), None


def _patient_as_recorded(header: Header) -> Patient:
    """Enough to file a report by, when no file is left to give the name."""
    return patient_and_study(Dataset(), CharacterSet(("ISO_IR 192",))) | {
        "PatientID": header.patient_id.encode(errors="replace"),
        "AccessionNumber": header.accession_number.encode(errors="replace"),
        "StudyDate": header.study_date,
    }


def _request(order: Order, study_uid: str) -> bytes:
    """PS3.3 table C.17-2. The report is in its source's character set, so only ASCII is sure to be in it."""

    def fitting(text: str, length: int) -> str:
        return text if text.isascii() and len(text) <= length and "\\" not in text else ""

    return encode(
        StudyInstanceUID=study_uid,
        ReferencedStudySequence=[],
        AccessionNumber=fitting(order.accession_number, 16),
        PlacerOrderNumberImagingServiceRequest=fitting(order.placer_number, 64),
        FillerOrderNumberImagingServiceRequest=fitting(order.filler_number, 64),
        RequestedProcedureID=fitting(order.procedure_id, 16),
        RequestedProcedureDescription=fitting(order.description, 64),
        RequestedProcedureCodeSequence=[],
    )


def references(instances: Collection[Header | ReportUids]) -> list[bytes]:
    """By study and series (PS3.3 table C.17-3)."""
    studies: dict[str, dict[str, list[bytes]]] = {}
    for instance in instances:
        of_series = studies.setdefault(instance.study_uid, {}).setdefault(instance.series_uid, [])
        of_series.append(sop_reference(instance.sop_class_uid, instance.sop_instance_uid))
    return [
        encode(
            StudyInstanceUID=study_uid,
            ReferencedSeriesSequence=[
                encode(SeriesInstanceUID=uid, ReferencedSOPSequence=members) for uid, members in series.items()
            ],
        )
        for study_uid, series in studies.items()
    ]


def _build_series_description(eyes: Sequence[EyeResult], updated_at: datetime | None) -> str:
    """Many series lists show no Series Time, so a replacement has its time in the text."""
    suffix = f", updated {updated_at:%Y-%m-%d %H:%M:%S}" if updated_at else ""
    return append_update_suffix(f"OCT: {', '.join(map(describe_outcome, eyes))}", suffix)
