"""A study's flag as an HL7 v2.5.1 ORU^R01, laid out after IHE Results Distribution."""

import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime

from octdaemon.dicom import report_codes as codes
from octdaemon.dicom.report_codes import PRIVATE_SCHEME, Code
from octdaemon.domain.listeners import Hl7Charset, Hl7Listener
from octdaemon.domain.notice import Name, Notice
from octdaemon.domain.orders import Urgency
from octdaemon.domain.results import Laterality, Outcome, probability_text
from octdaemon.service.ris.wording import EYE_CODES, INTERPRETATIONS, NO_RESULT, NOT_SCANNED

# Python's codec, MSH-18 and MSH-20. For Japanese, ASCII comes first and ISO 2022 switches from it, as JAHIS has it.
_CHARSETS = {
    Hl7Charset.UTF_8: ("utf-8", "UNICODE UTF-8", ""),
    Hl7Charset.ISO_IR87: ("iso2022_jp", "~ISO IR87", "ISO 2022-1994"),
    Hl7Charset.LATIN_1: ("latin-1", "8859/1", ""),
    Hl7Charset.ASCII: ("ascii", "ASCII", ""),
}
_ESCAPES = {"|": "F", "^": "S", "~": "R", "\\": "E", "&": "T"}  # chapter 2.7
_HALF_WIDTH_KANA = re.compile("[\uff61-\uff9f]+")
# Also for an update: "C" replaces a final result (tables 0085 and 0123), and only a reader makes one final.
_PRELIMINARY = "P"
_UPDATE_COMMENT = "Replaces any earlier preliminary result for this study."
_STUDY = Code("113014", "DCM", "DICOM Study")
_STAT, _ASAP, _ROUTINE = (
    Code(letter, "HL70485", word) for letter, word in (("S", "Stat"), ("A", "ASAP"), ("R", "Routine"))
)

Segment = dict[int, str]  # by field number, with its name at 0


def build_message(
    notice: Notice, to: Hl7Listener, control_id: str, at: datetime, *, sender: str, is_correction: bool
) -> bytes:
    codec, charset, switching = _CHARSETS[to.charset]
    text, now = _Text(codec), f"{at:%Y%m%d%H%M%S%z}"
    observations = _observations(notice, text, [_UPDATE_COMMENT] if is_correction else [])
    parties = map(text, (sender, to.our_facility, to.application, to.facility))
    header = {2: "^~\\&", **dict(enumerate(parties, 3)), 7: now, 9: "ORU^R01^ORU_R01", 10: control_id, 11: "P"}
    header |= {12: "2.5.1", 18: charset, 20: switching}
    priority = _priority(notice)
    segments = [
        {0: "MSH", **{number - 1: value for number, value in header.items()}},  # MSH-1 is the separator itself
        _patient(notice, text),
        _request(notice, text) | {22: now, 25: _PRELIMINARY, 27: f"^^^^^{priority.value}"},
        {0: "TQ1", 1: "1", 9: text.coded(priority)},
        *({0: "OBX", 1: str(number), 11: _PRELIMINARY} | obx for number, obx in enumerate(observations, 1)),
    ]
    return "".join(f"{_joined(segment)}\r" for segment in segments).encode(codec)


class _Text:
    """Makes a field's value of any text, for one character set."""

    def __init__(self, codec: str) -> None:
        self._codec = codec

    def __call__(self, text: str) -> str:
        escaped = "".join(map(self._character, self._adapted(text)))
        return "\\X2222\\" if escaped == '""' else escaped  # as they are, two quotes tell a receiver to erase the field

    def components(self, *texts: str) -> str:
        return "^".join(map(self, texts)).rstrip("^")

    def coded(self, code: Code) -> str:
        return self.components(code.value, code.meaning, code.scheme_designator)

    def can_write(self, text: str) -> bool:
        try:
            self._adapted(text).encode(self._codec)
        except UnicodeError:
            return False
        return True

    def _adapted(self, text: str) -> str:
        """JIS X 0208 has kana at full width only."""
        if self._codec != "iso2022_jp":
            return text
        return _HALF_WIDTH_KANA.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)

    def _character(self, character: str) -> str:
        if character in _ESCAPES:
            return f"\\{_ESCAPES[character]}\\"
        if unicodedata.category(character) == "Cc" or not self.can_write(character):
            return f"\\X{character.encode(errors='replace').hex().upper()}\\"
        return character


def _patient(notice: Notice, text: _Text) -> Segment:
    known = notice.particulars
    # A receiver may overwrite its record from these, so a name that would arrive changed is left out.
    names = [_name(name, text) for name in known.names if text.can_write("".join(vars(name).values()))]
    identifier = text.components(notice.patient_id, "", "", known.issuer, "PI")
    return {0: "PID", 1: "1", 3: identifier, 5: "~".join(names) or "^^^^^^U", 7: known.birth_date, 8: known.sex}


def _name(name: Name, text: _Text) -> str:
    return text.components(name.family, name.given, name.middle, name.suffix, name.prefix, "", "L", name.script)


def _request(notice: Notice, text: _Text) -> Segment:
    order = notice.order
    return {
        0: "OBR",
        1: "1",
        2: text(order.placer_number) if order else "",
        3: text((order and order.filler_number) or notice.accession_number or notice.study_uid),
        4: text.coded(codes.PROCEDURE),
        7: notice.day and notice.day + notice.particulars.study_time,
        18: text(notice.accession_number),
        19: text(order.procedure_id) if order else "",
    }


def _priority(notice: Notice) -> Code:
    """Never below the order's own."""
    ordered = notice.order and notice.order.priority
    if ordered is Urgency.STAT:
        return _STAT
    return _ASAP if ordered is Urgency.HIGH or notice.flag is Outcome.ABNORMAL else _ROUTINE


def _observations(notice: Notice, text: _Text, extra_comments: list[str]) -> Iterator[Segment]:
    def outcome(name: Code, value: Outcome) -> Segment:
        return {2: "CE", 3: text.coded(name), 5: text.coded(codes.OUTCOMES[value]), 8: INTERPRETATIONS[value]}

    yield {2: "ST", 3: text.coded(_STUDY), 5: text(notice.study_uid), 11: "O"}
    yield outcome(codes.NORMALITY, notice.flag)
    eyes = {eye.side: eye for eye in notice.eyes}
    for side, name in EYE_CODES.items():
        if eye := eyes.get(side):
            yield outcome(name, eye.outcome)
            if eye.probability is not None:
                probability = Code(f"{name.value}_PROB", PRIVATE_SCHEME, f"{name.meaning}: probability of abnormal")
                yield {2: "NM", 3: text.coded(probability), 5: probability_text(eye.probability)}
        elif isinstance(side, Laterality):  # always stated, so that a corrected side overwrites the wrong one
            yield {2: "CE", 3: text.coded(name), 5: text.coded(NOT_SCANNED if notice.is_whole else NO_RESULT)}
    for number, remark in enumerate([*notice.remarks, *extra_comments], 1):
        yield {2: "TX", 3: text.coded(codes.COMMENT), 4: str(number), 5: text(remark)}


def _joined(segment: Segment) -> str:
    return "|".join(segment.get(number, "") for number in range(max(segment) + 1)).rstrip("|")
