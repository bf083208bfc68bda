import fnmatch
from contextlib import closing
from datetime import date, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octdaemon.dicom.pacs.archive import Answer, Level
from octdaemon.dicom.pacs.dicomweb import WebArchive
from octdaemon.dicom.pacs.dimse import DimseArchive
from octdaemon.dicom.pacs.narrowing import Finder
from octdaemon.dicom.pacs.queries import Query
from octdaemon.domain.endpoints import WebPeer
from octdaemon.domain.errors import PeerError
from octdaemon.domain.peers import LocalEntity
from tests.support.archives import Orthanc
from tests.support.scans import tiny
from tests.support.studies import DAY, visit

MARCH = Query(first_day=date(2020, 3, 1), last_day=date(2020, 3, 31))
CROWDED = date(2020, 5, 5)


def both_eyes(study, **attributes):
    return [tiny(study=study, laterality=side, **attributes) for side in "RL"]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    """The awkward studies are stored last, as Orthanc leaves out the newest."""
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc:
        march = [
            *(image for hour in range(4) for image in both_eyes(visit(at=time(8 + hour)))),
            *(tiny(study=visit(at=time(13))) for _ in range(4)),
            *(tiny(study=visit(DAY + timedelta(days))) for days in (-13, 1, 17)),
            tiny(study=visit(), StudyTime="130000.5"),
            tiny(study=visit(), StudyTime="235959.9"),
            tiny(study=visit(), StudyTime=""),
            tiny(study=visit(), StudyTime=None),
        ]
        others = [tiny(study=visit(), Modality="CT"), tiny(study=visit(date(2020, 4, 1)))]
        alike = [tiny(study=visit(CROWDED, patient_id="山田", accession_number="")) for _ in range(5)]
        orthanc.add(*others, *march, *alike)
        orthanc.march = {image.StudyInstanceUID for image in march}
        yield orthanc


def search(orthanc, protocol, cap, query):
    if orthanc.options.get("LimitFindResults") != cap:
        orthanc.restart(LimitFindResults=cap)
    archive = (
        WebArchive(WebPeer(orthanc.url)) if protocol == "QIDO" else DimseArchive(orthanc.peer, local=LocalEntity("US"))
    )
    with closing(archive):
        plain = archive.find(Level.STUDY, query.keys("OPT"))
        return plain, Finder(archive, ["OPT"]).search(query)


@pytest.mark.parametrize("protocol", ["C-FIND", "QIDO"])
@pytest.mark.parametrize("cap", [2, 3, 7, 0])
def test_every_study_is_found_whatever_orthanc_caps_at(orthanc, cap, protocol):
    plain, found = search(orthanc, protocol, cap, MARCH)
    assert (len(plain.rows) < len(orthanc.march), plain.cut) == (cap > 0, False)  # it does not say so
    assert (found.studies.keys(), found.gaps) == (orthanc.march, [])


def test_with_one_answer_to_a_query_all_are_found_and_none_is_vouched_for(orthanc):
    _, found = search(orthanc, "C-FIND", 1, Query(first_day=DAY + timedelta(1), last_day=MARCH.last_day))
    assert len(found.studies) == 2
    assert list(map(str, found.gaps)) == ["2020-03-15 08:59:59-09:00:01", "2020-03-31 08:59:59-09:00:01"]


@pytest.mark.parametrize("protocol", ["C-FIND", "QIDO"])
def test_studies_that_no_key_tells_apart_are_named_as_a_gap_without_their_patient(orthanc, protocol):
    _, found = search(orthanc, protocol, 3, Query(first_day=CROWDED, last_day=CROWDED + timedelta(9)))
    assert len(found.studies) < 5
    assert list(map(str, found.gaps)) == ["2020-05-05 08:59:59-09:00:01"]


class Model:
    """A PACS that matches as PS3.4 C.2.2.2 says, and silently gives no more than `cap` answers."""

    def __init__(self, studies, cap):
        self.cap, self.queries = cap, 0
        self.rows = [
            dict.fromkeys(MARCH.keys(), "")
            | {"StudyInstanceUID": str(uid), "StudyDate": f"202003{day:02}", "StudyTime": at, "PatientID": patient}
            for uid, (day, at, patient) in enumerate(studies)
        ]

    def find(self, level, keys, limit):
        self.queries += 1
        return Answer([row for row in self.rows if self._matches(row, keys)][: min(self.cap, limit)])

    def _matches(self, row, keys):
        def within(keyword):
            first, dash, last = keys[keyword].partition("-")
            return first <= row[keyword] <= ((last if dash else first) or "~")

        patterns = (fnmatch.fnmatchcase(row[key], keys[key] or "*") for key in ("PatientID", "AccessionNumber"))
        return within("StudyDate") and within("StudyTime") and all(patterns)


TIMES = st.sampled_from(["000000", "000001", "0930", "093000", "093000.25", "093001", "120000", "235959.5"])


@given(
    st.lists(st.tuples(st.integers(1, 3), TIMES, st.text("01X", min_size=1, max_size=3)), max_size=25),
    st.integers(2, 9),
)
def test_a_study_is_found_or_lies_in_a_named_gap(studies, cap):
    pacs = Model(studies, cap)
    found = Finder(pacs, ["OPT"]).search(MARCH)
    for row in pacs.rows:
        assert row["StudyInstanceUID"] in found.studies or any(pacs._matches(row, gap.keys()) for gap in found.gaps)
    if len({(day, patient) for day, _, patient in studies}) == len(studies):
        assert (len(found.studies), found.gaps) == (len(studies), [])


def test_a_pacs_with_no_cap_is_asked_little():
    pacs = Model([(day, "093000", f"{day}-{n}") for day in range(1, 30) for n in range(20)], cap=10**6)
    finder = Finder(pacs, ["OPT"])
    for day in range(1, 30):
        assert len(finder.search(Query(first_day=date(2020, 3, day), last_day=date(2020, 3, day))).studies) == 20
    assert pacs.queries == 29 * len(["OPT", "OT", "SC"]) + 1


def test_a_pacs_that_refuses_every_query_as_too_large_is_given_up_on():
    pacs = Model([], cap=1)
    pacs.find = lambda *_: Answer([], cut=True)
    with pytest.raises(PeerError, match="refuses even narrow"):
        Finder(pacs, ["OPT"]).search(MARCH)
