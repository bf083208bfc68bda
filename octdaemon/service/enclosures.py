"""What goes with a report to the destinations that want it."""

import logging
from collections.abc import Sequence

from pydicom.uid import ComprehensiveSRStorage, KeyObjectSelectionDocumentStorage, SecondaryCaptureImageStorage

from octdaemon.dicom.key_objects import build_selection, key_image_uid
from octdaemon.dicom.rejection import build_rejection_note
from octdaemon.dicom.report import Report, ReportUids, our_uids
from octdaemon.domain.logs import describe
from octdaemon.domain.results import EyeResult, Outcome
from octdaemon.domain.scan import Header
from octdaemon.settings import Settings
from octdaemon.store.outbox import Kind
from octdaemon.store.reports import Attachment, Enclosure
from octdaemon.store.supersession import RejectionPolicy, ResultInstance

logger = logging.getLogger(__name__)

SOP_CLASSES = {
    Kind.REPORT: ComprehensiveSRStorage,
    Kind.REJECTION: KeyObjectSelectionDocumentStorage,
    Kind.SELECTION: KeyObjectSelectionDocumentStorage,
    Kind.KEY_IMAGE: SecondaryCaptureImageStorage,
}


def key_objects(
    settings: Settings, report: Report, eyes: Sequence[EyeResult], images: Sequence[Header]
) -> list[Attachment]:
    abnormal = [eye for eye in eyes if eye.outcome is Outcome.ABNORMAL]
    to = list(map(str, settings.key_image_destinations))
    found: list[Attachment] = [
        Enclosure(
            kind=Kind.KEY_IMAGE,
            uid=key_image_uid(report.sop_instance_uid, eye),
            destinations=to,
            is_replacement_only=not abnormal,
        )
        for eye in abnormal or eyes
    ]
    if abnormal and settings.selection_destinations:
        try:
            selection = build_selection(report, abnormal, {image.sop_instance_uid: image for image in images})
        except Exception as error:  # it must never cost the report
            logger.warning(
                "Report %s goes without a Key Object Selection: %s", report.sop_instance_uid, describe(error)
            )
        else:
            uid, to = selection.sop_instance_uid, list(map(str, settings.selection_destinations))
            found.append(Enclosure(kind=Kind.SELECTION, uid=uid, destinations=to, content=selection.data))
    return found


def rejection_notes(settings: Settings, report: Report, predecessor: ReportUids) -> list[Attachment]:
    """The notes are built when `report` is published, as only then is it known what each destination may have."""

    def build_note(instances: Sequence[ResultInstance]) -> tuple[str, bytes]:
        rejected = [our_uids(SOP_CLASSES[instance.kind], report.study_uid, instance.uid) for instance in instances]
        note = build_rejection_note(rejected, report)
        return note.sop_instance_uid, note.data

    destinations = list(map(str, settings.rejection_destinations))
    return [
        RejectionPolicy(destinations=destinations, predecessor_uid=predecessor.sop_instance_uid, build_note=build_note)
    ]
