"""Labelled scans, from a labels file as people save it or from one folder for each label."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.results import Laterality
from octdaemon.modelling.csv_input import FORMULA_STARTS, normalise_column, normalise_text, read_csv_rows
from octdaemon.modelling.label_map import EXCLUDE, OTHER_LABELS, Classes, index_classes, resolve_labels
from octdaemon.screening.files import find_files

LABELS_FILE = "labels.csv"
UNKNOWN_SIDE = "U"

_BLANKS = {"", "-", "?", "NA", "N/A", "#N/A", "NAN", "NULL", "UNKNOWN"}
_ANSWERS = dict.fromkeys(("YES", "Y", "TRUE", "1"), "YES") | dict.fromkeys(("NO", "N", "FALSE", "0"), "NO")


@dataclass(frozen=True, kw_only=True)
class LabelledScan:
    path: Path  # a file, or a folder with the files of one series
    label: str  # upper case, after the label map
    patient: str  # empty if not given
    device: str  # empty if not given
    place: str  # for messages
    only_eye: str = ""  # R, L or UNKNOWN_SIDE, where the files may hold other eyes too
    is_sampled: bool = True  # False if it was labelled because of what a model said of it

    @property
    def files(self) -> list[Path]:
        return find_files([self.path]).scans if self.path.is_dir() else [self.path]

    def is_of(self, side: Laterality | None) -> bool:
        return self.only_eye in ("", side or UNKNOWN_SIDE)

    def require_one_eye(self, found: int) -> None:
        if found != 1:
            raise ConfigError(f"{self.place} has scans of {found} eyes, and a label is for one. Choose it in only_eye.")

    def as_row(self) -> dict[str, str]:
        named = {"file": str(self.path), "label": self.label, "patient": self.patient, "device": self.device}
        return named | {"only_eye": self.only_eye, "sampled": "yes" if self.is_sampled else "no"}


def read_labels(
    source: Path,
    encoding: str = "utf-8-sig",
    only: Sequence[str] = (),
    *,
    classes: Classes | None = None,
    label_map: Path | None = None,
) -> list[LabelledScan]:
    """`only` holds COLUMN=VALUE conditions, all of which a row must meet.

    Each label must be a standard one, be named in `classes`, or have a row in the file `label_map`.
    """
    source = source / LABELS_FILE if (source / LABELS_FILE).is_file() else source
    rows = list(_folder_rows(source) if source.is_dir() else read_csv_rows(source, encoding, ("file", "label")))
    if not rows:
        raise ConfigError(f"{source} has no labelled scans. Give a labels file, or a folder of label folders.")
    selected = [(location, row) for location, row in rows if all(_meets(row, condition) for condition in only)]
    if not selected:
        raise ConfigError(f"None of the {len(rows)} labelled scans of {source} has {' and '.join(only)}. Check --only.")
    labels = resolve_labels(
        [(location, row["label"]) for location, row in selected], classes or {}, label_map, encoding
    )
    scans: dict[tuple[Path, str], LabelledScan] = {}
    for (place, row), label in zip(selected, labels, strict=True):
        if label != EXCLUDE:
            scan = _scan(place, row, label, source if source.is_dir() else source.parent)
            first = scans.setdefault((scan.path, scan.only_eye), scan)
            if (first.label, first.patient) != (scan.label, scan.patient):
                raise ConfigError(f"{place} gives {scan.path.name} another label or patient than {first.place} does.")
    if not scans:
        raise ConfigError(f"The label map {label_map} excludes all {len(selected)} labelled scans of {source}.")
    return list(scans.values())


def labels_text(rows: Iterable[Mapping[str, str]]) -> str:
    """A labels file, to be saved as UTF-8, in which a spreadsheet runs no cell as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for number, row in enumerate(rows):
        if not number:
            writer.writerow(row)
        cells = (" ".join(cell.splitlines()).strip() for cell in row.values())
        writer.writerow(f"'{cell}" if normalise_text(cell).startswith(FORMULA_STARTS) else cell for cell in cells)
    return "\ufeff" + text.getvalue()


def class_of(label: str, classes: Classes) -> str | None:
    named = index_classes(classes)
    return named.get(label, named.get(OTHER_LABELS))


def _meets(row: Mapping[str, str], condition: str) -> bool:
    heading, equals, value = condition.partition("=")
    if not equals or normalise_column(heading) not in row:
        raise ConfigError(f"--only {condition}: write COLUMN=VALUE, with one of the columns {', '.join(row)}.")
    meaning = _answer if normalise_column(heading) == "sampled" else normalise_text
    return meaning(row[normalise_column(heading)]) == meaning(value)


def _answer(cell: str) -> str:
    return _ANSWERS.get(normalise_text(cell), normalise_text(cell))


def _scan(place: str, row: Mapping[str, str], label: str, folder: Path) -> LabelledScan:
    patient = normalise_text(row.get("patient", ""))
    if re.fullmatch(r"\d[.,]\d+E\+\d+", patient):
        raise ConfigError(f"{place}: a spreadsheet has rounded the patient ID. Format that column as text.")
    path = folder / row["file"].replace("\\", "/")
    if not (path.is_file() or (row["file"] and path.is_dir() and find_files([path]).scans)):
        raise ConfigError(f"{place}: there is no file {path}. Paths start from the labels file's folder.")
    if (only_eye := normalise_text(row.get("only_eye", ""))) not in ("", *Laterality, UNKNOWN_SIDE):
        raise ConfigError(
            f"{place}: only_eye is {only_eye!r}. Write R, L, {UNKNOWN_SIDE} for no stated side, or nothing."
        )
    if (sampled := _answer(row.get("sampled", ""))) not in ("", "YES", "NO"):
        raise ConfigError(f"{place}: sampled is {row['sampled']!r}. Write yes, no, or nothing.")
    return LabelledScan(
        path=path.resolve(),
        label=label,
        patient=patient_key(patient),
        device=" ".join(row.get("device", "").split()),
        place=place,
        only_eye=only_eye,
        is_sampled=sampled != "NO",
    )


def patient_key(patient: str) -> str:
    """Spreadsheets drop leading zeros and add decimals, and a patient must stay one patient."""
    key = normalise_text(patient)
    return "" if key in _BLANKS else re.sub(r"^0*(\d+)(\.0)?$", r"\1", key)


def _folder_rows(folder: Path) -> Iterator[tuple[str, dict[str, str]]]:
    for path in find_files([folder]).scans:
        parts = path.relative_to(folder).parts
        if len(parts) == 1:
            raise ConfigError(f"{path} is not in a label's folder, such as {folder / 'NORMAL'}.")
        yield str(path), {"file": "/".join(parts), "label": parts[0]}
