"""Screens a set of files as the daemon would if they were sent in that order: by series, and never merging patients."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from octdaemon.dicom.fragment import identify_image
from octdaemon.dicom.header import read_header
from octdaemon.dicom.pixels import readable_digest
from octdaemon.domain.conflicts import Disposition, Version, classify_duplicate, is_duplicate_candidate
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.holds import Hold, Owner, claims_patient, ownership_conflict
from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import EyeResult
from octdaemon.domain.scan import Header, Kind, Receipt, Refusal, ScoredFile
from octdaemon.screening.conclusion import conclude, is_non_macular, is_report_redundant
from octdaemon.screening.evidence import ReceivedInstance, SeriesEvidence
from octdaemon.screening.pipeline import Screener

_NOTHING_TO_SCREEN = Refusal(reason=Reason.NOT_A_BSCAN, detail="its study has only localizers, documents or raw data")


@dataclass
class Instance:
    path: Path
    header: Header | None  # None for a plain image, and for a file that cannot be read
    copies: list[Path] = field(default_factory=list)
    superseded: list[Header] = field(default_factory=list)


@dataclass
class Group:
    """One series of one patient, or one file that belongs to no series."""

    instances: list[Instance] = field(default_factory=list)
    conflict: str = ""  # why it is held apart
    held: list[Header] = field(default_factory=list)  # of this series, in other groups
    unreadable_count: int = 0  # of files that may belong to it
    has_redundant_report: bool = False  # known once it is screened
    only_companions_in_study: bool = False

    @property
    def headers(self) -> list[Header]:
        return [instance.header for instance in self.instances if instance.header]

    @property
    def study_uid(self) -> str | None:
        header = self.instances[0].header
        return header.study_uid if header else None

    @property
    def images(self) -> dict[Path, Header]:
        return {each.path: each.header for each in self.instances if each.header and each.header.kind is Kind.IMAGE}

    @property
    def has_images(self) -> bool:
        return any(not instance.header or instance.header.kind is Kind.IMAGE for instance in self.instances)

    @property
    def gets_report(self) -> bool:
        return bool(self.images) and not (self.conflict or self.has_redundant_report)

    @property
    def evidence(self) -> SeriesEvidence:
        return SeriesEvidence(
            instances=[ReceivedInstance(header=header, receipt=Receipt.LISTED) for header in self.headers],
            held=self.held,
            superseded=[header for instance in self.instances for header in instance.superseded],
            unreceived_count=self.unreadable_count,
            conflict=self.conflict,
        )


def group_files(screener: Screener, paths: Iterable[Path], character_set: str | None = None) -> list[Group]:
    """Every path is in one group, unless it is our own output."""
    grouping = _Grouping(screener)
    unreadable = []
    for path in paths:
        try:
            header = read_header(path, character_set=character_set)
        except UnusableError:  # scoring it says why, if it is no plain image
            grouping.groups[str(path),] = Group([Instance(path, None)])
            unreadable.append(path)
        else:
            if header.kind is not Kind.OWN_OUTPUT:
                grouping.add(path, header)
    groups = list(grouping.groups.values())
    for fragment in filter(None, map(identify_image, unreadable)):
        for kept in grouping.kept(fragment.series_uid or fragment.study_uid):
            kept.unreadable_count += 1
    for held in (header for group in groups if group.conflict for header in group.headers):
        for kept in grouping.kept(held.series_uid):
            kept.held.append(held)
    screened_studies = {header.study_uid for group in groups if group.has_images for header in group.headers}
    for group in groups:
        group.only_companions_in_study = any(header.study_uid not in screened_studies for header in group.headers)
    return groups


class _Grouping:
    def __init__(self, screener: Screener) -> None:
        self._screener = screener
        self.groups: dict[tuple[str, ...], Group] = {}
        self._owners: defaultdict[str, set[Owner]] = defaultdict(set)  # by study UID and by series UID
        self._versions: defaultdict[str, list[Instance]] = defaultdict(list)

    def add(self, path: Path, header: Header) -> None:
        versions = self._versions[header.sop_instance_uid]
        if any(self._absorb_duplicate(version, path, header) for version in versions):
            return
        hold = ownership_conflict(header, self._owners[header.study_uid] | self._owners[header.series_uid])
        if versions and not hold:
            is_same_series = any(known.header and is_duplicate_candidate(header, known.header) for known in versions)
            hold = Hold.OTHER_PIXELS if is_same_series else Hold.UID_ELSEWHERE
        if not hold and claims_patient(header):
            for uid in (header.study_uid, header.series_uid):
                self._owners[uid].add(Owner.of(header))
        group = self.groups.setdefault(
            (*Owner.of(header), str(len(versions))), Group(conflict=hold.explain() if hold else "")
        )
        versions.append(instance := Instance(path, header))
        group.instances.append(instance)

    def kept(self, uid: str | None) -> list[Group]:
        """The groups of a series or study that are not held."""
        owners = (owner for owner in self._owners.get(uid or "", ()) if (*owner, "0") in self.groups)
        return [self.groups[*owner, "0"] for owner in owners]

    def _absorb_duplicate(self, known: Instance, path: Path, header: Header) -> bool:
        """Takes the file as a resend or a correction of `known`, if it is one."""
        if known.header is None or not is_duplicate_candidate(header, known.header):
            return False
        if not filecmp.cmp(known.path, path, shallow=False):
            digest = readable_digest(known.path)
            scored = None if digest else next(self._screener.score([known.path]))
            existing = Version(header=known.header, pixel_digest=digest, scored=scored)
            disposition = classify_duplicate(Version(header=header, pixel_digest=readable_digest(path)), existing)
            if disposition is Disposition.CONFLICT:
                return False
            if disposition is Disposition.CORRECTION:
                known.superseded.append(known.header)
                known.path, known.header, path = path, header, known.path
        known.copies.append(path)
        return True


def screen_groups(screener: Screener, groups: Sequence[Group]) -> Iterator[tuple[Group, tuple[EyeResult, ...]]]:
    """Frames are batched across groups. Each is yielded when it is done, or if non-macular when its study is."""
    scored = screener.score(instance.path for group in groups for instance in group.instances)
    last_groups = {group.study_uid: group for group in groups}
    study_eyes: defaultdict[str | None, list[EyeResult]] = defaultdict(list)
    deferred: defaultdict[str | None, list[tuple[Group, tuple[EyeResult, ...]]]] = defaultdict(list)
    for group in groups:
        files = list(islice(scored, len(group.instances)))
        eyes = tuple(_as_grouped(eye, group) for eye in _concluded(files, group))
        if group.gets_report and is_non_macular(eyes):
            deferred[group.study_uid].append((group, eyes))
        else:
            study_eyes[group.study_uid] += eyes if group.gets_report else ()
            yield group, eyes
        if group is last_groups[group.study_uid]:
            macular_eyes = study_eyes.pop(group.study_uid, [])
            for other, other_eyes in deferred.pop(group.study_uid, []):
                other.has_redundant_report = is_report_redundant(other_eyes, macular_eyes)
                yield other, other_eyes


def _concluded(files: list[ScoredFile], group: Group) -> tuple[EyeResult, ...]:
    if group.only_companions_in_study:
        return conclude(replace(file, kind=Kind.IMAGE, refusal=_NOTHING_TO_SCREEN) for file in files)
    return conclude(files, group.evidence)


def _as_grouped(eye: EyeResult, group: Group) -> EyeResult:
    copies = {str(instance.path): instance.copies for instance in group.instances}
    return replace(eye, sources=(*eye.sources, *(str(copy) for source in eye.sources for copy in copies[source])))
