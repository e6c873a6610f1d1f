"""Threads for calls that wait on the network."""

import contextlib
import contextvars
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WIDTH = 32
"""The most calls that one map makes at once. With more, Python is the limit and not the network."""
# For a map and the maps within it. Each thread has a socket, and macOS allows 256 open files.
_threads = contextvars.ContextVar("threads", default=4 * WIDTH)


@contextlib.contextmanager
def max_threads(count: int) -> Iterator[None]:
    """Limit how many calls run at once. With 1, they run in order."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def is_serial() -> bool:
    return _threads.get() < 2


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in threads. At the first error, or Ctrl-C, what has not begun is dropped."""
    items = list(items)
    if (width := min(len(items), _threads.get(), WIDTH)) < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(width, initializer=_threads.set, initargs=(_threads.get() // width,))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in_batches(
    work: Callable[[T], R],
    items: Iterable[T],
    size: Callable[[T], int] = lambda _: 0,
    max_bytes: float = math.inf,
) -> Iterator[R]:
    """Like `parallel_map`, but lazy, and with about `max_bytes` of results in memory."""
    batch, total = list[T](), 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= max_bytes or len(batch) >= 4 * WIDTH:
            yield from parallel_map(work, batch)
            batch, total = [], 0
    yield from parallel_map(work, batch)


class unlocked_cached_property(functools.cached_property[T]):
    """Before Python 3.12, all instances share one lock, so threads would take turns."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = contextlib.nullcontext()


class Once:
    """A cache for concurrent callers: each key's work is done once."""

    def __init__(self) -> None:
        self._lock, self._results = threading.Lock(), dict[Hashable, Future[Any]]()
        self.slots = threading.Semaphore(min(_threads.get(), WIDTH))
        """To be held around a call to Google."""

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        """The first caller does the work. The others get its result, or its error."""
        mine = Future[T]()
        with self._lock:
            first: Future[T] = self._results.setdefault(key, mine)
        if first is mine:
            settle(mine, work)
        return first.result()


def settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def ahead(work: Callable[[], T]) -> Callable[[], T]:
    """Start it now, and return what waits for its result. Under `max_threads(1)`, that runs it."""
    return work if is_serial() else in_background(work).result


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start it in a thread that, unlike a pool's, cannot keep an interrupted program alive."""
    future = Future[T]()
    future.set_running_or_notify_cancel()
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(settle, future, work), daemon=True).start()
    return future
