"""B-scans and heat maps for the page. Each is made in a child process that lives only while someone is reading."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2

from octdaemon.dicom.isolation import DecoderProcess
from octdaemon.domain.errors import ConfigError, OctdaemonError, UnusableError
from octdaemon.imaging.overlay import plain
from octdaemon.inference.engine import AUTO, has_gpu
from octdaemon.screening.explanation import Explanation
from octdaemon.screening.files import Frame
from octdaemon.screening.pipeline import Screener
from octdaemon.screening.reader import ScanReader
from octdaemon.service.data_dir import open_spool
from octdaemon.settings import Settings
from octdaemon.store.instances import Instance
from octdaemon.store.reading.case import NotFoundError

IDLE_SECONDS = 180
DELETED = "The original has been deleted here. See it in the PACS."


@dataclass(frozen=True)
class Picture:
    data: bytes
    media_type: str
    bundle_hash: str = ""  # of a heat map


class Pictures:
    def __init__(self, settings: Settings) -> None:
        self._spool = open_spool(settings)
        self._bundle = (settings.bundle, settings.runtime, settings.cache_dir)
        self._reader = _OnDemand(partial(ScanReader, settings.profiles_dir, settings.character_set))
        self._explainer = _OnDemand(partial(DecoderProcess, preload=__name__))

    def picture(self, instance: Instance, number: int, *, heat: bool) -> Picture:
        if instance.is_deleted:
            raise NotFoundError(DELETED)
        path = self._spool.path(instance.file)
        try:
            with self._reader.taken() as reader:
                frame = reader.frame(path, number)
        except ConfigError:
            raise NotFoundError(f"This image has no B-scan {number}.") from None
        if not heat:
            return Picture(cv2.imencode(".png", plain(frame.pixels))[1].tobytes(), "image/png")
        with self._explainer.taken() as explainer:
            (drawn,) = explainer.stream(_heat_map, frame, *self._bundle)
        if isinstance(drawn, str):
            raise OctdaemonError(drawn)
        return drawn

    def rest(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self._reader.rest(idle_seconds)
        self._explainer.rest(idle_seconds)

    def keep_resting(self, stopping: threading.Event) -> None:
        while not stopping.wait(IDLE_SECONDS / 10):
            self.rest()

    def close(self) -> None:
        self._reader.close()
        self._explainer.close()


class _OnDemand[Helper: (ScanReader, DecoderProcess)]:
    """One helper, for one caller at a time."""

    def __init__(self, start: Callable[[], Helper]) -> None:
        self._start: Callable[[], Helper] = start
        self._helper: Helper | None = None
        self._lock = threading.Lock()
        self._used_at = 0.0

    @contextmanager
    def taken(self) -> Iterator[Helper]:
        with self._lock:
            self._helper = self._helper or self._start()
            try:
                yield self._helper
            finally:
                self._used_at = time.monotonic()

    def rest(self, idle_seconds: float) -> None:
        with self._lock:
            if time.monotonic() - self._used_at >= idle_seconds:
                self.close()

    def close(self) -> None:
        """A caller that is waiting for it fails."""
        helper, self._helper = self._helper, None
        if helper:
            helper.close()


def _heat_map(frame: Frame, bundle: str, runtime: str, cache_dir: Path) -> Iterator[Picture | str]:
    """In the child. Text says why there is none."""
    try:
        screener = _screener(bundle, runtime, cache_dir)
        drawn = Explanation(screener, frame).grad_cam()
    except UnusableError:
        yield "This B-scan could not be screened, so it has no heat map."
    except OctdaemonError as error:
        yield f"There is no heat map. {error}"
    else:
        yield Picture(cv2.imencode(".jpg", drawn)[1].tobytes(), "image/jpeg", screener.bundle.content_hash)


@cache
def _screener(bundle: str, runtime: str, cache_dir: Path) -> Screener:
    # The worker's engine is compiled already. But a GPU's memory is the worker's, and one B-scan is no work for a CPU.
    is_on_cpu = runtime.startswith("openvino") or (runtime == AUTO and not has_gpu())
    screener = Screener.open(bundle=bundle, runtime=runtime if is_on_cpu else "openvino", cache_dir=cache_dir)
    screener.reader.close()  # it is given decoded frames
    return screener
