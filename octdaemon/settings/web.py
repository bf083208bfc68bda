"""The settings of the HTTP server and the worklist."""

from ipaddress import IPv4Address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, IPvAnyAddress, SecretStr, model_validator

from octdaemon.domain.errors import ConfigError
from octdaemon.settings.kinds import NUMBER, Folder, Port


def _origin(url: str) -> str:
    parts = urlsplit(url := url.strip().rstrip("/").lower())
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in url or not url.endswith(parts.netloc):
        raise ValueError("write it as https://oct.example.org or https://oct.example.org:8042, with no path")
    if parts.port == 0:  # reading it raises for one that is no port
        raise ValueError("its port cannot be 0")
    return url


def _token(token: SecretStr) -> SecretStr:
    if len(token.get_secret_value()) < 16:
        raise ValueError("it needs 16 or more characters. Make one with `openssl rand -hex 24`")
    return token


class WebSettings(BaseModel):
    http_host: IPvAnyAddress = IPv4Address("127.0.0.1")
    http_port: Port | None = None
    http_token: Annotated[SecretStr, AfterValidator(_token)] | None = None
    http_certificate: Folder | None = None
    http_key: Folder | None = None
    http_url: Annotated[str, AfterValidator(_origin)] | None = None

    logout_minutes: Annotated[float, Field(ge=1, le=720), NUMBER] = 30
    sample_share: Annotated[float, Field(ge=0, le=1), NUMBER] = 0.05

    @model_validator(mode="after")
    def _require_token(self) -> Self:
        if self.http_port and not self.http_token and (self.http_url or not self.http_host.is_loopback):
            why = "http_url is set" if self.http_url else "http_host is not loopback"
            raise ConfigError(f"{why}, so anyone could store. Set an http_token of 16 or more characters.")
        if self.http_key and not self.http_certificate:
            raise ConfigError("http_key needs its http_certificate.")
        return self

    @property
    def worklist_url(self) -> str:
        """Where a browser finds the page, as far as is known here."""
        address = self.http_host
        host = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        return self.http_url or f"{'https' if self.http_certificate else 'http'}://{host}:{self.http_port}"
