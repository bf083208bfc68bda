import pytest

from octdaemon.domain.conflicts import Disposition, classify_duplicate
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.fragment import Fragment
from octdaemon.domain.holds import Hold
from octdaemon.domain.scan import Kind
from octdaemon.store import held, identity, instances, jobs, unreceived
from octdaemon.store.identity import Fate
from tests.support.records import admit, claim, finish_all


def compare(tx, job, *, same_pixels):
    jobs.finish(tx, job)
    instance = instances.get(tx, job.instance_id)
    rivals = identity.rivals(tx, instance)
    twin = rivals[0] if same_pixels else None
    disposition = classify_duplicate(instance.to_version("pixels"), rivals[0].to_version("pixels" if twin else "other"))
    return identity.resolve(tx, instance, compared=rivals, twin=twin, disposition=disposition, priority=job.priority)


def digests(tx, series_id):
    return [instance.header.attributes_digest for instance in instances.of_series(tx, series_id)]


@pytest.fixture
def series_id(tx):
    series_id = admit(tx, digest="same", attributes_digest="first").series_id
    finish_all(tx)
    return series_id


def test_the_same_bytes_again_add_nothing(tx, series_id):
    again = admit(tx, digest="same")
    assert (again.fate, again.series_id, again.instance) == (Fate.RESEND, series_id, None)
    assert len(instances.where(tx)) == 1


def test_the_same_pixels_and_attributes_in_other_bytes_add_nothing(tx, series_id):
    admit(tx, attributes_digest="first")
    assert compare(tx, *claim(tx), same_pixels=True) is Fate.RESEND
    assert len(instances.where(tx)) == 1


def test_a_correction_takes_the_place_of_the_original_which_is_kept(tx, series_id):
    admit(tx, attributes_digest="corrected")
    assert compare(tx, *claim(tx), same_pixels=True) is Fate.CORRECTION
    assert digests(tx, series_id) == ["corrected"]
    assert len(instances.where(tx)) == 2
    assert [job.kind for job in claim(tx)] == [jobs.Kind.SCORE]


def test_of_two_corrections_the_later_wins_whichever_is_compared_first(tx, series_id):
    admit(tx, attributes_digest="second")
    admit(tx, attributes_digest="third")
    (second,), (third,) = claim(tx), claim(tx)
    assert [compare(tx, job, same_pixels=True) for job in (third, second)] == [Fate.CORRECTION, Fate.OUTDATED]
    assert digests(tx, series_id) == ["third"]


def test_reverted_correction_wins_when_it_is_compared_before_the_correction(tx, series_id):
    admit(tx, attributes_digest="second")
    assert admit(tx, digest="same", attributes_digest="first").fate is Fate.TO_COMPARE
    (second,), (third,) = claim(tx), claim(tx)
    assert [compare(tx, job, same_pixels=True) for job in (third, second)] == [Fate.CORRECTION, Fate.OUTDATED]
    assert digests(tx, series_id) == ["first"]


def test_a_comparison_with_what_has_since_been_replaced_is_done_again(tx, series_id):
    admit(tx, attributes_digest="second")
    admit(tx, attributes_digest="third")
    (second,), (third,) = claim(tx), claim(tx)
    instance = instances.get(tx, third.instance_id)
    stale = identity.rivals(tx, instance)
    compare(tx, second, same_pixels=True)
    jobs.finish(tx, third)
    fate = identity.resolve(
        tx, instance, compared=stale, twin=stale[0], disposition=Disposition.CORRECTION, priority=third.priority
    )
    assert fate is Fate.TO_COMPARE


def test_other_pixels_are_held_and_on_release_get_a_series_of_their_own(tx, series_id):
    admit(tx, attributes_digest="intruder")
    assert compare(tx, *claim(tx), same_pixels=False) is Fate.HELD
    (group,) = held.groups(tx)
    assert group.cause is Hold.OTHER_PIXELS

    (released,) = held.release(tx, group.number, "ann")
    assert digests(tx, series_id) == ["first"]
    assert digests(tx, instances.get(tx, released.id).series_id) == ["intruder"]
    assert [(decision.actor, decision.action) for decision in held.decisions(tx)] == [("ann", "release")]


def test_a_second_patient_is_held_and_never_joins_the_first(tx, series_id):
    clashes = [{"uid": "2"}, {"uid": "3", "series_uid": "new"}, {"uid": "4", "study_uid": "new"}, {"uid": "1"}]
    assert {admit(tx, patient_id="P2", **clash).fate for clash in clashes} == {Fate.HELD}
    assert [(job.kind, job.series_id) for job in claim(tx)] == [("report", series_id)]  # which may now lack an image
    for group in held.groups(tx):
        assert group.cause is Hold.OTHER_PATIENT
        held.release(tx, group.number, "ann")

    first, second = admit(tx, "5"), admit(tx, "6", patient_id="P2")
    assert (first.fate, second.fate, first.series_id) == (Fate.NEW, Fate.NEW, series_id)
    for admission, patient in [(first, "P1"), (second, "P2")]:
        assert {each.header.patient_id for each in instances.of_series(tx, admission.series_id)} == {patient}


def test_a_known_uid_in_another_series_is_held(tx, series_id):
    admit(tx, series_uid="elsewhere")
    assert [group.cause for group in held.groups(tx)] == [Hold.UID_ELSEWHERE]


def test_a_discard_spares_what_came_after_the_operator_looked(tx, series_id):
    admit(tx, "seen", patient_id="P2")
    (group,) = held.groups(tx)
    admit(tx, "unseen", patient_id="P2")
    assert [each.header.sop_instance_uid for each in held.discard(tx, group.number, "ann")] == ["seen"]
    assert [group.objects for group in held.groups(tx)] == [1]
    assert "seen" in held.decisions(tx)[0].detail
    with pytest.raises(OctdaemonError, match="Nothing is held"):
        held.discard(tx, group.number, "ann")


def test_companions_and_our_own_output_are_kept_and_cause_no_work(tx):
    admit(tx, "pdf", kind=Kind.COMPANION)
    assert admit(tx, "sr", kind=Kind.OWN_OUTPUT).fate is Fate.OWN
    assert len(instances.where(tx)) == 2
    assert claim(tx) == []


def test_a_cut_transfer_counts_against_its_series_until_the_image_comes(tx, series_id):
    unreceived.note(tx, Fragment(uid="1", series_uid="series"), "a resend was cut")
    assert unreceived.count_for(tx, "study", "series") == 0
    unreceived.note(tx, Fragment(uid="2", series_uid="series"), "cut")
    assert unreceived.count_for(tx, "study", "series") == 1
    assert [job.kind for job in claim(tx)] == [jobs.Kind.REPORT]
    admit(tx, "2")
    assert unreceived.count_for(tx, "study", "series") == 0
