"""Scans for tests: pictures of retinas, and every way of wrapping one as DICOM."""

import copy
import subprocess
from functools import cache

import numpy as np
from PIL import Image
from pydicom import dcmread, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomFileLike
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.tag import Tag

from octdaemon.dicom.export import CANON, NIDEK, Device, Study, coded, export_series, item, new_uid
from octdaemon.domain.results import Laterality
from octdaemon.imaging.phantom import phantom
from tests.support.outside import program, real_scans

__all__ = ["CANON", "NIDEK", "Study", "coded", "export_series", "item"]

SMALL = Device(manufacturer="Acme", model="Tomo 1", rows=320, columns=384)
TINY = Device(manufacturer="Acme", model="Tomo 1", rows=12, columns=16)


@cache
def retina(seed=0, lesion=None):
    """A synthetic B-scan of the small device's shape."""
    picture = phantom(seed, shape=(SMALL.rows, SMALL.columns), lesion=lesion)
    picture.flags.writeable = False
    return picture


def blink():
    return np.random.default_rng(0).integers(0, 12, (SMALL.rows, SMALL.columns), dtype=np.uint8)


def noise(seed=0):
    """For tests that never look for a retina."""
    return np.random.default_rng(seed).integers(0, 256, (TINY.rows, TINY.columns), dtype=np.uint8)


def real_pictures(count, part="train", **wanted):
    """The first scan of each of `count` patients whose labels match, such as `label="NORMAL"`."""
    of_patient = {}
    for row in real_scans(part, **wanted):
        of_patient.setdefault(row["patient"], row["path"])
    return [picture_at(path) for path in list(of_patient.values())[:count]]


def picture_at(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("L"))


def series(frames, device=SMALL, *, laterality="R", per_instance=None, study=None, **attributes):
    """Instances of one series. An attribute given as None is removed."""
    side = Laterality(laterality) if laterality else None
    instances = export_series(frames, device, laterality=side, study=study, frames_per_instance=per_instance)
    return [changed(instance, **attributes) for instance in instances]


def scan(frames=None, device=SMALL, **options):
    """One instance."""
    return series([retina()] if frames is None else frames, device, **options)[0]


def tiny(frames=1, **options):
    return scan([noise(seed) for seed in range(frames)], TINY, **options)


def changed(dataset, **attributes):
    dataset = copy.deepcopy(dataset)
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def beside(dataset, **attributes):
    """Another instance of the same series."""
    return changed(dataset, **{"SOPInstanceUID": new_uid()} | attributes)


NO_FRAME_GROUPS = dict.fromkeys(("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"))


def as_class(dataset, sop_class, **attributes):
    """The same pixels under another SOP class, as a single frame with no functional groups."""
    return changed(dataset, SOPClassUID=sop_class, NumberOfFrames=None, **NO_FRAME_GROUPS | attributes)


def document(dataset, **attributes):
    """A PDF in the same study and series."""
    pdf = as_class(beside(dataset), uid.EncapsulatedPDFStorage, PixelData=None, Rows=None, Columns=None)
    return changed(pdf, EncapsulatedDocument=b"%PDF-1.4", ImageLaterality=None, **attributes)


def with_pixels(dataset, pixels, interpretation="MONOCHROME2", bits=None, **attributes):
    dataset = copy.deepcopy(dataset)
    dataset.set_pixel_data(pixels, interpretation, bits or 8 * pixels.itemsize, generate_instance_uid=False)
    return changed(dataset, **attributes)


def save_with_bytes(dataset, path, **values):
    """Saves with values that pydicom would refuse to write, or would write otherwise."""
    dataset = dcmread(save(dataset, path))
    for keyword, value in values.items():
        padded = value + b" " * (len(value) % 2)
        dataset[keyword] = RawDataElement(Tag(keyword), dictionary_VR(keyword), len(padded), padded, 0, False, True)
    with path.open("wb") as file:
        output = DicomFileLike(file)
        output.is_little_endian, output.is_implicit_VR = True, False
        output.write(bytes(128) + b"DICM")
        write_file_meta_info(output, dataset.file_meta)
        for tag in sorted(dataset.keys()):
            write_data_element(output, dataset.get_item(tag))
    return path


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_all(datasets, folder):
    return [save(dataset, folder / f"{number:04}.dcm") for number, dataset in enumerate(datasets, 1)]


def _by_dcmtk(tool, *options):
    def convert(source, target):
        subprocess.run([program(tool), *options, source, target], check=True, capture_output=True)

    return convert


def _by_pydicom(syntax, **options):
    def convert(source, target):
        dataset = dcmread(source)
        dataset.compress(syntax, generate_instance_uid=False, **options)
        dataset.save_as(target)

    return convert


# Each takes an uncompressed file and writes another. DCMTK encodes where it can, so that no library checks itself.
LOSSLESS = {
    "implicit": _by_dcmtk("dcmconv", "+ti"),
    "undefined lengths": _by_dcmtk("dcmconv", "+ti", "-e"),
    "deflated": _by_dcmtk("dcmconv", "+td"),
    "big endian": _by_dcmtk("dcmconv", "+tb"),
    "no preamble, implicit": _by_dcmtk("dcmconv", "-F", "+ti"),
    "no preamble, explicit": _by_dcmtk("dcmconv", "-F", "+te"),
    "no preamble, big endian": _by_dcmtk("dcmconv", "-F", "+tb"),
    "RLE": _by_dcmtk("dcmcrle"),
    "JPEG lossless": _by_dcmtk("dcmcjpeg", "+e1"),
    "JPEG lossless, fragmented": _by_dcmtk("dcmcjpeg", "+el", "+fs", "8", "-ot"),
    "JPEG-LS": _by_dcmtk("dcmcjpls"),
    "JPEG 2000": _by_pydicom(uid.JPEG2000Lossless),
}
LOSSY = {
    "JPEG baseline": _by_dcmtk("dcmcjpeg", "+eb", "+q", "98", "+un"),
    "JPEG extended": _by_dcmtk("dcmcjpeg", "+ee", "+q", "98", "+un"),
    "JPEG-LS near lossless": _by_dcmtk("dcmcjpls", "+en", "+md", "1", "+un"),
    "JPEG 2000 lossy": _by_pydicom(uid.JPEG2000, j2k_psnr=[50]),
}


def transcoded(path, syntax):
    target = path.with_name(f"{path.stem} {syntax}.dcm")
    (LOSSLESS | LOSSY)[syntax](path, target)
    return target
