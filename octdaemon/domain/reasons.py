"""Why something was not analysed, and what the operator can do about it."""

from enum import StrEnum


class Reason(StrEnum):
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    INCOMPLETE = "incomplete"
    NO_RETINA = "no_retina"
    LOW_SIGNAL = "low_signal"
    MACULA_OBSCURED = "macula_obscured"
    WRONG_ORIENTATION = "wrong_orientation"
    NOT_A_BSCAN = "not_a_bscan"
    NOT_MACULA = "not_macula"
    NO_FOVEA = "no_fovea"
    FAILED = "failed"
    CONFLICT = "conflict"

    def explain(self, detail: str = "") -> str:
        what, advice = _WORDING[self]
        return f"{what} ({detail}). {advice}" if detail else f"{what}. {advice}"


_WORDING = {
    Reason.UNREADABLE: ("The file or its pixel data could not be read", "Export it again in a standard format."),
    Reason.TOO_LARGE: ("The object is past a size limit", "Export it as smaller instances."),
    Reason.INCOMPLETE: ("The series is incomplete", "Send the whole series again."),
    Reason.NO_RETINA: ("No retina was found in the image", "Check the export, or scan the eye again."),
    Reason.LOW_SIGNAL: ("The scan has too little signal", "Scan the eye again."),
    Reason.MACULA_OBSCURED: ("A blink, shadow or the frame's edge hides the macula", "Scan the eye again."),
    Reason.WRONG_ORIENTATION: (
        "The image is sideways or upside down",
        "Export it upright, or set the rotation in the device's profile.",
    ),
    Reason.NOT_A_BSCAN: ("The image is not a structural OCT B-scan", "Send the macular B-scans themselves."),
    Reason.NOT_MACULA: ("The scan is not of the macula", "Send a macular scan of this eye."),
    Reason.NO_FOVEA: ("No screened B-scan passes through the fovea", "Scan the eye again, centred on the fovea."),
    Reason.FAILED: ("Screening failed repeatedly", "See `octdaemon status` and the log, and have the scan read."),
    Reason.CONFLICT: ("The scan is held apart, as its identity is in doubt", "Correct it at its source."),
}
