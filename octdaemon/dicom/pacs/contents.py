"""What a study in the PACS holds."""

from dataclasses import dataclass

from octdaemon.dicom.pacs.archive import Archive, Level
from octdaemon.dicom.pacs.queries import FoundStudy, Query, stated_count
from octdaemon.domain.errors import PeerError, UnreachableError

_MAX_MEMBERS = 100_000
_SERIES_KEYS = ("SeriesInstanceUID", "Modality", "SeriesNumber", "NumberOfSeriesRelatedInstances")
_DESCRIPTIVE_KEYS = ("SeriesDescription", "ProtocolName", "BodyPartExamined", "Manufacturer", "ManufacturerModelName")


@dataclass(frozen=True, kw_only=True)
class FoundSeries:
    uid: str
    modality: str
    number: int | None
    objects: int | None


def study(archive: Archive, uid: str) -> FoundStudy | None:
    """None only if the PACS says that it does not have it."""
    answer = archive.find(Level.STUDY, Query(uid=uid).keys())
    found = next((FoundStudy.of(row) for row in answer.rows if row["StudyInstanceUID"] == uid), None)
    if answer.cut and not found:
        raise PeerError("The PACS cut short its answer on that study. It may be out of resources.")
    return found


def series_of(archive: Archive, found: FoundStudy, cap: int | None) -> list[FoundSeries] | None:
    """None if the PACS will not list them all."""
    keys = {"StudyInstanceUID": found.uid, **dict.fromkeys(_SERIES_KEYS, "")}
    answer = archive.find(Level.SERIES, keys, _MAX_MEMBERS)
    capped = len(answer.rows) < found.series if found.series else cap is not None and len(answer.rows) >= cap
    if answer.cut or capped or not all(row["SeriesInstanceUID"] for row in answer.rows):
        return None
    return [
        FoundSeries(
            uid=row["SeriesInstanceUID"],
            modality=row["Modality"].upper(),
            number=stated_count(row["SeriesNumber"]),
            objects=stated_count(row["NumberOfSeriesRelatedInstances"]),
        )
        for row in answer.rows
    ]


def find_series_descriptions(archive: Archive, study_uid: str) -> dict[str, str]:
    """By Series Instance UID, the text that tells what was imaged and by which device."""
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": "", **dict.fromkeys(_DESCRIPTIVE_KEYS, "")}
    return {
        row["SeriesInstanceUID"]: " ".join(row[keyword] for keyword in _DESCRIPTIVE_KEYS)
        for row in _find_optional_keys(archive, Level.SERIES, keys)
    }


def find_sop_classes(archive: Archive, study_uid: str, series_uid: str) -> set[str]:
    """Empty if the PACS does not return SOP Class UID."""
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": "", "SOPClassUID": ""}
    return {row["SOPClassUID"] for row in _find_optional_keys(archive, Level.IMAGE, keys)} - {""}


def _find_optional_keys(archive: Archive, level: Level, keys: dict[str, str]) -> list[dict[str, str]]:
    """A PACS that fails the query is treated like one that leaves the keys empty."""
    try:
        return archive.find(level, keys, _MAX_MEMBERS).rows
    except UnreachableError:
        raise
    except PeerError:
        return []


def object_uids(archive: Archive, study_uid: str, series_uid: str) -> set[str]:
    """As many as the PACS lists. A retrieval is of the whole series, so no cap limits that."""
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": ""}
    return {row["SOPInstanceUID"] for row in archive.find(Level.IMAGE, keys, _MAX_MEMBERS).rows} - {""}
