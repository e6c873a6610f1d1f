"""Lets the hosts of a slice, each in its own thread, share one answer from Google."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from tpuctl.parallel import THREADS

T = TypeVar("T")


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
