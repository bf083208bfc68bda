"""Dividing scans by patient, so that nobody is on both sides of a split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from octdaemon.modelling.recipe import Validation

TEST = -1


def assign_folds(patients: Sequence[str], labels: Sequence[str], validation: Validation, seed: int) -> NDArray[np.int_]:
    """Each scan's fold, or TEST. Patients are dealt out label by label, so that rare labels reach every fold.

    The order comes from a hash, not a library's shuffle, so a split stays the same across versions and row orders.
    """
    frequency = Counter(labels)
    rarest_label: dict[str, str] = {}
    for patient, label in sorted(zip(patients, labels, strict=True), key=lambda row: (frequency[row[1]], row[1])):
        rarest_label.setdefault(patient, label)
    order = sorted(rarest_label, key=lambda patient: (rarest_label[patient], _hash_patient(patient, seed)))

    fold_of: dict[str, int] = {}
    tested = 0
    for position, patient in enumerate(order):
        if tested + 1 <= (position + 1) * validation.test_share:
            fold_of[patient] = TEST
            tested += 1
        else:
            fold_of[patient] = (position - tested) % validation.folds
    return np.array([fold_of[patient] for patient in patients])


def kept_together(folds: NDArray[np.int_], groups: Sequence[str]) -> NDArray[np.int_]:
    """Gives each group the last of its scans' folds, which moves nobody else and nobody into the test split."""
    last: dict[str, int] = {}
    for group, fold in zip(groups, folds.tolist(), strict=True):
        last[group] = max(fold, last.get(group, TEST))
    return np.array([last[group] for group in groups])


def select_held_out_patients(rows: Sequence[tuple[str, bool]], max_counts: Mapping[bool, int]) -> set[str]:
    """Up to `max_counts` patients of each class, from (patient, is_abnormal) rows. The order of rows has no effect."""
    classes: dict[str, set[bool]] = defaultdict(set)
    for patient, is_abnormal in rows:
        classes[patient].add(is_abnormal)
    remaining, selected = Counter(max_counts), set()
    # Abnormal patients come first: they are the fewer, and one with a normal eye too counts toward both classes.
    for patient in sorted(classes, key=lambda patient: (True not in classes[patient], _hash_patient(patient, 0))):
        if all(remaining[is_abnormal] > 0 for is_abnormal in classes[patient]):
            selected.add(patient)
            remaining.subtract(classes[patient])
    return selected


def _hash_patient(patient: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{patient}".lower().encode()).digest()
