"""HTTP to a configured peer, with its login, and through no proxy or redirect."""

import netrc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from octdaemon.dicom.tls import allow_private_authorities
from octdaemon.domain.endpoints import WebPeer
from octdaemon.domain.errors import ConfigError, PeerError, UnreachableError

_TIMEOUT = httpx2.Timeout(120, connect=10)  # of silence; an old study may be on slow storage
_NOT_SERVING = {
    **dict.fromkeys((401, 403), "Check its entry in the credentials_file."),
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed; set the final URL."),
    **dict.fromkeys((429, 502, 503, 504), "It is busy or down."),
}
_INDEFINITE_STATUSES = (500, 502, 504)  # the archive may have acted before it or its gateway failed


class WebClient:
    def __init__(self, peer: WebPeer, credentials_file: Path | None = None) -> None:
        self._peer = peer
        self._credentials_file = credentials_file
        self._client: httpx2.Client | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    @contextmanager
    def request(self, method: str, path: str, *, tolerating: int = 200, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._connected().stream(method, self._peer.url + path, **options) as reply:
                refusal = f"{self._peer} answered HTTP {reply.status_code}."
                may_have_succeeded = reply.status_code in _INDEFINITE_STATUSES
                if reply.status_code != tolerating and (advice := _NOT_SERVING.get(reply.status_code)):
                    raise UnreachableError(f"{refusal} {advice}", may_have_succeeded=may_have_succeeded)
                if not reply.is_success and reply.status_code != tolerating:
                    # The response body is left out: it may name the patient.
                    raise PeerError(refusal, may_have_succeeded=may_have_succeeded)
                yield reply
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise UnreachableError(f"{self._peer} cannot be reached: {error}. Check the URL.") from None
        except httpx2.HTTPError as error:
            raise PeerError(f"{self._peer} broke off ({type(error).__name__}).", may_have_succeeded=True) from None

    def _connected(self) -> httpx2.Client:
        if not self._client:
            login, secret = _credentials(self._credentials_file, self._peer.host)
            uses_tls = self._peer.url.lower().startswith("https")
            self._client = httpx2.Client(
                timeout=_TIMEOUT,
                trust_env=False,  # a proxy from the environment is no configured peer
                verify=allow_private_authorities(httpx2.create_ssl_context()) if uses_tls else False,
                auth=(login, secret) if login else None,
                headers={"Authorization": f"Bearer {secret}"} if secret and not login else None,
            )
        return self._client


def _credentials(file: Path | None, host: str) -> tuple[str, str]:
    """Read at each connection, so that a token can be renewed while the daemon runs."""
    try:
        login, _, secret = (file and netrc.netrc(file).hosts.get(host)) or ("", "", "")
    except OSError as error:
        raise ConfigError(f"Cannot read the credentials_file {file}: {error.strerror}.") from None
    except (netrc.NetrcParseError, UnicodeError):
        raise ConfigError(
            f"Each line of {file} must be: machine HOST login USER password SECRET. Save it as UTF-8 with no BOM."
        ) from None
    return login, secret or ""
