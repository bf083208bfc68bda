"""What each label means. A label is known or mapped by the user, and never guessed."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from octdaemon.domain.errors import ConfigError
from octdaemon.inference.manifest import UNSPECIFIED
from octdaemon.modelling.csv_input import normalise_text, read_csv_rows

logger = logging.getLogger(__name__)

# Each class of a recipe or bundle, with the labels that it stands for.
Classes = Mapping[str, Sequence[str]]

# Known with any recipe or bundle: all that the worklist exports, and the two forms of AMD in public data sets.
STANDARD_LABELS = ("NORMAL", "ABNORMAL", "AMD", "CNV", "DRUSEN", "DME", "ERM", "RAO", "RVO", "VID")
OTHER_LABELS = "*"
EXCLUDE = "EXCLUDE"


def index_classes(classes: Classes) -> dict[str, str]:
    """From each normalised label, class names included, to its class."""
    return {normalise_text(label): name for name, labels in classes.items() for label in (name, *labels)}


def resolve_labels(
    rows: Sequence[tuple[str, str]], classes: Classes, label_map: Path | None, encoding: str
) -> list[str]:
    """The known label, or EXCLUDE, for each (location, label) in `rows`. One error lists every unknown label."""
    # As a label, "unspecified" may as well mean that nobody graded the scan.
    class_labels = [label for label in index_classes(classes) if label not in (OTHER_LABELS, UNSPECIFIED.upper())]
    meanings = {label: label for label in (*STANDARD_LABELS, *class_labels)}
    choices = list(dict.fromkeys([*meanings, EXCLUDE]))
    if label_map:
        meanings |= _read_label_map(label_map, encoding, choices)

    unknown_rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for location, label in rows:
        if (key := normalise_text(label)) not in meanings:
            unknown_rows[key].append((location, label))
    if unknown_rows:
        raise ConfigError(_describe_unknown_labels(unknown_rows.values(), choices))

    labels = [meanings[normalise_text(label)] for _, label in rows]
    if excluded_count := labels.count(EXCLUDE):
        logger.warning("The label map excludes %d of %d scans", excluded_count, len(labels))
    return labels


def _read_label_map(path: Path, encoding: str, choices: Sequence[str]) -> dict[str, str]:
    meanings: dict[str, str] = {}
    errors = []
    for location, row in read_csv_rows(path, encoding, ("label", "meaning")):
        meaning = normalise_text(row["meaning"])
        if meaning not in choices:
            errors.append(f"{location}: the meaning of {row['label']!r} is {row['meaning']!r}.")
        elif (previous := meanings.setdefault(normalise_text(row["label"]), meaning)) != meaning:
            errors.append(f"{location}: {row['label']!r} is mapped to both {previous} and {meaning}.")
    if errors:
        raise ConfigError("\n".join([*errors, f"Give each label one of these meanings: {', '.join(choices)}."]))
    return meanings


def _describe_unknown_labels(groups: Collection[Sequence[tuple[str, str]]], choices: Sequence[str]) -> str:
    lines = [f"  {rows[0][1]!r} (scans: {len(rows)}), first at {rows[0][0]}" for rows in groups]
    return "\n".join(
        [
            f"Unknown labels: {len(groups)}",
            *lines,
            "Correct them, or give --label-map FILE: a CSV file with the header label,meaning and a row for each.",
            f"A meaning is one of: {', '.join(choices)}.",
        ]
    )
