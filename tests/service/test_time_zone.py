import json
import logging
from datetime import UTC, datetime, timedelta

import pytest

from octdaemon.domain.listeners import first_recent_day
from octdaemon.domain.logs import log_to_stderr
from octdaemon.settings import Settings
from octdaemon.web.rendering import environment
from tests.support import scans
from tests.support.daemon import command
from tests.support.peers import Pacs
from tests.support.ris import Ris, announce
from tests.support.studies import eye

TOKYO = Settings(time_zone="Asia/Tokyo")


def get_series_datetime(instance):
    text = instance.SeriesDate + instance.SeriesTime + instance.TimezoneOffsetFromUTC
    return datetime.strptime(text, "%Y%m%d%H%M%S.%f%z")


def test_reports_messages_status_and_pages_use_time_zone(new_site, tmp_path):
    with Pacs() as pacs, Ris() as ris:
        with new_site(time_zone=TOKYO.time_zone, destinations=[pacs.peer], hl7=[ris.address]) as site:
            received_at, started_at = site.clock.now, datetime.now(UTC)
            site.record_settings()
            site.send(*eye(lesion="fluid"))
            announce(site)
            site.clock.now += 1
            site.deliver_all()
        (report,), (selection,) = pacs.reports, pacs.key_objects
    assert (report.TimezoneOffsetFromUTC, ris.messages[0]["MSH-7"][-5:]) == ("+0900", "+0900")
    assert started_at <= get_series_datetime(report) == get_series_datetime(selection) <= datetime.now(UTC)
    assert "2023-11-15 07:13:20 JST  ABNORMAL" in command("status", "--data-dir", tmp_path).output
    assert environment(TOKYO).filters["moment"](received_at) == "2023-11-15 07:13 JST"


@pytest.mark.parametrize(("stated", "expected"), [("-0500", "-0500"), ("+9", "+0900")])
def test_report_keeps_a_valid_offset_of_the_study_time(new_site, stated, expected):
    with new_site(time_zone=TOKYO.time_zone) as site:
        site.send(scans.scan(TimezoneOffsetFromUTC=stated))
        (report,) = site.after(600)
    assert report.TimezoneOffsetFromUTC == expected
    assert abs(datetime.now(UTC) - get_series_datetime(report)) < timedelta(minutes=30)


def test_log_times_use_time_zone(capsys):
    for form in ("text", "json"):
        log_to_stderr(form=form, time_zone=TOKYO.time_zone)
        logging.getLogger("octdaemon").warning("message")
    text, as_json = capsys.readouterr().err.splitlines()
    assert (text.endswith("+09:00 WARNING message"), json.loads(as_json)["time"][-6:]) == (True, "+09:00")


def test_backlog_days_are_counted_in_time_zone():
    now = datetime(2026, 3, 8, 20, tzinfo=UTC).timestamp()
    assert (first_recent_day(now, 7, UTC), first_recent_day(now, 7, TOKYO.zone)) == ("20260301", "20260302")
