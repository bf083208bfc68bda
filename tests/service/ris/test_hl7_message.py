from dataclasses import replace
from datetime import UTC, datetime

import pytest

from octdaemon.dicom.particulars import particulars_in_file
from octdaemon.domain.listeners import Hl7Listener
from octdaemon.domain.notice import EyeFlag, Name, Notice, Particulars, Script
from octdaemon.domain.orders import Order, Urgency
from octdaemon.domain.results import Laterality, Outcome
from octdaemon.service.ris.hl7_message import build_message
from tests.support import scans
from tests.support.records import PROVENANCE
from tests.support.ris import Message, strictly_parsed

NOTICE = Notice(
    study_uid="1.2.3",
    patient_id="P1",
    accession_number="A1",
    day="20200314",
    particulars=Particulars(birth_date="19600102", sex="M", issuer="HOSP", study_time="0930"),
    order=None,
    flag=Outcome.ABNORMAL,
    eyes=(
        EyeFlag(side=Laterality.LEFT, outcome=Outcome.ABNORMAL, probability=0.9),
        EyeFlag(side=None, outcome=Outcome.NOT_ANALYSED, probability=None),
    ),
    notes=(),
    made_by=(PROVENANCE,),
)
CODECS = {"utf-8": "utf-8", "iso-ir87": "iso2022_jp", "latin-1": "latin-1", "ascii": "ascii"}


def written(charset="utf-8", is_correction=False, **changes):
    to = Hl7Listener.parse(f"ris:2575?charset={charset}&application=RIS&facility=Eye%20Centre")
    at = datetime(2020, 3, 14, 10, tzinfo=UTC)
    data = build_message(replace(NOTICE, **changes), to, "ID1", at, sender="OCTDAEMON", is_correction=is_correction)
    strictly_parsed(data, CODECS[charset])
    return Message(data, CODECS[charset])


def test_second_message_for_a_study_stays_preliminary():
    message = written(is_correction=True)
    assert message["OBR-25"] == "P"
    assert {segment[11] for segment in message.segments if segment[0] == "OBX"} == {"O", "P"}
    assert message.observations("121106")[-1][5] == "Replaces any earlier preliminary result for this study."


def test_each_field_is_where_a_ris_looks_for_it():
    message = written()
    expected = {
        "MSH-5": "RIS",
        "MSH-6": "Eye Centre",
        "MSH-9": "ORU^R01^ORU_R01",
        "MSH-12": "2.5.1",
        "PID-3": "P1^^^HOSP^PI",
        "PID-7": "19600102",
        "PID-8": "M",
        "OBR-7": "202003140930",
        "OBR-18": "A1",
        "OBR-25": "P",
        "TQ1-9": "A^ASAP^HL70485",
    }
    assert {place: message[place] for place in expected} == expected
    assert (message.flag, message.value("113014"), message.value("LEFT_EYE_PROB")) == ("A", "1.2.3", "0.900")
    assert message.eyes == ("Not scanned, or no result", "Abnormal")
    assert message.observations("UNKNOWN_EYE")[0][8] == "IND"


@pytest.mark.parametrize(
    ("flag", "ordered", "expected"),
    [("normal", None, "NR"), ("not_analysed", "LOW", "INDR"), ("normal", "HIGH", "NA"), ("abnormal", "STAT", "AS")],
)
def test_the_priority_is_raised_and_never_lowered(flag, ordered, expected):
    message = written(flag=Outcome(flag), order=Order(priority=ordered and Urgency(ordered)))
    assert message.flag + message["TQ1-9"][0] == expected
    assert message["OBR-27"][-1] == expected[-1]


def test_a_senders_text_stays_text():
    name = Name(Script.ALPHABETIC, "O|Brien&Co", "a~b\\c", '""')
    message = written(patient_id="1^2\rOBX|\x1c", accession_number="A|1", particulars=Particulars(names=(name,)))
    assert message["PID-3"] == r"1\S\2\X0D\OBX\F\\X1C\^^^^PI"
    assert message["PID-5"] == r"O\F\Brien\T\Co^a\R\b\E\c^\X2222\^^^^L^A"
    assert message["OBR-18"] == r"A\F\1"


def test_a_study_with_no_accession_number_name_or_date_is_still_valid():
    message = written(accession_number="", day="", particulars=Particulars())
    assert [message[place] for place in ("OBR-18", "OBR-3", "OBR-7", "PID-5")] == ["", "1.2.3", "", "^^^^^^U"]


YAMADA = "Yamada^Tarou=山田^太郎=やまだ^たろう"
LATIN, KANJI, KANA = "Yamada^Tarou^^^^^L^A", "山田^太郎^^^^^L^I", "やまだ^たろう^^^^^L^P"
HALF_WIDTH = "ﾔﾏﾀﾞ^ﾀﾛｳ".encode("shift_jis")


@pytest.mark.parametrize(
    ("declared", "name", "charset", "expected"),
    [
        (b"\\ISO 2022 IR 87", YAMADA.encode("iso2022_jp"), "utf-8", [LATIN, KANJI, KANA]),
        (b"ISO_IR 192", YAMADA.encode(), "iso-ir87", [LATIN, KANJI, KANA]),
        (b"ISO_IR 192", YAMADA.encode(), "ascii", [LATIN]),
        (b"ISO_IR 192", "=髙田^太郎=やまだ^たろう".encode(), "iso-ir87", [KANA]),  # 髙 is not in JIS X 0208
        (b"ISO_IR 13", HALF_WIDTH, "iso-ir87", ["ヤマダ^タロウ^^^^^L^A"]),
        (b"ISO_IR 100", "Müller^Jo^K^Dr^Jr".encode("latin-1"), "latin-1", ["Müller^Jo^K^Jr^Dr^^L^A"]),
        (b"", YAMADA.encode("cp932"), "utf-8", [LATIN]),
        (b"", YAMADA.encode("iso2022_jp"), "utf-8", [LATIN]),
    ],
)
def test_a_name_arrives_as_it_is_or_not_at_all(tmp_path, declared, name, charset, expected):
    path = scans.save_with_bytes(scans.tiny(), tmp_path / "scan.dcm", SpecificCharacterSet=declared, PatientName=name)
    assert written(charset, particulars=particulars_in_file(path, None))["PID-5"].split("~") == expected


def test_the_header_names_the_character_set():
    assert [written(charset)["MSH-18"] for charset in CODECS] == ["UNICODE UTF-8", "~ISO IR87", "8859/1", "ASCII"]
    assert written("iso-ir87")["MSH-20"] == "ISO 2022-1994"


@pytest.mark.parametrize(
    "text", ["ris", "A@ris:1", "ris:0", "ris:1?charset=sjis", "ris:1?x=1", "ris:1?backlog_days=-1"]
)
def test_a_mistyped_listener_is_refused(text):
    with pytest.raises(ValueError, match=r"HOST:PORT|charset|backlog_days"):
        Hl7Listener.parse(text)
