"""`train`, `evaluate`, `calibrate` and `explain` as a researcher runs them."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

from octdaemon.cli.app import app
from octdaemon.domain.errors import OctdaemonError
from octdaemon.imaging.phantom import phantom
from octdaemon.inference.bundle import load_bundle
from tests.support.outside import SHARED_DATA, module, real_scans

RECIPE = """
name = "tiny"
classes = { normal = ["NORMAL"], DME = ["DME"] }
preprocessing = { rows = 32, columns = 64 }
members = [{ name = "net", backbone = "resnet10t", last_stage = 1, weights = "random", learning_rate = 0.01 }]
schedule = { epochs = 4, batch_size = 4 }
validation = { folds = 2, test_share = 0.25 }
augmentation = { mirror = true }
forest = { trees = 5, depth = 3 }
vote = { weights = "fitted", threshold = "fitted" }
locator = { steps = 2, batch_size = 1, learning_rate = 1e-5 }
"""


def run(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def write_labels(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label", "patient"), *rows])
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Sixteen phantom patients, and a bundle whose training was killed once and resumed."""
    module("torch")
    folder = tmp_path_factory.mktemp("site")
    for n in range(16):
        cv2.imwrite(str(folder / f"{n}.png"), phantom(n, shape=(256, 384), lesion="fluid" if n % 2 else None))
    write_labels(folder / "labels.csv", [(f"{n}.png", "DME" if n % 2 else "NORMAL", f"P{n}") for n in range(16)])
    (folder / "tiny.toml").write_text(RECIPE)
    command = [sys.executable, "-m", "octdaemon", "train", folder, "--recipe", folder / "tiny.toml", "--cpu"]
    command += ["--out", folder / "tiny"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
        assert any("epoch 2 of 4" in line for line in killed.stderr)
        killed.send_signal(signal.SIGINT)
    (folder / "home").mkdir()
    at_home = os.environ | {"HOME": str(folder / "home")}
    resumed = subprocess.run(command, capture_output=True, text=True, check=False, env=at_home)
    assert resumed.returncode == 0, resumed.stderr
    (folder / "resumed.log").write_text(resumed.stderr)
    return folder


def test_training_resumes_and_leaves_no_scans_behind(site):
    first_fold = [line for line in (site / "resumed.log").read_text().splitlines() if line.startswith("fold-0")]
    assert len(first_fold) <= 2
    assert not list(site.glob("tiny.work/**/*.np[yz]"))


def test_training_calibrates_int8_and_starts_no_librarys_telemetry(site):
    assert load_bundle(site / "tiny").manifest.int8_margin
    # Where ONNX Runtime and OpenVINO keep the identifiers that they report under.
    assert [path for path in (site / "home").rglob("*") if path.name in ("Microsoft", "intel")] == []


def test_the_trained_bundle_tells_the_patients_kept_back_apart(site, tmp_path):
    run("evaluate", site / "tiny.work" / "test.csv", "--bundle", site / "tiny", "--out", tmp_path)
    everything = json.loads((tmp_path / "evaluation.json").read_text())["groups"]["all scans"]
    assert (everything["scans"], everything["ensemble"]["auc"]["value"]) == (4, 1)


def test_with_one_disease_among_the_labels_a_flagged_eye_is_taken_to_have_it(tmp_path):
    rows = real_scans("external", source="tvhl")[1::6]
    run(
        "evaluate",
        write_labels(tmp_path / "labels.csv", [(r["path"], r["label"], "") for r in rows]),
        "--out",
        tmp_path,
    )
    found = json.loads((tmp_path / "evaluation.json").read_text())
    labels, said = zip(*((scan["label"], scan["outcome"]) for scan in found["scans"]), strict=True)
    named = [{"abnormal": "DME", "normal": "NORMAL"}.get(outcome, outcome) for outcome in said]
    expected = f1_score(labels, named, labels=["DME", "NORMAL"], average="macro")
    assert found["findings"]["macro_f1"] != found["findings"]["macro_f1_among_labels"] == pytest.approx(expected)


def test_the_bundle_holds_no_patient_id_or_path(site):
    for file in (site / "tiny").glob("*.[jo]*"):
        assert b'"P1"' not in file.read_bytes()
        assert b"site-packages" not in file.read_bytes()


def test_evaluating_on_a_training_image_is_refused_even_under_another_name(site, tmp_path):
    for n in range(16):
        cv2.imwrite(str(tmp_path / f"copy{n}.bmp"), cv2.imread(str(site / f"{n}.png")))
    labels = write_labels(tmp_path / "labels.csv", [(f"copy{n}.bmp", "DME", f"Q{n}") for n in range(16)])
    with pytest.raises(OctdaemonError, match="12 of these 16"):
        run("evaluate", labels, "--bundle", site / "tiny", "--out", tmp_path)


def test_a_bundle_is_never_overwritten(site):
    with pytest.raises(OctdaemonError, match="already holds a bundle"):
        run("train", site, "--out", site / "tiny")


def test_scans_that_all_have_one_patient_id_are_refused_with_that_cause(site, tmp_path):
    rows = [(site / f"{n}.png", "DME" if n % 2 else "NORMAL", "ANON") for n in range(4)]
    with pytest.raises(OctdaemonError, match="too few patients, 1, for 7 folds"):
        run("train", write_labels(tmp_path / "labels.csv", rows), "--out", tmp_path / "out")


@pytest.mark.parametrize(("count", "is_raised"), [(29, False), (30, True)])
def test_a_few_abnormal_validation_scans_cannot_raise_the_threshold(count, is_raised):
    module("torch")
    from octdaemon.modelling import identity, member_training, recipe, training

    starter = recipe.load_recipe("starter")
    votes = np.tile([[0.6], [0.99]], (count, 4))
    scores = member_training.ValidationScores(votes, votes[:, 0] > 0.9, np.zeros(2 * count, bool))
    voted = member_training.fit_vote(training.draft_manifest(starter, identity.nothing_seen()), starter, [scores])
    assert (voted.default.threshold > 0.5) == is_raised


def test_weights_that_cannot_be_had_are_an_error_and_not_replaced(site, tmp_path):
    from octdaemon.modelling.initial_weights import initial_network
    from octdaemon.modelling.recipe import load_recipe

    with pytest.raises(OctdaemonError, match=r"resnet18\.tv_in1k\.safetensors"):
        initial_network(load_recipe("starter").members[0], 2, tmp_path)


def test_weights_come_from_a_folder_or_from_a_bundle(site, tmp_path):
    import timm
    from safetensors.torch import save_file

    from octdaemon.modelling.initial_weights import continued_network, initial_network
    from octdaemon.modelling.recipe import load_recipe

    member, published = load_recipe("starter").members[0], timm.create_model("resnet18").state_dict()
    save_file(published, tmp_path / "resnet18.tv_in1k.safetensors")
    assert initial_network(member, 2, tmp_path).trunk.layer2[0].conv1.weight.equal(published["layer2.0.conv1.weight"])

    starter = load_bundle("starter")
    continued = continued_network(member, ["normal", "other"], starter).state_dict()
    assert np.array_equal(continued["trunk.conv1.weight"], starter.weights(member.name)["trunk.conv1.weight"])
    assert len(continued["head.0.bias"]) == 2


def test_the_evaluation_page_is_self_contained_and_keeps_text_as_text(tmp_path):
    rows = real_scans("external", source="noor")[::8]
    labels = write_labels(tmp_path / "labels.csv", [(r["path"], r["label"], "") for r in rows])
    labels.write_text(labels.read_text().replace("patient", "patient,device").replace("AMD,", "AMD,,<B>AMD"))
    result = run("evaluate", labels, "--out", tmp_path)
    page, found = (tmp_path / "evaluation.html").read_text(), json.loads((tmp_path / "evaluation.json").read_text())

    assert "no patient ID" in result.stderr
    assert "no patient ID" in page
    assert "&lt;B&gt;AMD" in page
    assert "<B>" not in page
    assert page.count('src="') == page.count('src="data:') > 0
    assert re.findall(r'<svg [^>]*aria-label="(\w+)', page) == ["ROC", "ROC", "Calibration"]
    cleared = [scan["outcome"] == "normal" for scan in found["scans"] if scan["label"] == "NORMAL"]
    assert found["groups"]["all scans"]["ensemble"]["specificity"]["value"] == pytest.approx(np.mean(cleared))
    assert len(found["segments"]) == 6


def test_calibration_reaches_its_target_when_the_device_is_screened(tmp_path):
    rows = real_scans("external", source="tvhl")
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "ours.toml").write_text('name = "Ours"\n[[match]]\nrows = 573\n')
    (tmp_path / "site.toml").write_text(f"profiles_dir = '{tmp_path / 'profiles'}'")
    labels = [SHARED_DATA / "external", "--only", "source=tvhl", "--config", tmp_path / "site.toml"]
    with pytest.raises(OctdaemonError, match="No device could be calibrated"):
        run("calibrate", *labels, "--only", "label=DME", "--out", tmp_path / "ours")
    run("calibrate", *labels, "--sensitivity", 0.85, "--out", tmp_path / "ours")

    diseased = [row["path"] for row in rows if row["label"] == "DME"]
    screened = run("screen", *diseased, "--json", "--bundle", tmp_path / "ours", "--config", tmp_path / "site.toml")
    eyes = [json.loads(line) for line in screened.stdout.splitlines()]
    assert np.mean([eye["outcome"] == "abnormal" for eye in eyes]) > 0.85
    assert {(eye["provenance"]["device"], eye["provenance"]["validated_on_device"]) for eye in eyes} == {
        ("Ours (assumed)", False)
    }
    with pytest.raises(OctdaemonError, match="trained or calibrated"):
        run("evaluate", *labels, "--bundle", tmp_path / "ours", "--out", tmp_path)


