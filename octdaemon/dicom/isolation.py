"""Runs decoders in a child process under a memory cap, so that one which crashes or hangs costs one file."""

import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from octdaemon.dicom import limits
from octdaemon.domain.errors import OctdaemonError, UnusableError
from octdaemon.domain.reasons import Reason
from octdaemon.domain.starting import imported_for_good

# libjpeg makes up what it cannot decode, and says so only on standard error. A few spare bytes are just padding.
_JPEG_DAMAGE = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)|Premature end of JPEG")
# There is a child for each core already, and threads reserve address space that the cap would count.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


class DecoderProcess:
    """One child, started anew whenever it is lost. It serves one stream at a time."""

    def __init__(self, preload: str = __name__, seconds_per_item: float = limits.DECODER_SECONDS_PER_FRAME) -> None:
        """`preload` names a module for the child to import before it is asked for anything."""
        self._preload = preload
        self._seconds_per_item = seconds_per_item
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._ready = False
        self._closed = False
        self._lock = threading.Lock()  # held while the connection is waited on

    def start(self) -> Connection:
        """Returns at once, so that the child's imports can overlap the caller's own start."""
        if self._child is None:
            ours, theirs = Pipe()
            with theirs:
                # Not multiprocessing: that imports the parent's main module, and a daemonic worker may not use it.
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), self._preload],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
            self._child, self._ready = (process, ours), False
        return self._child[1]

    def _connect(self) -> Connection:
        """A child that cannot start is no fault of a file's, and must not be recorded as one."""
        if self._closed:
            raise OctdaemonError("The decoder process was closed.")
        try:
            connection = self.start()
            self._ready = self._ready or connection.recv()
        except (EOFError, OSError) as error:
            self._end_child()
            raise OctdaemonError("The decoder process could not start. Look for its error just above.") from error
        return connection

    def close(self) -> None:
        """For good. A stream that another thread is reading fails."""
        self._closed = True
        if child := self._child:
            child[0].kill()
        self.rest()

    def rest(self) -> None:
        """End the child until it is next needed."""
        with self._lock:
            self._end_child()

    def _end_child(self) -> None:
        if self._child is not None:
            (process, connection), self._child = self._child, None
            connection.close()
            process.kill()
            process.wait()

    def stream[T](self, produce: Callable[..., Iterable[T]], *arguments: object) -> Generator[T, None, None]:
        """Runs the generator `produce(*arguments)` in the child: its items and its UnusableError come back here."""
        delivered = 0
        for _attempt in range(2):  # the first death may not be this file's doing
            try:
                for item in islice(self._attempt(produce, arguments), delivered, None):
                    delivered += 1
                    yield item
            except (EOFError, OSError):
                continue
            return
        raise UnusableError(Reason.UNREADABLE, "the decoder crashed on it")

    def _attempt[T](self, produce: Callable[..., Iterable[T]], arguments: tuple[object, ...]) -> Iterable[T]:
        with self._lock:
            connection = self._connect()
        try:
            with self._lock:
                connection.send((produce, arguments))
            while not isinstance(message := self._receive(connection), _End):
                yield message
        except BaseException:  # dead, hung, or abandoned in mid-stream
            with self._lock:
                self._end_child()
            raise
        if message.error:
            raise message.error

    def _receive(self, connection: Connection) -> Any:
        with self._lock:
            if not connection.poll(self._seconds_per_item):
                raise UnusableError(Reason.UNREADABLE, f"the decoder did not finish in {self._seconds_per_item:g} s")
            return connection.recv()


class _End:
    def __init__(self, error: UnusableError | None) -> None:
        self.error = error


def serve(connection: Connection, preload: str) -> None:
    # A signal to the whole service must not look like a file's fault. The child ends when its parent hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold the patient's data
    inherited, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= inherited < limits.DECODER_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (limits.DECODER_MEMORY_BYTES, ceiling))
    imported_for_good(preload, decodes=True)
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)  # our own tracebacks still reach the log
    with tempfile.TemporaryFile(buffering=0) as codec_messages, suppress(EOFError, ConnectionError):
        os.dup2(codec_messages.fileno(), 2)
        connection.send(True)
        while True:
            produce, arguments = connection.recv()
            connection.send(_End(_send_all(connection, produce(*arguments), codec_messages)))


def _send_all(connection: Connection, items: Iterable[object], codec_messages: IO[bytes]) -> UnusableError | None:
    # Processor time, so that waiting for the parent does not count. It ends a child that spins after its parent died.
    orphan_seconds = 2 * limits.DECODER_SECONDS_PER_FRAME
    try:
        _drained(codec_messages)
        signal.setitimer(signal.ITIMER_PROF, orphan_seconds)
        for item in items:
            if _JPEG_DAMAGE.search(_drained(codec_messages)):
                return UnusableError(Reason.UNREADABLE, "damaged JPEG data")
            connection.send(item)
            signal.setitimer(signal.ITIMER_PROF, orphan_seconds)
    except UnusableError as error:
        return error
    return None


def _drained(file: IO[bytes]) -> bytes:
    file.seek(0)
    written = file.read()
    file.seek(0)
    file.truncate()
    return written


if __name__ == "__main__":
    # By its real name, or the parent could not unpickle what it sends.
    from octdaemon.dicom import isolation

    isolation.serve(Connection(int(sys.argv[1])), sys.argv[2])
