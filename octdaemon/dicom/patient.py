"""The patient and study of a source, for an object of ours."""

import re
from datetime import datetime, tzinfo

from pydicom import Dataset

from octdaemon.dicom.attributes import ascii_text, iso_date, terms
from octdaemon.dicom.character_sets import CharacterSet

Patient = dict[str, str | bytes | None]  # by keyword

_REQUIRED_TEXT = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_OPTIONAL_TEXT = ("IssuerOfPatientID", "StudyDescription")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?")
_UTC_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d")


def patient_and_study(source: Dataset, characters: CharacterSet) -> Patient:
    """Text keeps the sender's bytes, so that an archive matches it. A malformed date, time or sex is left empty."""
    time, sex = ascii_text(source, "StudyTime").replace(":", ""), terms(source, "PatientSex")[0]
    return {
        "SpecificCharacterSet": "\\".join(characters.terms) or None,
        **{keyword: characters.encoded(source, keyword) for keyword in _REQUIRED_TEXT},
        **{keyword: characters.encoded(source, keyword) or None for keyword in _OPTIONAL_TEXT},
        "PatientBirthDate": iso_date(source, "PatientBirthDate"),
        "StudyDate": iso_date(source, "StudyDate"),
        "StudyTime": time if _TIME.fullmatch(time) else "",
        "PatientSex": sex if sex in ("M", "F", "O") else "",
    }


def read_utc_offset(source: Dataset) -> tzinfo | None:
    """Timezone Offset From UTC (0008,0201), or None if it is absent or malformed."""
    offset = ascii_text(source, "TimezoneOffsetFromUTC")
    return datetime.strptime(offset, "%z").tzinfo if _UTC_OFFSET.fullmatch(offset) else None
