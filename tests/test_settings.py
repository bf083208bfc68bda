import re

import pytest

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.peers import Peer
from octdaemon.domain.shipped import CONFIG_DIR
from octdaemon.settings import Settings, read_settings


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        file = tmp_path / "site.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_settings(file, flags)

    return read


def test_flags_win_over_variables_which_win_over_the_file(read, monkeypatch):
    monkeypatch.setenv("OCTDAEMON_PORT", "2")
    monkeypatch.setenv("OCTDAEMON_RUNTIME", "variable")
    settings = read("port = 1\nruntime = 'file'\nbundle = 'file'", port=3)
    assert (settings.port, settings.runtime, settings.bundle) == (3, "variable", "file")


def test_a_variable_holds_a_list_with_commas(monkeypatch):
    monkeypatch.setenv("OCTDAEMON_DESTINATIONS", "A@pacs:104, B@[::1]:11112, A@pacs:104")
    assert read_settings(None, {}).destinations == (
        Peer(ae_title="A", host="pacs", port=104),
        Peer(ae_title="B", host="::1", port=11112),
    )


def test_a_file_as_notepad_saves_it_is_read(read):
    assert read("\ufeff# 眼科\r\n\r\n  port = 104 \r\n").port == 104


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("port = 1\r\n\r\ndestination = []", "line 3: there is no setting 'destination'. Did you mean 'destinations'"),
        ("PORT = 1", "Did you mean 'port'"),
        ("# site\n[dicom]\nport = 1", "line 2: there is no setting 'dicom'"),
        ("\nport = 70000", "line 2: port"),
        ("destinations = ['pacs:104']", "'pacs:104' is not AET@HOST:PORT"),
        ("senders = ['OCT@scanner']", "'OCT@scanner' is not AET@ADDRESS"),
        ("ae_title = 'LONGER_THAN_SIXTEEN'", "not an AE title"),
        ("character_set = 'klingon'", "character set 'klingon' is unknown"),
        ("night = '8pm-6am'", "not two times of day"),
        ("time_zone = 'JST'", "not a time zone"),
        ("sources = ['pacs']", "not AET@HOST:PORT"),
        ("sources = ['ftp://pacs']", "a DICOMweb URL looks like"),
        ("modalities = ['OP*']", "not a modality"),
        ("modalities = []", "line 1: modalities"),
        ("retention_days = 0", "line 1: retention_days"),
        ("http_port = 8080\nhttp_host = '0.0.0.0'", "Set an http_token"),
        ("rejection_notes = ['PACS@pacs:104']", "not one of the destinations"),
        ("data_dir = '/srv/oct/data'\nwatch_dirs = ['/srv/oct']", "holds the daemon's own files"),
        ("port = 8042\nhost = '0.0.0.0'\nhttp_port = 8042", "port and http_port are both 8042"),
        ("http_port = true", "line 1: http_port: it takes a number"),
        ("retention_days = true", "line 1: retention_days: it takes a number"),
        ("http_url = 'https://oct:80a'", "line 1: http_url: Port"),
        ("data_dir = ''", "line 1: data_dir: it is empty"),
        ("data_dir = '~nobody-here/oct'", "no home folder"),
        ("port = 1\nport = 2\n", "line 2.*given twice"),
        ("\nport =\u00a0104", "line 2.*NO-BREAK SPACE"),
        ("ae_title = \u2018OCT\u2019", "LEFT SINGLE QUOTATION MARK"),
        ("shadow = True", "lower case"),
        ("labels_encoding = 'excel'", "not a text encoding"),
        ('\ndata_dir = "C:\\octdaemon"', "line 2.*single quotes"),
        ("\n# 眼科".encode("cp932"), "line 2: the text is not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_line_and_cause(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


def test_letter_case_makes_no_difference_to_a_choice_or_an_address(read):
    settings = read("retrieve = 'GET'\nhttp_url = 'HTTPS://oct.example.org'")
    assert (settings.retrieve, settings.worklist_url) == ("get", "https://oct.example.org")


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("OCTDAEMON_PORT", "dicom")
    with pytest.raises(ConfigError, match="OCTDAEMON_PORT"):
        read_settings(None, {})


def test_the_database_password_is_not_shown(read):
    assert "hunter2" not in repr(read("database_url = 'postgresql://me:hunter2@db/oct'"))


@pytest.mark.parametrize(
    "content",
    [
        "sources = ['https://me:hunter2@pacs/dicom-web']",
        "sources = ['me:hunter2@pacs/dicom-web']",
        "http_token = 'hunter2'",
    ],
)
def test_a_secret_that_is_refused_is_not_shown(read, content):
    with pytest.raises(ConfigError) as caught:
        read(content)
    assert "hunter2" not in str(caught.value)


def test_the_example_and_the_manual_cover_every_setting(read):
    example = (CONFIG_DIR / "octdaemon.example.toml").read_text()
    assert read(example) == Settings()
    everything = re.sub(r"(?m)^# (?=\w+ = )", "", example)
    with pytest.raises(ConfigError, match="openssl rand"):  # or its token would be one that anyone can read
        read(everything)
    assert read(everything.replace("'SECRET'", repr("s" * 16))).model_fields_set == set(Settings.model_fields)
    manual = (CONFIG_DIR.parent / "docs" / "configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []
