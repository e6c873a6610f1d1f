"""Calls that wait on the network, made side by side."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Google's clients keep ten connections.
THREADS = 8


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in threads. At the first error, or Ctrl-C, what has not begun is dropped."""
    items = list(items)
    if min(len(items), THREADS) < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Once:
    def __init__(self) -> None:
        self._lock, self._answers = threading.Lock(), dict[Hashable, Future[Any]]()
        self.slots = threading.Semaphore(THREADS)
        """To be held around a call to Google."""

    def __call__(self, question: Hashable, work: Callable[[], T]) -> T:
        """The first to ask does the work. The others get its result, or its error."""
        mine = Future[T]()
        with self._lock:
            answer: Future[T] = self._answers.setdefault(question, mine)
        if answer is mine:
            settle(mine, work)
        return answer.result()


def settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def aside(work: Callable[[], T]) -> Future[T]:
    """Start it in a thread that, unlike a pool's, cannot keep an interrupted program alive."""
    future = Future[T]()
    future.set_running_or_notify_cancel()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return future
