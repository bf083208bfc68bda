"""Finds every study that matches, although a PACS may cap its answers at any number and not say so.

An answer is trusted only if the same PACS has lately given a longer one. Any other is split by date, then time, then
ID, until each part is trusted. So is a query that fails, as one damaged study can make it. What cannot be split
further is named as a gap.
"""

import string
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, timedelta

from octdaemon.dicom.pacs.archive import MAX_ANSWERS, Answer, Archive, Level
from octdaemon.dicom.pacs.modalities import CAPTURE_MODALITIES, may_contain_bscans
from octdaemon.dicom.pacs.queries import ID_CHARACTERS, FoundStudy, Identifier, Query
from octdaemon.domain.errors import PeerError, UnreachableError

TRUST_SECONDS = 600  # a cap can be lowered
MAX_QUERIES_PER_DAY = 50_000  # then the PACS is ignoring our keys, and the rest is a gap
_PROBE_DAYS = (7, 400, 40_000)
_MAX_REFUSALS = 200  # in one search; closing in on one bad study takes about 25
_NO_STUDY = Query(uid="2.25.0")
_IDENTIFIERS: tuple[Identifier, ...] = ("patient_id", "accession_number")


@dataclass
class Listing:
    studies: dict[str, FoundStudy] = field(default_factory=dict)
    gaps: list[Query] = field(default_factory=list)  # in which studies may be missing


