"""Pictures and the export, of scans that the real worker has screened."""

import csv
import io
import json
import zipfile

import cv2
import numpy as np
import psutil
import pytest
from pydicom import dcmread

from octdaemon.domain.errors import ConfigError, OctdaemonError
from octdaemon.imaging.overlay import plain
from octdaemon.inference.bundle import load_bundle
from octdaemon.modelling import calibration
from octdaemon.modelling.labels import read_labels
from octdaemon.modelling.middle_frame import middle_frame
from octdaemon.screening.pipeline import Screener
from octdaemon.web.pictures import Pictures
from tests.service.conftest import Site
from tests.support import outside, scans
from tests.support.daemon import command
from tests.support.reading import number_of, read
from tests.support.scans import Study, item, retina
from tests.support.web import serving

FORMULA = '=HYPERLINK("x")'
RECIPE = """
name = "tiny"
classes = { normal = ["NORMAL"], other = ["*"] }
preprocessing = { rows = 32, columns = 64 }
members = [{ name = "net", backbone = "resnet10t", last_stage = 1, weights = "random", learning_rate = 0.01 }]
schedule = { epochs = 1, batch_size = 4 }
"""


def study(number, patient_id=None):
    return Study(uid=f"1.{number}", patient_id=patient_id or f"P{number}", patient_name="Test^One=検査^一号")


def both_eyes():
    frames, sides = [retina(1), retina(2), retina(3), retina(4, "fluid")], "LLLR"
    (instance,) = scans.series(frames, study=study(1, FORMULA), ImageLaterality="B")
    del instance.SharedFunctionalGroupsSequence[0].FrameAnatomySequence
    for group, side in zip(instance.PerFrameFunctionalGroupsSequence, sides, strict=True):
        group.FrameAnatomySequence = [item(FrameLaterality=side)]
    return instance


@pytest.fixture(scope="module")
def screener(cache_dir):
    with Screener.open(bundle="starter", cache_dir=cache_dir) as screener:
        yield screener


@pytest.fixture(scope="module")
def place(tmp_path_factory, screener):
    """Five studies, all read. The originals of the last have been deleted."""
    folder = tmp_path_factory.mktemp("site")
    volume = scans.series([retina(5)] * 2 + [retina(6, "drusen")] + [retina(5)] * 2, per_instance=1, study=study(2))
    retaken = [scans.scan([picture], study=study(3)) for picture in (scans.blink(), retina(7))]
    blinked = scans.scan([scans.blink()], laterality="L", study=study(3))
    with Site(folder, lambda: screener) as site, serving(folder, sample_share=1) as web:
        site.send(both_eyes(), *reversed(volume), *retaken, blinked)
        site.send(scans.scan([retina(8)], laterality=None, study=study(4)), scans.scan([retina(9)], study=study(5)))
        site.after(2)
        with web.changing() as tx:
            for number in range(1, 6):
                read(tx, f"1.{number}", note="+1\n@2", **{"R": "abnormal"} if number == 3 else {})
        command("purge", "1.5", "--yes", "--data-dir", folder)
        yield site, web


