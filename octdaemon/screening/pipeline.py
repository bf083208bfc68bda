"""The one way from files to eye outcomes: decode and resize, run the engine, gate, then conclude."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np

from octdaemon.dicom import sop_classes
from octdaemon.domain.errors import UnusableError
from octdaemon.domain.reasons import Reason
from octdaemon.domain.results import FrameScore, Provenance
from octdaemon.domain.scan import Header, Place, Refusal, ScoredFile, ScoredFrame
from octdaemon.imaging.arrays import Bytes, Floats
from octdaemon.inference.bundle import load_bundle
from octdaemon.inference.engine import AUTO, Engine, open_engine
from octdaemon.inference.operating_point import UNKNOWN_DEVICE, OperatingPoint
from octdaemon.inference.runtime import Located, Outputs
from octdaemon.screening.conclusion import conclude
from octdaemon.screening.files import Frame, ScanFile
from octdaemon.screening.frame_gate import Assessment, assess_frames
from octdaemon.screening.preparation import SECTION_FRAMES, EngineInput, Prepared, sections
from octdaemon.screening.reader import ScanReader
from octdaemon.screening.scheduling import Rank, RankedPool, ahead

__all__ = ["Screener", "conclude", "failed_file"]

_MAX_DECODERS = 8


@dataclass
class _Piece:
    """What a decoder made of a file or of a section of one."""

    scan: ScanFile | None = None
    frames: list[Prepared] = field(default_factory=list)
    fault: Refusal | None = None


@dataclass
class _Draft:
    """A file on its way through the pipeline."""

    file: ScoredFile
    places: tuple[Place, ...] = ()
    unread: deque[Future[_Piece]] = field(default_factory=deque)
    frames: list[ScoredFrame] = field(default_factory=list)
    pieces_left: int = 0
    faults_at: list[int] = field(default_factory=list)  # the starts of sections
    waiting: int = 0  # frames that are prepared and not yet scored


class Screener:
    """Holds an engine and a reader. Several threads may score at once. Close it."""

    def __init__(self, engine: Engine, reader: ScanReader, engine_thread: RankedPool | None = None) -> None:
        self.engine = engine
        self.bundle = engine.bundle
        self.reader = reader
        self._engine_thread = engine_thread or RankedPool(1)
        self._decoding = RankedPool(min(len(os.sched_getaffinity(0)), _MAX_DECODERS), self._engine_thread.niceness)

    @classmethod
    def open(
        cls,
        *,
        bundle: str | Path,
        runtime: str = AUTO,
        cache_dir: Path | None = None,
        profiles_dir: Path | None = None,
        character_set: str | None = None,
        niceness: int = 0,
    ) -> Self:
        """`niceness` is added for the decoders and the engine, and not for the caller."""
        engine_thread = RankedPool(1, niceness)

        def opened() -> tuple[Engine, ScanReader]:
            reader = ScanReader(profiles_dir, character_set)
            try:
                return open_engine(load_bundle(bundle), runtime, cache_dir), reader
            except BaseException:
                reader.close()
                engine_thread.close()
                raise

        return cls(*engine_thread.submit((), opened).result(), engine_thread)

    def start_decoders(self) -> None:
        """So that the first volume need not wait for them."""
        self._decoding.submit((), partial(self.reader.start_decoders, self._decoding.threads)).result()

    def close(self) -> None:
        self._decoding.close()
        self._engine_thread.close()
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def provenance(self, device: str = UNKNOWN_DEVICE) -> Provenance:
        point = self.bundle.operating_point(device)
        return Provenance(
            bundle=self.bundle.name,
            bundle_hash=self.bundle.content_hash,
            runtime=self.engine.runtime,
            threshold=point.threshold,
            device=device,
            validated_on_device=point.validated,
        )

    def score(self, paths: Iterable[Path], rank: Rank = ()) -> Iterator[ScoredFile]:
        """One record for each path, in order. Bad input gives a record with a refusal, and never raises.

        A call with a lower `rank` overtakes this one at the decoders and at the engine, even within a volume.
        """
        drafts: deque[_Draft] = deque()
        queue: deque[tuple[_Draft, Prepared]] = deque()
        # The next batch is decoded while this one is scored. Sections count by their frames, which bounds memory.
        lead = self.engine.batch_size + self._decoding.threads
        files = ahead(self._files_begun(paths, rank), lead)
        lead_frames = max(lead, self._decoding.threads * SECTION_FRAMES)
        for draft, _ in ahead(self._sections_begun(files, rank), lead_frames, itemgetter(1)):
            if not drafts or drafts[-1] is not draft:
                drafts.append(draft)
            queue.extend((draft, frame) for frame in _next_frames(draft))
            while len(queue) >= self.engine.batch_size:
                self._score_batch(queue, rank)
            yield from _finished(drafts)
        if queue:
            self._score_batch(queue, rank)
        yield from _finished(drafts)

    def frame(self, path: Path, number: int) -> Frame:
        """Ahead of any scoring that waits, and with no further decoder process."""
        return self._decoding.submit((), partial(self.reader.frame, path, number)).result()

    def run(self, inputs: Sequence[EngineInput], rank: Rank = ()) -> tuple[Located, Outputs]:
        """The engine's raw outputs, heat maps included. Without a `rank`, ahead of any scoring that waits."""
        frames = np.stack([engine_input.frame for engine_input in inputs])
        areas = [engine_input.areas for engine_input in inputs if engine_input.areas is not None]
        return self._engine_thread.submit(
            rank, partial(self.engine.run, frames, np.stack(areas) if areas else None)
        ).result()

    def classify(self, images: Bytes, features: Floats) -> Outputs:
        return self._engine_thread.submit((), partial(self.engine.classify, images, features)).result()

    def _files_begun(self, paths: Iterable[Path], rank: Rank) -> Iterator[tuple[Path, Future[_Piece]]]:
        for path in paths:
            parts = self.reader.prepared_file(path, self.bundle.manifest.preprocessing)
            yield path, self._decoding.submit(rank, partial(_gathered, parts))

    def _sections_begun(self, files: Iterable[tuple[Path, Future[_Piece]]], rank: Rank) -> Iterator[tuple[_Draft, int]]:
        """Each file's draft, once for each piece of it that is to be read, with that piece's frame count."""
        for path, opening in files:
            draft = _Draft(ScoredFile(source=str(path), provenance=self.provenance()))
            scan = opening.result().scan
            later = sections(scan) if scan else []
            draft.pieces_left = 1 + len(later)
            if scan:
                draft.places, draft.file = scan.places, self._described(draft.file, scan)
            draft.unread.append(opening)
            yield draft, max(len(opening.result().frames), 1)
            for section in later:
                assert scan
                parts = self.reader.prepared_section(scan, section, self.bundle.manifest.preprocessing)
                draft.unread.append(self._decoding.submit(rank, partial(_section_of, draft, section, parts)))
                yield draft, len(draft.places[section])

    def _described(self, file: ScoredFile, scan: ScanFile) -> ScoredFile:
        return replace(
            _identified(file, scan.header),
            provenance=self.provenance(scan.device),
            pattern=scan.pattern,
            shape=(scan.acquisition.rows, scan.acquisition.columns),
            sides=tuple(dict.fromkeys(place.laterality for place in scan.places)),
            refusal=scan.refusal,
        )

    def _score_batch(self, queue: deque[tuple[_Draft, Prepared]], rank: Rank) -> None:
        batch = [queue.popleft() for _ in range(min(self.engine.batch_size, len(queue)))]
        inputs = [prepared.result for _, prepared in batch if isinstance(prepared.result, EngineInput)]
        scores = iter(self._scores(inputs, rank))
        for draft, prepared in batch:
            result = prepared.result
            frame = ScoredFrame(number=prepared.number, place=draft.places[prepared.number - 1])
            if isinstance(result, Refusal):
                frame = replace(frame, refusal=result)
            else:
                frame = _add_score(frame, *next(scores), self.bundle.operating_point(draft.file.provenance.device))
            draft.frames.append(frame)
            draft.waiting -= 1

    def _scores(self, inputs: list[EngineInput], rank: Rank) -> list[tuple[FrameScore, Assessment]]:
        if not inputs:
            return []
        located, outputs = self.run(inputs, rank)
        return list(zip(self.engine.get_scores(outputs), assess_frames(located), strict=True))


