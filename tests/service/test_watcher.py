from unittest import mock

import pytest
from pydicom import dcmread

from octdaemon.service import watcher
from octdaemon.service.watcher import Watcher
from octdaemon.store.database import OutageError
from tests.support import scans
from tests.support.archives import encoded
from tests.support.peers import outcomes
from tests.support.studies import each_once, eye, reported


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("watched")


@pytest.fixture
def look(site, folder):
    """Looks now, and again after some seconds."""
    step = Watcher(site.settings, site.database, site.intake, folder).step

    def look(seconds=2):
        step()
        site.clock.now += seconds
        step()
        return len(site.stored())

    return look


def test_files_are_taken_once_and_left_as_they_are(site, folder, look):
    series = eye(images=2)
    files = scans.save_all(series, folder / "Yamada" / "today")
    for name in ("DICOMDIR", ".hidden", "next.dcm.part"):
        (folder / name).write_bytes(encoded(eye()[0]))
    assert (look(1), look(1)) == (0, 2)
    assert (site.after(29), reported(site.after(1))) == ([], each_once(series))
    assert [file.read_bytes() for file in files] == list(map(encoded, series))

    site.purge()  # so that taking them again would show
    restarted = Watcher(site.settings, site.database, site.intake, folder)
    for _ in range(2):
        restarted.step()
        site.clock.now += 600
    assert site.files() == []


@pytest.mark.parametrize("device", [scans.SMALL, scans.NIDEK], ids=["plain", "JPEG"])
@pytest.mark.parametrize("zeros", [False, True], ids=["growing", "made full size first"])
def test_a_file_whose_writer_stalls_is_waited_for_and_so_is_its_series(site, folder, look, device, zeros):
    series = scans.series([scans.retina(), scans.retina(1, "fluid")], device, per_instance=1)
    _, second = scans.save_all(series, folder)
    data = second.read_bytes()
    second.write_bytes(data[:-9000] + bytes(9000 * zeros))
    assert look(25) == 1
    assert site.after(31) == []
    second.write_bytes(data)
    assert look() == 2
    assert list(map(outcomes, site.after(30))) == [{"R": "abnormal"}]


def test_no_cut_of_a_file_is_taken_for_whole(site, folder, look):
    data = encoded(scans.tiny())
    for size in range(0, len(data), 7):
        (folder / f"{size}.dcm").write_bytes(data[:size])
    assert look(25) == 0


def test_a_file_that_is_never_finished_is_not_analysed_and_one_that_is_not_dicom_is_listed(site, folder, look, caplog):
    (folder / "Yamada.dcm").write_bytes(encoded(eye()[0])[:-9000])
    (picture := folder / "Yamada.jpg").write_bytes(b"\xff\xd8" + bytes(999))
    assert look(300) == 1
    assert list(map(outcomes, site.after(30))) == [{"R": "not_analysed"}]
    (refused,) = site.overview().refused_files
    assert (refused.inode, "not a DICOM file" in refused.refusal) == (picture.stat().st_ino, True)
    assert "Yamada" not in caplog.text
    picture.unlink()
    look()
    assert site.overview().refused_files == []


def test_a_bare_data_set_is_stored_as_a_file_that_any_archive_reads(site, folder, look, tmp_path):
    (image,) = eye()
    scans.transcoded(scans.save(image, tmp_path / "in" / "1.dcm"), "no preamble, implicit").rename(folder / "IM1")
    look()
    assert dcmread(*site.stored()).PixelData == image.PixelData


def test_a_folder_that_is_gone_shows_in_status_until_it_is_back(site, folder, look):
    folder.rmdir()
    look()
    assert [(each.folder, each.refusal) for each in site.overview().refused_files] == [
        (str(folder), "No such file or directory")
    ]
    scans.save_all(eye(), folder)
    assert (look(), site.overview().refused_files) == (1, [])


def test_a_series_whose_last_file_waits_for_room_is_not_normal(site, folder, look, tmp_path):
    first, second = scans.save_all(
        scans.series([scans.retina(), scans.retina(1, "fluid")], per_instance=1), tmp_path / "in"
    )
    first.rename(folder / first.name)
    assert look() == 1
    second.rename(folder / second.name)
    with mock.patch.object(site.intake, "is_disk_low", return_value=True):
        assert look() == 1
    assert list(map(outcomes, site.after(300))) == [{"R": "not_analysed"}]
    assert look() == 2
    assert (outcomes(site.after(30)[-1]), site.overview().unreceived) == ({"R": "abnormal"}, [])


def test_a_folder_that_can_be_listed_but_not_entered_shows_in_status(site, folder, look):
    scans.save_all(eye(), folder)
    with mock.patch.object(type(folder), "lstat", side_effect=PermissionError(13, "Permission denied")):
        look()
    assert [each.refusal for each in site.overview().refused_files] == ["Permission denied"]


def test_a_file_does_not_wait_for_a_clock_that_was_set_back(folder, look):
    scans.save_all(eye(), folder)
    assert (look(-86400), look()) == (0, 1)


@pytest.mark.parametrize("name", ["2.dcm", "2.dcm.part", ".2.dcm.Xy12"])
def test_a_file_that_has_been_seen_holds_its_series_back_however_late_it_is_taken(site, folder, look, name):
    series = scans.series([scans.retina(), scans.retina(1, "fluid")], per_instance=1)
    scans.save(series[0], folder / "1.dcm")
    assert look() == 1
    second = scans.save(series[1], folder / name)
    assert look(0) == 1
    assert site.after(100) == []
    second.rename(folder / "2.dcm")
    assert look() == 2
    assert list(map(outcomes, site.after(30))) == [{"R": "abnormal"}]


def test_a_slow_import_goes_study_by_study_and_a_stop_in_it_leaves_no_part_normal(site, folder, look, monkeypatch):
    monkeypatch.setattr(watcher, "time", mock.Mock(monotonic=site.clock))
    whole, cut = eye(images=2), eye(images=2)
    for number, image in enumerate([whole[0], cut[0], cut[1], whole[1]]):
        scans.save(image, folder / f"{number}.dcm")
    take = site.intake.take

    def take_slowly(file, visit):
        if len(site.instances()) == 3:
            raise OutageError("it has stopped")
        site.clock.now += 40
        take(file, visit)

    monkeypatch.setattr(site.intake, "take", take_slowly)
    monkeypatch.setattr(site.intake, "abandon", lambda *_: None)
    assert look() == 2
    with pytest.raises(OutageError):
        look()
    assert reported(site.after(60)) == each_once(whole)


def test_a_series_waits_while_other_images_keep_coming_to_its_own_folder_but_not_for_ever(site, folder, look):
    (copied,), (apart,) = eye(), eye()
    scans.save(copied, folder / "copy" / "0.dcm")
    scans.save(apart, folder / "apart" / "0.dcm")
    look()
    seen = {}
    for number in range(1, 14):
        scans.save(scans.tiny(), folder / "copy" / f"{number}.dcm")
        look(0)
        for report in site.after(29):
            seen.setdefault(report.StudyInstanceUID, 29 * number)
        (folder / "copy" / f"{number}.dcm").unlink()  # so that it need not be scored
    assert seen == {apart.StudyInstanceUID: 58, copied.StudyInstanceUID: 348}
