"""Reads a run's logs from the chunks that the hosts upload."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tpuctl import units
from tpuctl.parallel import map_in_batches, parallel_map
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Entry, Store
from tpuctl.protocol.runs.log_chunks import position

SAVED_BYTES, SAVED_RUN_BYTES = 100 * 10**6, 10**9
"""The size limits of a local copy, for one worker and for all of them."""

_BATCH_BYTES, _TAIL_BATCH_BYTES = 16 * 2**20, 2**16
_REQUEST_BYTES = 2**16
"""What a request counts as, however little it brings."""
_PAGE = 1000
_TAIL_BYTES, _MAX_TAIL_BYTES = 4 * 10**6, 100 * 10**6


@dataclass(frozen=True)
class Output:
    """Bytes that a job printed. They need not end at a line, or even a character."""

    worker: int
    attempt: int
    data: bytes


@dataclass(frozen=True)
class _Span:
    """Bytes of one worker's log, and the offset of the chunk that had them when it was listed."""

    attempt: int
    worker: int
    start: int
    end: int
    chunk: int

    @property
    def size(self) -> int:
        return self.end - self.start


class LogReader:
    """Yields each stored byte once, however often it is asked."""

    def __init__(self, store: Store, run: int, workers: Collection[int] | None) -> None:
        """`workers` None means all."""
        self._store, self._run, self._workers = store, run, workers
        self._offsets: dict[tuple[int, int], int] = defaultdict(int)
        self._stored: dict[int, int] = defaultdict(int)
        self.listings = 0
        """How many pages its last listing took."""

    def read_new(self, attempt: int, hosts: int) -> Iterator[Output]:
        if self._workers and len(self._workers) == 1:
            (worker,) = self._workers
            if not self._offsets[attempt, worker]:
                # The first chunk has a known name, so one cheap read both finds and fetches it.
                if not (first := self._store.read(paths.log_chunk(self._run, attempt, worker, 0))):
                    return
                self._offsets[attempt, worker] = len(first.data)
                yield Output(worker, attempt, first.data)
        spans = _spans(self._unread(attempt, hosts), self._offsets)
        for span, data in _read(self._store, self._run, spans):
            if span.start == self._offsets[attempt, span.worker]:
                self._offsets[attempt, span.worker] += len(data)
                yield Output(span.worker, attempt, data)

    def tail(self, count: int) -> Iterator[Output]:
        """Each worker's last lines. What is older is then never yielded."""
        listed = _by_worker(_chunks(self._store, paths.logs(self._run)))
        logs = [listed[w] for w in listed if self._workers is None or w in self._workers]
        for span in itertools.chain(*logs):
            self._offsets[span.attempt, span.worker] = span.end
        for pieces in map_in_batches(
            lambda spans: _tail(self._store, self._run, spans, count),
            logs,
            lambda spans: min(_size(spans), _tail_limit(count)),
            _MAX_TAIL_BYTES // 2,
        ):
            yield from pieces

    def _unread(self, attempt: int, hosts: int) -> list[Entry]:
        # One listing for all shows every old chunk again, so it is cheaper only while it is short.
        if self._workers is None and self._stored[attempt] < hosts * _PAGE:
            listed = _chunks(self._store, f"{paths.logs(self._run)}{attempt:04d}/")
            self._stored[attempt], self.listings = len(listed), len(listed) // _PAGE + 1
            return [e for e in listed if position(e)[2] >= self._offsets[attempt, position(e)[1]]]
        workers = range(hosts) if self._workers is None else self._workers
        self.listings = len(workers)

        def of(worker: int) -> list[Entry]:
            place = (self._run, attempt, worker)
            start = paths.log_chunk(*place, self._offsets.get((attempt, worker), 0))
            return _chunks(self._store, paths.log(*place), start=start)

        return [entry for entries in parallel_map(of, workers) for entry in entries]


def log_sizes(store: Store, run: int, attempt: int) -> tuple[dict[int, int], int]:
    """The bytes that each worker has printed, and how many pages it took to list them."""
    listed = _chunks(store, f"{paths.logs(run)}{attempt:04d}/")
    sizes = {worker: _size(spans) for worker, spans in _by_worker(listed).items()}
    return sizes, len(listed) // _PAGE + 1


def last_lines(store: Store, run: int, attempt: int, worker: int, count: int) -> Output:
    pieces = _tail(store, run, _spans(_chunks(store, paths.log(run, attempt, worker)), {}), count)
    return Output(worker, attempt, b"".join(piece.data for piece in pieces))


@dataclass(frozen=True)
class SavedLog:
    run: int
    worker: int
    file: Path
    attempts: dict[int, int]
    """How many of the file's bytes are from each attempt, in order."""