def _add_score(frame: ScoredFrame, score: FrameScore, assessment: Assessment, point: OperatingPoint) -> ScoredFrame:
    probability = point.calibrated(score.probability)
    refusal = assessment.refusal or (assessment.refusal_unless_abnormal if probability < point.threshold else None)
    if refusal and not assessment.is_peripapillary:
        return replace(frame, refusal=refusal)
    votes = {member: point.calibrated(vote) for member, vote in score.votes.items()}
    return replace(
        frame,
        score=replace(score, votes=votes),
        probability=probability,
        is_foveal=assessment.is_foveal,
        peripapillary_refusal=refusal,
    )


def _gathered(parts: Iterable[ScanFile | Prepared]) -> _Piece:
    piece = _Piece()
    try:
        for part in parts:
            if isinstance(part, ScanFile):
                piece.scan = part
            else:
                piece.frames.append(part)
    except UnusableError as error:
        piece.fault = Refusal(reason=error.reason, detail=error.detail)
    return piece


def _section_of(draft: _Draft, section: slice, parts: Iterable[Prepared]) -> _Piece:
    """What follows a fault is not read: each section of a file that hangs the decoder would cost a minute."""
    if any(start < section.start for start in draft.faults_at):
        return _Piece()
    piece = _gathered(parts)
    if piece.fault:
        draft.faults_at.append(section.start)
    return piece


def _next_frames(draft: _Draft) -> list[Prepared]:
    piece = draft.unread.popleft().result()
    draft.pieces_left -= 1
    if draft.file.refusal:
        return []
    draft.file = replace(draft.file, refusal=piece.fault)
    draft.waiting += len(piece.frames)
    return piece.frames


def failed_file(path: Path, header: Header | None, provenance: Provenance, detail: str = "") -> ScoredFile:
    """The record of a file whose screening failed for good. It does not touch the file."""
    refusal = Refusal(reason=Reason.FAILED, detail=detail)
    return _identified(ScoredFile(source=str(path), provenance=provenance, refusal=refusal), header)


def _identified(file: ScoredFile, header: Header | None) -> ScoredFile:
    if header is None:
        return file
    return replace(
        file,
        kind=header.kind,
        series_uid=header.series_uid,
        sop_instance_uid=header.sop_instance_uid,
        instance_number=header.instance_number,
        acquisition_number=header.acquisition_number,
        concatenation_number=header.concatenation_number,
        sides=(header.laterality,),
        tomogram=header.sop_class_uid == sop_classes.TOMOGRAPHY,
    )


def _finished(drafts: deque[_Draft]) -> Iterator[ScoredFile]:
    while drafts and not drafts[0].pieces_left and not drafts[0].waiting:
        draft = drafts.popleft()
        yield replace(draft.file, frames=tuple(draft.frames))
