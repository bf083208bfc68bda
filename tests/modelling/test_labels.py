import re
import zipfile

import pytest

from octdaemon.domain.errors import ConfigError
from octdaemon.modelling.labels import class_of, labels_text, read_labels
from octdaemon.store.reading.readings import Finding
from tests.support.outside import SHARED_DATA, real_scans

CLEAN = "file,label,patient,device\nscans/a.png,NORMAL,7,Canon\nscans/眼 b.png,AMD,P2,Nidek\n"
SITE_LABELS = ["所見なし", "異常所見なし", "n.p.", "A", "判定不能", "ungradable"]
LABEL_MAP = (
    "label,meaning\n所見なし,NORMAL\n異常所見なし,normal\nN.P.,NORMAL\nA,AMD\n判定不能,EXCLUDE\nungradable,exclude\n"
)
CATCH_ALL = {"normal": ["NORMAL"], "unspecified": ["*"]}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("a.png", "眼 b.png"):
        (tmp_path / "scans" / name).touch()

    def read(text, saved_as="utf-8", **options):
        (tmp_path / "labels.csv").write_bytes(text.encode(saved_as))
        return [(s.path.name, s.label, s.patient, s.device) for s in read_labels(tmp_path / "labels.csv", **options)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("file,label,patient", "File Name,LABEL,Patient ID").replace("NORMAL", "Normal"),
        "Checkup scans, spring,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",7,", ",007,").replace("P2", "p2"),
        CLEAN.replace(",7,", ",7.0,"),
        CLEAN + "./scans/a.png,normal,7,Canon\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == [("a.png", "NORMAL", "7", "Canon"), ("眼 b.png", "AMD", "P2", "Nidek")]


def test_japanese_excel_needs_its_encoding_named(read):
    with pytest.raises(ConfigError, match=r"line 3.*labels_encoding"):
        read(CLEAN, saved_as="cp932")
    assert read(CLEAN, saved_as="cp932", encoding="cp932") == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NORMAL", "NORMLA", "'NORMLA' .* line 2"),
        ("NORMAL", "healthy", "'healthy' .* line 2"),
        ("NORMAL", "normal (slight blur)", "slight blur.* line 2"),
        ("AMD", "unspecified", "'unspecified' .* line 3"),
        ("AMD", "exclude", "'exclude' .* line 3"),
        ("Canon", '"Canon', "quote that is never closed"),
        ("NORMAL", "0", "'0' .* line 2"),
        ("AMD", "", "'' .* line 3"),
        ("a.png", "c.png", "line 2: there is no file"),
        ("眼 b.png", "a.png", "line 3 gives a.png another label"),
        ("P2", "1.23457E+11", "line 3: a spreadsheet has rounded"),
        ("Nidek", "Nidek, Japan", "line 3 has more cells"),
        ("label", "verdict", "no heading line"),
        ("device", "only_eye", "line 2: only_eye is 'CANON'"),
        ("device", "sampled", "line 2: sampled is 'Canon'"),
        ("patient,device", "only_eye,Only eye", "two columns could be the only_eye"),
        ("scans/a.png", "", "line 2: there is no file"),
        ("device", "diagnosis", "line 1: two columns could be the label"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(ConfigError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("device", ["=1+1", " @SUM(A1)", "\uff1d1", "-1", "'=1", "'quoted'"])
def test_what_is_written_is_no_formula_and_reads_back_the_same(read, device):
    text = labels_text([{"file": "scans/a.png", "label": "AMD", "device": device}])
    assert f""""'{device.strip()}""" in text
    assert read(text) == [("a.png", "AMD", "", device.strip())]


def test_rows_can_be_chosen_by_any_column(read):
    assert [row[0] for row in read(CLEAN, only=["device=canon"])] == ["a.png"]
    with pytest.raises(ConfigError, match="one of the columns file, label, read_by, device"):
        read(CLEAN.replace("patient", "Read by"), only=["site=x"])
    with pytest.raises(ConfigError, match=r"None of the 2 .* has device=Zeiss"):
        read(CLEAN, only=["device=Zeiss"])


@pytest.mark.parametrize(("yes", "no"), [("yes", "No"), ("TRUE", "FALSE"), ("1", "0"), ("y", "n")])
def test_a_scan_that_was_not_sampled_is_known_however_that_is_typed(read, tmp_path, yes, no):
    text = CLEAN.replace("device", "sampled").replace("Canon", yes).replace("Nidek", no)
    assert [row[0] for row in read(text, only=["sampled=yes"])] == ["a.png"]
    assert [scan.is_sampled for scan in read_labels(tmp_path)] == [True, False]


def test_the_worklists_download_is_to_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "labels.zip", "w") as download:
        download.writestr("labels.csv", CLEAN)
    with pytest.raises(ConfigError, match="Unpack it"):
        read_labels(tmp_path / "labels.zip")


def test_folders_name_the_labels_and_strays_are_passed_over(tmp_path):
    for name in ("normal/a.JPG", "normal/Thumbs.db", "Abnormal/2026/b"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"pixels")
    assert {(s.path.name, s.label) for s in read_labels(tmp_path)} == {("a.JPG", "NORMAL"), ("b", "ABNORMAL")}


def test_a_label_falls_to_its_class_or_to_the_catch_all():
    classes = {"normal": ["NORMAL"], "AMD": ["cnv"]}
    assert [class_of(label, classes) for label in ("CNV", "AMD", "RP")] == ["AMD", "AMD", None]
    assert class_of("RP", classes | {"unspecified": ["*"]}) == "unspecified"


@pytest.fixture
def resolve(tmp_path):
    def resolve(labels, label_map=None, classes=CATCH_ALL):
        for index in range(len(labels)):
            (tmp_path / f"{index}.png").touch()
        rows = [{"file": f"{index}.png", "label": label} for index, label in enumerate(labels)]
        (tmp_path / "labels.csv").write_text(labels_text(rows), encoding="utf-8")
        (tmp_path / "map.csv").write_text(label_map or "", encoding="utf-8")
        scans = read_labels(tmp_path, classes=classes, label_map=label_map and tmp_path / "map.csv")
        return [scan.label for scan in scans]

    return resolve


def test_one_error_lists_every_unknown_label_despite_a_catch_all_class(resolve):
    with pytest.raises(ConfigError) as raised:
        resolve(["NORMAL", *SITE_LABELS, "a", "unspecified", "*"])
    listed = re.findall(r"'(.+)' \(scans: (\d)\), first at .* line (\d+)", str(raised.value))
    assert [label for label, _, _ in listed] == [*SITE_LABELS, "unspecified", "*"]
    assert listed[3] == ("A", "2", "6")


def test_label_map_gives_normal_a_finding_or_exclusion(resolve, caplog):
    assert resolve([*SITE_LABELS, "DME"], LABEL_MAP) == ["NORMAL", "NORMAL", "NORMAL", "AMD", "DME"]
    assert "excludes 2 of 7 scans" in caplog.text


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        (LABEL_MAP.replace("A,AMD", "A,NORMLA"), "line 5: the meaning of 'A' is 'NORMLA'"),
        (LABEL_MAP.replace("A,AMD", "A,"), "line 5: the meaning of 'A' is ''"),
        (LABEL_MAP + "a,NORMAL\n", "line 8: 'a' is mapped to both AMD and NORMAL"),
        (LABEL_MAP.replace("A,AMD\n", ""), "Unknown labels: 1\n  'A'"),
        (LABEL_MAP.replace("meaning", "to"), "columns label and meaning"),
        (re.sub(r"(?i),(normal|amd)", ",EXCLUDE", LABEL_MAP), "excludes all 6"),
    ],
)
def test_invalid_label_map_is_rejected(resolve, label_map, message):
    with pytest.raises(ConfigError, match=message):
        resolve(SITE_LABELS, label_map)


def test_labels_of_a_recipe_need_no_map(resolve):
    classes = {"normal": ["所見なし"], "RP": ["retinitis"]}
    labels = resolve(["所見なし", "RP", "Retinitis"], classes=classes)
    assert [class_of(label, classes) for label in labels] == ["normal", "RP", "RP"]


def test_labels_that_the_worklist_exports_need_no_map(resolve):
    labels = ["NORMAL", "ABNORMAL", *Finding]
    assert resolve(labels) == labels


@pytest.mark.parametrize("part", ["train", "external"])
def test_labels_of_the_public_data_need_no_map(part):
    expected = [row["label"] for row in real_scans(part)]
    assert [scan.label for scan in read_labels(SHARED_DATA / part)] == expected


def test_unknown_label_directory_is_rejected(tmp_path):
    (tmp_path / "判定不能").mkdir()
    (tmp_path / "判定不能" / "a.png").write_bytes(b"pixels")
    with pytest.raises(ConfigError, match="Unknown labels: 1\n  '判定不能'"):
        read_labels(tmp_path)
