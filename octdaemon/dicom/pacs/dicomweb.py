"""QIDO-RS, WADO-RS and STOW-RS as user. Objects are streamed, so their bytes stay as the PACS has them."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

from pydicom.tag import Tag

from octdaemon.dicom.listener import Visit
from octdaemon.dicom.multipart import DICOM_PARTS, Parts
from octdaemon.dicom.pacs.archive import MAX_ANSWERS, Answer, Level
from octdaemon.dicom.pacs.web_client import WebClient
from octdaemon.domain.errors import PeerError

_JSON = {"Accept": "application/dicom+json"}
_CHUNK_BYTES = 1024 * 1024


class WebArchive(WebClient):
    def find(self, level: Level, keys: Mapping[str, str], limit: int = MAX_ANSWERS) -> Answer:
        matched = {keyword: value for keyword, value in keys.items() if value}
        path = "/studies"
        if level is not Level.STUDY:
            path = _path(matched.pop("StudyInstanceUID"), matched.pop("SeriesInstanceUID", None))
            path += "/series" if level is Level.SERIES else "/instances"
        returned = [("includefield", _tag(keyword)) for keyword, value in keys.items() if not value]
        # Orthanc does not decode %XX, so what would need it becomes a wildcard. The caller compares the answers.
        terms = [(keyword, re.sub(r"[^\w./?-]+", "*", value, flags=re.ASCII)) for keyword, value in matched.items()]
        query = urlencode([*terms, *returned, ("limit", limit)], quote_via=quote, safe="*?/")
        with self.request("GET", f"{path}?{query}", headers=_JSON, tolerating=413) as reply:
            if reply.status_code in (204, 413):  # nothing, or too much
                return Answer([], cut=reply.status_code == 413)
            reply.read()
        try:
            rows = [{keyword: _text(found, keyword) for keyword in keys} for found in reply.json()]
        except (ValueError, TypeError, AttributeError):
            raise PeerError(
                f"{self._peer} did not answer with DICOM JSON. Check that it is the DICOMweb URL."
            ) from None
        warning = reply.headers.get("Warning", "").lower()  # PS3.18 8.3.4.4
        return Answer(rows, cut=len(rows) >= limit or "additional results" in warning)

    def retrieve(self, study_uid: str, series_uid: str | None, welcome: Callable[[], Visit]) -> None:
        as_stored = {"Accept": f"{DICOM_PARTS}; transfer-syntax=*"}
        with self.request("GET", _path(study_uid, series_uid), headers=as_stored) as reply:
            visit, whole = welcome(), False
            try:
                parts = Parts(reply.headers.get("Content-Type", ""), visit.begin, lambda transfer: transfer.finish())
                for chunk in reply.iter_bytes():
                    parts.write(chunk)
                parts.close()
                whole = reply.status_code == 200
            finally:
                visit.end(released=whole, quietly=True)
        if not whole:
            raise PeerError(f"{self._peer} sent only part of it by WADO-RS.")

    def store(self, file: BinaryIO, size: int) -> None:
        """One object to a request, so that a refusal is of that object."""
        boundary = secrets.token_hex(16)
        start = f"--{boundary}\r\nContent-Type: application/dicom\r\nContent-Length: {size}\r\n\r\n".encode()
        end = f"\r\n--{boundary}--\r\n".encode()

        def body() -> Iterator[bytes]:
            yield start
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
            yield end

        length = str(len(start) + size + len(end))
        headers = {**_JSON, "Content-Type": f"{DICOM_PARTS}; boundary={boundary}", "Content-Length": length}
        with self.request("POST", "/studies", headers=headers, content=body(), tolerating=403) as reply:
            reply.read()
        if reply.status_code == 403:  # not an outage: an account may store reports and be forbidden rejection notes
            raise PeerError(f"{self._peer} answered HTTP 403. Check its entry in the credentials_file, and its rights.")
        try:
            receipt = reply.json()
            stored = _values(receipt, "ReferencedSOPSequence") and not _values(receipt, "FailedSOPSequence")
        except (ValueError, TypeError, AttributeError):
            stored = False  # a login page also answers 200
        if not stored:
            raise PeerError(f"{self._peer} did not list the object as stored (HTTP {reply.status_code}).")


def _path(study_uid: str, series_uid: str | None) -> str:
    steps = ["studies", study_uid, *(["series", series_uid] if series_uid else [])]
    if not all(step.strip(".") for step in steps):
        raise PeerError("Its UID cannot be written in a URL.")
    return "".join(f"/{quote(step, safe='')}" for step in steps)


def _tag(keyword: str) -> str:
    return f"{Tag(keyword):08X}"


def _values(found: Mapping[str, Any], keyword: str) -> list[Any]:
    return list(found.get(_tag(keyword), {}).get("Value") or [])


def _text(found: Mapping[str, Any], keyword: str) -> str:
    return "\\".join(str(value).strip() for value in _values(found, keyword) if value is not None)
