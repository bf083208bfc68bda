"""How closely each runtime follows the fp32 reference, on all of the real scans."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.engine_inputs import EngineBatch, prepare_labelled_batch
from benchmarks.figures import Figure
from octdaemon.domain.errors import RuntimeUnavailableError
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.engine import RUNTIMES, Engine, open_engine
from octdaemon.inference.runtime import Values, abnormal
from tests.support.outside import real_scans

REFERENCE = "torch"


def measure(bundle: str, scratch: Path) -> Iterator[Figure]:
    loaded = load_bundle(bundle)
    rows = real_scans("train") + real_scans("external")
    scans, is_abnormal = prepare_labelled_batch(rows, loaded.manifest.preprocessing)
    reference = abnormal(open_engine(loaded, REFERENCE).run(*scans)[1].vote)
    for name in (name for name in RUNTIMES if name != REFERENCE):
        try:
            yield from _compared(open_engine(loaded, name, scratch), scans, is_abnormal, reference)
        except RuntimeUnavailableError as error:
            print(error, file=sys.stderr)


def _compared(engine: Engine, scans: EngineBatch, is_abnormal: np.ndarray, reference: Values) -> Iterator[Figure]:
    threshold = engine.bundle.manifest.default.threshold
    scores = abnormal(engine.run(*scans)[1].vote)
    changed = (scores >= threshold) != (reference >= threshold)
    details = {"scans": len(scores), "changed": int(changed.sum()), "largest": float(np.abs(scores - reference).max())}
    share = 100 * float(changed.mean())
    yield Figure(name=f"outcomes that {engine.runtime} changes", value=share, unit="%", at_most=0.3, details=details)
    moved = abs(float(roc_auc_score(is_abnormal, scores) - roc_auc_score(is_abnormal, reference)))
    yield Figure(name=f"change in AUC on {engine.runtime}", value=moved, unit="AUC", at_most=0.001)
