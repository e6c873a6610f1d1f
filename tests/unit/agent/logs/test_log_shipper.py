"""Each byte of a log reaches the bucket once, whatever becomes of a reply or of the agent."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inline.hosts import VirtualClock
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.run.logs import LIMITS, Log, LogLimits
from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location
from tpuctl.runs import logs
from tpuctl.runs.logs import LogReader

SMALL = LogLimits(whole=1000, piece=100, sample=20, samples_kept=3)


class FlakyStore(MemoryStore):
    fault = None

    def write(self, path, data, **options):
        fault, self.fault = self.fault, None
        generation = None if fault == "refused" else super().write(path, data, **options)
        if fault:
            raise Unreachable(fault)
        return generation


class Host:
    def __init__(self, folder):
        self.folder, self.store = folder, FlakyStore(Location("shelf"))
        self.clock = VirtualClock(0.0, 1.0)

    def log(self, limits=LIMITS):
        return Log(self.store, self.folder, (1, 1, 0), self.clock, limits)

    @property
    def stored(self):
        return b"".join(output.data for output in LogReader(self.store, 1, [0]).read_new(1, 1))

    @property
    def on_disk(self):
        return sum(file.stat().st_size for file in self.folder.iterdir())


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("fault", ["lost reply", "refused"])
def test_a_failed_write_neither_drops_nor_doubles_bytes(host, fault, restart):
    log = host.log(SMALL)
    log.write(b"zero\n")
    log.ship()
    log.write(b"one\n" * 30)
    log.write(b"two\n" * 30)
    host.store.fault = fault
    with pytest.raises(Unreachable):
        log.ship()
    log.write(b"three\n")

    if restart:
        log = host.log(SMALL)
        log.resume()
    log.ship(final=True)

    assert host.stored == b"zero\n" + b"one\n" * 30 + b"two\n" * 30 + b"three\n"
    assert host.on_disk == 0


def test_a_flood_goes_up_in_pieces_and_silence_costs_nothing(host):
    block, log = bytes(range(256)) * 256, host.log()
    for _ in range(40):
        log.write(block)

    log.ship()
    log.ship()

    assert host.stored == block * 40
    assert len(host.store.entries("")) == 3


@pytest.mark.parametrize("bucket_answers", [True, False])
def test_past_the_limit_the_start_and_the_end_are_kept_and_the_rest_is_counted(
    host, bucket_answers
):
    log, lines = host.log(SMALL), [b"line %05d\n" % number for number in range(3000)]
    for number, line in enumerate(lines):
        log.write(line)
        assert host.on_disk < 1300
        if bucket_answers and number % 100 == 0:
            host.clock.sleep(1)
            log.ship()

    log.ship(final=True)

    stored = host.stored
    assert stored.startswith(b"".join(lines[:90])) and stored.endswith(b"".join(lines[-4:]))
    notes = re.findall(rb"\ntpuctl: ([\d,]+) bytes of output were dropped here.*\n", stored)
    left_out = sum(int(count.replace(b",", b"")) for count in notes)
    assert stored.count(b"line ") * 11 + left_out == 3000 * 11
    assert (len(notes) > 1) == bucket_answers


def store_of(chunks, worker=0):
    store, offset = MemoryStore(Location("shelf")), 0
    for chunk in chunks:
        store.write(paths.log_chunk(1, 1, worker, offset), chunk)
        offset += len(chunk)
    return store


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text("a\n", min_size=1, max_size=5), max_size=6), st.integers(0, 6))
def test_the_tail_is_the_last_lines_however_the_log_was_cut(pieces, count):
    reader = LogReader(store_of([piece.encode() for piece in pieces]), 1, None)

    tail = b"".join(output.data for output in reader.tail(count))

    lines = "".join(pieces).encode().splitlines(keepends=True)
    assert tail == b"".join(lines[-count:] if count else [])
    assert list(reader.read_new(1, 1)) == []


def test_a_local_copy_of_a_huge_log_keeps_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SAVED_BYTES", 40)

    logs.save_logs(store_of([b"chunk %03d\n" % n for n in range(100)]), {1: tmp_path})

    assert (tmp_path / "worker-0.log").read_text() == (
        "chunk 000\nchunk 001\n\ntpuctl: 960 bytes are left out of this copy\n"
        "chunk 098\nchunk 099\n"
    )


@pytest.mark.parametrize("fault", [None, "lost reply", "refused"])
def test_output_that_the_disk_refuses_arrives_in_order(host, fault):
    log = host.log()
    log.write(b"one\n")
    log.ship()
    (host.folder / "open").symlink_to(host.folder / "nowhere/open")
    log.write(b"two\n")
    (host.folder / "open").unlink()
    log.write(b"three\n")
    host.store.fault = fault
    with contextlib.suppress(Unreachable):
        log.ship()
    log.write(b"four\n")

    log.ship(final=True)

    assert host.stored == b"one\ntwo\nthree\nfour\n"
    assert not log.unsent


def test_with_no_spool_at_all_the_last_words_are_kept_and_the_gap_is_named(tmp_path):
    (tmp_path / "file").touch()
    host = Host(tmp_path / "file/spool")
    log = host.log(LogLimits(memory=10))
    log.write(b"x" * 90)
    log.write(b"last words")

    log.ship(final=True)

    note = b"\ntpuctl: 90 bytes of output were dropped here: the host's disk is full\n"
    assert host.stored == note + b"last words"
