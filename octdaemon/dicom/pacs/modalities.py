"""Which studies and series of a PACS may hold B-scans under a modality other than the configured ones.

Some devices export B-scans as Secondary Capture. So does every scanner of paperwork in a hospital, and each screened
series gets a report, so a capture is fetched only if something ties it to an eye.
"""

import re
from collections.abc import Collection, Set

CAPTURE_MODALITIES = frozenset({"OT", "SC"})

_OPHTHALMIC_MODALITIES = {"AR", "IOL", "KER", "LEN", "OAM", "OP", "OPM", "OPT", "OPTBSV", "OPTENF", "OPV", "SRF", "VA"}
_NEUTRAL_MODALITIES = {"", "DOC", "KO", "PR", "SEG", "SR", "XC"}  # they occur in any department
_EYE_SCAN_TERMS = re.compile(
    r"(?<![A-Za-z])(?-i:OCT)(?![A-Za-z]|[ -]\d{4}\b)"  # not the month in a date
    r"|(?<![a-z])(eye|b.?scan|retina|macula|fovea|ophthalm|optical coherence)|黄斑|網膜"
    r"|nidek|topcon|optovue|optopol|heidelberg eng|spectralis|cirrus",
    re.IGNORECASE,
)


def may_contain_bscans(study_modalities: Set[str], configured: Collection[str]) -> bool:
    """False for a capture in another department's study, such as the dose sheet of a CT."""
    if not study_modalities.isdisjoint(configured):
        return True
    unrelated = study_modalities - CAPTURE_MODALITIES - _OPHTHALMIC_MODALITIES - _NEUTRAL_MODALITIES
    return not unrelated and not study_modalities.isdisjoint(CAPTURE_MODALITIES)


def describes_eye_scan(description: str) -> bool:
    return bool(_EYE_SCAN_TERMS.search(description))
