"""The whole daemon on stored scans, to the last report in the PACS, and `screen` on a folder, against the engine."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.engine_inputs import prepare_batch
from benchmarks.figures import Baseline, Figure
from benchmarks.site import Site, screen_seconds
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.engine import open_engine
from octdaemon.settings import Settings

ENGINE_SECONDS = 3
SHARE_OF_ENGINE = 0.8


def measure(bundle: str, scratch: Path) -> Iterator[Figure]:
    engine = _engine_rate(bundle)
    # Each with its frames, and its size in seconds of the engine's time.
    cases = {
        "Canon volumes": ([inputs.volume(scratch, "Canon")], inputs.VOLUME_FRAMES, 8),
        "Nidek volumes": ([inputs.volume(scratch, "Nidek")], inputs.VOLUME_FRAMES, 8),
        "Canon single scans": (inputs.single_scans(scratch, "Canon"), 1, 5),
        "Nidek single scans": (inputs.single_scans(scratch, "Nidek"), 1, 5),
        "Nidek single scans, JPEG 2000": (inputs.single_scans(scratch, "Nidek", jpeg_2000=True), 1, 3),
    }
    with Site(scratch, bundle) as site:
        site.seconds_to_clear(cases["Nidek single scans"][0])
        for name, (paths, frames, engine_seconds) in cases.items():
            repeat = max(round(engine.value * engine_seconds / (frames * len(paths))), 2)
            series = repeat * len(paths)
            cpu = site.cpu_seconds()
            seconds = site.seconds_to_clear(paths, repeat)
            yield Figure(
                name=f"serve, backlog of {name}",
                value=series * frames / seconds,
                unit="B-scans/s",
                baseline=engine,
                at_least=SHARE_OF_ENGINE,
                details={"series": series, "cpu_ms_per_bscan": site.cpu_ms_since(cpu, series * frames)},
            )
        site.require_screened()

    folder = inputs.single_scans(scratch, "Nidek", count=max(round(engine.value * 5), 32))
    start, whole = screen_seconds(folder[:1], bundle), screen_seconds(folder, bundle)
    yield Figure(
        name="screen, folder of Nidek single scans, less a run on one scan",
        value=(len(folder) - 1) / (whole - start),
        unit="B-scans/s",
        baseline=engine,
        at_least=SHARE_OF_ENGINE,
        details={"series": len(folder), "whole_command_seconds": whole},
    )


def _engine_rate(bundle: str) -> Baseline:
    engine = open_engine(load_bundle(bundle), Settings().runtime, Settings().cache_dir)
    batch = prepare_batch(inputs.pictures(), engine.bundle.manifest.preprocessing, 2 * engine.batch_size)
    engine.run(*batch)
    scored, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < ENGINE_SECONDS:
        scored += len(engine.run(*batch)[1].vote)
    return Baseline(name=f"the engine alone ({engine.runtime})", value=scored / seconds)
