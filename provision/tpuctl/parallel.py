"""Calls that wait on the network, made side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Google's clients keep ten connections.
THREADS = 8


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in threads. At the first error, or Ctrl-C, what has not begun is dropped."""
    items = list(items)
    if min(len(items), THREADS) < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
