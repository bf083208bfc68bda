import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from octdaemon.cli.app import app
from octdaemon.inference.bundle import load_bundle
from tests.support import scans
from tests.support.scans import retina, save, scan


def invoke(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in" / "scan.dcm"


def test_it_shows_how_each_file_is_understood_and_no_identifier(path):
    private = {"PatientName": "Secret", "PatientID": "Secret", "SeriesDescription": "Macula line of Mr Secret"}
    dataset = scan([retina(), scans.blink()], scans.NIDEK, laterality="L", **private)
    save(dataset, path).with_name("broken").touch()
    lines = [" ".join(line.split()) for line in invoke(path.parent).splitlines()]
    assert {"profile nidek.toml", "geometry columns 1024, rows 512, frames 2", "eye L", "pattern line"} <= set(lines)
    for start in ("quality macula", "foveal_frames 1", "skipped frame 2:", "refused The file"):
        assert any(line.startswith(start) for line in lines)
    assert not any(word in line for line in lines for word in ("Secret", dataset.SeriesInstanceUID))


def test_a_site_can_see_its_profile_work(path, tmp_path, monkeypatch):
    save(scan([retina()[::-1]]), path)
    assert json.loads(invoke(path, "--json"))["usable_frames"] == 0

    (tmp_path / "acme.toml").write_text("flip = 'vertical'\n[[match]]\nmanufacturer = 'acme'\n")
    monkeypatch.setenv("OCTDAEMON_PROFILES_DIR", str(tmp_path))
    facts = json.loads(invoke(path, "--json", "--save", tmp_path / "pictures"))
    assert (facts["profile"], facts["usable_frames"]) == ("acme.toml", 1)
    view = load_bundle("starter").manifest.preprocessing
    with Image.open(tmp_path / "pictures" / "0001-frame001-normalised.png") as picture:
        assert picture.size == (view.columns, view.rows)
