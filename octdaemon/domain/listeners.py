"""The systems that are told a study's flag, as the operator writes them: an address, then ?option=value&..."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from typing import Self
from urllib.parse import unquote

from octdaemon.domain.endpoints import WebPeer

BACKLOG_DAYS = 7.0


def first_recent_day(now: float, days: float = BACKLOG_DAYS, zone: tzinfo | None = None) -> str:
    """YYYYMMDD. A backfilled or rescreened study from before it, or with no date, is history. Empty if none is."""
    since = now - days * 86400
    return f"{datetime.fromtimestamp(since, UTC).astimezone(zone):%Y%m%d}" if since > 0 else ""


class Hl7Charset(StrEnum):
    UTF_8 = "utf-8"
    ISO_IR87 = "iso-ir87"
    LATIN_1 = "latin-1"
    ASCII = "ascii"


@dataclass(frozen=True, kw_only=True)
class Hl7Listener:
    host: str
    port: int
    tls: bool = False
    charset: Hl7Charset = Hl7Charset.UTF_8
    application: str = ""  # MSH-5
    facility: str = ""  # MSH-6
    our_facility: str = ""  # MSH-4
    backlog_days: float = BACKLOG_DAYS

    @classmethod
    def parse(cls, text: str) -> Self:
        address, days, options = _split(text, "charset", "application", "facility", "our_facility")
        parts = re.fullmatch(r"([^@/\s]+):([0-9]+)(\+(?:tls|TLS))?", address)
        if not parts or not 0 < int(parts[2]) < 65536:
            raise ValueError("an HL7 listener is HOST:PORT, such as 192.0.2.30:2575 or ris.example.org:2575+tls")
        if (charset := options.pop("charset", Hl7Charset.UTF_8).lower()) not in list(Hl7Charset):
            raise ValueError(f"charset is one of {', '.join(Hl7Charset)}")
        return cls(
            host=parts[1].strip("[]"),
            port=int(parts[2]),
            tls=bool(parts[3]),
            charset=Hl7Charset(charset),
            backlog_days=days,
            **options,
        )

    def __str__(self) -> str:
        """Without the options, so that changing one strands no message."""
        return f"{self.host}:{self.port}{'+tls' if self.tls else ''}"


@dataclass(frozen=True, kw_only=True)
class FhirListener:
    server: WebPeer
    patient_system: str = ""  # under which the server knows patient IDs
    backlog_days: float = BACKLOG_DAYS

    @classmethod
    def parse(cls, text: str) -> Self:
        address, days, options = _split(text, "patient_system")
        return cls(server=WebPeer.parse(address, "FHIR", "https://ehr.example.org/fhir"), backlog_days=days, **options)

    def __str__(self) -> str:
        return str(self.server)


Listener = Hl7Listener | FhirListener


def _split(text: str, *known: str) -> tuple[str, float, dict[str, str]]:
    """The address, `backlog_days` and the other options. No message quotes the text, which may hold a password."""
    address, _, query = text.strip().partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    options = {name: unquote(value) for name, _, value in pairs}
    if options.keys() - {*known, "backlog_days"} or not all(options.values()):
        raise ValueError(f"after the ? come NAME=VALUE pairs joined by &, of {', '.join(known)} and backlog_days")
    days = options.pop("backlog_days", str(BACKLOG_DAYS))
    if not re.fullmatch(r"inf|[0-9]+(\.[0-9]+)?", days):
        raise ValueError("backlog_days is a number of days, or inf")
    return address, float(days), options
