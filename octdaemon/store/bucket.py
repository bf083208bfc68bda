"""A spool in S3-compatible storage. Objects pass through this host's disk on their way in and out."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.logs import describe
from octdaemon.store.errors import OutageError
from octdaemon.store.spool import DOORS, LABEL_FILE, Spool, SpoolFile, has_digest, parse_marker, writing_whole

# A local copy is dropped once nothing has asked for it for this long, which is far longer than any job reads it.
COPY_SECONDS = 3600
CRAMPED_COPY_SECONDS = 600
_CRAMPED = 0.2  # of the disk is free


@dataclass(frozen=True)
class Bucket:
    url: str
    endpoint: str
    region: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)


class _DeniedError(OutageError):
    pass


@cache
def _connected(bucket: Bucket) -> Any:
    try:
        from s3fs import S3FileSystem
    except ImportError:
        raise ConfigError("A spool in S3 needs its driver: pip install 'octdaemon[s3]'") from None
    # With keys, region and mode all given, botocore has no cause to ask a metadata service. This forbids it too.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    files = S3FileSystem(
        endpoint_url=bucket.endpoint,
        key=bucket.access_key,
        secret=bucket.secret_key,
        use_listings_cache=False,
        client_kwargs={"region_name": bucket.region, "verify": os.environ.get("SSL_CERT_FILE")},
        config_kwargs={
            "defaults_mode": "standard",
            "proxies": {},
            "s3": {"addressing_style": "path"},
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": 64,
            # Many servers other than Amazon's refuse the trailing checksums that are now the default.
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
        },
    )
    files.retries = 2
    return files


class BucketSpool(Spool):
    def __init__(self, bucket: Bucket, data_dir: Path, door: str, host: str) -> None:
        # Apart from a local spool that was in use before, whose files `tidy` would take for copies.
        super().__init__(data_dir / "transit", door, host)
        self._bucket = bucket

    def __str__(self) -> str:
        return f"{self._bucket.url}/spool"

    def prepare(self) -> None:
        self._root.parent.mkdir(mode=0o700, exist_ok=True)
        super().prepare()
        # A reboot gives this host another name, and no other host can clear up what it left on this disk.
        for door in DOORS:
            for marker in self._local_markers(door):
                ours = self.at(door, self.host)._marker(parse_marker(marker)[0])
                (self._root / door / marker).replace(self._root / ours)

    def label(self) -> str | None:
        try:
            return str(self._ask("cat_file", LABEL_FILE).decode().strip())
        except FileNotFoundError:
            return None

    def set_label(self, label: str) -> None:
        self._put(LABEL_FILE, f"{label}\n".encode())

    def path(self, name: str) -> Path:
        path = super().path(name)
        try:
            os.utime(path)
        except FileNotFoundError:
            self._download(name)
        return path

    def holds(self, name: str, digest: str) -> bool:
        return self._download(name) and has_digest(super().path(name), digest)

    def copy_out(self, name: str, to: Path) -> bool:
        try:
            to.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # a command may come before any daemon
            with writing_whole(to) as unfinished:
                self._ask("get_file", self._key(name), str(unfinished))
        except (FileNotFoundError, _DeniedError):
            self.check()  # a bucket that is gone or closed to us gives the same answers
            return False
        except OSError as error:
            raise self._outage(error) from None
        return True

    def copy_in(self, name: str, source: Path) -> None:
        self._put(self._key(name), source)

    def syncs(self, file: SpoolFile) -> list[Callable[[], None]]:
        # The local copy is read later too, so a power cut must not leave it short.
        return [file.sync_bytes, partial(self._upload, file)]

    def keep(self, name: str) -> None:
        self._delete(self._marker(name))
        super().keep(name)

    def remove(self, name: str) -> None:
        self._delete(self._key(name))
        super().path(name).unlink(missing_ok=True)
        self.keep(name)

    def tidy(self) -> None:
        disk = shutil.disk_usage(self._root)
        oldest = time.time() - (CRAMPED_COPY_SECONDS if disk.free < _CRAMPED * disk.total else COPY_SECONDS)
        arriving = {parse_marker(marker)[0] for door in DOORS for marker in self._local_markers(door)}
        for path in self._root.glob("??/*"):
            with suppress(FileNotFoundError):
                if path.stem not in arriving and path.stat().st_mtime < oldest:
                    path.unlink()

    def _upload(self, file: SpoolFile) -> None:
        self._put(self._marker(file.name), b"")  # first, so that others find the object should this host die
        self._put(self._key(file.name), file.path)

    def _download(self, name: str) -> bool:
        return self.copy_out(name, super().path(name))

    def _all_markers(self, door: str) -> set[str]:
        remote: list[str] = []
        with suppress(FileNotFoundError):
            remote = self._ask("ls", door)
        return self._local_markers(door) | {key.rpartition("/")[2] for key in remote}

    def _put(self, key: str, content: bytes | Path) -> None:
        try:
            if isinstance(content, Path):
                self._ask("put_file", key, source=content)
            else:
                self._ask("pipe_file", key, content)
        except FileNotFoundError:
            raise OutageError(f"There is no bucket for the spool {self}. Make it at {self._bucket.endpoint}.") from None

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._ask("rm_file", key)

    def _ask(self, operation: str, key: str, *arguments: object, source: Path | None = None) -> Any:
        call = getattr(_connected(self._bucket), operation)
        try:
            return call(*([str(source)] if source else []), f"{self}/{key}", *arguments)
        except FileNotFoundError:
            raise
        except PermissionError:
            raise _DeniedError(
                f"{self._bucket.endpoint} denies access to {self}. Check the keys and the policy."
            ) from None
        except Exception as error:  # botocore, aiohttp and s3fs each have a family of their own
            raise OutageError(f"The spool {self} at {self._bucket.endpoint} failed: {describe(error)}") from None