@pytest.fixture(scope="module")
def exported(place, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    return folder, command("readings", "export", folder, "--data-dir", place[1].settings.data_dir).stdout


def test_a_study_gives_each_eyes_own_slices_in_order_with_their_pictures(place):
    _, web = place
    api = web.with_token()

    def slices(number):
        with web.database.read() as tx:
            address = f"/studies/{number_of(tx, f'1.{number}')}"
        eyes = api.get(address).json()["eyes"]
        return [
            [each | {"at": f"{address}/images/{each['image']}/{each['frame']}"} for each in eye["scans"][0]["slices"]]
            for eye in eyes
        ]

    right, left = slices(1)
    assert ([each["frame"] for each in right], [each["frame"] for each in left]) == ([4], [1, 2, 3])
    shown = cv2.imdecode(np.frombuffer(api.get(right[0]["at"]).content, np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(shown, plain(retina(4, "fluid")))
    (volume,) = slices(2)
    assert [(each["image"], each["is_deciding"]) for each in volume] == [
        (6, False),
        (5, False),
        (4, True),
        (3, False),
        (2, False),
    ]
    assert api.get(volume[0]["at"].replace("/studies/2", "/studies/1")).status_code == 404
    assert api.get(volume[0]["at"] + "0").json() == {"detail": "This image has no B-scan 10."}
    ((deleted,),) = slices(5)
    assert (deleted["is_deleted"], "has been deleted" in api.get(deleted["at"]).text) == (True, True)
    assert "Test One · 検査 一号" in web.logged_in().submit("/search", text="検査").text
    web.with_token("onlooker").get(right[0]["at"])
    assert web.with_token("admin", "admin").get("/audit?actor=onlooker").json()[0]["action"] == "opened"


def test_an_engine_is_held_only_while_heat_maps_are_asked_for(place, screener):
    site, web = place

    def engines():
        return [each for each in psutil.Process().children() if "octdaemon.web.pictures" in each.cmdline()]

    pictures, (instance, *_, blinked, _, _) = Pictures(web.settings), site.instances()
    try:
        pictures.picture(instance, 4, heat=False)
        assert engines() == []
        assert pictures.picture(instance, 4, heat=True).bundle_hash == screener.bundle.content_hash
        with pytest.raises(OctdaemonError, match="no heat map"):
            pictures.picture(blinked, 1, heat=True)
        pictures.rest()
        assert len(engines()) == 1
        pictures.rest(idle_seconds=0)
        assert engines() == []
    finally:
        pictures.close()


def test_the_export_has_a_row_for_each_graded_eye_with_copies_of_its_own(place, exported):
    folder, said = exported
    assert "be graded: 1\nLeft out, eyes whose originals have been deleted here: 1" in said
    rows = list(csv.DictReader((folder / "labels.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["patient"], row["only_eye"], row["label"], row["model_outcome"]) for row in rows] == [
        (f"'{FORMULA}", "R", "ABNORMAL", "abnormal"),
        (f"'{FORMULA}", "L", "NORMAL", "normal"),
        ("P2", "R", "ABNORMAL", "abnormal"),
        ("P3", "R", "ABNORMAL", "normal"),
        ("P4", "U", "NORMAL", "normal"),
    ]
    assert (rows[0]["note"], read_labels(folder, "cp932")[0].patient) == ("'+1 @2", FORMULA.upper())
    assert np.array_equal(dcmread(*read_labels(folder)[3].files).pixel_array, retina(7))  # not the blinked take
    on_disk = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    with zipfile.ZipFile(
        io.BytesIO(place[1].logged_in("admin", "admin").submit("/operations/labels", since="").content)
    ) as download:
        assert {name: download.read(name) for name in download.namelist()} == on_disk
    with pytest.raises(OctdaemonError, match="not empty"):
        command("readings", "export", folder, "--data-dir", place[1].settings.data_dir)
    with pytest.raises(OctdaemonError, match="Cannot write to the folder"):
        command("readings", "export", folder / "labels.csv", "--data-dir", place[1].settings.data_dir)


def test_evaluate_and_calibrate_find_in_the_export_what_the_daemon_found(exported, tmp_path, monkeypatch):
    folder, _ = exported
    text = (folder / "labels.csv").read_text("utf-8-sig")
    (folder.parent / "flagged.csv").write_text(
        text.replace('"yes"', '"no"', 1).replace("scans/", f"{folder.name}/scans/")
    )
    result = command("evaluate", folder.parent / "flagged.csv", "--out", tmp_path)
    found = json.loads((tmp_path / "evaluation.json").read_text())["scans"]
    daemons = [float(row["model_probability"]) for row in csv.DictReader(text.splitlines())]
    assert [each["probability"] for each in found] == pytest.approx(daemons[1:], abs=0.01)
    assert "1 of 5 scans have sampled=no" in result.stderr
    monkeypatch.setattr(calibration, "MIN_NORMAL_PATIENTS", 2)
    monkeypatch.setattr(calibration, "count_required_patients", lambda _: 2)
    targets = ("--sensitivity", 0.2, "--min-specificity", 0.2)
    # That patient's phantom is healthy and labelled abnormal, so its rank among the normal ones is chance.
    rows = [row for row in text.splitlines() if '"P3"' not in row]
    (folder.parent / "consistent.csv").write_text("\n".join(rows).replace("scans/", f"{folder.name}/scans/"))
    said = command(
        "calibrate", folder.parent / "consistent.csv", "--only", "sampled=yes", *targets, "--out", tmp_path / "new"
    ).stdout
    assert "Acme Tomo 1: threshold" in said
    assert "not validated" in said
    assert load_bundle(tmp_path / "new").name == "new"


def test_training_takes_the_middle_b_scan_of_the_labelled_eye(exported, screener, tmp_path):
    outside.module("torch")
    import torch

    from octdaemon.modelling.identity import nothing_seen
    from octdaemon.modelling.recipe import load_recipe
    from octdaemon.modelling.training_set import read_training_set
    from octdaemon.modelling.views import ViewSampler

    (tmp_path / "tiny.toml").write_text(RECIPE)
    labelled, recipe = read_labels(exported[0]), load_recipe(str(tmp_path / "tiny.toml"))
    sampler = ViewSampler(screener.bundle.load_locator_weights(), recipe.preprocessing, torch.device("cpu"))
    taken = read_training_set(
        labelled, recipe, folder=tmp_path, seen_before=nothing_seen(), reader=screener.reader, sampler=sampler
    )
    middles = [retina(4, "fluid"), retina(2)[:, ::-1], retina(6, "drusen"), retina(7), retina(8)]
    assert [
        np.array_equal(np.load(each.example.frame_path), middle) for each, middle in zip(taken, middles, strict=True)
    ] == [True] * 5
    assert [each.example.target for each in taken] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize(("file", "message"), [("scans/1", "scans of 2 eyes"), ("scans", "one DICOM series")])
def test_a_label_for_two_eyes_or_for_several_series_is_refused(exported, screener, tmp_path, file, message):
    (tmp_path / "labels.csv").write_text(f"file,label\n{exported[0] / file},NORMAL")
    with pytest.raises(ConfigError, match=message):
        middle_frame(*read_labels(tmp_path), screener.reader)
