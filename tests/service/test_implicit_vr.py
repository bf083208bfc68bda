"""A PACS that accepts only Implicit VR gets every value with the bytes that the device sent."""

import subprocess
from io import BytesIO

import pytest
from pydicom import Dataset, dcmread, uid
from pynetdicom import AllStoragePresentationContexts, build_context

from octdaemon.dicom.attributes import raw
from octdaemon.dicom.transcoding import read_file_meta, transcode_to_implicit
from octdaemon.domain.errors import UnusableError
from octdaemon.service import key_images
from tests.support import scans
from tests.support.outside import program
from tests.support.peers import Pacs

KATAKANA = "ﾔﾏﾀﾞ ﾀﾛｳ".encode("shift_jis")


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 13", KATAKANA),
        ("ISO_IR 13\\ISO 2022 IR 87", KATAKANA + b"=\x1b$B;3ED\x1b(J^\x1b$BB@O:\x1b(J"),
        ("", "山田^太郎".encode("cp932")),
        ("ISO_IR 192", b"M\xfcller^J\xf6rg"),
    ],
    ids=["half-width katakana", "non-standard pair", "undeclared", "wrongly declared"],
)
def test_name_keeps_its_bytes_in_report_key_objects_and_original(new_site, screener, tmp_path, character_set, name):
    path = scans.save_with_bytes(
        scans.scan([scans.retina(0, "fluid")]),
        tmp_path / "scan.dcm",
        SpecificCharacterSet=character_set.encode(),
        PatientName=name,
    )
    contexts = [
        build_context(context.abstract_syntax, uid.ImplicitVRLittleEndian) for context in AllStoragePresentationContexts
    ]
    received = []

    def record_bytes(event):
        received.append(dcmread(BytesIO(event.encoded_dataset())))
        return 0

    with Pacs(contexts=contexts) as pacs:
        pacs.answer = record_bytes
        with new_site(tmp_path / "data", destinations=[pacs.peer], forward_to=[pacs.peer]) as site:
            subprocess.run([program("storescu"), "--required", "127.0.0.1", str(site.port), path], check=True)
            site.wait_for_senders()
            site.after(600)
            site.clock.now += 1
            key_images.draw_next(site.settings, site.database, site.spool, screener)
            site.deliver_all()
    assert {instance.file_meta.TransferSyntaxUID for instance in received} == {uid.ImplicitVRLittleEndian}
    names = {instance.Modality: raw(instance, "PatientName") for instance in received}
    assert names == dict.fromkeys(["SR", "OT", "KO", "OPT"], name)


def transcode_file(path):
    with path.open("rb") as file:
        read_file_meta(file)
        transcode_to_implicit(file, target := BytesIO())
    return target.getvalue()


@pytest.mark.parametrize("lengths", ["+e", "-e"], ids=["explicit lengths", "undefined lengths"])
def test_transcoding_gives_the_same_bytes_as_dcmtk(tmp_path, lengths):
    scan = scans.tiny(frames=2)
    block = scan.private_block(0x0009, "VENDOR", create=True)
    block.add_new(1, "SQ", [scans.item(StudyDescription="nested"), Dataset()])
    block.add_new(2, "OB", b"\xfe\xff\x0d\xe0\0\0\0\0")
    source, expected = scans.save(scan, tmp_path / "source.dcm"), tmp_path / "expected"
    subprocess.run([program("dcmconv"), "+te", "+g", lengths, source, source], check=True)
    subprocess.run([program("dcmconv"), "+ti", "-g", "-e", "--write-dataset", source, expected], check=True)
    assert transcode_file(source) == expected.read_bytes()


def test_truncated_dataset_is_not_transcoded(tmp_path):
    path = scans.save(scans.tiny(), tmp_path / "scan.dcm")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UnusableError, match="truncated"):
        transcode_file(path)
