import subprocess

import numpy as np
import pytest
import sqlalchemy as sa
from pydicom import dcmread, uid
from pynetdicom import build_context

from octdaemon.service import enclosures, key_images
from octdaemon.service.doctor import peers
from octdaemon.store import drawings, outbox
from octdaemon.store.outbox_tables import outbox as outbox_rows
from tests.support import scans
from tests.support.outside import program
from tests.support.peers import Pacs, outcomes
from tests.support.studies import eye, visit


@pytest.fixture
def finish(screener):
    def finish(site, seconds=1, *, deliver=True):
        site.after(2)
        site.clock.now += seconds
        while key_images.draw_next(site.settings, site.database, site.spool, screener):
            pass
        if deliver:
            site.deliver_all()

    return finish


def kinds(pacs):
    return sorted(each.Modality for each in (*pacs.reports, *pacs.key_objects))


def kept_pictures(site):
    with site.database.read() as tx:
        return tx.execute(sa.select(sa.func.count()).where(sa.func.length(outbox_rows.c.content) > 1e6)).scalar()


def test_each_abnormal_eye_gets_a_valid_key_image_and_its_frames_are_selected(new_site, finish, tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("out"), visit(patient_name="Yamada^Tarou=山田^太郎")
    right = scans.scan([scans.retina(0), scans.retina(1, "fluid")], study=study)
    left = scans.scan(
        [scans.retina(2, "fluid")], laterality="L", study=study, SeriesInstanceUID=right.SeriesInstanceUID
    )
    with new_site(destinations=[folder]) as site:
        site.send(right, scans.changed(left, InstanceNumber=2), *eye())
        finish(site)
        assert (site.overview().undelivered, kept_pictures(site)) == ([], 0)
        files = {path: dcmread(path) for path in folder.iterdir()}
        site.send(*files.values())  # as a PACS that routes everything does
        assert (len(site.after(60)), site.overview().undelivered) == (2, [])
    assert sorted(each.Modality for each in files.values()) == ["KO", "OT", "OT", "SR", "SR"]
    for path in files:
        verdict = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace").stderr
        assert "Error" not in verdict
    images = {each.Laterality: each for each in files.values() if each.Modality == "OT"}
    (selection,) = (each for each in files.values() if each.Modality == "KO")
    assert {(each.StudyInstanceUID, str(each.PatientName)) for each in (selection, *images.values())} == {
        (study.uid, study.patient_name)
    }
    deciding = [(right.SOPInstanceUID, 2), (left.SOPInstanceUID, None)]
    for references in (
        [images[side].SourceImageSequence[0] for side in "RL"],
        [item.ReferencedSOPSequence[0] for item in selection.ContentSequence[1:]],
    ):
        assert [(each.ReferencedSOPInstanceUID, each.get("ReferencedFrameNumber")) for each in references] == deciding
    scan, heat = np.array_split(images["R"].pixel_array.astype(int), 2, axis=1)
    assert (scan[..., 0] == scan[..., 2]).all()
    assert (heat[..., 0] - heat[..., 2]).max() > 40  # orange


def test_each_destination_gets_what_it_is_set_to(new_site, finish):
    with Pacs() as viewer, Pacs() as archive:
        chosen = {"key_images": [viewer.peer], "key_object_selections": False}
        with new_site(destinations=[viewer.peer, archive.peer], **chosen) as site:
            site.send(*eye(lesion="fluid"))
            finish(site)
    assert (kinds(viewer), kinds(archive)) == (["OT", "SR"], ["SR"])


def test_a_pacs_that_takes_only_reports_is_owed_nothing_else(new_site, finish):
    with Pacs(contexts=[build_context(uid.ComprehensiveSRStorage)]) as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(*eye(lesion="fluid"))
        finish(site)
        assert (kinds(pacs), site.overview().undelivered) == (["SR"], [])
        (finding,) = peers.examine(site.settings)
        assert (finding.verdict, "key_images" in finding.detail) == ("warning", True)


def test_a_key_image_that_is_always_refused_is_given_up(new_site, finish, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_OPTIONAL_ATTEMPTS", 2)
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        pacs.answer = lambda event: 0xC000 if event.dataset.Modality == "OT" else 0
        site.send(*eye(lesion="fluid"))
        finish(site)
        assert [owed.kind for owed in site.overview().undelivered] == ["key image"]
        finish(site)
        assert (kinds(pacs), site.overview().undelivered, kept_pictures(site)) == (["KO", "SR"], [], 0)


def test_what_cannot_be_drawn_or_selected_costs_no_report(new_site, finish, monkeypatch):
    monkeypatch.setattr(enclosures, "build_selection", lambda *_: 1 / 0)
    with Pacs() as pacs, new_site(destinations=[pacs.peer]) as site:
        site.send(*eye(lesion="fluid"))
        site.after(2)
        site.purge()
        for _ in range(key_images.MAX_ATTEMPTS + 1):
            finish(site, drawings.LEASE_SECONDS)
            assert kinds(pacs) == ["SR"]
        assert site.overview().undelivered == []


def test_an_outage_keeps_few_pictures_and_loses_none(new_site, finish, monkeypatch):
    monkeypatch.setattr(drawings, "AHEAD", 1)
    with Pacs() as pacs, new_site(destinations=[pacs.peer], key_object_selections=False) as site:
        site.send(*eye(lesion="fluid"), *eye(lesion="fluid"))
        finish(site, deliver=False)
        assert kept_pictures(site) == 1
        finish(site)
        finish(site)
    assert kinds(pacs) == ["OT", "OT", "SR", "SR"]


def test_a_superseded_reports_key_objects_are_rejected_or_never_sent(new_site, finish):
    first, second, third = eye(images=3, lesion="fluid")
    with Pacs() as pacs, new_site(destinations=[pacs.peer], rejection_notes=[pacs.peer]) as site:
        site.send(first)
        finish(site)
        stale = {(each.SeriesInstanceUID, each.SOPInstanceUID) for each in (*pacs.reports, *pacs.key_objects)}
        site.send(second)
        finish(site, deliver=False)
        site.send(third)
        finish(site)
    note = next(each for each in pacs.reports if each.Modality == "KO")
    named = note.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {(each.SeriesInstanceUID, each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID) for each in named} == stale
    assert (len(stale), len(pacs.key_objects)) == (3, 4)


def test_a_series_whose_files_are_gone_is_still_reported_under_its_patient(site):
    site.send(*eye(study := visit()))
    site.stored()[0].unlink()
    (report,) = site.after(2)
    assert (report.PatientID, report.AccessionNumber) == (study.patient_id, study.accession_number)
    assert outcomes(report) == {"R": "not_analysed"}
