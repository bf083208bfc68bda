"""What a destination ends up with when a series gets a new report."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydicom import dcmread, uid
from pynetdicom import build_context

from octdaemon.domain.errors import UnreachableError
from octdaemon.domain.origin import Origin
from octdaemon.domain.peers import Peer
from octdaemon.inference.operating_point import OperatingPoint
from octdaemon.service import key_images
from octdaemon.store import outbox
from tests.support import scans
from tests.support.peers import Pacs, outcomes
from tests.support.studies import uids, visit
from tests.support.waiting import free_port

OUT_OF_RESOURCES = 0xA700


@pytest.fixture(autouse=True)
def _limit_attempts(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_OPTIONAL_ATTEMPTS", 2)


def make_line_scans():
    """Two instances of one series, each a complete scan: a healthy one and a diseased one."""
    healthy = scans.scan([scans.retina(0)], study=visit())
    diseased = scans.scan([scans.retina(1, "fluid")])
    return healthy, scans.beside(healthy, InstanceNumber=2, PixelData=diseased.PixelData)


def get_rejected_uids(note):
    return {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in note.ContentSequence[2:]}


def select_notes(instances):
    return [instance for instance in instances if instance.SeriesNumber == 9001]


def select_reports(instances):
    return [instance for instance in instances if instance.Modality == "SR"]


@pytest.fixture
def run_until_idle(screener):
    def run_until_idle(site):
        site.after(600)
        site.clock.now += outbox.KEY_DELAY_SECONDS
        while key_images.draw_next(site.settings, site.database, site.spool, screener):
            pass
        site.deliver_all()

    return run_until_idle


def test_refused_normal_report_is_dropped_when_an_abnormal_one_supersedes_it(new_site, run_until_idle):
    healthy, diseased = make_line_scans()
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        pacs.answer = lambda _: OUT_OF_RESOURCES
        site.send(healthy)
        for _ in range(3):
            run_until_idle(site)
        site.send(diseased)
        pacs.answer = lambda _: 0
        run_until_idle(site)
        run_until_idle(site)
        assert site.overview().undelivered == []
    assert list(map(outcomes, pacs.reports)) == [{"R": "abnormal"}]  # and no note on a report that it never stored


@pytest.mark.parametrize("transport", ["directory", "STOW-RS"])
def test_report_superseded_during_an_outage_is_dropped(new_site, run_until_idle, tmp_path, request, transport):
    healthy, diseased = make_line_scans()
    output_directory = tmp_path / "output"
    orthanc = request.getfixturevalue("orthanc") if transport == "STOW-RS" else None
    if orthanc:
        orthanc.stop()
    with new_site(tmp_path / "data", destinations=[orthanc.url if orthanc else output_directory]) as site:
        site.send(healthy)
        with pytest.raises(UnreachableError):
            run_until_idle(site)
        site.send(diseased)
        orthanc.start() if orthanc else output_directory.mkdir()
        run_until_idle(site)
    stored = (
        [*orthanc.objects("SR"), *orthanc.objects("KO")] if orthanc else [*map(dcmread, output_directory.iterdir())]
    )
    assert (list(map(outcomes, select_reports(stored))), select_notes(stored)) == ([{"R": "abnormal"}], [])


def test_pending_normal_report_waits_while_more_of_its_series_is_screened(new_site):
    healthy, diseased = make_line_scans()
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(healthy)
        assert list(map(outcomes, site.after(600))) == [{"R": "normal"}]
        site.send(diseased)
        site.deliver_all()
        assert pacs.reports == []


def test_report_superseded_after_its_batch_was_loaded_is_not_sent(new_site):
    healthy, diseased = make_line_scans()
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(other := scans.scan(study=visit()))
        site.after(600)
        site.send(healthy)
        site.after(600)

        def supersede_second_report(_):
            pacs.answer = lambda _: 0
            site.send(diseased)
            site.after(600)
            return 0

        pacs.answer = supersede_second_report
        site.deliver_all()
    assert (len(pacs.on(other)), list(map(outcomes, pacs.on(healthy)))) == (1, [{"R": "abnormal"}])


def test_report_that_got_no_response_is_rejected_and_not_resent(new_site, run_until_idle):
    healthy, diseased = make_line_scans()
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(healthy)
        for answer in (lambda event: event.assoc.abort(), lambda _: OUT_OF_RESOURCES):
            pacs.answer = answer
            run_until_idle(site)
        pacs.answer = lambda _: 0
        site.send(diseased)
        run_until_idle(site)
        normal, abnormal = site.after(0)
    report, note = pacs.reports
    assert (report.SOPInstanceUID, get_rejected_uids(note)) == (abnormal.SOPInstanceUID, {normal.SOPInstanceUID})


def test_report_names_the_delivered_one_when_its_predecessor_was_dropped(new_site, run_until_idle):
    healthy, diseased = make_line_scans()
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(healthy)
        run_until_idle(site)
        site.send(diseased)
        site.after(600)
        site.send(scans.beside(diseased, InstanceNumber=3))
        run_until_idle(site)
        first, dropped, last = (report.SOPInstanceUID for report in site.after(0))
    *reports, note = pacs.reports
    assert ([report.SOPInstanceUID for report in reports], get_rejected_uids(note)) == ([first, last], {first})
    predecessors = reports[1].PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert [series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for series in predecessors] == [dropped, first]


def test_report_superseded_in_shadow_is_replaced_by_its_successor(new_site, run_until_idle):
    healthy, diseased = make_line_scans()
    peer = Peer(ae_title="PACS", host="127.0.0.1", port=free_port())
    for shadow, instance in ((False, healthy), (True, diseased)):
        with new_site(destinations=[peer], shadow=shadow) as site:
            site.send(instance)
            site.after(600)
    with Pacs(peer.port) as pacs, new_site(destinations=[peer]) as site:
        site.clock.now += 600
        run_until_idle(site)
    assert list(map(outcomes, pacs.reports)) == [{"R": "abnormal"}]


def test_current_result_is_evident_after_rescreen_and_rollback(
    new_site, run_until_idle, orthanc, screener, monkeypatch
):
    healthy = scans.scan([scans.retina(0)], study=visit())
    with new_site(destinations=[orthanc.peer]) as site:
        site.send(healthy)
        run_until_idle(site)
        with monkeypatch.context() as patch:
            flags_every_scan = OperatingPoint(intercept=20)  # as after a bad calibration
            patch.setattr(type(screener.bundle), "operating_point", lambda *_: flags_every_scan)
            site.backfill(None, uids(healthy), Origin.RESCREEN)
            run_until_idle(site)
        site.work_off(site.queue(None, uids(healthy), Origin.RESCREEN))
        run_until_idle(site)
    stored = [instance for modality in ("SR", "OT", "KO") for instance in orthanc.objects(modality)]
    stored.sort(key=lambda instance: (instance.SeriesDate, instance.SeriesTime, instance.SeriesNumber))
    rejected = {instance_uid for note in select_notes(stored) for instance_uid in get_rejected_uids(note)}
    results = [instance for instance in stored if instance.SeriesNumber != 9001]
    assert [
        (result.SeriesDescription.partition(", updated 2")[:2], result.SOPInstanceUID in rejected) for result in results
    ] == [
        (("OCT: R normal", ""), True),
        (("OCT: R ABNORMAL", ", updated 2"), True),
        (("OCT key image: R ABNORMAL", ", updated 2"), True),
        (("OCT: abnormal B-scans", ", updated 2"), True),
        (("OCT: R normal", ", updated 2"), False),
        (("OCT key image: R normal", ", updated 2"), False),
    ]
    assert results[-1].pixel_array.max() > 200  # text


@pytest.mark.parametrize("refusal", ["no presentation context", "failure status", "abort"])
def test_pacs_that_refuses_rejection_notes_gets_reports_and_raises_no_lasting_alarm(new_site, run_until_idle, refusal):
    def refuse_notes(event):
        if event.dataset.SeriesNumber != 9001:
            return 0
        return event.assoc.abort() if refusal == "abort" else 0xC000

    options = {"contexts": [build_context(uid.ComprehensiveSRStorage)]} if refusal == "no presentation context" else {}
    with Pacs(**options) as pacs, new_site(destinations=[pacs.peer], key_images=False) as site:
        pacs.answer = refuse_notes
        supersede_and_retry(site, run_until_idle)
        assert site.overview().undelivered == []
    assert list(map(outcomes, pacs.reports)) == [{"R": "normal"}, {"R": "abnormal"}]


def test_http_403_for_a_rejection_note_is_no_outage(new_site, run_until_idle):
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            statuses.append(403 if b"Rejection Note" in self.rfile.read(int(self.headers["Content-Length"])) else 200)
            self.send_response(statuses[-1])
            self.end_headers()
            self.wfile.write(b'{"00081199": {"Value": [{}]}}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        outputs = {"key_images": False, "key_object_selections": False}
        with new_site(destinations=[f"http://127.0.0.1:{server.server_port}/dicom-web"], **outputs) as site:
            supersede_and_retry(site, run_until_idle)
            assert site.overview().undelivered == []
        server.shutdown()
    assert statuses == [200, 200] + [403] * outbox.MAX_OPTIONAL_ATTEMPTS


def supersede_and_retry(site, run_until_idle):
    for instance in make_line_scans():
        site.send(instance)
        run_until_idle(site)
    for _ in range(outbox.MAX_OPTIONAL_ATTEMPTS):
        site.clock.now += outbox.MAX_BACKOFF_SECONDS
        site.deliver_all()
