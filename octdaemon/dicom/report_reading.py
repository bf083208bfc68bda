"""Reads the outcomes back out of one of our reports."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread

from octdaemon.dicom import report_codes as codes
from octdaemon.dicom.parsing import refusing_damage
from octdaemon.dicom.report_codes import Code
from octdaemon.domain.found_report import FoundReport
from octdaemon.domain.results import Laterality, Outcome


@dataclass(frozen=True, kw_only=True)
class ReportedEye:
    laterality: Laterality | None
    outcome: Outcome
    probability: float | None
    comment: str  # why it was not analysed, or what was skipped


def read_outcomes(report: Dataset) -> tuple[ReportedEye, ...]:
    return tuple(
        ReportedEye(
            laterality=_coded(group, codes.LATERALITY, codes.SIDES),
            outcome=outcome,
            probability=next(
                (float(item.MeasuredValueSequence[0].NumericValue) for item in named(group, codes.PROBABILITY)), None
            ),
            comment=" ".join(item.TextValue for item in named(group, codes.COMMENT)),
        )
        for group in named(report, codes.MEASUREMENT_GROUP)
        if (outcome := _coded(group, codes.NORMALITY, codes.OUTCOMES))
    )


def read_found_report(path: Path) -> FoundReport | None:
    """None if it is another object of ours. Raises UnusableError."""
    with refusing_damage("report"):
        report = dcmread(path)
        if not read_outcomes(report):
            return None
        evidence = (
            each
            for study in report.CurrentRequestedProcedureEvidenceSequence
            for each in study.ReferencedSeriesSequence
        )
        return FoundReport(
            uid=str(report.SOPInstanceUID),
            series_uid=str(report.SeriesInstanceUID),
            made_at=f"{report.ContentDate}{report.ContentTime}",
            images={
                str(series.SeriesInstanceUID): [
                    str(each.ReferencedSOPInstanceUID) for each in series.ReferencedSOPSequence
                ]
                for series in evidence
            },
        )


def named(parent: Dataset, name: Code) -> Iterator[Dataset]:
    """The content items of that concept, at any depth."""
    for item in parent.get("ContentSequence", ()):
        if any(_is(concept, name) for concept in item.get("ConceptNameCodeSequence", ())):
            yield item
        yield from named(item, name)


def _coded[T](group: Dataset, name: Code, meanings: Mapping[T, Code]) -> T | None:
    values = [item.ConceptCodeSequence[0] for item in named(group, name)]
    return next((meaning for meaning, code in meanings.items() for value in values if _is(value, code)), None)


def _is(concept: Dataset, code: Code) -> bool:
    return (concept.get("CodeValue"), concept.get("CodingSchemeDesignator")) == (code.value, code.scheme_designator)
