import pytest

from octdaemon.domain.origin import Origin
from octdaemon.store import tables
from octdaemon.store.fetching import fetches
from octdaemon.store.jobs import Priority
from tests.support.studies import eye


@pytest.mark.parametrize(
    ("origin", "last"), [(None, Priority.BULK), (Origin.LIVE, Priority.LIVE), (Origin.BACKFILL, Priority.BACKLOG)]
)
def test_what_a_pacs_moves_to_us_in_one_association_has_the_priority_of_its_fetch(site, origin, last):
    images = [image for _ in range(3) for image in eye()]
    with site.database.write() as tx:
        for image in images if origin else ():
            fetches.add(tx, origin, image.StudyInstanceUID, image.StudyInstanceUID, None, None)
            fetch = fetches.next_live(tx, image.StudyInstanceUID)
            fetches.begin(tx, fetch, {image.SeriesInstanceUID: True}, None)
    site.send(*images)
    with site.database.read() as tx:
        assert [job.priority for job in tx.execute(tables.jobs.select().order_by(tables.jobs.c.id))][-2:] == [last] * 2
