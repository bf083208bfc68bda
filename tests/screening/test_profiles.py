import numpy as np
import pytest
from PIL import Image

from octdaemon.domain.errors import ConfigError, UnusableError
from octdaemon.screening.files import describe, read_frames
from octdaemon.screening.profiles import load_profiles
from tests.support import scans
from tests.support.scans import save, tiny

MATCH = "[[match]]\nmanufacturer = 'acme'\n"
PIXELS = scans.noise()


@pytest.fixture
def site(tmp_path):
    def load(text, name="acme.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_profiles(tmp_path)

    return load


@pytest.fixture
def path(tmp_path):
    return save(tiny(), tmp_path / "scan.dcm")


@pytest.mark.parametrize(
    ("manufacturer", "model", "profile", "device"),
    [
        ("CANON INC.", "OCT-HS100", "canon.toml", "Canon OCT-HS100"),
        ("Nidek Co., Ltd.", "RS-3000 Advance", "nidek.toml", "Nidek RS-3000"),
        ("Canon", "Xephilio OCT-S1", "generic.toml", "Canon Xephilio OCT-S1"),
        (None, None, "generic.toml", "unknown"),
    ],
)
def test_a_device_is_known_by_its_make_and_model(path, manufacturer, model, profile, device):
    scan = describe(save(tiny(Manufacturer=manufacturer, ManufacturerModelName=model), path), load_profiles())
    assert (scan.profile_file, scan.device) == (profile, device)


def test_size_names_a_device_only_when_the_file_names_none(path):
    Image.new("L", (1024, 1176)).save(path, "TIFF")
    assert describe(path, load_profiles()).device == "Canon OCT-HS100 (assumed)"
    assert describe(save(tiny(Rows=1176, Columns=1024), path), load_profiles()).device == "Acme Tomo 1"


@pytest.mark.parametrize(
    ("match", "attributes", "expected"),
    [
        ("rows = 512", {}, "Ours (assumed)"),
        ("manufacturer = '^$'", {"Manufacturer": None}, "Ours (assumed)"),
        ("manufacturer = 'acme'\nrows = 512", {"ManufacturerModelName": None}, "Ours (assumed)"),
        ("manufacturer = 'acme'\nrows = 512", {}, "Ours"),
        ("rows = 512\n[[match]]\nmodel = 'tomo'", {}, "Ours"),
    ],
)
def test_device_is_assumed_unless_the_file_identifies_it(site, path, match, attributes, expected):
    profiles = site(f"name = 'Ours'\n[[match]]\n{match}")
    assert describe(save(tiny(Rows=512, **attributes), path), profiles).device == expected


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("crop = { top = 1, bottom = 2, left = 3, right = 4 }", PIXELS[1:-2, 3:-4]),
        ("rotate = 90", PIXELS[::-1].T),
        ("rotate = 180", PIXELS[::-1, ::-1]),
        ("flip = 'horizontal'", PIXELS[:, ::-1]),
        ("flip = 'vertical'", PIXELS[::-1]),
        ("invert = true", PIXELS.max() - PIXELS),
        ("gamma = 2", (PIXELS / PIXELS.max()) ** 2 * 65535),
    ],
)
def test_each_option_has_its_effect(site, path, option, expected):
    (frame,) = read_frames(path, site(f"name = 'Ours'\n{option}\n{MATCH}"))
    np.testing.assert_allclose(frame.pixels, expected, atol=0.51)
    assert (frame.device, frame.laterality, frame.number) == ("Ours", "R", 1)


def test_a_crop_of_everything_refuses_the_file(site, path):
    with pytest.raises(UnusableError, match="crop"):
        list(read_frames(path, site(f"crop = {{ left = 99 }}\n{MATCH}")))


def test_a_sites_profile_is_tried_before_the_shipped_ones(site, path):
    profiles = site("name = 'Ours'\n[[match]]\nmodel = 'hs100'", "zz.toml")
    assert (
        describe(save(tiny(Manufacturer="Canon", ManufacturerModelName="OCT-HS100"), path), profiles).device == "Ours"
    )


@pytest.mark.parametrize(("name", "head"), [("acme.toml", MATCH), ("generic.toml", "")])
def test_a_site_replaces_single_description_patterns(site, path, name, head):
    profiles = site(f"{head}[descriptions]\ndisc = 'sehnerv'\ncircle = ''", name)
    texts = ("Sehnerv", "Disc", "Circle", "Cornea")
    refused = [bool(describe(save(tiny(SeriesDescription=text), path), profiles).refusal) for text in texts]
    assert refused == [True, False, False, True]


def test_a_profile_as_notepad_saves_it_is_read(site, path):
    text = f"name = '眼科 1'\n{MATCH}".replace("\n", "\r\n").encode("utf-8-sig")
    assert describe(path, site(text, "ACME.TOML")).device == "眼科 1"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"gama = 2\n{MATCH}", "gama"),
        (f"{MATCH}rotate = 90", "match.0.rotate"),
        (f"rotate = 45\n{MATCH}", "rotate"),
        (f"{MATCH}[descriptions]\ndisk = 'x'", "disk"),
        ("[[match]]\nmodel = '('", "model"),
        ("name = 'Ours'", "needs a"),
        ("[[match]]", "needs a"),
        ("\nname = Ours", "line 2"),
        ("name = '眼科'".encode("cp932"), "UTF-8"),
    ],
)
def test_a_wrong_profile_is_an_error_that_names_the_file_and_the_cause(site, text, named):
    with pytest.raises(ConfigError, match=rf"acme\.toml.*{named}"):
        site(text)


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="nowhere"):
        load_profiles(tmp_path / "nowhere")
