"""Evidence in the headers that images of a series have not arrived.

Finding none proves nothing: a plain run of numbers that lacks its start or its end looks whole.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise

from octdaemon.domain.scan import Header, Kind, Pattern

_NUMBERING_BLOCK = 100  # some devices start each scan of a series at 101, 201 and so on
_NUMBERING_STEP = 10  # and some count 10, 20, 30


def missing_images(headers: Iterable[Header]) -> str | None:
    """What is missing, in words, given the header of every instance of one series that has come."""
    series = list({h.sop_instance_uid: h for h in headers if h.kind is not Kind.OWN_OUTPUT}.values())
    images = [header for header in series if header.kind is Kind.IMAGE]
    if not images:
        return None
    return (
        _short_of_series_count(series)
        or _short_of_acquisition_count(images, series)
        or _short_concatenation(images)
        or _gap_in_stack(images)
        or _pattern_of_one(images)
        or _gap_in_numbering(images, series)
    )


def has_declared_count(eye: Sequence[Header], series: Sequence[Header]) -> bool:
    """Whether the headers declare more than one image, and exactly that many of the eye or the series are present."""
    if all(header.concatenation_uid and header.concatenation_total for header in eye):
        return _short_concatenation(list(eye)) is None
    counts = {header.images_in_acquisition for header in eye} & (_sizes(list(eye)) | _sizes(list(series)))
    counts |= {header.instances_in_series for header in eye} & {len(series)}
    return bool(counts - {1})


def _grouped(headers: Iterable[Header], key: Callable[[Header], Hashable]) -> list[list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _short_of_series_count(series: list[Header]) -> str | None:
    expected = max(header.instances_in_series or 0 for header in series)
    return f"{len(series)} of {expected} instances came" if len(series) < expected else None


def _short_of_acquisition_count(images: list[Header], series: list[Header]) -> str | None:
    """Devices count frames or instances, of one scan, one eye or the series, with or without localizers."""
    counted = [header for header in series if header.images_in_acquisition]
    eyes = _grouped(images, lambda header: header.laterality)
    one_acquisition = len({header.acquisition_number for header in images}) == 1
    # Unequal eyes that add up to the count are one scan, of which only part has the right laterality.
    are_eyes_equal = len({frozenset(_sizes(eye)) for eye in eyes if eye[0].laterality}) <= 1
    totals = _sizes(images) | _sizes(counted) if one_acquisition and are_eyes_equal else set()
    for eye in eyes:
        with_companions = [header for header in counted if header.laterality == eye[0].laterality]
        whole = totals | _sizes(eye) | _sizes(with_companions)
        for scan in _grouped(eye, lambda header: (header.acquisition_number, header.images_in_acquisition)):
            expected = scan[0].images_in_acquisition or 0
            frames = sum(header.frame_count for header in scan)
            counts_instances = frames > expected and any(header.frame_count > 1 for header in scan)
            came = len(scan) if counts_instances and scan[0].frame_count != expected else frames
            if came < expected and expected not in whole:
                return f"{came} of {expected} images came"
    return None


def _sizes(headers: list[Header]) -> set[int]:
    return {len(headers), sum(header.frame_count for header in headers)}


def _short_concatenation(images: list[Header]) -> str | None:
    for parts in _grouped(images, lambda header: header.concatenation_uid or header.laterality):
        numbers = {part.concatenation_number for part in parts if part.concatenation_number}
        expected = max([*numbers, *(part.concatenation_total or 0 for part in parts)])
        if (came := len(numbers) or len(parts)) < expected:
            return f"{came} of {expected} parts of a concatenation came"
    return None


def _gap_in_stack(images: list[Header]) -> str | None:
    """Unlike instance numbers, stack positions run from 1 without a gap (PS3.3 C.7.6.16.2.2.4)."""
    eyes = [{at for h in eye for at in h.stack_positions} for eye in _grouped(images, lambda h: h.laterality)]
    together: set[int] = set().union(*eyes)
    each_eye_counts_anew = sum(map(len, eyes)) > len(together)
    for positions in eyes if each_eye_counts_anew else [together]:
        for before, after in pairwise(sorted(positions | {0})):
            if after > max(before, 0) + 1:
                return f"the slices before position {after} did not come"
    return None


def _pattern_of_one(images: list[Header]) -> str | None:
    for eye in _grouped(images, lambda header: header.laterality):
        if _sizes(eye) == {1} and eye[0].pattern not in (Pattern.LINE, Pattern.UNKNOWN):
            return f"only one B-scan of a {eye[0].pattern} scan came"
    return None


def _gap_in_numbering(images: list[Header], series: list[Header]) -> str | None:
    numbered = [header for header in images if header.instance_number is not None]
    eyes = _grouped(numbered, lambda header: header.laterality)
    companions = [header for header in series if header.kind is Kind.COMPANION]
    each_eye_counts_anew = sum(len(_numbers(eye)) for eye in eyes) > len(_numbers(numbered))
    for run in eyes if each_eye_counts_anew else [numbered]:
        sides = {None, *(header.laterality for header in run)}
        taken = _numbers(header for header in companions if header.laterality in sides or not each_eye_counts_anew)
        if gap := _first_gap(run, taken, eyes_alike=len({len(eye) for eye in eyes}) == 1):
            return gap
    return None


def _numbers(headers: Iterable[Header]) -> set[int]:
    return {header.instance_number for header in headers if header.instance_number is not None}


def _is_other_scan(before: Header, after: Header) -> bool:
    """A device that numbers each B-scan as an acquisition skips acquisition numbers across a gap too."""
    is_next_acquisition = (after.acquisition_number or 0) == (before.acquisition_number or 0) + 1
    return is_next_acquisition or before.laterality != after.laterality


def _first_gap(run: list[Header], taken: set[int], *, eyes_alike: bool) -> str | None:
    by_number = sorted({header.instance_number or 0: header for header in run}.items(), key=lambda entry: entry[0])
    step = _NUMBERING_STEP if all(number % _NUMBERING_STEP == 0 for number, _ in by_number) else 1
    changes_of_eye = sum(a.laterality != b.laterality for (_, a), (_, b) in pairwise(by_number))
    # Otherwise a block cannot be told from a volume that lacks the images before number 101.
    block_sizes = Counter(number // _NUMBERING_BLOCK for number, _ in by_number)
    are_blocks_equal = 0 not in block_sizes and len(set(block_sizes.values())) == 1
    for (low, before), (high, after) in pairwise(by_number):
        absent = next((number for number in range(low + step, high, step) if number not in taken), None)
        numbered_by_frame = high == low + before.frame_count
        new_block = (
            high % _NUMBERING_BLOCK == by_number[0][0] % _NUMBERING_BLOCK <= 1
            and high - low > _NUMBERING_BLOCK / 2
            and (are_blocks_equal or _is_other_scan(before, after))
        )
        between_whole_eyes = before.laterality != after.laterality and changes_of_eye == 1 and eyes_alike
        if absent is not None and not (numbered_by_frame or new_block or between_whole_eyes):
            return f"image number {absent} did not come"
    return None
