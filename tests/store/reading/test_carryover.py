from types import SimpleNamespace

import pytest

from octdaemon.domain.results import Outcome
from octdaemon.store.reading import readings, tables
from octdaemon.store.reading.carryover import carry_over_verdicts
from octdaemon.store.reading.listing import View
from octdaemon.store.reading.readings import EyeVerdict, StaleError, Verdict
from tests.support.reading import listed, read, screened


def make_eye(key, outcome, series_id=1, version="new"):
    return SimpleNamespace(key=key, outcome=Outcome(outcome), version=version, series_ids=[series_id])


def make_verdict(verdict, outcome, series_id=1, version="old"):
    return EyeVerdict(verdict=Verdict(verdict), outcome=Outcome(outcome), series_id=series_id, eye_version=version)


@pytest.mark.parametrize(
    ("verdict", "old_outcome", "new_outcome", "is_kept"),
    [
        ("abnormal", "normal", "normal", True),
        ("abnormal", "abnormal", "normal", True),
        ("ungradable", "normal", "normal", True),
        ("ungradable", "normal", "abnormal", False),
        ("ungradable", "not_analysed", "normal", False),
        ("normal", "abnormal", "abnormal", False),
        ("normal", "normal", "not_analysed", False),
    ],
)
def test_verdict_on_a_changed_eye_never_masks_a_more_severe_outcome(verdict, old_outcome, new_outcome, is_kept):
    verdicts = {"R": make_verdict(verdict, old_outcome)}
    assert carry_over_verdicts([make_eye("R", new_outcome)], verdicts, is_study_unchanged=False)["R"].is_kept is is_kept


def test_override_to_normal_is_kept_for_an_unchanged_eye():
    eyes, verdicts = [make_eye("R", "abnormal", version="old")], {"R": make_verdict("normal", "abnormal")}
    assert carry_over_verdicts(eyes, verdicts, is_study_unchanged=False)["R"].is_kept


def test_verdicts_follow_their_series_through_a_laterality_correction():
    verdicts = {"R": make_verdict("abnormal", "normal", 1), "L": make_verdict("normal", "normal", 2)}
    eyes = [make_eye("R", "normal", 2), make_eye("L", "normal", 1)]
    carryovers = carry_over_verdicts(eyes, verdicts, is_study_unchanged=False)
    assert {key: carryover.source.verdict for key, carryover in carryovers.items()} == {"R": "normal", "L": "abnormal"}


@pytest.mark.parametrize("url", [None])
def test_override_stored_without_an_eye_version_is_carried_over(database):
    model = '"outcome": "normal", "probability": 0.1, "bundle_hash": "h", "finding": null'
    decisions = f'{{"R": {{"verdict": "normal", {model}}}, "L": {{"verdict": "abnormal", {model}}}}}'
    with database.write() as tx:
        screened(tx, "s", "R normal", "L normal")
        read(tx, "s")
        tx.execute(tables.readings.update().values(decisions=decisions))
    assert listed(database, View.ALL, flag="abnormal")["s"].status == "overridden"
    with database.write() as tx:
        screened(tx, "s", "R normal")
    assert listed(database, flag="abnormal")["s"].status == "changed"


def test_undo_restores_the_previous_reading_and_is_limited_to_the_readers_own_latest(database):
    with database.write() as tx:
        screened(tx, "s", "R normal", "L normal")
        read(tx, "s", "first", L="abnormal")
        read(tx, "s", "second")
        for reading_id in (1, 2):
            with pytest.raises(StaleError, match="Nothing was undone"):
                readings.undo_reading(tx, 1, reading_id, "first")
        for _ in range(2):
            readings.undo_reading(tx, 1, 2, "second")
        assert [(reading.id, reading.is_undone) for reading in readings.get_history(tx, 1)] == [(2, True), (1, False)]
    assert listed(database, View.ALL, flag="abnormal")["s"].reader == "first"
