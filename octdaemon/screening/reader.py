"""Reading files as a site has configured it, in processes where a decoder's crash or hang costs only that file."""

from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

from octdaemon.dicom.character_sets import configured_character_set
from octdaemon.dicom.isolation import DecoderProcess
from octdaemon.domain.errors import ConfigError
from octdaemon.domain.preprocessing import Preprocessing
from octdaemon.screening.files import Frame, ScanFile, read_frames, read_scan
from octdaemon.screening.preparation import Prepared, prepare_file, prepare_section
from octdaemon.screening.profiles import load_profiles


class ScanReader:
    """Raises UnusableError for a file that it cannot read. Each reading under way has its own process. Close it."""

    def __init__(self, profiles_dir: Path | None = None, character_set: str | None = None) -> None:
        configured_character_set(character_set)  # a wrong name is an error now, not a fault of each file
        self._reading = (load_profiles(profiles_dir), character_set)
        self._decoders: list[DecoderProcess] = []
        self._idle: list[DecoderProcess] = []
        self.start_decoders(1)

    def start_decoders(self, count: int) -> None:
        """Returns at once. Without this, each is started when it is first needed."""
        while len(self._decoders) < count:
            self._idle.insert(0, self._new_decoder())

    def parts(self, path: Path) -> Generator[ScanFile | Frame, None, None]:
        """How the file is understood, then its frames if they are to be screened."""
        return self._stream(read_scan, path.absolute(), *self._reading)

    def frames(self, path: Path) -> Iterator[Frame]:
        return self._stream(read_frames, path.absolute(), *self._reading)

    def frame(self, path: Path, number: int) -> Frame:
        """Counted from 1. The others are not decoded, where the file's syntax allows."""
        section = slice(number - 1, number)
        if number < 1 or not (found := list(self._stream(read_frames, path.absolute(), *self._reading, section))):
            raise ConfigError(f"{path} has no frame {number}.")
        return found[0]

    def prepared_file(self, path: Path, preprocessing: Preprocessing) -> Iterator[ScanFile | Prepared]:
        return self._stream(prepare_file, path.absolute(), preprocessing, *self._reading)

    def prepared_section(self, scan: ScanFile, section: slice, preprocessing: Preprocessing) -> Iterator[Prepared]:
        return self._stream(prepare_section, scan, section, preprocessing)

    def close(self) -> None:
        for decoder in self._decoders:
            decoder.close()

    def _new_decoder(self) -> DecoderProcess:
        self._decoders.append(decoder := DecoderProcess(preload=prepare_file.__module__))
        decoder.start()
        return decoder

    def _stream[T](self, produce: Callable[..., Iterable[T]], *arguments: object) -> Generator[T, None, None]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = self._new_decoder()
        try:
            yield from decoder.stream(produce, *arguments)
        finally:
            self._idle.append(decoder)
