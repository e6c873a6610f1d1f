import pytest

from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry, Stored
from tpuctl.runs.logs import Output
from tpuctl.runs.other_workers import OtherWorkers


class Logs:
    def __init__(self):
        self.chunks, self.sizes = {}, {}
        self.others = OtherWorkers(self, 1)

    def entries(self, prefix, start=""):
        names = (name for name in sorted(self.chunks) if name.startswith(prefix) and name >= start)
        return [Entry(name, size=len(self.chunks[name]), generation=1) for name in names]

    def read(self, path):
        return Stored(self.chunks[path], 1)

    def print(self, worker, data):
        offset = self.sizes.get(worker, 0)
        self.chunks[paths.log_chunk(1, 1, worker, offset)] = data
        self.sizes[worker] = offset + len(data)
        if worker == 0:
            self.others.compare_with(Output(0, 1, data))

    def shown(self, now, *, last=False):
        return [(out.worker, out.data) for out in self.others.read_new(1, 4, now, last=last)]


@pytest.fixture
def logs():
    made = Logs()
    for worker in range(4):
        made.print(worker, b"host %d has 8 devices\n" % worker)
    return made


def test_only_what_worker_0_does_not_print_is_shown_and_then_without_delay(logs):
    logs.print(2, b"step 1 loss 2.3\nstep 2 lo")
    assert logs.shown(0) == []
    assert logs.shown(6) == [(2, b"step 1 loss 2.3\n")]

    logs.print(2, b"ss 1.9e-1\n")

    assert logs.shown(7) == [(2, b"step 2 loss 1.9e-1\n")]


def test_a_line_that_worker_0_is_late_with_is_not_shown_twice(logs):
    logs.print(1, b"compiled in 9.5 s\n")
    assert logs.shown(0) == []

    logs.print(0, b"compiled in 12.25 s\n")

    assert logs.shown(60, last=True) == []


def test_a_progress_bar_that_never_ends_its_line_is_shown_as_it_stands(logs):
    logs.print(3, b"\rtrain 1%\rtrain 2%")

    assert logs.shown(0) + logs.shown(6) == [(3, b"train 2%\n")]
