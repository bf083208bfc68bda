from itertools import count

import pytest

from octdaemon.dicom.header import missing_images, read_header
from octdaemon.domain.scan import Header, Kind, Pattern
from tests.support import scans

_uids = count()


def images(numbers, side="R", kind=Kind.IMAGE, **fields):
    uids = dict.fromkeys(("study_uid", "series_uid", "sop_class_uid", "transfer_syntax_uid"), "1")
    return [
        Header(**uids, sop_instance_uid=str(next(_uids)), kind=kind, laterality=side, instance_number=number, **fields)
        for number in numbers
    ]


def localizers(numbers, side=None):
    return images(numbers, side, Kind.COMPANION)


def parts(numbers, **fields):
    return [h for number in numbers for h in images([1], concatenation_uid="9", concatenation_number=number, **fields)]


WHOLE = {
    "one image with any number": images([7]),
    "out of order": images([3, 1, 2]),
    "numbered from 0": images([0, 1, 2]),
    "numbering that goes on from an earlier series": images(range(50, 99)),
    "no numbers": images([None, None]),
    "all the same number": images([1, 1, 1]),
    "counted in tens": images([10, 20, 30]),
    "scans in blocks of a hundred": images([101, 102, 201, 202]),
    "numbered by first frame": images([1, 33, 65], frame_count=32),
    "a localizer takes a number": images([1, 2, 4]) + localizers([3]),
    "eyes one after the other": images([1, 2]) + images([3, 4, 5], "L"),
    "eyes in turn": images([1, 3, 5]) + images([2, 4, 6], "L"),
    "each eye from 1": images([1, 2, 3]) + images([1, 2], "L"),
    "equal eyes, with their localizers in another series": images([2, 3]) + images([5, 6], "L"),
    "a count of instances": images([1, 2, 3, 4], frame_count=32, images_in_acquisition=4),
    "a count of frames": images([1, 2], frame_count=32, images_in_acquisition=64),
    "a count of each instance's frames": images([1, 2], frame_count=32, images_in_acquisition=32),
    "a count of both eyes": images([1, 2], images_in_acquisition=4) + images([3, 4], "L", images_in_acquisition=4),
    "a count with the localizer": images([1, 2], images_in_acquisition=3)
    + images([3], None, Kind.COMPANION, images_in_acquisition=3),
    "one stack for both eyes": images([1], stack_positions=(1, 2)) + images([2], "L", stack_positions=(3, 4)),
    "a concatenation": parts([2, 1], concatenation_total=2),
    "the fixed values of an OPT": images([1, 2], concatenation_number=1, concatenation_total=1),
    "only companions": localizers([1, 5]),
}
SHORT = {
    "a gap": (images([1, 2, 4]), "number 3"),
    "every other image": (images([1, 3, 5]), "number 2"),
    "a gap in tens": (images([10, 20, 40]), "number 30"),
    "a gap just before a hundred": (images([97, 98, 100, 101]), "number 99"),
    "a huge gap": (images([1, 2_000_000_002]), "number 2"),
    "a gap that the other eye's numbers would hide": (images([1, 2, 3]) + images([1, 3], "L"), "number 2"),
    "a gap that the other eye's localizer would hide": (
        images([1, 3]) + images([1, 3], "L") + localizers([2], "R"),
        "number 2",
    ),
    "the end of the first eye": (images([1, 2]) + images([4, 5, 6], "L"), "number 3"),
    "a count of images": (images([1, 2], images_in_acquisition=3), "2 of 3"),
    "a count of multi-frame instances": (images([1, 2, 3], frame_count=32, images_in_acquisition=4), "3 of 4"),
    "a count of frames": (images([1], frame_count=32, images_in_acquisition=64), "32 of 64"),
    "one eye's count": (
        images([1, 2, 3], images_in_acquisition=3) + images([4], "L", images_in_acquisition=3),
        "1 of 3",
    ),
    "a second take's count": (
        images([1, 2, 3], images_in_acquisition=3, acquisition_number=1)
        + images([4], images_in_acquisition=3, acquisition_number=2),
        "1 of 3",
    ),
    "a resend counts once": (images([1], images_in_acquisition=2) * 2, "1 of 2"),
    "the series' count": (images([1, 2], instances_in_series=3), "2 of 3"),
    "a concatenation's total": (parts([1, 2], concatenation_total=3), "2 of 3"),
    "a concatenation's first part": (parts([2, 3]), "2 of 3"),
    "the start of a stack": (images([5], stack_positions=(5,)), "position 5"),
    "the middle of a stack": (images([1], stack_positions=(1, 2)) + images([1], stack_positions=(9,)), "position 9"),
    "an arm of each eye": (
        images([1], images_in_acquisition=2, acquisition_number=1)
        + images([2], "L", images_in_acquisition=2, acquisition_number=2),
        "1 of 2",
    ),
    "an arm, beside a localizer": (images([1], images_in_acquisition=2) + localizers([2]), "1 of 2"),
    "a gap that ends at 101": (images([*range(1, 41), *range(101, 129)]), "number 41"),
    "equal parts before and after 100": (images([*range(1, 29), *range(101, 129)]), "number 29"),
    "a count split between unequal eyes": (
        images(range(1, 9), "L", images_in_acquisition=25) + images(range(9, 26), images_in_acquisition=25),
        "8 of 25",
    ),
    "the middle of a cube": (images([1, 2, 3, 100, 101, 102]), "number 4"),
    "all but one B-scan of a coded cross": (images([1], pattern=Pattern.CROSS), "only one"),
}


@pytest.mark.parametrize("case", WHOLE)
def test_a_whole_series_shows_no_evidence(case):
    assert missing_images(WHOLE[case]) is None


@pytest.mark.parametrize("case", SHORT)
def test_what_is_missing_is_named(case):
    headers, words = SHORT[case]
    assert words in missing_images(headers)


def test_the_counts_are_read_from_real_files(tmp_path):
    instances = scans.series([scans.noise()] * 3, scans.TINY, per_instance=1, ImagesInAcquisition=3)
    headers = [read_header(path) for path in scans.save_all(instances, tmp_path)]
    assert missing_images(headers) is None
    assert missing_images(headers[:2]) == "2 of 3 images came"
