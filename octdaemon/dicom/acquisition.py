"""What a header says about the scan itself: the device, the pattern, and whether it is of the macula at all."""

from dataclasses import dataclass

from pydicom import Dataset

from octdaemon.dicom import sop_classes
from octdaemon.dicom.attributes import ascii_text, code_values, integer, numbers, terms
from octdaemon.dicom.character_sets import CharacterSet
from octdaemon.dicom.places import functional_groups
from octdaemon.domain.reasons import Reason
from octdaemon.domain.scan import Pattern, Refusal

# CID 4272. A grid is two rasters at right angles, so it is read as a cross.
_PATTERNS = {
    "128279": Pattern.RASTER,
    "128280": Pattern.RASTER,
    "128281": Pattern.LINE,
    "128282": Pattern.RADIAL,
    "128283": Pattern.CROSS,
    "128288": Pattern.CROSS,
}
_CIRCLES = {"128284", "128285", "128286", "128287"}

# CID 4209 and 4211, each as SCT and as the older SRT.
_DISC = {"81016008", "T-AA630"}
_MACULA = {"67046006", "T-AA621", "82859000"}
_ANTERIOR_SEGMENT = {
    *("31636006", "T-AA050"),  # anterior chamber
    *("29534007", "T-AA400"),  # ciliary body
    *("29445007", "T-AA860"),  # conjunctiva
    *("28726007", "T-AA200", "65431007", "T-AA260", "15775008", "T-AA220"),  # cornea and its layers
    *("41296002", "T-AA500"),  # iris
    *("78076003", "T-AA700"),  # lens
    *("18619003", "T-AA110"),  # sclera
}


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    rows: int
    columns: int
    manufacturer: str = ""
    model: str = ""
    encoding: str = ""
    descriptions: tuple[str, str] = ("", "")  # of the series and the protocol; free text, so never printed or logged
    image_type: str = ""
    pattern: Pattern = Pattern.UNKNOWN
    spacing: tuple[float, ...] = ()  # mm; shown by `inspect`, never used to screen
    covers_disc: bool = False
    covers_macula: bool = False
    refusal: Refusal | None = None  # from codes that leave no doubt


def acquisition_of(dataset: Dataset, frames: int, characters: CharacterSet, syntax: str) -> Acquisition:
    anatomy = anatomy_codes(dataset, frames)
    patterns = code_values(dataset, "ScanPatternTypeCodeSequence")
    measures = functional_groups(dataset, "PixelMeasuresSequence", frames)[0]
    bits = integer(dataset, "BitsStored")
    return Acquisition(
        rows=integer(dataset, "Rows") or 0,
        columns=integer(dataset, "Columns") or 0,
        manufacturer=characters.text(dataset, "Manufacturer"),
        model=characters.text(dataset, "ManufacturerModelName"),
        encoding=f"{syntax}, {bits}-bit {terms(dataset, 'PhotometricInterpretation')[0]}" if bits else syntax,
        descriptions=(
            characters.text(dataset, "SeriesDescription"),
            characters.text(dataset, "ProtocolName"),
        ),
        image_type=" ".join(terms(dataset, "ImageType")),
        pattern=coded_pattern(dataset),
        spacing=numbers(measures, "PixelSpacing") or numbers(dataset, "PixelSpacing"),
        covers_disc=bool(anatomy & _DISC),
        covers_macula=bool(anatomy & _MACULA),
        refusal=_refusal(dataset, frames, anatomy, patterns),
    )


def coded_pattern(dataset: Dataset) -> Pattern:
    codes = code_values(dataset, "ScanPatternTypeCodeSequence")
    return next((pattern for code, pattern in _PATTERNS.items() if code in codes), Pattern.UNKNOWN)


def anatomy_codes(dataset: Dataset, frames: int) -> set[str]:
    holders = [dataset, *functional_groups(dataset, "FrameAnatomySequence", frames)]
    keywords = ("AnatomicRegionSequence", "PrimaryAnatomicStructureSequence")
    return {code for holder in holders for keyword in keywords for code in code_values(holder, keyword)}


def _refusal(dataset: Dataset, frames: int, anatomy: set[str], patterns: set[str]) -> Refusal | None:
    sop_class = ascii_text(dataset, "SOPClassUID")
    locations = functional_groups(dataset, "OphthalmicFrameLocationSequence", frames)
    orientations = {terms(location, "OphthalmicImageOrientation")[0] for location in locations}
    if sop_classes.holds_no_bscan(sop_class):
        return Refusal(reason=Reason.NOT_A_BSCAN, detail=sop_classes.standard_name(sop_class) or "")
    if orientations == {"TRANSVERSE"}:
        return Refusal(reason=Reason.NOT_A_BSCAN, detail="an en face image")
    # Lines that are acquired together with circles are centred on the disc too.
    if patterns & _CIRCLES or "NONLINEAR" in orientations:
        return Refusal(reason=Reason.NOT_MACULA, detail="a circle scan")
    if anatomy & _ANTERIOR_SEGMENT:
        return Refusal(reason=Reason.NOT_MACULA, detail="an anterior-segment scan")
    return None
