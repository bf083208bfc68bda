"""One exception family. A message says what happened, to which file or peer, and what to do next."""

from octdaemon.domain.reasons import Reason


class OctdaemonError(Exception):
    """A fault that the user can act on; shown without a traceback."""


class ConfigError(OctdaemonError):
    """A setting, profile, recipe or labels file is wrong."""


class BundleError(OctdaemonError):
    """A bundle is missing, damaged or of an unknown format."""


class RuntimeUnavailableError(OctdaemonError):
    """A runtime cannot run here, or does not reproduce the bundle's probes."""


class PeerError(OctdaemonError):
    """A peer could not be reached or refused what was sent."""

    def __init__(self, message: str, *, may_have_succeeded: bool = False) -> None:
        """`may_have_succeeded` is for a request that was sent and got no definite response."""
        super().__init__(message)
        self.may_have_succeeded = may_have_succeeded


class UnreachableError(PeerError):
    """A peer is down or will not serve us at all, so no study or object is to blame."""


class DiskLowError(OctdaemonError):
    """There is too little room to take more."""


class UnusableError(OctdaemonError):
    """A file or frame cannot be screened. The detail never holds a patient identifier."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.reason.explain(self.detail)
