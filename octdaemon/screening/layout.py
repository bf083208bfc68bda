"""How one eye's B-scans lie on the retina: which form a volume, in what order, and whether a gap in them matters."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from octdaemon.domain.scan import Pattern, Place, Refusal, ScoredFile, ScoredFrame

# Across 6 mm these are 0.25 mm apart. In anything sparser a lesion may show in one B-scan only.
DENSE_SLICES = 24
# Radial scans have up to 48 B-scans. Beyond that, a scan of unstated pattern is taken for a raster.
_MOST_RADIAL_LINES = 48
_PARALLEL_DEGREES = 3


@dataclass(frozen=True)
class Slice:
    file: ScoredFile
    frame: ScoredFrame


@dataclass(frozen=True, kw_only=True)
class Scan:
    slices: Sequence[Slice]
    pattern: Pattern
    in_order: bool  # known to be in spatial order
    repeats: int = 0  # B-scans at a place that another already has

    @property
    def is_volume(self) -> bool:
        least = {Pattern.RASTER: DENSE_SLICES, Pattern.UNKNOWN: _MOST_RADIAL_LINES + 1}.get(self.pattern, math.inf)
        return self.in_order and self.coverage >= least

    @property
    def coverage(self) -> int:
        """The number of distinct B-scan positions."""
        return len(self.slices) - self.repeats

    def spoiled_by(self) -> Refusal | None:
        """Why the skipped B-scans forbid calling this scan normal, if they do."""
        refusals = [slice_.frame.refusal for slice_ in self.slices if slice_.frame.refusal]
        count = len(self.slices)
        if len(refusals) > self._spare_slices():
            where = ""
        elif self.pattern is not Pattern.RADIAL and any(map(_centre_is_hidden, self._readings())):
            where = ", over the centre"
        else:
            return None
        commonest = Counter(refusals).most_common(1)[0][0]
        skipped = f"{len(refusals)} of {count} B-scans{where}" if count > 1 else ""
        return Refusal(reason=commonest.reason, detail="; ".join(filter(None, (commonest.detail, skipped))))

    def _spare_slices(self) -> int:
        if self.pattern is Pattern.CROSS or not (self.in_order or self.pattern is Pattern.RADIAL):
            return 0
        return min(len(self.slices) // 5, max(4, len(self.slices) // 10))

    def _readings(self) -> list[Sequence[Slice]]:
        """Instances of one size with nothing to join them may be parts of this scan, or each a take of its own."""
        files = [list(own) for _, own in groupby(self.slices, key=lambda slice_: slice_.file.source)]
        joined = _offsets([s.frame.place for s in self.slices]) or any(s.file.concatenation_number for s in self.slices)
        may_be_takes = not joined and len({len(own) for own in files}) == 1 and len(files[0]) > 1
        return [self.slices, *(files if may_be_takes else ())]


def _centre_is_hidden(slices: Sequence[Slice]) -> bool:
    """Whether too many B-scans are skipped in the middle fifth, where the fovea lies, or in runs that touch it."""
    middle, reach = (len(slices) - 1) / 2, max(len(slices) / 10, 0.5)
    runs = groupby(range(len(slices)), key=lambda index: slices[index].frame.refusal is not None)
    gaps = [list(run) for skipped, run in runs if skipped]
    central_gaps = [gap for gap in gaps if any(abs(index - middle) <= reach for index in gap)]
    return sum(map(len, central_gaps)) > len(slices) // DENSE_SLICES


def scans_of(slices: Iterable[Slice]) -> list[Scan]:
    """Each volume on its own, and all other B-scans as one scan, since they may be the arms of a cross."""
    alike = defaultdict(list)
    for slice_ in sorted(slices, key=lambda slice_: (_file_order(slice_.file), slice_.frame.number)):
        alike[slice_.file.shape, slice_.file.pattern].append(slice_)
    scans = [scan for group in alike.values() for scan in _takes(group)]
    volumes, others = [scan for scan in scans if scan.is_volume], [scan for scan in scans if not scan.is_volume]
    if len(others) > 1:
        others = [Scan(slices=[s for scan in others for s in scan.slices], pattern=Pattern.UNKNOWN, in_order=False)]
    return volumes + others


def _file_order(file: ScoredFile) -> tuple[int, int, str]:
    return file.instance_number or 0, file.concatenation_number or 0, file.sop_instance_uid or file.source


def _takes(slices: list[Slice]) -> list[Scan]:
    places = [slice_.frame.place for slice_ in slices]
    pattern = _pattern(slices[0].file.pattern, places)
    offsets = _offsets(places) if pattern in (Pattern.RASTER, Pattern.UNKNOWN) else None
    if offsets is None:
        files = {_file_order(slice_.file) for slice_ in slices}
        numbered = len({order[:2] for order in files}) == len(files)
        return [Scan(slices=take, pattern=pattern, in_order=numbered) for take in _acquisitions(slices)]
    takes: list[dict[float, list[Slice]]] = [{}]
    for offset, following, slice_ in zip(offsets, [*offsets[1:], None], slices, strict=True):
        if offset != following and offset in takes[-1] and following in takes[-1]:  # going over the same ground again
            takes.append({})
        takes[-1].setdefault(offset, []).append(slice_)
    return [
        Scan(
            slices=[slice_ for offset in sorted(take) for slice_ in take[offset]],
            pattern=pattern,
            in_order=True,
            repeats=sum(len(at_one_place) - 1 for at_one_place in take.values()),
        )
        for take in takes
    ]


def _acquisitions(slices: list[Slice]) -> list[list[Slice]]:
    """Some devices number each B-scan as an acquisition, so only multi-frame instances are told apart by it."""
    takes = defaultdict(list)
    for slice_ in slices:
        takes[slice_.file.acquisition_number if len(slice_.file.frames) > 1 else None].append(slice_)
    return list(takes.values()) if None not in takes else [slices]


def _pattern(stated: Pattern, places: list[Place]) -> Pattern:
    """Lines on the localizer outweigh a description, and fill in for a missing one."""
    lines = {place.line for place in places if place.line}
    if len(lines) < 2 or stated not in (Pattern.RASTER, Pattern.UNKNOWN):
        return stated
    angles = [math.degrees(math.atan2(line[2] - line[0], line[3] - line[1])) for line in sorted(lines)]
    directions = {round((angle - angles[0]) / _PARALLEL_DEGREES) % (180 // _PARALLEL_DEGREES) for angle in angles}
    return {1: Pattern.RASTER, 2: Pattern.CROSS}.get(len(directions), Pattern.RADIAL)


def _offsets(places: list[Place]) -> list[float] | None:
    """Each B-scan's offset across the raster, from the first kind of coordinate that all have and that varies."""
    middles = [((p.line[0] + p.line[2]) / 2, (p.line[1] + p.line[3]) / 2) for p in places if p.line]
    positions = [place.position for place in places if place.position]
    # Without repeats: stack positions may start again in each instance of one volume, which is no second take.
    stack = [(float(at),) for at in dict.fromkeys(place.stack_position for place in places) if at is not None]
    for points in (middles, positions, stack):
        if len(points) == len(places) and len(set(points)) > 1:
            return list(max(zip(*points, strict=True), key=lambda axis: max(axis) - min(axis)))
    return None
