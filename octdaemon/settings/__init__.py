"""Every setting. Flags win over `OCTDAEMON_*` variables, which win over the TOML file."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from datetime import tzinfo
from ipaddress import IPv4Address
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyAddress, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.night import NightWindow
from octdaemon.domain.peers import LocalEntity, checked_ae_title
from octdaemon.settings.hosting import HostingSettings
from octdaemon.settings.kinds import ANY_CASE, NUMBER, Archives, Folder, Port, Seconds, Senders, absolute, each
from octdaemon.settings.outputs import OutputSettings
from octdaemon.settings.web import WebSettings

ENV_PREFIX = "OCTDAEMON_"


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; try utf-8-sig or cp932") from None
    return name


def _character_set(terms: str) -> str:
    from octdaemon.dicom.character_sets import configured_character_set  # slow to import; most sites never set this

    try:
        configured_character_set(terms)
    except ConfigError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return terms


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as 'Asia/Tokyo'") from None
    return name


def _modality(text: str) -> str:
    if not re.fullmatch(r"[A-Z0-9_]{1,16}", code := text.strip().upper()):
        raise ValueError(f"{text!r} is not a modality, such as OPT")
    return code


class Settings(HostingSettings, OutputSettings, WebSettings, BaseSettings):
    """Described one by one in config/octdaemon.example.toml."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, validate_default=False
    )

    bundle: str = "starter"
    runtime: str = "auto"
    cache_dir: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("octdaemon"))
    profiles_dir: Folder | None = None
    character_set: Annotated[str, AfterValidator(_character_set)] | None = None
    labels_encoding: Annotated[str, AfterValidator(_text_encoding)] = "utf-8-sig"

    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: Port = 11112
    ae_title: Annotated[str, AfterValidator(checked_ae_title)] = "OCTDAEMON"
    senders: Senders = ()
    tls_port: Port | None = None
    tls_certificate: Folder | None = None
    tls_key: Folder | None = None
    tls_authorities: Folder | None = None
    watch_dirs: Annotated[tuple[Path, ...], NoDecode, each(lambda text: absolute(text.strip()))] = ()

    sources: Archives = ()
    retrieve: Annotated[Literal["auto", "get", "move"], ANY_CASE] = "auto"
    modalities: Annotated[tuple[str, ...], NoDecode, each(_modality), Field(min_length=1)] = ("OPT",)
    poll_seconds: Seconds = 60
    lookback_days: Annotated[int, Field(ge=1, le=366), NUMBER] = 7
    studies_per_minute: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 300
    night: Annotated[NightWindow, NoDecode, BeforeValidator(lambda text: NightWindow.parse(str(text)))] = (
        NightWindow.parse("20:00-06:00")
    )
    time_zone: Annotated[str, AfterValidator(_time_zone)] | None = None

    archives: Senders = ()
    retention_days: Annotated[float, Field(gt=0), NUMBER] = 30
    min_free_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2

    settle_seconds: Seconds = 2
    idle_seconds: Seconds = 30
    raster_seconds: Seconds = 60
    incomplete_seconds: Seconds = 300
    other_eye_seconds: Seconds = 600
    single_eye_studies: bool = False

    @model_validator(mode="after")
    def _require_agreement(self) -> Self:
        # With the system's authorities, anyone who can buy a certificate could send.
        if self.tls_port and not (self.tls_certificate and self.tls_authorities):
            raise ConfigError("tls_port needs our tls_certificate, and the tls_authorities that vouch for senders.")
        if self.tls_key and not self.tls_certificate:
            raise ConfigError("tls_key needs its tls_certificate.")
        listeners = {
            "port": (self.host, self.port),
            "tls_port": (self.host, None if self.tls_port == self.port else self.tls_port),
            "http_port": (self.http_host, self.http_port),
            "monitor_port": (self.monitor_host, self.monitor_port),
        }
        for (name, (host, port)), (other, (its_host, its_port)) in combinations(listeners.items(), 2):
            if port and port == its_port and (host == its_host or host.is_unspecified or its_host.is_unspecified):
                raise ConfigError(f"{name} and {other} are both {port}. Give each a port of its own.")
        if any(
            self.data_dir.is_relative_to(each) or each.is_relative_to(self.data_dir / "spool")
            for each in self.watch_dirs
        ):
            raise ConfigError("One of the watch_dirs holds the daemon's own files. Watch a folder apart from data_dir.")
        return self

    @property
    def local_entity(self) -> LocalEntity:
        return LocalEntity(self.ae_title, self.tls_certificate, self.tls_key, self.tls_authorities)

    @property
    def web_entity(self) -> LocalEntity:
        return LocalEntity(self.ae_title, self.http_certificate, self.http_key)

    @property
    def zone(self) -> tzinfo:
        from tzlocal import get_localzone

        return ZoneInfo(self.time_zone) if self.time_zone else get_localzone()

    @property
    def min_free_bytes(self) -> int:
        return round(self.min_free_gb * 1e9)

    @property
    def seconds_per_study(self) -> float:
        return 60 / self.studies_per_minute

    def for_screening(self) -> dict[str, Any]:
        """The arguments of `Screener.open`."""
        return self.model_dump(include={"bundle", "runtime", "cache_dir", "profiles_dir", "character_set"})


