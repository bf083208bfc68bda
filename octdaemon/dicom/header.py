"""What a DICOM file says about itself, read without its pixels."""

import hashlib
import re
from pathlib import Path

from pydicom import Dataset

from octdaemon.dicom import sop_classes
from octdaemon.dicom.acquisition import anatomy_codes, coded_pattern
from octdaemon.dicom.attributes import ascii_text, code_values, integer, iso_date, terms
from octdaemon.dicom.character_sets import CharacterSet, character_set_of
from octdaemon.dicom.completeness import missing_images
from octdaemon.dicom.parsing import DicomFile, open_dicom, refusing_damage
from octdaemon.dicom.pixels import pixel_digest
from octdaemon.dicom.places import frame_places
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Header, Kind, Place

__all__ = ["MANUFACTURER", "header_of", "is_described_by", "missing_images", "pixel_digest", "read_header"]

MANUFACTURER = "octdaemon"  # on all that we write, which is how it is known when it comes back

_MAX_VALUE_CHARACTERS = 64
_SCANNING_LASER_OPHTHALMOSCOPES = {"392001008", "A-00E8A", "392004000", "A-00E8B"}  # SCT, and the older SRT
_CORRECTABLE_TEXT = (
    "PatientName",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "SeriesDescription",  # these two can decide whether a scan is taken for macular
    "ProtocolName",
)


def read_header(path: Path, *, character_set: str | None = None) -> Header:
    """Raises UnusableError if the file is not DICOM, lacks one of its four UIDs, or is past a limit."""
    with open_dicom(path) as file, refusing_damage("DICOM header"):
        return header_of(file, frame_places(file.dataset), character_set_of(file.dataset, character_set))


def header_of(file: DicomFile, places: tuple[Place, ...], characters: CharacterSet) -> Header:
    dataset = file.dataset
    sides = {place.laterality for place in places}
    stack_positions = [place.stack_position for place in places if place.stack_position is not None]
    return Header(
        study_uid=_required_uid(dataset, "StudyInstanceUID"),
        series_uid=_required_uid(dataset, "SeriesInstanceUID"),
        sop_instance_uid=_required_uid(dataset, "SOPInstanceUID"),
        sop_class_uid=_required_uid(dataset, "SOPClassUID"),
        transfer_syntax_uid=str(file.transfer_syntax)[:_MAX_VALUE_CHARACTERS],
        kind=_kind(file),
        patient_id=_bounded(characters.text(dataset, "PatientID")),
        accession_number=_bounded(characters.text(dataset, "AccessionNumber")),
        study_date=iso_date(dataset, "StudyDate"),
        laterality=places[0].laterality if len(sides) == 1 else None,
        instance_number=integer(dataset, "InstanceNumber"),
        frame_count=len(places),
        acquisition_number=integer(dataset, "AcquisitionNumber"),
        images_in_acquisition=integer(dataset, "ImagesInAcquisition"),
        instances_in_series=integer(dataset, "NumberOfSeriesRelatedInstances"),
        concatenation_uid=_bounded(ascii_text(dataset, "ConcatenationUID")),
        concatenation_number=integer(dataset, "InConcatenationNumber"),
        concatenation_total=integer(dataset, "InConcatenationTotalNumber"),
        stack_positions=tuple(stack_positions),
        pattern=coded_pattern(dataset),
        attributes_digest=_attributes_digest(dataset, places, characters),
    )


def is_described_by(dataset: Dataset, characters: CharacterSet, header: Header) -> bool:
    """Whether it is still that patient's object. This reads far less than a whole header."""
    uids = (ascii_text(dataset, f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
    stated = header.patient_id, header.study_uid, header.series_uid, header.sop_instance_uid
    return (_bounded(characters.text(dataset, "PatientID")), *uids) == stated


def _required_uid(dataset: Dataset, keyword: str) -> str:
    """Devices do write UIDs that break the rules, so any short word is taken. It must never become a path."""
    value = ascii_text(dataset, keyword)
    if not re.fullmatch(rf"[^\s?\\]{{1,{_MAX_VALUE_CHARACTERS}}}", value):
        raise UnusableError(Reason.UNREADABLE, f"its {keyword} is {'malformed' if value else 'missing'}")
    return value


def _bounded(text: str) -> str:
    """Fits a database column, and two values that differ only past its end still differ."""
    if len(text) <= _MAX_VALUE_CHARACTERS:
        return text
    return text[: _MAX_VALUE_CHARACTERS - 16] + _digest(text)[:16]


def _kind(file: DicomFile) -> Kind:
    dataset = file.dataset
    sop_class = ascii_text(dataset, "SOPClassUID")
    if sop_class == sop_classes.TOMOGRAPHY:
        return Kind.IMAGE
    if ascii_text(dataset, "Manufacturer").lower() == MANUFACTURER:
        return Kind.OWN_OUTPUT
    if (sop_classes.holds_no_image(sop_class) and file.pixels is None) or _is_localizer(dataset, sop_class):
        return Kind.COMPANION
    has_picture = file.pixels is not None or "Rows" in dataset
    return Kind.IMAGE if has_picture or sop_classes.holds_image(sop_class) else Kind.COMPANION


def _is_localizer(dataset: Dataset, sop_class: str) -> bool:
    devices = code_values(dataset, "AcquisitionDeviceTypeCodeSequence")
    by_laser = sop_class in sop_classes.PHOTOGRAPHY and bool(devices) and devices <= _SCANNING_LASER_OPHTHALMOSCOPES
    return by_laser or "LOCALIZER" in terms(dataset, "ImageType")


def _attributes_digest(dataset: Dataset, places: tuple[Place, ...], characters: CharacterSet) -> str:
    # Decoded and trimmed, so that an archive which only changes the character set has corrected nothing.
    texts = [re.sub(r"\^+(?==|$)", "", characters.text(dataset, keyword)).rstrip("=") for keyword in _CORRECTABLE_TEXT]
    # What decides whether it is screened, and whether its series is whole.
    codes = sorted(anatomy_codes(dataset, len(places)) | code_values(dataset, "ScanPatternTypeCodeSequence"))
    counts = [str(integer(dataset, keyword)) for keyword in ("InstanceNumber", "ImagesInAcquisition")]
    sides = [place.laterality or "" for place in places]
    return _digest("\n".join([*texts, *codes, *terms(dataset, "ImageType")[2:], *counts, *sides]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
