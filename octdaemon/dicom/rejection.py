"""An IOCM rejection note (IHE RAD-66), which asks an archive to hide a report that has been superseded."""

from collections.abc import Sequence

from octdaemon.dicom import content_items as items
from octdaemon.dicom import sop_classes
from octdaemon.dicom.content_items import Relationship
from octdaemon.dicom.encoding import encode
from octdaemon.dicom.key_objects import new_selection
from octdaemon.dicom.report import SERIES_NUMBER, Report, ReportUids, references
from octdaemon.dicom.report_codes import KEY_OBJECT_DESCRIPTION, Code

# The archive keeps what is rejected for this reason, so the old report stays on record.
_TITLE = Code("113001", "DCM", "Rejected for Quality Reasons")
_MODIFIER = Code("113011", "DCM", "Document Title Modifier")
_REASON = Code("111220", "DCM", "Other failure")


def build_rejection_note(rejected: Sequence[ReportUids], successor: Report) -> Report:
    """`rejected` are an old report or its key objects. `successor` gives the patient and the time."""
    return new_selection(
        successor,
        _TITLE,
        [
            items.code(Relationship.MODIFIER, _MODIFIER, _REASON),
            items.text(
                Relationship.CONTAINS, KEY_OBJECT_DESCRIPTION, "Superseded by a newer report on the same series"
            ),
            *map(_reference, rejected),
        ],
        SeriesNumber=SERIES_NUMBER + 1,
        SeriesDescription="Rejection Note",
        CurrentRequestedProcedureEvidenceSequence=references(rejected),
    )


def _reference(rejected: ReportUids) -> bytes:
    return encode(
        RelationshipType=Relationship.CONTAINS,
        ValueType="IMAGE" if sop_classes.holds_image(rejected.sop_class_uid) else "COMPOSITE",
        ReferencedSOPSequence=[items.sop_reference(rejected.sop_class_uid, rejected.sop_instance_uid)],
    )
