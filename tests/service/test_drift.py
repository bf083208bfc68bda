from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from octdaemon.service import drift

TODAY = date(2026, 6, 30)
USUAL = {"normal": 86, "abnormal": 10, "not_analysed": 4, "flags_graded": 10, "flags_upheld": 9}


def device(last_week, before=USUAL):
    days = {TODAY - timedelta(ago): Counter(last_week if ago < 7 else before) for ago in range(7 * drift.WEEKS)}
    return drift.device_of("OCT 1", days, TODAY)


@pytest.mark.parametrize(
    ("change", "alert"),
    [
        ({"normal": 76, "abnormal": 20}, "abnormal rate was 21% in the last 7 days, against 10% before"),
        ({"normal": 94, "abnormal": 2}, "abnormal rate was 2%"),
        ({"not_analysed": 15}, "not-analysed rate was 14%"),
        ({"flags_upheld": 5}, "agreement with readers was 50%"),
    ],
)
def test_a_shift_in_one_rate_gives_one_alert(change, alert):
    (found,) = drift.alerts([device(USUAL | change)])
    assert alert in found


def test_gradual_change_gives_an_alert():
    abnormal_counts = {TODAY - timedelta(ago): 18 - round(8 * ago / 90) for ago in range(7 * drift.WEEKS)}
    days = {day: Counter(abnormal=count, normal=100 - count) for day, count in abnormal_counts.items()}
    assert drift.alerts([drift.device_of("OCT 1", days, TODAY)]) == [
        "OCT 1: the abnormal rate was 17% in the last 28 days, against 13% before."
    ]


def test_chance_seldom_gives_an_alert_even_if_both_eyes_of_a_patient_are_alike():
    def alerts(abnormal):
        days = {TODAY - timedelta(ago): Counter(abnormal=n, normal=100 - n) for ago, n in enumerate(abnormal)}
        return drift.alerts([drift.device_of("OCT 1", days, TODAY)])

    histories = 2 * np.random.default_rng(0).binomial(50, 0.1, (300, 7 * drift.WEEKS))
    assert sum(map(bool, map(alerts, histories))) <= 6


def test_a_few_eyes_are_not_judged():
    assert drift.alerts([device({"abnormal": 4})]) == drift.alerts([device({"abnormal": 50}, before={})]) == []


def test_sensitivity_scales_the_samples_misses_up_to_all_normals():
    counts = USUAL | {"normal": 90, "sample_graded": 10, "sample_upheld": 9}
    assert device(counts, counts).sensitivity == pytest.approx(9 / (9 + 9))
    assert device(USUAL).sensitivity is None
