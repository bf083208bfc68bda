"""DICOM over TLS 1.2 or later (PS3.15 B.12), with the other end's certificate always checked."""

import socket
import ssl
from contextlib import suppress

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.peers import LocalEntity, Peer

_REFUSAL_SECONDS = 1


def server_context(local: LocalEntity) -> ssl.SSLContext:
    context = _context(ssl.Purpose.CLIENT_AUTH, local)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(local: LocalEntity) -> ssl.SSLContext:
    return _context(ssl.Purpose.SERVER_AUTH, local)


def allow_private_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    """Strict RFC 5280 checks reject a CA from plain `openssl req -x509`, which has no keyUsage extension.

    The chain, the validity dates and the host name are still verified.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def handshake_fault(peer: Peer, local: LocalEntity, seconds: float) -> str | None:
    """Why TLS with a peer fails, which pynetdicom keeps to itself."""
    with suppress(OSError), socket.create_connection((peer.host, peer.port), seconds) as plain:
        try:
            with client_context(local).wrap_socket(plain, server_hostname=peer.host) as secured:
                secured.settimeout(_REFUSAL_SECONDS)
                with suppress(TimeoutError):
                    secured.recv(1)  # TLS 1.3 refuses our certificate only after the handshake
        except ssl.SSLCertVerificationError as error:
            return f"Its certificate is not trusted ({cause_of(error)}). Check its host name and `tls_authorities`."
        except OSError as error:
            return f"TLS failed ({cause_of(error)}). Check that this is its TLS port and that it trusts ours."
    return None


def cause_of(error: OSError) -> str:
    said = getattr(error, "verify_message", None) or getattr(error, "reason", None) or error.strerror or str(error)
    return said.replace("_", " ").lower().rstrip(".")


def _context(purpose: ssl.Purpose, local: LocalEntity) -> ssl.SSLContext:
    try:
        context = allow_private_authorities(ssl.create_default_context(purpose, cafile=local.authorities))
    except OSError as error:
        raise ConfigError(f"Cannot read {local.authorities} as PEM certificates: {cause_of(error)}.") from None
    context.keylog_filename = None  # type: ignore[assignment]  # or a stray SSLKEYLOGFILE would give the keys away
    try:
        if local.certificate:
            context.load_cert_chain(local.certificate, local.key, password="")  # None would prompt for one
    except OSError as error:
        raise ConfigError(
            f"Cannot use the certificate {local.certificate} with the key in {local.key or 'the same file'}: "
            f"{cause_of(error)}. Both must be PEM, and the key must have no passphrase."
        ) from None
    return context
