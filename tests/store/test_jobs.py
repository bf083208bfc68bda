from dataclasses import replace

from octdaemon.store import jobs
from octdaemon.store.jobs import Kind, Priority
from octdaemon.store.overview import overview
from tests.support.records import admit, claim, uids


def later(tx, seconds):
    return replace(tx, now=tx.now + seconds)


def test_live_work_goes_before_an_older_backlog(tx):
    admit(tx, "old", series_uid="a", priority=Priority.BACKLOG)
    tx = later(tx, 5)
    admit(tx, "live", series_uid="b")
    assert uids(tx, claim(tx, max_frames=1)) == ["live"]


def test_a_batch_spans_series_and_is_bounded_by_frames(tx):
    for uid, frames in [("a", 3), ("b", 4), ("volume", 128), ("c", 1)]:
        admit(tx, uid, series_uid=uid, frame_count=frames)
    assert [uids(tx, claim(tx)) for _ in range(4)] == [["a", "b"], ["volume"], ["c"], []]


def test_a_lease_lasts_while_its_worker_lives_and_a_worker_that_lost_it_cannot_finish(tx):
    admit(tx)
    (first,) = claim(tx, "frozen")
    tx = later(tx, 1e6)
    jobs.reclaim(tx, living=["frozen", "other"])
    assert claim(later(tx, 1e6), "other") == []

    jobs.reclaim(tx, living=["other"])
    (second,) = claim(later(tx, jobs.RETRY_SECONDS), "other")
    assert not jobs.finish(tx, first)
    assert jobs.finish(tx, second)


def test_a_job_that_kills_its_worker_fails_alone_and_the_series_is_still_reported(tx):
    for uid in ("before", "poison", "after"):
        admit(tx, uid)
    tried = []
    while (batch := claim(tx := later(tx, 10)))[0].kind is Kind.SCORE:
        tried.append(uids(tx, batch))
        if "poison" in tried[-1]:
            jobs.reclaim(tx)
        else:
            jobs.finish(tx, batch[0])
    assert tried == [["before", "poison", "after"], ["before"], ["poison"], ["after"], ["poison"]]
    assert batch[0].kind is Kind.REPORT
    (failure,) = overview(tx, limit=9).failures
    assert (failure.series_uid, failure.error) == ("series", "the worker died or hung")

    assert jobs.retry_failed(tx) == 1
    assert uids(tx, claim(tx)) == ["poison"]


def test_a_job_that_is_put_back_uses_up_no_attempt(tx):
    admit(tx)
    for _ in range(jobs.MAX_ATTEMPTS + 1):
        (job,) = claim(tx)
        jobs.put_back(tx, job, due_at=tx.now)
    assert job.attempts == 1


def test_a_report_waits_for_its_scores_and_for_its_time(tx):
    series_id = admit(tx).series_id
    jobs.schedule_report(tx, series_id, due_at=tx.now + 30)
    (score,) = claim(tx)
    assert claim(later(tx, 31)) == []
    jobs.finish(tx, score)
    assert claim(later(tx, 29)) == []
    jobs.hasten_reports(tx, [series_id], due_at=tx.now + 2)
    assert claim(later(tx, 1)) == []
    assert [job.kind for job in claim(later(tx, 2))] == [Kind.REPORT]


def test_an_image_that_arrives_while_the_report_is_built_voids_it(tx):
    admit(tx, "first")
    jobs.finish(tx, *claim(tx))
    (stale,) = claim(tx)
    admit(tx, "second")
    assert not jobs.finish(tx, stale)
    jobs.finish(tx, *claim(tx))
    assert [job.kind for job in claim(tx)] == [Kind.REPORT]


def test_live_lane_skips_the_queue_of_a_long_series(tx):
    for number in range(200):
        admit(tx, str(number))
    admit(tx, "single", series_uid="other")
    lane = jobs.Lane(kinds=(jobs.Kind.SCORE,), live_only=True, max_frames=jobs.LEADING_JOB_COUNT)
    _, second_batch = (jobs.claim(tx, "w", max_frames=64, lane=lane) for _ in range(2))
    assert uids(tx, second_batch) == ["single"]
