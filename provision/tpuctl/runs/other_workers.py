"""Shows what another worker prints and worker 0 does not.

Most jobs report from process 0 alone, and Google may put that on any host. It is taken to be the
worker with the longest log. Lines are compared without their numbers, so what every host prints is
shown once.
"""

import itertools
from collections import deque
from collections.abc import Iterator

from tpuctl.protocol.bucket.store import Store
from tpuctl.runs.logs import LogReader, Output, log_sizes

_NUMERIC = b"0123456789abcdef.,+- \t"
_MAX_PATTERNS = 50_000
_MAX_LINE_BYTES = 64 * 1024
_HOLD_SECONDS = 5.0
"""How long worker 0 has to print the same."""
_CHOOSE_SECONDS = 10.0
_READ_SECONDS = 2.0
_LARGE_BYTES = 10**6


class OtherWorkers:
    def __init__(self, store: Store, run: int, tail: int | None = None) -> None:
        self._store, self._run, self._tail = store, run, tail
        self._readers: dict[int, LogReader] = {}
        self._worker: int | None = None
        self._on_worker_0: set[bytes] = set()
        self._shown: set[bytes] = set()
        self._partial: dict[int, bytes] = {}
        self._held: deque[tuple[float, Output]] = deque()
        self._choose_due = self._read_due = self._bar_due = 0.0

    @property
    def showing(self) -> bool:
        return bool(self._shown)

    def compare_with(self, output: Output) -> None:
        """Record what worker 0 printed."""
        lines = self._lines(output)
        if len(self._on_worker_0) < _MAX_PATTERNS:
            self._on_worker_0.update(map(_pattern, set(lines.splitlines()) - {b""}))

    def read_new(self, attempt: int, hosts: int, now: float, *, last: bool) -> Iterator[Output]:
        """`last` says that this attempt will not be asked about again, so nothing is held back."""
        if last or now >= self._choose_due:
            self._choose(attempt, now)
        if self._worker and (last or self.showing or now >= self._read_due):
            self._read_due = now + _READ_SECONDS
            self._read(self._worker, attempt, hosts, now, last=last)
        if (unfinished := self._partial.get(0)) and len(self._on_worker_0) < _MAX_PATTERNS:
            self._on_worker_0.add(_pattern(unfinished))
        while self._held:
            since, line = self._held[0]
            if (pattern := _pattern(line.data)) not in self._on_worker_0:
                if not (last or pattern in self._shown or now >= since + _HOLD_SECONDS):
                    return
                if len(self._shown) < _MAX_PATTERNS:
                    self._shown.add(pattern)
                yield line
            self._held.popleft()

    def _choose(self, attempt: int, now: float) -> None:
        sizes, pages = log_sizes(self._store, self._run, attempt)
        self._choose_due = now + _CHOOSE_SECONDS * pages
        first = sizes.pop(0, 0)
        longest = max(sorted(sizes), key=sizes.__getitem__, default=None)
        # Where every host prints the same flood, a second download would show nothing new.
        similar = first > _LARGE_BYTES and longest and sizes[longest] < first * 1.05
        self._worker = None if similar else longest

    def _read(self, worker: int, attempt: int, hosts: int, now: float, *, last: bool) -> None:
        outputs: list[Output] = []
        if worker not in self._readers:
            self._readers[worker] = LogReader(self._store, self._run, [worker])
            outputs += () if self._tail is None else self._readers[worker].tail(self._tail)
        for output in itertools.chain(outputs, self._readers[worker].read_new(attempt, hosts)):
            self._hold(now, Output(worker, output.attempt, self._lines(output)))
        # A progress bar may never end its line.
        rest = self._partial.get(worker, b"")
        if last or (b"\r" in rest and now >= self._bar_due):
            self._bar_due = now + _CHOOSE_SECONDS
            self._hold(now, Output(worker, attempt, self._partial.pop(worker, b"")))

    def _hold(self, now: float, output: Output) -> None:
        for line in output.data.split(b"\n"):
            shown = line.rstrip(b"\r").rpartition(b"\r")[2]
            if shown and _pattern(shown) not in self._on_worker_0:
                self._held.append((now, Output(output.worker, output.attempt, shown + b"\n")))

    def _lines(self, output: Output) -> bytes:
        """The lines that this output completes."""
        data = self._partial.pop(output.worker, b"") + output.data
        whole, end, rest = data.rpartition(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            return data
        self._partial[output.worker] = rest
        return whole + end


def _pattern(line: bytes) -> bytes:
    """The line without its numbers, so that all hosts' versions of it compare equal."""
    return line.rstrip(b"\r\n").rpartition(b"\r")[2].translate(None, _NUMERIC)
