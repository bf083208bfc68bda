"""What points a viewer at an abnormal eye: a key image, and a Key Object Selection of the deciding B-scans."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from pydicom.uid import KeyObjectSelectionDocumentStorage, SecondaryCaptureImageStorage

from octdaemon.dicom import content_items as items
from octdaemon.dicom import report_codes as codes
from octdaemon.dicom.content_items import Relationship
from octdaemon.dicom.encoding import Value
from octdaemon.dicom.report import (
    OUTCOME_WORDS,
    SERIES_NUMBER,
    Report,
    append_update_suffix,
    derived_uid,
    describe_outcome,
    get_update_suffix,
    new_document,
    our_uids,
    references,
    shared_with,
)
from octdaemon.domain.results import EyeResult, Outcome, probability_text
from octdaemon.domain.scan import Header

_IMAGE_MODALITY = "OT"
_IMAGE_SERIES_NUMBER = SERIES_NUMBER + 2
_OF_INTEREST = codes.Code("113000", "DCM", "Of Interest")


def is_key_image_series(modality: str, number: int | None) -> bool:
    """Of a series that a PACS lists."""
    return (modality, number) == (_IMAGE_MODALITY, _IMAGE_SERIES_NUMBER)


def key_image_uid(report_uid: str, eye: EyeResult) -> str:
    return derived_uid(report_uid, codes.EYE_NAMES[eye.laterality])


def headline(eye: EyeResult) -> str:
    probability = "" if eye.probability is None else f", probability {probability_text(eye.probability)}"
    return f"{codes.EYE_NAMES[eye.laterality]}: {OUTCOME_WORDS[eye.outcome]}{probability}"


def build_key_image(uid: str, report: bytes, eye: EyeResult, source: Header, picture: NDArray[Any]) -> Report:
    """`picture` is 8-bit RGB. All else comes from the report, so drawing it twice gives one object."""
    source_images = None
    if eye.outcome is Outcome.ABNORMAL:  # any other key image has only text
        frame = eye.driving_frames[0].number if source.frame_count > 1 else None
        source_images = [items.sop_reference(source.sop_class_uid, source.sop_instance_uid, frame)]
    return new_document(
        our_uids(SecondaryCaptureImageStorage, source.study_uid, uid),
        **shared_with(report),
        Modality=_IMAGE_MODALITY,
        SeriesNumber=_IMAGE_SERIES_NUMBER,
        SeriesDescription=append_update_suffix(f"OCT key image: {describe_outcome(eye)}", get_update_suffix(report)),
        BodyPartExamined="EYE",
        Laterality=eye.laterality or "",
        ConversionType="WSD",
        ImageType="DERIVED\\SECONDARY",
        ImageComments=headline(eye),
        PatientOrientation="",
        BurnedInAnnotation="NO",  # which means none that names the patient
        SourceImageSequence=source_images,
        Rows=picture.shape[0],
        Columns=picture.shape[1],
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=picture.tobytes(),
    )


def build_selection(report: Report, eyes: Sequence[EyeResult], images: Mapping[str, Header]) -> Report:
    """Of abnormal `eyes`. `images` are by SOP Instance UID."""
    chosen = [(images[frame.sop_instance_uid or ""], frame.number) for eye in eyes for frame in eye.driving_frames]
    description = f"{'. '.join(map(headline, eyes))}. Unverified; see report {report.sop_instance_uid}"
    return new_selection(
        report,
        _OF_INTEREST,
        [
            items.text(Relationship.CONTAINS, codes.KEY_OBJECT_DESCRIPTION, description),
            *(items.frame(None, image, number) for image, number in chosen),
        ],
        SeriesNumber=SERIES_NUMBER + 3,
        SeriesDescription=append_update_suffix("OCT: abnormal B-scans", get_update_suffix(report.data)),
        CurrentRequestedProcedureEvidenceSequence=references(dict.fromkeys(image for image, _ in chosen)),
    )


def new_selection(report: Report, title: codes.Code, content: Sequence[bytes], **attributes: Value) -> Report:
    """TID 2010, beside a report."""
    return new_document(
        our_uids(KeyObjectSelectionDocumentStorage, report.study_uid),
        **shared_with(report.data),
        **items.container_attributes(title, content, template="2010"),
        **attributes,
        Modality="KO",
        ReferencedPerformedProcedureStepSequence=[],
    )
