"""The log, which never holds a patient's name, ID or birth date."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from octdaemon.domain.errors import OctdaemonError

# These quote attribute values or keys in their messages. What matters of their failures reaches our own messages.
_QUOTING_LIBRARIES = ("pydicom", "pynetdicom", "py.warnings", "s3fs", "botocore", "aiobotocore")


def log_to_stderr(level: str = "info", form: str = "text", time_zone: str | None = None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(time_zone) if form == "json" else _Text(time_zone))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("octdaemon").setLevel(level.upper())
    logging.captureWarnings(True)
    for library in _QUOTING_LIBRARIES:
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def event(name: str, series_uid: str | None, **fields: object) -> dict[str, object]:
    """The `extra` of a line that tells of a step on a series' way. In JSON these are its fields."""
    return {"fields": {"event": name, "series_uid": series_uid, **fields}}


def describe(error: BaseException) -> str:
    """An error without identifiers: a library's message may quote a value, so only its type and place are given."""
    if isinstance(error, OctdaemonError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    frames = traceback.extract_tb(error.__traceback__)
    places = frames[-1:] + [frame for frame in frames[:-1] if "octdaemon" in Path(frame.filename).parts[-3:]][-1:]
    return " in ".join([type(error).__name__, *(f"{Path(frame.filename).name}:{frame.lineno}" for frame in places)])


class _ZonedFormatter(logging.Formatter):
    def __init__(self, time_zone: str | None) -> None:
        super().__init__()
        self._zone = ZoneInfo(time_zone) if time_zone else None

    def _format_time(self, record: logging.LogRecord, separator: str) -> str:
        return datetime.fromtimestamp(record.created, UTC).astimezone(self._zone).isoformat(separator, "milliseconds")


class _Text(_ZonedFormatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self._format_time(record, ' ')} {record.levelname} {record.getMessage()}"
        error = record.exc_info and record.exc_info[1]  # a library's traceback would end in the error's own words
        return f"{line.rstrip()}: {describe(error)}" if error else line


class _Json(_ZonedFormatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": self._format_time(record, "T"),
            "level": record.levelname.lower(),
            "host": os.uname().nodename,
            "process": "supervisor" if record.processName == "MainProcess" else record.processName,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = describe(error)
        return json.dumps(line, default=str)