@pytest.mark.parametrize("command", ["train", "evaluate", "calibrate"])
def test_command_rejects_unknown_labels_and_accepts_a_label_map(tmp_path, command):
    labels = write_labels(tmp_path / "labels.csv", [("0.png", "n.p.", "P0"), ("1.png", "ungradable", "P1")])
    with pytest.raises(OctdaemonError, match=r"(?s)Unknown labels: 2.*'n\.p\.'.*'ungradable'"):
        run(command, labels, "--out", tmp_path / "out")
    (tmp_path / "map.csv").write_text("label,meaning\nn.p.,EXCLUDE\nungradable,NORMAL\n")
    with pytest.raises(OctdaemonError, match=r"line 3: there is no file .*1\.png"):
        run(command, labels, "--label-map", tmp_path / "map.csv", "--out", tmp_path / "out")


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_command_rejects_scans_that_a_model_selected(tmp_path, command):
    (tmp_path / "0.png").touch()
    (tmp_path / "labels.csv").write_text("file,label,sampled\n0.png,AMD,no\n")
    with pytest.raises(OctdaemonError, match="All 1 scans have sampled=no"):
        run(command, tmp_path, "--out", tmp_path / "out")


def test_calibrate_rejects_noisy_labels_with_both_specificities(tmp_path):
    rows = real_scans("external", source="tvhl")
    normal, diseased = ([row["path"] for row in rows if row["label"] == label] for label in ("NORMAL", "DME"))
    labelled = [(path, "NORMAL") for path in normal[:40]] + [(path, "DME") for path in normal[40:48] + diseased[:56]]
    labels = write_labels(tmp_path / "labels.csv", [(*row, f"P{index}") for index, row in enumerate(labelled)])
    with pytest.raises(OctdaemonError, match=r"below --min-specificity 0\.8") as raised:
        run("calibrate", labels, "--out", tmp_path / "out")
    before, after = map(float, re.search(r"specificity (\S+) -> (\S+)", str(raised.value)).groups())
    assert after < 0.5 < before
    assert list((tmp_path / "out").iterdir()) == []


def test_explanations_lie_on_the_lesion_in_the_original_geometry(tmp_path):
    # Its largest cyst is centred 59% across and 37% down.
    (row,) = real_scans("external", file="tvhl/DME/1978_OD_o_2.jpg")
    run("explain", shutil.copy(row["path"], tmp_path / "眼.jpg"), "--out", tmp_path)
    for name in ("cam", "grad-cam", "lime"):
        picture = cv2.imdecode(np.fromfile(tmp_path / f"眼-1-{name}.png", np.uint8), cv2.IMREAD_COLOR).astype(int)
        orange = picture[..., 2] - picture[..., 0]
        assert orange.shape == (573, 640)
        assert orange.sum(axis=0).argmax() / 640 == pytest.approx(0.59, abs=0.06), name
        assert np.average(np.arange(573), weights=orange[:, 378].clip(0)) / 573 == pytest.approx(0.37, abs=0.08), name
    assert (tmp_path / "眼-1-forest.png").exists()
