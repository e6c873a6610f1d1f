"""Reads logs back from their chunks."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from tpuctl.parallel import side_by_side
from tpuctl.protocol import paths
from tpuctl.protocol.store import Entry, Store

_BATCH = 16


@dataclass(frozen=True)
class Output:
    """Bytes that a job printed. They need not end at a line, or even a character."""

    worker: int
    attempt: int
    data: bytes


class LogReader:
    """Yields each stored byte once, however often it is asked."""

    def __init__(self, store: Store, run: int, workers: Collection[int] | None) -> None:
        """`workers` None means all."""
        self._store, self._run, self._workers = store, run, workers
        self._offsets: dict[tuple[int, int], int] = defaultdict(int)

    def news(self, attempt: int) -> Iterator[Output]:
        for entry, data in _read(self._store, self._unread(attempt)):
            _, worker, offset = _place(entry)
            # A listing of several pages can show a chunk without the one before it.
            if offset == self._offsets[attempt, worker]:
                self._offsets[attempt, worker] += len(data)
                yield Output(worker, attempt, data)

    def _unread(self, attempt: int) -> list[Entry]:
        if self._workers is None:
            listed = _chunks(self._store, f"{paths.logs(self._run)}{attempt:04d}/")
            return [e for e in listed if _place(e)[2] >= self._offsets[attempt, _place(e)[1]]]
        return [
            entry
            for worker in self._workers
            for entry in _chunks(
                self._store,
                paths.log(self._run, attempt, worker),
                start=paths.log_chunk(self._run, attempt, worker, self._offsets[attempt, worker]),
            )
        ]


def last_lines(store: Store, run: int, attempt: int, worker: int, count: int) -> Output:
    data = b""
    for entry in reversed(_chunks(store, paths.log(run, attempt, worker))[-50:]):
        stored = store.read(entry.path)
        data = (stored.data if stored else b"") + data
        if data.count(b"\n") > count:
            break
    return Output(worker, attempt, b"\n".join(data.split(b"\n")[-count - 1 :]))


def save_logs(store: Store, run: int, folder: Path) -> None:
    """One file for each worker, with its attempts in order."""
    by_worker = defaultdict(list)
    for entry in _chunks(store, paths.logs(run)):
        by_worker[_place(entry)[1]].append(entry)
    for worker, entries in by_worker.items():
        file = folder / f"worker-{worker}.log"
        # Also true when a killed `down` has saved it and then deleted some of its chunks.
        if file.exists() and file.stat().st_size >= sum(entry.size for entry in entries):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".partial")
        with draft.open("wb") as output:
            output.writelines(data for _, data in _read(store, entries))
        draft.replace(file)


def _read(store: Store, entries: list[Entry]) -> Iterator[tuple[Entry, bytes]]:
    for first in range(0, len(entries), _BATCH):
        batch = entries[first : first + _BATCH]
        for entry, stored in zip(
            batch, side_by_side(lambda e: store.read(e.path), batch), strict=True
        ):
            yield entry, stored.data if stored else b""


def _chunks(store: Store, prefix: str, start: str = "") -> list[Entry]:
    listed = store.entries(prefix, start=start)
    return [entry for entry in listed if re.search(r"/logs/\d+/\d+/\d+$", entry.path)]


def _place(entry: Entry) -> tuple[int, int, int]:
    """Attempt, worker and offset."""
    attempt, worker, offset = entry.path.split("/")[-3:]
    return int(attempt), int(worker), int(offset)
