"""Which series of a study in a PACS have yet to be screened."""

import hashlib
from dataclasses import dataclass, field

from octdaemon.dicom.contexts import IMAGE_CLASSES
from octdaemon.dicom.key_objects import is_key_image_series
from octdaemon.dicom.pacs import contents
from octdaemon.dicom.pacs.contents import FoundSeries
from octdaemon.dicom.pacs.modalities import CAPTURE_MODALITIES, describes_eye_scan, may_contain_bscans
from octdaemon.dicom.pacs.queries import FoundStudy
from octdaemon.dicom.report import SERIES_NUMBER
from octdaemon.domain.found_report import newest_on
from octdaemon.service.fetching.source import Source
from octdaemon.store.fetching.holdings import Holdings


@dataclass(frozen=True, kw_only=True)
class Wanted:
    series_uid: str | None  # None for the whole study, when the PACS will not list all its series
    objects: int  # that it has, or more
    lacks_images: bool = True  # and not only files that were deleted


@dataclass(frozen=True, kw_only=True)
class Plan:
    wanted: list[Wanted] = field(default_factory=list)
    listed: list[str] | None = None  # the series that are or were to be screened, if the PACS lists them
    reports_to_read: list[str] = field(default_factory=list)  # series that may hold a report of ours
    passed_over: list[str] = field(default_factory=list)  # modalities of images that may be B-scans and are not fetched

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(map(repr, self.wanted))).encode()).hexdigest()


def plan(
    source: Source, study: FoundStudy, here: Holdings, modalities: tuple[str, ...], *, again: bool = False
) -> Plan:
    """With `again`, a report is no reason to skip a series, and deleted files are wanted back."""
    members = contents.series_of(source, study, source.finder.lowest_cap)
    if members is None:
        lacks = study.objects is None or study.objects > objects_here(here, None)
        whole = Wanted(series_uid=None, objects=study.objects or 1, lacks_images=lacks)
        return Plan(wanted=[whole] if lacks or (again and here.deleted) else [])
    scans, passed_over = _select_series(source, study, members, here, modalities)
    wanted = [want for each in scans if (want := _want(source, study, each, here, again))]
    strange = [
        each.uid
        for each in members
        if _may_be_our_report(each) and each.uid not in {*here.report_series, *here.objects}
    ]
    is_new = any(want.series_uid not in here.objects for want in wanted)
    return Plan(
        wanted=wanted,
        listed=[each.uid for each in scans],
        reports_to_read=strange if is_new else [],
        passed_over=sorted({series.modality for series in passed_over}),
    )


def _select_series(
    source: Source, study: FoundStudy, members: list[FoundSeries], here: Holdings, modalities: tuple[str, ...]
) -> tuple[list[FoundSeries], list[FoundSeries]]:
    """Returns the series to screen, and the captures that are passed over because nothing ties them to an eye."""
    study_modalities = {series.modality for series in members}
    selected, captures = [], []
    for series in members:
        if _may_be_our_report(series) or is_key_image_series(series.modality, series.number):
            continue
        if not series.modality or series.modality in modalities or series.uid in here.objects:
            selected.append(series)
        elif series.modality in CAPTURE_MODALITIES and may_contain_bscans(study_modalities, modalities):
            sop_classes = contents.find_sop_classes(source, study.uid, series.uid)
            if not sop_classes or not sop_classes.isdisjoint(IMAGE_CLASSES):
                captures.append(series)
    if not captures or not study_modalities.isdisjoint(modalities):
        return selected + captures, []
    descriptions = contents.find_series_descriptions(source, study.uid)
    eye_scans = [series for series in captures if describes_eye_scan(descriptions.get(series.uid, ""))]
    return selected + eye_scans, [series for series in captures if series not in eye_scans]


def objects_here(here: Holdings, series_uid: str | None) -> int:
    return len(here.objects.get(series_uid, ())) if series_uid else sum(map(len, here.objects.values()))


def _may_be_our_report(series: FoundSeries) -> bool:
    return series.modality == "SR" and series.number in (SERIES_NUMBER, None)


def _want(source: Source, study: FoundStudy, series: FoundSeries, here: Holdings, again: bool) -> Wanted | None:
    screened = here.objects.get(series.uid, set())
    if not again and not screened and (report := newest_on(series.uid, here.found_reports)):
        screened = set(report.images[series.uid])
    if not screened and series.objects:
        return Wanted(series_uid=series.uid, objects=series.objects)
    uids = contents.object_uids(source, study.uid, series.uid)
    objects = max(series.objects or 1, len(uids))
    lacks = len(screened) < objects or not uids <= screened
    if lacks or (again and series.uid in here.deleted):
        return Wanted(series_uid=series.uid, objects=objects, lacks_images=lacks)
    return None
