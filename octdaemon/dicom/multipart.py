"""Objects in a multipart/related body, as WADO-RS and STOW-RS carry them. None is ever held in memory."""

from collections.abc import Callable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from octdaemon.dicom.streaming import Transfer
from octdaemon.domain.errors import PeerError

DICOM_PARTS = 'multipart/related; type="application/dicom"'


class Parts[T: Transfer]:
    """Writes each part to a transfer of its own, and hands that to `on_whole` to be finished."""

    def __init__(self, content_type: str, begin: Callable[[], T], on_whole: Callable[[T], None]) -> None:
        media_type, parameters = parse_options_header(content_type)
        holds = parameters.get(b"type", b"application/dicom").lower()
        if (media_type, holds) != (b"multipart/related", b"application/dicom") or not parameters.get(b"boundary"):
            raise PeerError(f"The content type is not {DICOM_PARTS} with a boundary.")
        self._begin_transfer = begin
        self._ended = False
        try:
            self._parser = MultipartParser(
                parameters[b"boundary"],
                {
                    "on_headers_finished": self._begin,
                    "on_part_data": lambda data, start, end: self._transfer.write(memoryview(data)[start:end]),
                    "on_part_end": lambda: on_whole(self._transfer),
                    "on_end": self._end,
                },
            )
        except FormParserError:
            raise PeerError("The multipart boundary is malformed.") from None

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise PeerError("The multipart body is malformed.") from None

    def close(self) -> None:
        if not self._ended:
            raise PeerError("The multipart body stops before its closing boundary.")

    def _begin(self) -> None:
        self._transfer = self._begin_transfer()

    def _end(self) -> None:
        self._ended = True
