"""A long log stays a few objects, and every reader gets each byte once while they are merged."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inline.hosts import VirtualClock
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.run.logs import Log
from tpuctl.agent.sync.log_compaction import MERGED_AT_ONCE, LogCompactor
from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.parallel import max_threads
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.log_chunks import stored_size
from tpuctl.runs.logs import LogReader, log_sizes, save_logs

PLACE = (1, 1, 0)


class Bucket(MemoryStore):
    """Lets a test act just after a listing, or in place of a merge."""

    after_listing = merging = next_listing = None
    bytes_read = 0

    def entries(self, prefix, **options):
        listed, self.next_listing = self.next_listing or super().entries(prefix, **options), None
        act, self.after_listing = self.after_listing, None
        if act:
            act()
        return listed

    def read(self, path):
        stored = super().read(path)
        self.bytes_read += len(stored.data) if stored else 0
        return stored

    def write(self, path, data, *, expect=None):
        def write():
            return MemoryStore.write(self, path, data, expect=expect)

        return self.merging(write) if expect and self.merging else write()


class Job:
    def __init__(self):
        self.store, self.printed = Bucket(Location("shelf")), b""
        self._compactor = LogCompactor(self.store, PLACE)
        self._steps = itertools.count()

    def print(self, lines, width=0):
        for _ in range(lines):
            line = b"step %d%s\n" % (next(self._steps), b"." * width)
            offset, self.printed = len(self.printed), self.printed + line
            generation = self.store.write(paths.log_chunk(*PLACE, offset), line)
            self._compactor.add(offset, line, generation)


def new(reader):
    return b"".join(output.data for output in reader.read_new(1, 1))


@pytest.fixture
def job():
    with max_threads(1):
        yield Job()


@pytest.mark.parametrize(("lines", "width", "objects"), [(500, 0, 33), (300, 20_000, 80)])
def test_a_long_log_is_a_few_objects_and_reads_whole(job, tmp_path, lines, width, objects):
    job.print(lines, width)

    stored = job.store.entries("")
    assert len(stored) <= objects and max(entry.size for entry in stored) <= 2 * 2**20
    assert new(LogReader(job.store, 1, None)) == job.printed
    assert save_logs(job.store, {1: tmp_path})[0].file.read_bytes() == job.printed
    assert stored_size(job.store, PLACE) == log_sizes(job.store, 1, 1)[0][0] == len(job.printed)
    tail = b"".join(output.data for output in LogReader(job.store, 1, None).tail(70))
    assert tail == b"".join(job.printed.splitlines(keepends=True)[-70:])


@pytest.mark.parametrize("workers", [None, [0]])
def test_a_follower_that_keeps_up_downloads_nothing_twice(job, workers):
    reader, seen = LogReader(job.store, 1, workers), b""
    for _ in range(4 * MERGED_AT_ONCE):
        job.print(1)
        seen += new(reader)

    assert seen == job.printed and job.store.bytes_read == len(seen)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    polls=st.lists(st.tuples(st.integers(0, 70), st.integers(0, 70)), max_size=3),
    workers=st.sampled_from([None, [0]]),
)
def test_a_follower_that_falls_behind_misses_nothing(polls, workers):
    job = Job()
    reader, seen = LogReader(job.store, 1, workers), b""
    with max_threads(1):
        for before, meanwhile in polls:
            job.print(before)
            job.store.after_listing = lambda lines=meanwhile: job.print(lines)
            seen += new(reader)
            assert job.printed.startswith(seen)
        job.store.after_listing = None

        assert seen + new(reader) == job.printed


def test_a_copy_is_whole_when_its_chunks_are_merged_under_it(job, tmp_path):
    job.print(50)
    listed, job.store.after_listing = job.printed, lambda: job.print(100)

    assert save_logs(job.store, {1: tmp_path})[0].file.read_bytes() == listed


@pytest.mark.parametrize("lands", ["at once", "late", "never"])
def test_a_merge_with_no_answer_loses_nothing(job, lands):
    sent = []

    def unanswered(write):
        job.store.merging = None
        sent.append(write() if lands == "at once" else write)
        raise Unreachable("no response")

    job.print(40)
    job.store.merging = unanswered
    job.print(150)
    if lands == "late":
        sent[0]()

    assert sent and len(job.store.entries("")) < 100
    assert new(LogReader(job.store, 1, None)) == job.printed


def test_the_next_agent_goes_on_after_overlapping_chunks(job, tmp_path):
    for lines in (MERGED_AT_ONCE + 5, 3):
        log = Log(job.store, tmp_path, PLACE, VirtualClock(0.0, 1.0))
        log.resume()
        for _ in range(lines):
            log.write(b"step\n")
            log.ship()

    assert len(job.store.entries("")) == MERGED_AT_ONCE + 4
    assert new(LogReader(job.store, 1, None)) == b"step\n" * (MERGED_AT_ONCE + 8)


def test_chunks_that_are_merged_between_two_pages_of_a_listing_are_not_skipped(job, tmp_path):
    job.print(MERGED_AT_ONCE)
    first_page = job.store.entries("")[:1]
    job.print(10)
    job.store.next_listing = first_page + job.store.entries("")[1:]

    assert save_logs(job.store, {1: tmp_path})[0].file.read_bytes() == job.printed
