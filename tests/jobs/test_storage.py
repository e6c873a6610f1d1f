"""Google's real client, in a process of its own, against a small metadata server and bucket."""

import base64
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import google_crc32c
import pytest

from support import bundled
from trainlib.data.storage import open_source
from trainlib.errors import JobError

pytestmark = pytest.mark.slow

FETCH = """
import pathlib, sys
from trainlib import errors
from trainlib.data import storage
try:
    source = storage.open_source("gs://bucket/data/set/", pathlib.Path.cwd(), lambda _: None)
    if sys.argv[1] == "*":
        print(source.sizes(), source.size("shard"))
    else:
        print(source.read(sys.argv[1]).decode())
except errors.JobError as error:
    print(error)
"""


class Google(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path.endswith("/token"):
            self.answer(200, {"access_token": "host-token", "expires_in": 3600})
        elif "storage/v1" not in path:
            self.answer(200, {"email": "default", "scopes": []} if "accounts" in path else "")
        elif self.headers["Authorization"] != "Bearer host-token":
            self.answer(401, {})
        elif path.endswith("/b/bucket/o") and "prefix=data/set/" in unquote(self.path):
            self.answer(200, {"items": [{"name": "data/set/shard", "size": "6"}]})
        elif "/o/" not in path or next(self.server.refusals, False):
            self.answer(403, {"error": {"message": "no storage.objects.get access"}})
        elif path.endswith("/changed"):
            self.answer(200, "pixies")
        elif "alt=media" not in self.path:
            self.answer(200, {"size": "6"})
        else:
            found = path.endswith("/b/bucket/o/data/set/shard")
            self.answer(*((200, "pixels") if found else (404, {})))

    def answer(self, status, body):
        plain = isinstance(body, str)
        content = (body if plain else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Metadata-Flavor", "Google")
        self.send_header("Content-Type", "text/plain" if plain else "application/json")
        self.send_header("Content-Length", str(len(content)))
        if "alt=media" in self.path:
            crc = google_crc32c.value(b"pixels" if "changed" in self.path else content)
            self.send_header("X-Goog-Hash", f"crc32c={base64.b64encode(crc.to_bytes(4)).decode()}")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Google) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"127.0.0.1:{server.server_port}"
        environment = bundled.environment(
            tmp_path,
            PYTHONPATH=str(bundled.JOBS),
            NO_GCE_CHECK="false",
            GCE_METADATA_HOST=address,
            GCE_METADATA_IP=address,
            STORAGE_EMULATOR_HOST=f"http://{address}",
        )

        def run(name, *, refusals=0):
            server.refusals = iter([True] * refusals)
            command = [sys.executable, "-c", FETCH, name]
            return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

        yield run
        server.shutdown()


def test_a_host_uses_its_own_token_and_waits_for_a_new_grant_to_work(fetch):
    assert fetch("shard", refusals=3) == "pixels\n"


def test_a_lasting_refusal_names_the_object_and_the_remedy(fetch):
    said = fetch("shard", refusals=100)

    assert "no permission to read gs://bucket/data/set/shard" in said
    assert "service account" in said


def test_files_are_listed_by_their_names_within_the_set(fetch):
    assert fetch("*") == "{'shard': 6} 6\n"


def test_a_missing_object_is_named(fetch):
    assert "there is no gs://bucket/data/set/other" in fetch("other")


def test_a_download_that_does_not_match_its_checksum_is_not_used(fetch, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        fetch("changed")

    assert "Checksum mismatch" in capfd.readouterr().err


def test_a_local_folder_is_read_in_place(digits, tmp_path):
    source = open_source(str(digits), tmp_path)

    assert source.read("manifest.json") == (digits / "manifest.json").read_bytes()
    with pytest.raises(JobError, match=r"there is no .*/other"):
        source.read("other")
