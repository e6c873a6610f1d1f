"""The full set's path, with generated IDX files on mirrors of our own."""

import gzip
import hashlib
import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tpuctl.data.public import catalog, download, named
from tpuctl.errors import TpuctlError


def generated():
    for prefix, count in (("train", 21), ("t10k", 10)):
        images = struct.pack(">4I", 0x803, count, 28, 28) + bytes(range(196)) * 4 * count
        labels = struct.pack(">2I", 0x801, count) + bytes(n % 10 for n in range(count))
        yield f"{prefix}-images-idx3-ubyte.gz", gzip.compress(images)
        yield f"{prefix}-labels-idx1-ubyte.gz", gzip.compress(labels)


FILES = dict(generated())
PUBLISHED = tuple(
    download.RemoteFile(name, len(content), hashlib.sha256(content).hexdigest())
    for name, content in FILES.items()
)


class Mirrors(BaseHTTPRequestHandler):
    """The first part of the path says how the mirror behaves."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, manner, name = self.path.split("/")
        body = {"altered": FILES[name][::-1], "long": FILES[name] * 9}.get(manner, FILES[name])
        self.send_response(404 if manner == "gone" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:5] if manner == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirrors) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def build(server, cache, *manners):
    mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{manner}" for manner in manners)
    entry = catalog.Entry("Digits", mirrors, PUBLISHED)
    return named.build("mnist", cache=cache, on_progress=print, entry=entry)


def test_the_full_set_is_downloaded_once_and_written_as_shards(server, tmp_path):
    folder = build(server, tmp_path, "good")

    splits = json.loads((folder / "manifest.json").read_text())["splits"]
    assert folder.name == named.locate("mnist")
    assert [shard["count"] for shard in splits["train"]["shards"]] == [3, 3, 3, 3, 3, 2, 2, 2]
    assert splits["test"]["count"] == 10
    assert build(server, tmp_path, "good") == folder
    assert server.asked == [f"/good/{name}" for name in FILES]


@pytest.mark.parametrize(
    ("manner", "cause"),
    [
        ("gone", "returned HTTP 404"),
        ("altered", "wrong SHA-256"),
        ("long", "sent more than"),
        ("cut", "closed the connection"),
    ],
)
def test_a_bad_mirror_is_explained_and_the_next_one_is_tried(server, tmp_path, manner, cause):
    with pytest.raises(TpuctlError, match=cause) as caught:
        build(server, tmp_path, manner)

    assert str(tmp_path) in caught.value.remedy
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert (build(server, tmp_path, manner, "good") / "manifest.json").is_file()


def test_a_silent_mirror_is_given_up_on(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mirror = f"http://127.0.0.1:{silent.getsockname()[1]}"

        with pytest.raises(TpuctlError, match="timed out after"):
            download.fetch(PUBLISHED[0], [mirror], into=tmp_path, on_progress=print, timeout=0.05)


def test_files_put_in_the_cache_by_hand_are_used_if_they_are_right(server, tmp_path):
    downloads = tmp_path / "downloads" / "mnist"
    downloads.mkdir(parents=True)
    for name, content in FILES.items():
        (downloads / name).write_bytes(content)
    (downloads / "t10k-labels-idx1-ubyte.gz").write_bytes(b"wrong")

    build(server, tmp_path, "good")

    assert server.asked == ["/good/t10k-labels-idx1-ubyte.gz"]


def test_the_real_source_is_https_and_has_the_files_that_are_converted():
    assert all(mirror.startswith("https://") for mirror in catalog.ENTRIES["mnist"].mirrors)
    assert {file.name for file in catalog.ENTRIES["mnist"].files} == set(FILES)
