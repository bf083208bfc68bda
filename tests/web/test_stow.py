import socket
from contextlib import closing
from functools import partial
from io import BytesIO

import httpx2
import pytest

from octdaemon.dicom.pacs.dicomweb import WebArchive
from octdaemon.domain.endpoints import WebPeer
from octdaemon.store import instances
from octdaemon.store.overview import overview
from octdaemon.store.spool import Spool
from tests.support.archives import Orthanc, encoded
from tests.support.studies import eye
from tests.support.waiting import until
from tests.support.web import Web, serving

TOKEN = "a token of sixteen characters"
MULTIPART = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=edge'}


class Stow(Web):
    @property
    def root(self):
        return f"{self.url}/dicom-web"

    def post(self, content, path="", headers=None, **options):
        headers = MULTIPART | (headers or {})
        return httpx2.post(
            f"{self.root}/studies{path}", content=content, headers=headers, trust_env=False, timeout=120, **options
        )

    def files(self):
        with self.database.read() as tx:
            return [Spool(self.settings.data_dir).path(each.file).read_bytes() for each in instances.where(tx)]

    def unreceived(self):
        with self.database.read() as tx:
            return [each.uid for each in overview(tx, limit=9).unreceived]


serving = partial(serving, kind=Stow)


def body(*files):
    return (
        b"".join(b"--edge\r\nContent-Type: application/dicom\r\n\r\n" + file + b"\r\n" for file in files) + b"--edge--"
    )


def listed(reply, tag, member="00081155"):
    return [item.get(member, {}).get("Value") for item in reply.json().get(tag, {}).get("Value", [])]


def test_orthanc_stores_with_the_token_and_nobody_without_it(tmp_path):
    series = eye(images=2)
    with serving(tmp_path, http_token=TOKEN) as web, Orthanc(tmp_path / "orthanc") as orthanc:
        refused = [
            web.post(body(encoded(series[0])), headers=headers) for headers in ({}, {"Authorization": "Bearer x"})
        ]
        assert ([reply.status_code for reply in refused], web.files()) == ([401, 401], [])
        orthanc.ask("/dicom-web/servers/us", {"Url": web.root, "Username": "any", "Password": TOKEN}, "PUT")
        orthanc.ask("/dicom-web/servers/us/stow", {"Resources": [orthanc.add(*series)[0]["ParentStudy"]]})
        assert sorted(web.files()) == sorted(map(encoded, series))

        (credentials := tmp_path / "credentials").write_text(f'machine 127.0.0.1 password "{TOKEN}"')
        with closing(WebArchive(WebPeer(web.root), credentials)) as as_bearer:
            as_bearer.store(BytesIO(data := encoded(*eye())), len(data))
        assert web.files()[-1] == data


def test_with_no_token_neither_a_web_page_nor_a_proxy_can_store(tmp_path):
    content = body(encoded(eye()[0]))
    with serving(tmp_path) as web:
        for headers in ({"Origin": "http://example.org"}, {"Host": "example.org"}, {"X-Forwarded-For": "192.0.2.1"}):
            assert web.post(content, headers=headers).status_code == 403
        assert web.files() == []
        assert web.post(content).status_code == 200


def test_each_object_of_a_request_is_answered_for(tmp_path):
    (good,), (of_another_study,) = eye(), eye()
    with serving(tmp_path) as web:
        reply = web.post(body(b"not DICOM", encoded(good), encoded(of_another_study)), f"/{good.StudyInstanceUID}")
        assert (reply.status_code, listed(reply, "00081199")) == (202, [[good.SOPInstanceUID]])
        assert listed(reply, "00081198") == [None, [of_another_study.SOPInstanceUID]]
        assert web.files() == [encoded(good)]
        assert web.post(body(b"not DICOM")).status_code == 409
        assert web.post(b"").status_code == web.post(b"garbage").status_code == 400
        assert web.post(encoded(good), headers={"Content-Type": "application/dicom"}).status_code == 415


@pytest.mark.parametrize("hangs_up", [False, True], ids=["no closing boundary", "hangs up"])
def test_a_request_that_is_cut_short_keeps_what_was_whole_and_notes_the_rest(tmp_path, hangs_up):
    whole, cut = eye(images=2)
    content = body(encoded(whole), encoded(cut))[:-5000]
    with serving(tmp_path) as web:
        if hangs_up:
            head = (
                f"POST /dicom-web/studies HTTP/1.1\r\nHost: localhost\r\nContent-Type: {MULTIPART['Content-Type']}\r\n"
            )
            with socket.create_connection(("127.0.0.1", web.settings.http_port)) as connection:
                connection.sendall(f"{head}Content-Length: 9999999\r\n\r\n".encode() + content)
                until(web.unreceived)
        else:
            assert web.post(content).status_code == 400
        until(lambda: len(list((tmp_path / "spool").rglob("*.dcm"))) == 1)
        assert (web.files(), web.unreceived()) == ([encoded(whole)], [cut.SOPInstanceUID])


def test_a_low_disk_is_answered_with_out_of_resources(tmp_path):
    with serving(tmp_path, min_free_gb=1e9) as web:
        reply = web.post(body(encoded(eye()[0])))
        assert (reply.status_code, listed(reply, "00081198", "00081197"), web.files()) == (503, [[0xA700]], [])


@pytest.mark.parametrize(("removed_bytes", "expected"), [(0, ["released"] * 2), (2000, ["unconfirmed"])])
def test_only_a_complete_request_confirms_its_instances(tmp_path, removed_bytes, expected):
    content = body(*map(encoded, eye(images=2)))
    with serving(tmp_path, http_token=TOKEN) as web:
        web.post(content[: len(content) - removed_bytes], auth=("", TOKEN))
        with web.database.read() as tx:
            assert [instance.receipt for instance in instances.where(tx)] == expected
