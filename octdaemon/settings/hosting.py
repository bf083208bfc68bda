"""The settings of where the daemon keeps its state, and how it is run and watched."""

import re
from enum import StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, IPvAnyAddress, SecretStr, model_validator
from pydantic_settings import NoDecode

from octdaemon.domain.errors import ConfigError
from octdaemon.settings.kinds import ANY_CASE, Folder, Port, each


class Role(StrEnum):
    """In the order of starting. The receiver is last, so that all is ready once C-ECHO is answered."""

    WORKER = "worker"
    DELIVERY = "delivery"
    WEB = "web"
    RECEIVER = "receiver"


def _role(text: str) -> Role:
    try:
        return Role(text.strip().lower())
    except ValueError:
        raise ValueError(f"{text!r} is not one of {', '.join(Role)}") from None


def _folder_or_bucket(value: object) -> Path | str:
    # The text is not quoted in the message, as it may hold a key.
    if (text := str(value).strip()).startswith("/"):
        return Path(text)
    if not re.fullmatch(r"s3://[\w.-]+(/[\w./-]*)?", text):
        raise ValueError("it must be a /folder or s3://BUCKET/PREFIX")
    return text.rstrip("/")


def _endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", url):
        raise ValueError("it must look like https://s3.example.org, with no user, password or path")
    return url.rstrip("/")


class HostingSettings(BaseModel):
    data_dir: Folder = Field(default_factory=lambda: platformdirs.user_data_path("octdaemon"))
    database_url: SecretStr | None = None

    roles: Annotated[tuple[Role, ...], NoDecode, each(_role), Field(min_length=1)] = tuple(Role)
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 20
    shared_spool: Annotated[Path | str, BeforeValidator(_folder_or_bucket)] | None = None
    s3_endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    s3_region: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] = "us-east-1"
    s3_access_key: SecretStr | None = None
    s3_secret_key: SecretStr | None = None

    monitor_host: IPvAnyAddress = IPv4Address("127.0.0.1")
    monitor_port: Port | None = None
    log_level: Annotated[Literal["debug", "info", "warning"], ANY_CASE] = "info"
    log_format: Annotated[Literal["text", "json"], ANY_CASE] = "text"

    @model_validator(mode="after")
    def _require_a_named_bucket(self) -> Self:
        # Without them, the S3 library would look for a cloud's metadata service.
        if isinstance(self.shared_spool, str) and not (self.s3_endpoint and self.s3_access_key and self.s3_secret_key):
            raise ConfigError("A shared_spool in S3 needs s3_endpoint, s3_access_key and s3_secret_key.")
        return self