def save_logs(store: Store, folders: Mapping[int, Path]) -> list[SavedLog]:
    """In each run's folder, one file for each worker. A huge one loses its middle."""
    logs = list[tuple[int, list[_Span], int]]()
    for run in folders:
        by_worker = _by_worker(_chunks(store, paths.logs(run)))
        budget = min(SAVED_BYTES, SAVED_RUN_BYTES // max(len(by_worker), 1))
        logs += ((run, spans, budget) for spans in by_worker.values())

    def effort(log: tuple[int, list[_Span], int]) -> int:
        return sum(max(span.size, _REQUEST_BYTES) for span in log[1])

    # A batch shares the threads, so a long log must not be among many short ones.
    logs.sort(key=effort, reverse=True)
    saved = map_in_batches(
        lambda log: _save(store, folders[log[0]], *log), logs, effort, _BATCH_BYTES
    )
    return sorted(saved, key=lambda log: (log.run, log.worker))


def _save(store: Store, folder: Path, run: int, spans: list[_Span], budget: int) -> SavedLog:
    worker = spans[0].worker
    file, start, end = folder / f"worker-{worker}.log", spans, list[_Span]()
    if (total := _size(spans)) > budget:
        start, end = _within(spans, budget // 2), _within(spans[::-1], budget // 2)[::-1]
    gap = total - _size(start) - _size(end)
    notice = f"\ntpuctl: {gap:,} bytes are left out of this copy\n".encode() if gap else b""
    sizes = Counter[int]()
    for span in (*start, *end):
        sizes[span.attempt] += span.size
    sizes[spans[len(start) - 1 if start else 0].attempt] += len(notice)
    saved = SavedLog(run, worker, file, dict(sorted(sizes.items())))
    # Also true when a killed `down` has saved it and then deleted some of its chunks.
    if not gap and file.exists() and file.stat().st_size >= total:
        return saved
    folder.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".partial")
    with draft.open("wb") as output:
        output.writelines(data for _, data in _read(store, run, start))
        output.write(notice)
        output.writelines(data for _, data in _read(store, run, end))
    draft.replace(file)
    return saved


def _tail_limit(count: int) -> int:
    return min(max(_TAIL_BYTES, count * 1000), _MAX_TAIL_BYTES)


def _tail(store: Store, run: int, spans: list[_Span], count: int) -> list[Output]:
    """The last lines of one worker's chunks. A progress bar can make one line of gigabytes."""
    pieces: list[Output] = []
    limit = _tail_limit(count)
    wanted, budget = min(count, limit + 1), limit
    for span, whole in _read(store, run, reversed(spans if count else []), _TAIL_BATCH_BYTES):
        attempt, worker, data = span.attempt, span.worker, whole[-budget:]
        # The final line's own end does not begin another.
        wanted += not pieces and data.endswith(b"\n")
        before, *lines = data.rsplit(b"\n", wanted)
        enough = len(lines) == wanted
        pieces.append(Output(worker, attempt, data[len(before) + 1 :] if enough else data))
        wanted, budget = wanted - len(lines), budget - len(data)
        if not (enough or budget) and _size(spans) > limit:
            notice = (
                f"tpuctl: only the last {units.size(limit)} of these lines follow. "
                "`tpuctl logs` without --tail shows them in full.\n"
            )
            pieces.append(Output(worker, attempt, notice.encode()))
        if enough or not budget:
            break
    return pieces[::-1]


def _by_worker(chunks: list[Entry]) -> dict[int, list[_Span]]:
    found = defaultdict(list)
    for span in _spans(chunks, {}):
        found[span.worker].append(span)
    return dict(sorted(found.items()))


def _size(spans: list[_Span]) -> int:
    return sum(span.size for span in spans)


def _within(spans: list[_Span], budget: int) -> list[_Span]:
    totals = itertools.accumulate(span.size for span in spans)
    return [span for span, total in zip(spans, totals, strict=True) if total <= budget]


def _spans(chunks: list[Entry], known: Mapping[tuple[int, int], int]) -> list[_Span]:
    """Each byte once, from the offsets that are `known` for an attempt and a worker.

    A gap has been merged into an earlier chunk, or was stored between two pages of the listing.
    """
    spans, ends = [], defaultdict(int, known)
    for chunk in chunks:
        attempt, worker, offset = position(chunk)
        start, end = ends[attempt, worker], offset + chunk.size
        if offset > start:
            spans.append(_Span(attempt, worker, start, offset, start))
        if end > start:
            spans.append(_Span(attempt, worker, max(start, offset), end, offset))
            ends[attempt, worker] = end
    return spans


def _read(
    store: Store, run: int, spans: Iterable[_Span], max_bytes: int = _BATCH_BYTES
) -> Iterator[tuple[_Span, bytes]]:
    def read(span: _Span) -> tuple[_Span, bytes | None]:
        stored = store.read(paths.log_chunk(run, span.attempt, span.worker, span.chunk))
        return span, stored.data[span.start - span.chunk :][: span.size] if stored else None

    for span, data in map_in_batches(read, spans, lambda span: span.size, max_bytes):
        if data is not None:
            yield span, data
            continue
        # It has been merged since it was listed.
        chunks = _chunks(store, paths.log(run, span.attempt, span.worker))
        found = _spans(chunks, {(span.attempt, span.worker): span.start})
        within = (each for each in found if each.start < span.end and each.chunk != span.chunk)
        yield from _read(store, run, (replace(e, end=min(e.end, span.end)) for e in within))


def _chunks(store: Store, prefix: str, start: str = "") -> list[Entry]:
    listed = store.entries(prefix, start=start)
    return [entry for entry in listed if re.search(r"/logs/\d+/\d+/\d+$", entry.path)]
