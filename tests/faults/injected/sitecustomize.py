"""Loaded by each of the daemon's processes, which have this folder on their path. `Rig` says what to do where."""

import functools
import json
import os
import signal
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path

FOLDER = Path(os.environ["FAULTS_DIR"])
PLAN = json.loads((FOLDER / "plan.json").read_text())


def _out_of_memory():
    raise RuntimeError("CUDA out of memory. Tried to allocate 512.00 MiB.")


ACTIONS = {
    "kill the process": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill the daemon": lambda: os.killpg(0, signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "run out of memory": _out_of_memory,
}


def _spring(stage, arguments):
    """A trap is a file, and whoever removes it has sprung it."""
    for trap in FOLDER.glob(f"{stage}.*.trap"):
        try:
            action, only_if = json.loads(trap.read_text())
            if only_if not in repr(arguments):
                continue
            trap.unlink()
        except FileNotFoundError:
            continue
        return ACTIONS[action]()
    return None


def _trapped(function, stage, when):
    @functools.wraps(function)
    def trapped(*arguments, **options):
        if when == "before":
            _spring(stage, arguments)
        result = function(*arguments, **options)
        if when == "after":
            _spring(stage, arguments)
        return result

    return trapped


def _alter(module):
    for name, value in PLAN["constants"].get(module.__name__, {}).items():
        assert hasattr(module, name), name
        setattr(module, name, value)
    for stage, (when, module_name, path) in PLAN["stages"].items():
        if module_name == module.__name__:
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, module)
            setattr(owner, name, _trapped(getattr(owner, name), stage, when))


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if not name.startswith("octdaemon.") or not (spec := super().find_spec(name, path, target)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _alter(module))
        return spec


sys.meta_path.insert(0, _Finder)
if clock_error := os.environ.get("CLOCK_ERROR_FILE"):
    _true_time_ns = time.time_ns
    time.time_ns = lambda: _true_time_ns() + int(Path(clock_error).read_text()) * 10**9  # logging reads this one
    time.time = lambda: time.time_ns() / 1e9
