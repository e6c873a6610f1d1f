"""Uploads pinned files in parallel. A large upload can be paused for something more urgent."""

from collections.abc import Callable, Generator, Iterable, Iterator

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.index import Row
from tpuctl.agent.sync.pins import FileChanged, Pins
from tpuctl.protocol.clock import Clock

Destination = Callable[[Row], tuple[str, str]]
"""Returns the object path and the custom metadata for a file."""
Outcome = Row | FileChanged | OSError | Unreachable | None
"""The row with its object, or the error, or None if the upload was paused."""


class Uploader:
    def __init__(self, bucket: Bucket, pins: Pins, clock: Clock) -> None:
        self._bucket, self._pins, self._clock = bucket, pins, clock
        self._paused: dict[tuple[str, int], tuple[Generator[None, None, None], str]] = {}

    def run(
        self, due: Iterable[tuple[Row, str]], destination: Destination, pause: Callable[[], bool]
    ) -> Iterator[tuple[Row, str, Outcome]]:
        """`due` pairs rows with pins. Stops early on `pause`, or on an outage, which it raises."""
        meter, outages = self._bucket.meter, list[Unreachable]()
        began, sent = self._clock.time(), meter.read().sent_bytes

        def should_stop() -> bool:
            return bool(outages) or pause()

        def until_stopped() -> Iterator[tuple[Row, str]]:
            for each in due:
                yield each
                if should_stop():
                    return

        def upload(each: tuple[Row, str]) -> tuple[Row, str, Outcome]:
            try:
                return *each, self._upload(*each, destination, should_stop)
            except (FileChanged, OSError, Unreachable) as error:
                return *each, error
            finally:
                meter.note_rate(meter.read().sent_bytes - sent, self._clock.time() - began)

        for row, pin, outcome in self._bucket.map(upload, until_stopped()):
            # A 400 rejects this one file, and retrying would not help.
            if isinstance(outcome, Unreachable) and outcome.status != 400:
                outages.append(outcome)
            else:
                yield row, pin, outcome
        if outages:
            raise outages[-1]

    def abort_paused(self) -> None:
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
        with file:
            try:
                yield from self._bucket.upload(path, file, size, note=note, check=check)
            except OSError:
                check()
                raise
