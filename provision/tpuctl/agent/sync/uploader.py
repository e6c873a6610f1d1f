"""Moves many files at once, and can set a large upload aside for something more urgent."""

import collections
import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.index import Row
from tpuctl.agent.sync.pins import Changed, Pins
from tpuctl.protocol.clock import Clock

T = TypeVar("T")
R = TypeVar("R")

STREAMS = 8

Destination = Callable[[Row], tuple[str, str]]
"""Gives a file its object's path and note."""
Outcome = Row | Changed | OSError | Unreachable | None
"""The row with its object; or why there is none; or None if the upload was set aside."""


def map_lazily(pool: Executor | None, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Unlike a pool's own map, it takes items as it needs them. No work outlives it."""
    if pool is None:
        yield from map(work, items)
        return
    running = collections.deque[Future[R]]()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= 8 * STREAMS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in [future for future in running if not future.cancel()]:
            future.exception()


class Uploader:
    def __init__(self, bucket: Bucket, pins: Pins, clock: Clock, pool: Executor | None) -> None:
        self._bucket, self._pins, self._clock, self._pool = bucket, pins, clock, pool
        self._paused: dict[tuple[str, int], tuple[Generator[None, None, None], str]] = {}

    def run(
        self, due: Iterable[tuple[Row, str]], destination: Destination, pause: Callable[[], bool]
    ) -> Iterator[tuple[Row, str, Outcome]]:
        """`due` has each row with its pin. It stops early at `pause`, or in an outage."""
        meter, failed = self._bucket.meter, False
        began, sent = self._clock.time(), meter.read().sent_bytes

        def until_stopped() -> Iterator[tuple[Row, str]]:
            for each in due:
                yield each
                if failed or pause():
                    return

        def upload(each: tuple[Row, str]) -> tuple[Row, str, Outcome]:
            try:
                return *each, self._upload(*each, destination, lambda: failed or pause())
            except (Changed, OSError, Unreachable) as error:
                return *each, error
            finally:
                meter.note_rate(meter.read().sent_bytes - sent, self._clock.time() - began)

        for row, pin, outcome in map_lazily(self._pool, upload, until_stopped()):
            failed = failed or (isinstance(outcome, Unreachable) and outcome.status != 400)
            yield row, pin, outcome

    def forget(self) -> None:
        while self._paused:
            self._paused.popitem()[1][0].close()

    def _upload(
        self, row: Row, pin: str, destination: Destination, pause: Callable[[], bool]
    ) -> Row | None:
        key = (row.item.path, row.stamp)
        if pause():
            return None
        if key in self._paused:
            chunks, path = self._paused.pop(key)
        else:
            path, note = destination(row)
            chunks = self._chunks(row, pin, path, note)
        for _ in chunks:
            if pause():
                self._paused[key] = chunks, path
                return None
        return row._replace(item=row.item._replace(source=path))

    def _chunks(self, row: Row, pin: str, path: str, note: str) -> Generator[None, None, None]:
        file, size, check = self._pins.open(row, pin)
        with contextlib.closing(file):
            try:
                yield from self._bucket.upload(path, file, size, note=note, check=check)
            except OSError:
                check()
                raise