class Finder:
    def __init__(self, archive: Archive, modalities: Collection[str]) -> None:
        self._archive = archive
        self._modalities = frozenset(modalities)
        self._filter = ""  # Modalities in Study, of the search in progress
        self._queries_left = self._refusals_left = 0
        self.lowest_cap: int | None = None  # once the PACS has been caught leaving answers out
        self.forget()

    def forget(self) -> None:
        """What the PACS has shown of its cap."""
        self._longest = 0
        self._probed = False
        self._trusted_until = time.monotonic() + TRUST_SECONDS

    def search(self, query: Query) -> Listing:
        """Raises UnreachableError, or PeerError if the PACS fails query after query."""
        # Matching a list of modalities is not standard, and an unfiltered range lists the whole hospital's studies.
        is_range = not (query.uid or query.accession_number)
        found = Listing()
        for modality in sorted(self._modalities | CAPTURE_MODALITIES) if is_range else [""]:
            self._filter = modality
            listing = self._search_modality(query)
            found.studies |= listing.studies
            found.gaps += listing.gaps
        return Listing(found.studies, list({str(gap): gap for gap in found.gaps}.values()))

    def _search_modality(self, query: Query) -> Listing:
        if time.monotonic() > self._trusted_until:
            self.forget()
        found = Listing()
        self._queries_left, self._refusals_left = MAX_QUERIES_PER_DAY, _MAX_REFUSALS
        try:
            self._narrow(query, found)
            # A longer answer may have come since.
            found.gaps = [gap for gap in found.gaps if self._ask(gap, found) is not None]
        except PeerError:
            self.forget()  # it may come back with other settings
            raise
        if len(found.studies) > self._longest > 0 and self._refusals_left == _MAX_REFUSALS:
            self.lowest_cap = self._longest
        # Nothing tells a PACS with one study from one that gives one answer, but the second soon gives itself away.
        is_alone = (
            len(found.studies) == self._longest == 1 and not self.lowest_cap and self._refusals_left == _MAX_REFUSALS
        )
        gaps = [] if is_alone else found.gaps
        wanted = {
            uid: study for uid, study in found.studies.items() if self._is_wanted(study) and query.covers(study.day)
        }
        return Listing(wanted, gaps)

    def _is_wanted(self, study: FoundStudy) -> bool:
        return bool(study.uid) and (not study.modalities or may_contain_bscans(study.modalities, self._modalities))

    def _narrow(self, query: Query, found: Listing) -> None:
        if not query.spans_days and query.is_all_day:
            self._queries_left = MAX_QUERIES_PER_DAY
        known = self._ask(query, found)
        if known is None:
            return
        parts = (query.by_date(known) or query.by_time(known)) if self._queries_left > 0 else []
        for part in parts:
            self._narrow(part, found)
        if not parts and not self._narrow_by_id(query, known, found, ID_CHARACTERS):
            found.gaps.append(query)
        if parts and not query.spans_days and query.is_all_day:
            # A study with no time may match no range of times. This finds it by the kinds of ID that are in use.
            self._narrow_by_id(query, known, found, string.digits + _letters_in_use(found))

    def _narrow_by_id(self, query: Query, known: list[FoundStudy], found: Listing, characters: str) -> bool:
        """Whether every part could be trusted, and together they hold all that was known."""
        for identifier in _IDENTIFIERS:
            differ = len({getattr(study, identifier) for study in known}) > 1
            # Where the known studies agree, a split is tried once, for what may be hidden behind them.
            if (differ or not getattr(query, identifier)) and (parts := query.by_id(identifier, characters)):
                break
            if len(known) < 2:
                return False
        else:
            return False
        within, trusted = Listing(), True
        for part in parts:
            if self._queries_left <= 0:
                trusted = False
            elif (some := self._ask(part, within)) is not None:
                trusted &= self._narrow_by_id(part, some, within, characters)
        found.studies |= within.studies
        return trusted and all(study.uid in within.studies for study in known)

    def _ask(self, query: Query, found: Listing) -> list[FoundStudy] | None:
        """Adds the answer to `found`, and returns it if there may be more."""
        studies, cut = self._find(query, self._filter)
        found.studies |= {study.uid: study for study in studies}
        # Asked for a modality, Orthanc counts the studies' series against its cap.
        spent = sum(study.series or 1 for study in studies) if self._filter else len(studies)
        if not cut and (query.uid or self._can_exceed(spent, query)):
            return None
        if not cut and len(studies) < self._longest:
            unfiltered, cut = self._find(query)
            found.studies |= {study.uid: study for study in unfiltered}
            if not cut and self._can_exceed(len(unfiltered), query):
                return None
        return studies

    def _can_exceed(self, count: int, near: Query) -> bool:
        """Whether the PACS gives more answers than this. It is asked wider queries to find out."""
        day = near.first_day or near.last_day or date.today()  # noqa: DTZ011
        for days in _PROBE_DAYS:
            if count == 0 or count < self._longest or self._probed:
                break
            reach = timedelta(days)
            wider = Query(
                first_day=max(day, date(1900, 1, 1) + reach) - reach, last_day=min(day, date.max - reach) + reach
            )
            _, cut = self._find(wider, limit=min(2 * count + 50, MAX_ANSWERS))
            self._probed = count >= self._longest and (cut or days == _PROBE_DAYS[-1])
        return count == 0 or count < self._longest

    def _find(self, query: Query, modality: str = "", limit: int = MAX_ANSWERS) -> tuple[list[FoundStudy], bool]:
        self._queries_left -= 1
        fault = PeerError("The PACS refuses even narrow queries as too large.")
        try:
            answer = self._archive.find(Level.STUDY, query.keys(modality), limit)
        except UnreachableError:
            raise
        except PeerError as error:
            self.require_service()
            answer, fault = Answer([], cut=True), error
        if answer.cut and not answer.rows:
            self._refusals_left -= 1
            if self._refusals_left < 0:
                raise fault
        self._longest = max(self._longest, len(answer.rows))
        return [FoundStudy.of(row) for row in answer.rows], answer.cut

    def require_service(self) -> None:
        """A PACS that fails even this is as good as down."""
        try:
            self._archive.find(Level.STUDY, _NO_STUDY.keys())
        except PeerError as error:
            raise UnreachableError(str(error)) from None


def _letters_in_use(found: Listing) -> str:
    ids = "".join(study.patient_id + study.accession_number for study in found.studies.values())
    return "".join(letters for letters in (string.ascii_uppercase, string.ascii_lowercase) if set(letters) & set(ids))
