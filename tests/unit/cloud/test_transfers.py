"""Large files, and many files, between this computer and a bucket."""

import errno
import gzip
import random
import signal
import threading

import pytest
import requests

from support.gzipped import store_gzipped
from support.waiting import eventually
from tpuctl import errors
from tpuctl.cloud.storage.transfers import _stop
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.transfer.spans import BLOCK_BYTES
from tpuctl.protocol.transfer.streams import MAX_STREAMS
from tpuctl.runs.staging.files import list_files
from tpuctl.runs.staging.transfer import Transfer
from tpuctl.sim.faults import Fault

DATA = random.Random(0).randbytes(6 * BLOCK_BYTES + 5)


@pytest.fixture
def store(simulated, monkeypatch):
    monkeypatch.setattr("tpuctl.protocol.transfer.streams.CHUNK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr("tpuctl.protocol.transfer.upload.MIN_PART_BYTES", 2 * BLOCK_BYTES)
    simulated.storage.create("shelf", "us-central1", {})
    return simulated.storage.store(Location("shelf", "team/"))


@pytest.fixture
def big(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "big.csv").write_bytes(DATA)
    return tmp_path / "in" / "big.csv"


@pytest.fixture
def before_each(monkeypatch):
    """Calls a function with each request that is about to leave."""
    send = requests.adapters.HTTPAdapter.send

    def install(look):
        def watched(adapter, request, **options):
            look(request)
            return send(adapter, request, **options)

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", watched)

    return install


def names(store):
    return [entry.path for entry in store.entries("")]


def test_a_large_file_goes_in_parts_and_comes_back(store, sim, big, tmp_path):
    seen = []

    store.upload("big", big, seen.append)
    store.download("big", tmp_path / "back")

    assert (names(store), sim.calls["objects.compose"]) == (["big"], 1)
    assert (tmp_path / "back").read_bytes() == sim.read_object("shelf", "team/big") == DATA
    assert (seen, seen[-1]) == (sorted(seen), len(DATA))


@pytest.mark.parametrize("kind", ["lost-reply", "timeout", "error"])
@pytest.mark.parametrize("call", ["objects.insert", "objects.compose", "objects.get"])
def test_a_failed_request_is_repeated(store, sim, big, tmp_path, call, kind):
    fault = sim.inject(Fault(kind, call, skip=0 if call == "objects.compose" else 4))

    store.upload("big", big)
    store.download("big", tmp_path / "back")

    assert fault.fired
    assert (names(store), (tmp_path / "back").read_bytes()) == (["big"], DATA)


@pytest.mark.parametrize("times", [1, 3])
def test_damage_on_the_way_up_is_never_stored(store, sim, big, before_each, times):
    left = iter(range(times))

    def damage(request):
        if request.method == "PUT" and request.body:
            request.body = bytes(request.body) if len(request.body) < 9 else b"".join(request.body)
            if request.body.startswith(DATA[:8]) and next(left, None) is not None:
                request.body = bytes(8) + request.body[8:]

    before_each(damage)
    if times == 1:
        store.upload("big", big)
        assert (names(store), sim.read_object("shelf", "team/big")) == (["big"], DATA)
    else:
        with pytest.raises(errors.Unavailable, match="CRC32C"):
            store.upload("big", big)
        assert names(store) == []


def test_a_wrong_range_is_never_kept(store, big, before_each):
    def shift(request):
        if request.headers.get("Range", "").startswith("bytes=0-"):
            request.headers["Range"] = f"bytes=1-{BLOCK_BYTES}"

    store.upload("big", big)
    before_each(shift)

    with pytest.raises(errors.Unavailable, match="corrupted"):
        store.download("big", big.with_name("back"))
    assert list(big.parent.iterdir()) == [big]


def test_a_file_that_shrinks_is_not_taken_for_the_network(store, big, before_each):
    before_each(lambda request: request.method == "PUT" and big.write_bytes(b""))

    with pytest.raises(OSError, match="shrank"):
        store.upload("big", big)
    assert names(store) == []


def test_an_object_that_is_stored_gzipped_comes_decoded(store, sim, tmp_path):
    store_gzipped(sim, "shelf", "team/a", gzip.compress(DATA))

    store.download("a", tmp_path / "a")

    assert (tmp_path / "a").read_bytes() == DATA


def test_many_small_files_move_at_once(store, before_each, tmp_path):
    together = threading.Barrier(MAX_STREAMS, timeout=20)
    (tmp_path / "a").write_text("a")
    before_each(lambda _: together.wait())

    store.each(lambda n: store.upload(str(n), tmp_path / "a"), range(MAX_STREAMS))
    store.each(lambda n: store.download(str(n), tmp_path / str(n), 1), range(MAX_STREAMS))

    assert {file.read_text() for file in tmp_path.iterdir()} == {"a"}


@pytest.mark.parametrize("moment", ["PUT", "compose", "alt=media"])
def test_ctrl_c_leaves_no_part_and_no_partial_file(store, big, before_each, moment):
    main, once, stops = threading.main_thread().ident, iter([True]), []

    def interrupt(request):
        if moment in f"{request.method} {request.url}":
            if next(once, False):
                signal.pthread_kill(main, signal.SIGINT)
            eventually(stops[0].is_set)

    def there_and_back(name):
        if name:
            stops.append(_stop.get())
            store.upload(name, big)
            store.download(name, big.with_name(name))

    before_each(interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.each(there_and_back, ["a", ""])

    eventually(lambda: names(store) == ([] if moment == "PUT" else ["a"]))
    eventually(lambda: list(big.parent.iterdir()) == [big])


@pytest.mark.parametrize("moment", ["PUT", "compose", "alt=media"])
def test_ctrl_c_in_a_lone_transfer_leaves_nothing_either(store, big, before_each, moment):
    def interrupt(request):
        if moment in f"{request.method} {request.url}":
            raise KeyboardInterrupt

    before_each(interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.upload("a", big)
        store.download("a", big.with_name("a"))

    assert names(store) == (["a"] if moment == "alt=media" else [])
    assert list(big.parent.iterdir()) == [big]


def test_the_first_error_ends_the_other_transfers(store, big, before_each):
    began = threading.Event()

    def work(name):
        if name == "full":
            began.wait()
            raise OSError(errno.ENOSPC, "No space left on device")
        stop = _stop.get()
        before_each(lambda _: (began.set(), stop.wait(20)))
        store.upload(name, big)

    with pytest.raises(OSError, match="No space"):
        store.each(work, ["large", "full"])
    assert names(store) == []


def test_pushing_again_removes_the_parts_that_a_kill_left(store, big):
    store.write(paths.UNFINISHED, b"")
    store.write(paths.part("0" * 32, 0), b"part")

    transfer = Transfer.of(store, "", list_files(big.parent)[0], lambda _: True)
    transfer.apply(lambda _: None)

    assert (transfer.only_remote, names(store)) == ((), ["big.csv"])
