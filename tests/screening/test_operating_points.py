"""What a bundle's thresholds and validation become in a result."""

import hashlib
import json
import shutil

import cv2
import pytest

from octdaemon.inference.bundle import CHECKSUMS_FILE, MANIFEST_FILE, load_bundle
from octdaemon.inference.operating_point import OperatingPoint, ValidationResult, centre_probability
from tests.support.scans import retina, save, scan

VALIDATION = ValidationResult(abnormal_patient_count=30, normal_patient_count=30, sensitivity=1, specificity=0.9)
POINTS = [
    OperatingPoint(threshold=0.61),
    OperatingPoint(threshold=0.9999),
    OperatingPoint(threshold=1e-9, slope=3),
    OperatingPoint(threshold=0.0013, slope=0.7, intercept=-2.5),
]


@pytest.mark.parametrize("point", POINTS)
def test_centring_keeps_every_outcome(point):
    scores = [1e-5, 1e-3, 0.03, 0.55, 0.609, 0.611, 0.99, 0.99999]
    probabilities = [point.centre_threshold().calibrated(score) for score in scores]
    assert [p >= 0.5 for p in probabilities] == [point.calibrated(score) >= point.threshold for score in scores]
    expected = [centre_probability(point.calibrated(score), point.threshold) for score in scores]
    assert probabilities == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("point", "lesion", "outcome"), [(POINTS[3], None, "abnormal"), (POINTS[1], "drusen", "normal")]
)
def test_probability_and_votes_agree_with_the_outcome(screener, screen, tmp_path, monkeypatch, point, lesion, outcome):
    monkeypatch.setitem(screener.bundle.manifest.devices, "Acme Tomo 1", point)
    (eye,) = screen(save(scan([retina(0, lesion)]), tmp_path / "scan.dcm"))
    assert (eye.outcome, eye.provenance.threshold) == (outcome, 0.5)
    median_vote = sorted(eye.votes.values())[len(eye.votes) // 2]
    shown = (eye.probability, eye.driving_frames[0].probability, median_vote)
    assert [value >= 0.5 for value in shown] == [outcome == "abnormal"] * 3


@pytest.mark.parametrize(
    ("device", "manufacturer", "model", "size"),
    [("Nidek RS-3000", "NIDEK", "RS-3000", (1024, 512)), ("Canon OCT-HS100", "Canon", "OCT-HS100", (1024, 1176))],
)
def test_size_selects_the_threshold_and_never_validates(
    screener, screen, tmp_path, monkeypatch, device, manufacturer, model, size
):
    point = OperatingPoint(threshold=1e-5, validation=VALIDATION)
    monkeypatch.setitem(screener.bundle.manifest.devices, device, point)
    cv2.imwrite(str(tmp_path / "plain.png"), cv2.resize(retina(), size))
    (plain,) = screen(tmp_path / "plain.png")
    (dicom,) = screen(save(scan(Manufacturer=manufacturer, ManufacturerModelName=model), tmp_path / "scan.dcm"))
    assert [(eye.outcome, eye.provenance.device, eye.provenance.validated_on_device) for eye in (plain, dicom)] == [
        ("abnormal", f"{device} (assumed)", False),
        ("abnormal", device, True),
    ]


@pytest.mark.parametrize("validation", [{}, {"validation": VALIDATION.model_dump()}])
def test_manifest_validates_only_with_held_out_figures(screener, tmp_path, validation):
    directory = shutil.copytree(screener.bundle.folder, tmp_path / "bundle")
    fields = json.loads((directory / MANIFEST_FILE).read_bytes())
    fields["devices"] = {"Ours": {"threshold": 0.03, "slope": 0.7, "intercept": -2.5, "validated": True} | validation}
    (directory / MANIFEST_FILE).write_text(json.dumps(fields))
    checksums = (directory / CHECKSUMS_FILE).read_text().split()[::2]
    checksums[0] = hashlib.sha256((directory / MANIFEST_FILE).read_bytes()).hexdigest()
    (directory / CHECKSUMS_FILE).write_text("\n".join(checksums))

    bundle = load_bundle(directory)
    assert bundle.content_hash == hashlib.sha256(bytes.fromhex("".join(checksums))).hexdigest()
    assert bundle.operating_point("Ours").validated == bool(validation)
    assert bundle.manifest.devices["Ours"].model_dump() == fields["devices"]["Ours"] | {"validated": bool(validation)}
