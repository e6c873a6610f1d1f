"""Kaggle's two download routes, against a mock of it and of the storage that it redirects to."""

import base64
import contextlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tpuctl.data.public import kaggle
from tpuctl.errors import TpuctlError

PAIR = {"KAGGLE_USERNAME": "ann", "KAGGLE_KEY": "s3cret"}
BASIC = "Basic " + base64.b64encode(b"ann:s3cret").decode()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class Mock(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        if self.server.location:
            self.send_header("Location", self.server.location)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(status, location="", body=b""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.asked, server.status, server.location, server.body = [], status, location, body
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def storage():
    with serving(200, body=zipped({"train.csv": "a", "more/test.csv": "b"})) as server:
        yield server


@pytest.fixture
def site(storage):
    with serving(302, f"{storage.url}/signed") as server:
        yield server


@pytest.fixture
def fetch(site, tmp_path):
    def call(name="digit-recognizer", variables=PAIR):
        options = {"environment": {"HOME": str(tmp_path), **variables}, "address": site.url}
        return kaggle.fetch(name, cache=tmp_path / "cache", on_progress=print, **options)

    return call


@pytest.mark.parametrize(
    ("name", "variables", "route", "header"),
    [
        ("digit-recognizer", PAIR, "competitions/data/download-all", BASIC),
        ("ann/cats", {"KAGGLE_API_TOKEN": "T0K"}, "datasets/download", "Bearer T0K"),
        ("ann/cats", {}, "datasets/download", None),
    ],
)
def test_it_downloads_once_and_only_kaggle_sees_the_key(
    fetch, site, storage, name, variables, route, header
):
    folder = fetch(name, variables)

    assert fetch(name, variables) == folder and (folder / "more/test.csv").read_text() == "b"
    assert site.asked == [(f"/api/v1/{route}/{name}", header)]
    assert storage.asked == [("/signed", None)]


def test_the_key_file_is_used_and_a_broken_one_is_not_quoted(fetch, site, tmp_path):
    (file := tmp_path / ".kaggle/kaggle.json").parent.mkdir()
    file.write_text('{"username": "ann", "key": "s3cret"')
    with pytest.raises(TpuctlError, match=r"kaggle\.json") as caught:
        fetch(variables={})
    file.write_text(file.read_text() + "}")

    fetch(variables={})

    assert site.asked[0][1] == BASIC and "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "variables", "words", "code"),
    [
        (302, {}, "No Kaggle key", 4),
        (401, PAIR, "key was rejected", 4),
        (403, PAIR, "competitions/digit-recognizer/rules", 4),
        (404, PAIR, "does not exist", 2),
        (500, PAIR, "HTTP 500", 1),
    ],
)
def test_refusals_are_explained(fetch, site, status, variables, words, code):
    site.status = status

    with pytest.raises(TpuctlError, match=words) as caught:
        fetch(variables=variables)
    assert caught.value.exit_code == code


@pytest.mark.parametrize(
    "member", ["../../../out", "a/../../../../out", "..\\out", "ABSOLUTE", None]
)
def test_a_bad_archive_leaves_no_file_anywhere(fetch, storage, tmp_path, member):
    name = str(tmp_path / "out") if member == "ABSOLUTE" else member
    storage.body = zipped({"fine": "a", name: "b"}) if name else storage.body[:-30]

    with pytest.raises(TpuctlError, match="leads outside it" if name else "not a complete zip"):
        fetch()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("name", ["", "../x", "a/b/c", "a?b"])
def test_a_name_cannot_change_the_route(fetch, site, name):
    with pytest.raises(TpuctlError, match="not a valid Kaggle name"):
        fetch(name)
    assert site.asked == []


@pytest.mark.parametrize(
    ("name", "encoding"), [("access_token", "utf-8"), ("access_token.txt", "utf-16")]
)
def test_a_saved_token_comes_before_a_saved_key(fetch, site, tmp_path, name, encoding):
    (folder := tmp_path / ".kaggle").mkdir()
    (folder / "kaggle.json").write_text('{"username": "ann", "key": "old"}')
    (folder / name).write_text("KGAT_1\r\n", encoding)

    fetch(variables={})

    assert site.asked[0][1] == "Bearer KGAT_1"
    assert kaggle.authorization({"HOME": str(tmp_path), **PAIR}) == BASIC
    assert kaggle.authorization({"KAGGLE_API_TOKEN": str(folder / name)}) == "Bearer KGAT_1"


def test_a_token_file_with_more_in_it_is_named_and_not_quoted(fetch, tmp_path):
    (tmp_path / ".kaggle").mkdir()
    (tmp_path / ".kaggle/access_token").write_text("export KAGGLE_API_TOKEN=s3cret")

    with pytest.raises(TpuctlError, match="access_token") as caught:
        fetch(variables={})

    assert "s3cret" not in str(caught.value)
