"""Durable receiving while the worker is busy. Orthanc gets the same objects beside that worker, and without it."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.figures import Baseline, Figure
from benchmarks.site import Site, orthanc, send

ROUNDS = 5
SENDERS = 20
ONE, MANY = "Canon single scans", f"Canon single scans from {SENDERS} senders"
NO_COLLAPSE = 0.8


def measure(bundle: str, scratch: Path) -> Iterator[Figure]:
    volume, singles = inputs.volume(scratch, "Canon"), inputs.single_scans(scratch, "Canon")
    slow_to_screen = inputs.volume(scratch, "Nidek", jpeg_2000=True)
    cases = {
        "Canon volumes": ([volume], {"repeat": 3}, 3 * volume.stat().st_size / 1e6, "MB/s", 2),
        ONE: (singles, {"repeat": 15}, 15 * len(singles), "objects/s", 1),
        MANY: (singles, {"senders": SENDERS}, SENDERS * len(singles), "objects/s", None),
    }
    rates = {}
    for name, (paths, how, amount, unit, target) in cases.items():
        ours, theirs, theirs_alone, disk = [], [], [], []
        with orthanc(scratch) as orthanc_port, Site(scratch, bundle) as site:
            send(site.port, [slow_to_screen], repeat=16)
            for _ in range(ROUNDS):
                with site.worker_paused():
                    os.sync()
                    disk.append(amount / _write_and_sync(paths * math.prod(how.values()), scratch))
                    os.sync()
                    theirs_alone.append(amount / send(orthanc_port, paths, **how))
                os.sync()
                theirs.append(amount / send(orthanc_port, paths, **how))
                os.sync()
                ours.append(amount / send(site.port, paths, **how))
            site.require_busy()
        rates[name] = median(ours)
        for rival, rounds in (("Orthanc beside the busy worker", theirs), ("Orthanc alone", theirs_alone)):
            yield Figure(
                name=f"receive {name}",
                value=median(ours),
                unit=unit,
                baseline=Baseline(name=rival, value=median(rounds)),
                at_least=target,
                details={"rounds": ours, "baseline_rounds": rounds, "disk_alone_rounds": disk},
            )
    one_sender = Baseline(name="the daemon with one sender", value=rates[ONE])
    yield Figure(name=f"receive {MANY}", value=rates[MANY], unit="objects/s", baseline=one_sender, at_least=NO_COLLAPSE)


def _write_and_sync(paths: list[Path], scratch: Path) -> float:
    """The seconds that the disk needs for the same files, with no network and no index."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        started = time.perf_counter()
        for number, path in enumerate(paths):
            with Path(shutil.copyfile(path, Path(folder, str(number)))).open() as copy:
                os.fsync(copy)
        return time.perf_counter() - started
