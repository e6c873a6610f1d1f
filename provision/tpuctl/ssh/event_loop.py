"""Runs SSH's asyncio event loop in a background thread.

So it works inside a notebook's own loop, Ctrl-C arrives where it can be handled, and a slow
reader, such as a pager, never blocks the connections.
"""

import asyncio
import contextlib
import queue
import resource
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar

from tpuctl.parallel import in_background

T = TypeVar("T")

CHUNK_BYTES = 256 * 1024
_OPEN_FILES = 4096

CallInCaller = Callable[[Callable[[], object]], Awaitable[None]]
"""Runs a function in the calling thread, and waits for it."""


class Background(Generic[T]):
    def __init__(self, work: Callable[[CallInCaller], Awaitable[T]]) -> None:
        _allow_many_files()
        self._calls = queue.SimpleQueue[tuple[Callable[[], object], Future[None]] | None]()
        self._stop, self._ended = Future[None](), threading.Event()
        self._result = in_background(lambda: asyncio.run(self._main(work)))
        self._result.add_done_callback(self._end)

    def wait(self) -> T:
        while not self._ended.is_set() and (item := self._calls.get()):
            call, done = item
            if done.set_running_or_notify_cancel():
                call()
                done.set_result(None)
        return self._result.result()

    def stop(self) -> None:
        """Cancel the work, and wait while it cleans up."""
        if not self._stop.done():
            self._stop.set_result(None)
        self._ended.wait()

    async def _main(self, work: Callable[[CallInCaller], Awaitable[T]]) -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work(self._call_in_caller))

        def cancel(_: object) -> None:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)

        self._stop.add_done_callback(cancel)
        return await task

    async def _call_in_caller(self, call: Callable[[], object]) -> None:
        done = Future[None]()
        self._calls.put((call, done))
        await asyncio.wrap_future(done)

    def _end(self, _: object) -> None:
        self._ended.set()
        self._calls.put(None)


def run(work: Callable[[CallInCaller], Awaitable[T]]) -> T:
    background = Background(work)
    try:
        return background.wait()
    finally:
        background.stop()


async def blocking(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_background(work))


async def gather(*works: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but even after an error all of them have finished cleaning up."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        return [task.result() for task in tasks if task.done()]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    def write_eof(self) -> None: ...
    async def drain(self) -> None: ...


async def pump(source: Reader, sink: Writer) -> None:
    while data := await source.read(CHUNK_BYTES):
        sink.write(data)
        await sink.drain()
    sink.write_eof()


def _allow_many_files() -> None:
    """macOS starts with 256, which is as many as a large slice has hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