def read_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    text = _read_text(config) if config else ""
    try:
        in_file = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{config} is not valid TOML: {error}. {_toml_advice(str(error), text)}") from None
    in_environment = EnvSettingsSource(Settings)()

    def place(key: str) -> str:
        if key in flags:
            return "The command line"
        return ENV_PREFIX + key.upper() if key in in_environment else f"{config}{_line_of(key, text)}"

    # Checked here because BaseSettings would take `PORT` for `port`, and `_env_file` for an argument of its own.
    if unknown := [key for key in in_file if key not in Settings.model_fields]:
        raise ConfigError(" ".join(f"{place(key)}: {_unknown(key)}" for key in unknown))
    try:
        return Settings(**{**in_file, **in_environment, **flags})
    except ValidationError as error:
        faults = {str(fault["loc"][0]): fault["msg"].removeprefix("Value error, ") for fault in error.errors()}
        raise ConfigError(" ".join(f"{place(key)}: {key}: {cause}." for key, cause in faults.items())) from None


def mistyped_variables() -> list[str]:
    """Only those that are close to a setting, as Kubernetes and others add variables under our prefix."""
    found = []
    for variable in os.environ:
        key = variable.upper().removeprefix(ENV_PREFIX).lower()
        if variable.upper().startswith(ENV_PREFIX) and key not in Settings.model_fields:
            likely = difflib.get_close_matches(key, Settings.model_fields, n=1, cutoff=0.85)
            found += [
                f"{variable} is no setting, and is ignored. Did you mean {ENV_PREFIX}{each.upper()}?" for each in likely
            ]
    return found


def _toml_advice(fault: str, text: str) -> str:
    """The line is not quoted, as it may hold a secret."""
    if fault.startswith("Cannot overwrite"):
        return "That setting is given twice. Keep one, with a list if it has several values."
    if place := re.search(r"line (\d+), column (\d+)", fault):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii() and not character.isalpha():
            return f"There is a {unicodedata.name(character, 'control character')} there. Retype it in plain ASCII."
    return "Write each line as name = value, with text and paths in 'single quotes', and true and false in lower case."


def _read_text(config: Path) -> str:
    try:
        return config.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read the config file {config}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{config}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def _line_of(key: str, text: str) -> str:
    found = re.search(rf"""^[ \t\["']*{re.escape(key)}[ \t"']*[=.\]]""", text, re.MULTILINE)
    return f", line {len(text[: found.end()].splitlines())}" if found else ""


def _unknown(key: str) -> str:
    likely = difflib.get_close_matches(key.lower(), Settings.model_fields, n=1)
    advice = f"Did you mean {likely[0]!r}?" if likely else "docs/configuration.md lists them; there are no [sections]."
    return f"there is no setting {key!r}. {advice}"
