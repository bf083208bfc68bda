"""Runs topics and prints one JSON line for each figure.

A topic is a module of this package with `measure(bundle: str, scratch: Path) -> Iterator[Figure]`. `scratch` is an
empty folder that is removed afterwards.
"""

import importlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_TOPICS = ("engines", "receiving", "backlog", "latency", "scoring", "startup", "memory")
LONG_TOPICS = ("locator", "agreement", "soak", "history", "worklist", "queue")
TOPICS = (*DEFAULT_TOPICS, *LONG_TOPICS)

NamesArgument = Annotated[
    list[str] | None,
    typer.Argument(help=f"By default {', '.join(DEFAULT_TOPICS)}. Only when named: {', '.join(LONG_TOPICS)}."),
]


def main(
    names: NamesArgument = None,
    bundle: Annotated[str, typer.Option(metavar="NAME_OR_DIR", help="Model bundle.")] = "starter",
) -> None:
    """Measure speed and memory. Files go under TMPDIR, which should be on the kind of disk that the daemon uses."""
    if unknown := set(names or ()) - set(TOPICS):
        raise typer.BadParameter(f"There is no topic {', '.join(sorted(unknown))}. Choose from: {', '.join(TOPICS)}.")
    for topic in names or DEFAULT_TOPICS:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f"octdaemon-{topic}-") as scratch:
            for figure in importlib.import_module(f"benchmarks.{topic}").measure(bundle, Path(scratch)):
                print(figure.as_json(topic, bundle), flush=True)
        print(f"{topic} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    typer.run(main)
