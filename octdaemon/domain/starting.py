"""Importing the code of a process that runs for long."""

import gc
import importlib
import sys
from types import ModuleType


def imported_for_good(name: str, *, decodes: bool = False) -> ModuleType:
    """What is imported stays, so the garbage collector is kept off it, now and in its later pauses."""
    gc.disable()
    try:
        # pydicom loads these if it can, to fetch its sample files and to decode JPEG. They take 30 MB in each process.
        _import_without("pydicom", ["requests"] if decodes else ["requests", "gdcm"])
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _import_without(name: str, optional: list[str]) -> None:
    hidden = [each for each in optional if sys.modules.setdefault(each, None) is None]  # type: ignore[arg-type]
    importlib.import_module(name)
    for each in hidden:
        del sys.modules[each]
