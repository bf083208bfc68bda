"""Reading labels files and label maps as people and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from octdaemon.domain.errors import ConfigError

FORMULA_STARTS = tuple("=+-@'")  # the last is the escape character itself, so that reading can always undo it
_SYNONYMS = {
    "file": ("filename", "filepath", "path", "image"),
    "label": ("class", "diagnosis"),
    "patient": ("patientid",),
    "device": (),
    "only_eye": ("onlyeye",),
    "sampled": (),
    "meaning": (),
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20


def normalise_text(text: str) -> str:
    """Without differences of letter case, spacing or character width."""
    return " ".join(unicodedata.normalize("NFKC", text).upper().split())


def normalise_column(heading: str) -> str:
    """Known columns by their own name, and others in lower case with _ between words."""
    name = re.sub(r"[\W_]+", "_", normalise_text(heading).lower()).strip("_")
    bare = name.replace("_", "")
    return next((column for column, synonyms in _SYNONYMS.items() if bare in (column, *synonyms)), name)


def read_csv_rows(path: Path, encoding: str, required_columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each non-empty row's location, for messages, and its cells by column."""
    if zipfile.is_zipfile(path):
        raise ConfigError(
            f"{path} is a ZIP file or a workbook. Unpack it and give its folder, or save it as CSV UTF-8."
        )
    try:
        text = path.read_text(encoding="utf-8-sig" if path.read_bytes().startswith(codecs.BOM_UTF8) else encoding)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: the text is not {encoding}. Save it as CSV UTF-8, or set labels_encoding "
            "(cp932 for Japanese Excel)."
        ) from None

    lines = io.StringIO(text).readlines()
    try:
        header_line, delimiter, columns = _find_header(path, lines, required_columns)
        rows = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for row in rows:
            location = f"{path}, line {header_line + rows.line_num}"
            cells = [_unescape_formula(cell.strip()) for cell in row]
            if any(cells[len(columns) :]):
                raise ConfigError(
                    f"{location} has more cells than headings. Put quotes round text with a {delimiter!r}."
                )
            if any(cells):
                yield location, dict(zip(columns, cells + [""] * len(columns), strict=False))
    except csv.Error as error:
        raise ConfigError(f"{path} is not CSV: {error}. Look for a quote that is never closed.") from None


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and normalise_text(cell[1:]).startswith(FORMULA_STARTS) else cell


def _find_header(path: Path, lines: Sequence[str], required_columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names all of `required_columns`: its number, its delimiter and its columns."""
    for number, line in enumerate(lines[:_MAX_TITLE_ROWS], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = [normalise_column(cell) for cell in cells]
            if set(required_columns) <= set(columns):
                if duplicates := [name for name in _SYNONYMS if columns.count(name) > 1]:
                    raise ConfigError(f"{path}, line {number}: two columns could be the {duplicates[0]}. Rename one.")
                return number, delimiter, columns
    raise ConfigError(f"{path} has no heading line with the columns {' and '.join(required_columns)}.")
