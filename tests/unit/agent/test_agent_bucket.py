"""The agent's own clients for Cloud Storage and the metadata server."""

import errno
import gzip
import io
import json
import random
from dataclasses import replace

import pytest

from support.gzipped import store_gzipped
from tpuctl.agent.gcp.http import Api, Connections, Reply, Span, Unreachable
from tpuctl.agent.gcp.metadata import Metadata
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import Location, PreconditionFailed
from tpuctl.protocol.hosts import HostConfig
from tpuctl.sim.faults import Fault, NoReply
from tpuctl.sim.server import HttpServer, Server
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request, Response

CHUNK = 256 * 1024
BIG = random.Random(0).randbytes(2 * CHUNK + 5)
SHELF = Location("shelf", "my team/")


class Host:
    """A clock, a metadata server in memory, and a wire that a test can tamper with."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.sim = Simulator(clock=self.time, seed=1)
        self.tokens, self.attributes = [self.sim.token], {}
        self.asked, self.sent = [], []
        self.connections = self.wire = Connections()
        self.metadata = Metadata(self._answer, "127.0.0.1:9", self)

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def send(self, method, url, headers, body):
        self.sent.append(headers.get("Content-Range") or headers.get("Range") or method)
        return self.wire(method, url, headers, body)

    def stored(self, path):
        return self.sim.read_object("shelf", SHELF.prefix + path)

    def _answer(self, method, url, headers, body):
        assert headers == {"Metadata-Flavor": "Google"}
        key = url.rpartition("/")[2]
        self.asked.append(body or key)
        if key == "token":
            token = self.tokens.pop(0) if len(self.tokens) > 1 else self.tokens[0]
            return Reply(200, {}, json.dumps({"access_token": token, "expires_in": 600}).encode())
        return Reply(200 if key in self.attributes else 404, {}, self.attributes.get(key, b""))


def upload(bucket, path, file):
    with file.open("rb", buffering=0) as source:
        list(bucket.upload(path, source, file.stat().st_size))


@pytest.fixture
def host():
    return Host()


@pytest.fixture
def bucket(host, monkeypatch):
    monkeypatch.setattr("tpuctl.protocol.transfer.streams.CHUNK_BYTES", CHUNK)
    owner = {"authorization": f"Bearer {host.sim.token}"}
    create = f"/storage/v1/b?project={host.sim.project}"
    host.sim.handle(Request("POST", create, owner, b'{"name": "shelf"}'))
    with Server(host.sim) as server:
        yield Bucket(Api(host.send, host.metadata, host), server.url, SHELF)


@pytest.fixture
def big(tmp_path):
    (tmp_path / "big").write_bytes(BIG)
    return tmp_path / "big"


@pytest.mark.parametrize("name", ["a/b.json", "50% + é?#&=.txt"])
@pytest.mark.parametrize("data", [b"", b"\r\n--\r\n\0\xff\r\n"])
def test_any_bytes_under_any_name_come_back(bucket, host, name, data):
    generation = bucket.write(name, data, expect=0, note="é")

    assert host.stored(name) == data
    assert (bucket.read(name).data, bucket.read(name).generation) == (data, generation)
    assert [(e.path, e.size, e.note) for e in bucket.entries(name)] == [(name, len(data), "é")]
    bucket.delete(name)
    bucket.delete(name)
    assert bucket.read(name) is None


def test_an_old_generation_is_stale(bucket):
    generation = bucket.write("a", b"1")

    with pytest.raises(PreconditionFailed):
        bucket.write("a", b"2", expect=0)
    with pytest.raises(PreconditionFailed):
        bucket.delete("a", expect=generation + 1)


def test_a_write_whose_reply_is_lost_is_not_taken_for_a_rivals(bucket, host):
    fault = host.sim.inject(Fault("lost-reply", "objects.insert"))

    assert bucket.write("a", b"1", expect=0) == bucket.read("a").generation
    assert fault.fired


def test_two_quick_writes_wait_out_the_limit_of_one_a_second(bucket, host):
    bucket.write("a", b"1")
    bucket.write("a", b"2")

    assert host.stored("a") == b"2"


def test_every_page_is_listed_from_the_start_given(bucket, host):
    for name in ("log/1", "log/2", "log/3", "log/4", "other"):
        bucket.write(name, b"")
    host.sim.page_size = 1

    assert [e.path for e in bucket.entries("log/", start="log/2")] == ["log/2", "log/3", "log/4"]


@pytest.mark.parametrize(("status", "tries"), [(403, 1), (503, 3)])
def test_a_refusal_is_not_absence(bucket, host, status, tries):
    host.sim.inject(Fault("error", status=status, times=None))

    with pytest.raises(Unreachable) as raised:
        bucket.read("a")

    assert (raised.value.status, len(host.sent)) == (status, tries)


@pytest.mark.parametrize("lost", range(4), ids=["opening", "first", "middle", "last"])
def test_a_chunked_upload_outlasts_a_lost_reply(bucket, host, big, lost):
    fault = host.sim.inject(Fault("lost-reply", "objects.insert", skip=lost))

    upload(bucket, "big", big)

    assert fault.fired
    assert host.stored("big") == BIG


def test_what_the_server_did_not_keep_is_sent_again(bucket, host, big):
    def forget_the_second_chunk(*request):
        if len(host.sent) == 3:
            return Reply(308, {"range": f"bytes=0-{CHUNK - 1}"}, b"")
        return host.connections(*request)

    host.wire = forget_the_second_chunk
    upload(bucket, "big", big)

    assert host.sent[2] == host.sent[3]
    assert host.stored("big") == BIG


def test_an_upload_that_gets_nowhere_ends(bucket, host, big):
    host.wire = lambda method, *rest: (
        Reply(308, {}, b"") if method == "PUT" else host.connections(method, *rest)
    )

    with pytest.raises(Unreachable, match="no progress"):
        upload(bucket, "big", big)


def test_a_file_that_shrinks_is_not_stored(bucket, host, big):
    def shrink(*request):
        big.write_bytes(BIG[: CHUNK + 1])
        return host.connections(*request)

    host.wire = shrink

    with pytest.raises(OSError, match="shrank"):
        upload(bucket, "big", big)
    assert bucket.read("big") is None


def test_a_file_that_is_rewritten_meanwhile_is_stored_as_it_was_read(bucket, host, big):
    def rewrite(*request):
        big.write_bytes(bytes([len(host.sent)]) * len(BIG))
        return host.connections(*request)

    host.wire = rewrite
    upload(bucket, "big", big)

    assert host.stored("big") == b"\2" * CHUNK + b"\3" * CHUNK + b"\3" * 5


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("size", [0, CHUNK, CHUNK + 1, len(BIG)])
def test_a_download_comes_in_ranges(bucket, host, tmp_path, size, known):
    bucket.write("big", BIG[:size])

    bucket.download("big", tmp_path / "new" / "copy", size if known else None)

    assert (tmp_path / "new" / "copy").read_bytes() == BIG[:size]
    if size > CHUNK:
        ranges = [f"bytes={n}-{min(n + CHUNK, size) - 1}" for n in range(0, size, CHUNK)]
        assert host.sent[2 if known else 3 :] == ranges
    elif size:
        assert len(host.sent[1:]) == 1


@pytest.mark.parametrize("size", [None, 9])
def test_damage_to_a_small_download_is_caught(bucket, host, tmp_path, size):
    bucket.write("small", BIG[:9])
    host.wire = lambda *request: replace(host.connections(*request), body=bytes(9))

    with pytest.raises(Unreachable, match="corrupted"):
        bucket.download("small", tmp_path / "copy", size)


def test_damage_in_either_direction_is_caught(bucket, host, big, tmp_path):
    def damage(method, url, headers, body):
        if method == "GET" and body:
            reply = host.connections(method, url, headers, body)
            body.fill(io.BytesIO(bytes(8)).read)
            return reply
        content = b"".join(body) if isinstance(body, Span) else body
        return host.connections(method, url, headers, content.replace(BIG[:8], bytes(8)))

    upload(bucket, "whole", big)
    host.wire = damage

    with pytest.raises(Unreachable, match="corrupted"):
        bucket.download("whole", tmp_path / "copy")
    with pytest.raises(Unreachable, match="MD5"):
        upload(bucket, "chunked", big)
    with pytest.raises(Unreachable, match="MD5"):
        bucket.write("small", BIG[:9])


def test_a_range_that_breaks_off_is_fetched_again(host):
    replies, copy = [BIG[:5], BIG], io.BytesIO()
    with HttpServer(lambda _: Response(206, body=replies.pop(0))) as server:
        Api(host.send, host.metadata, host).call("GET", server.url, Span(copy, 0, len(BIG)))

    assert copy.getvalue() == BIG


def test_a_full_disk_is_not_taken_for_the_network(bucket, host):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    with HttpServer(lambda _: Response(206, body=BIG)) as server, pytest.raises(OSError) as raised:
        bucket.api.call("GET", server.url, Span(Full(), 0, len(BIG)))

    assert (raised.value.errno, len(host.sent)) == (errno.ENOSPC, 1)


def test_a_refused_token_is_replaced(bucket, host):
    host.tokens.insert(0, "revoked")

    assert bucket.read("a") is None
    assert host.asked == ["token", "token"]


def test_a_token_is_kept_until_it_is_nearly_spent(host):
    host.tokens = ["first", "second"]

    assert host.metadata.token() == "first"
    host.sleep(400)
    assert host.metadata.token() == "first"
    host.sleep(100)
    assert host.metadata.token() == "second"


@pytest.mark.parametrize(
    ("endpoints", "addresses"),
    [(b"w-0:1:10.0.0.1,w-1:2:10.0.0.2", ("10.0.0.1", "10.0.0.2")), (b"a, b\n", ("a", "b"))],
)
def test_a_host_learns_its_peers_from_either_form_of_the_list(host, endpoints, addresses):
    config = HostConfig("bert", "id", "project", "zone", "node", "tpu", "v4-16", 2, SHELF)
    host.attributes = {
        "tpuctl-config": encode(config),
        "worker-network-endpoints": endpoints,
        "agent-worker-number": b"1",
        "name": b"t1v-n-w-1",
    }

    me = host.metadata.identity()

    assert (me.config, me.addresses, me.address) == (config, addresses, addresses[1])


@pytest.mark.parametrize("allowed", [{"problem": b""}, {}], ids=["allowed", "turned off"])
def test_complaints_keep_well_under_ten_a_minute(host, allowed):
    host.attributes = allowed

    for second in range(60):
        host.metadata.report_boot_error(0, f"problem {second} \udc80")
        host.sleep(1)

    assert len(host.asked) == 4


def test_a_dropped_kept_connection_is_replaced_and_silence_is_reported():
    answers = [True, False, True, False, False]

    def serve(request):
        if not answers.pop(0):
            raise NoReply
        return Response(200)

    send = Connections()
    with HttpServer(serve) as server:
        assert [send("GET", server.url, {}, b"").status for _ in range(2)] == [200, 200]
        with pytest.raises(Unreachable, match="no response"):
            send("GET", server.url, {}, b"")


@pytest.mark.parametrize(("error", "tries_that_count"), [(Unreachable("no"), 3), (OSError(), 5)])
def test_sending_what_the_bucket_keeps_refusing_is_no_progress(bucket, error, tries_that_count):
    def fail_at_the_end():
        raise error

    for _ in range(5):
        with pytest.raises(type(error)):
            list(bucket.upload("model", io.BytesIO(BIG), len(BIG), check=fail_at_the_end))

    assert bucket.meter.read().sent_bytes == tries_that_count * len(BIG)


@pytest.mark.parametrize("content", [b"", b"a,b\n" * 100, BIG], ids=len)
@pytest.mark.parametrize("knows_size", [False, True])
def test_an_object_that_is_stored_gzipped_comes_decoded(
    host, bucket, tmp_path, content, knows_size
):
    store_gzipped(host.sim, "shelf", f"{SHELF.prefix}a", stored := gzip.compress(content))

    bucket.download("a", tmp_path / "a", len(stored) if knows_size else None)

    assert (tmp_path / "a").read_bytes() == content


def test_an_object_that_only_claims_to_be_gzipped_is_named(host, bucket, tmp_path):
    store_gzipped(host.sim, "shelf", f"{SHELF.prefix}a", BIG)

    with pytest.raises(OSError, match="my team/a has Content-Encoding: gzip, but is not valid"):
        bucket.download("a", tmp_path / "a", len(BIG))
