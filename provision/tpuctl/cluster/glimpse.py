"""The bucket as one quick command sees it: each question is put once, and can be put early."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tpuctl.errors import TpuctlError
from tpuctl.hosts.once import Once
from tpuctl.parallel import side_by_side
from tpuctl.protocol.codec import BadRecord
from tpuctl.protocol.store import Entry, Store, Stored

T = TypeVar("T")


class Glimpse:
    """A `Store` that repeats its answers, and its errors. Only for what changes nothing."""

    def __init__(self, store: Store) -> None:
        self._store, self._once = store, Once()
        self.location = store.location

    def read(self, path: str) -> Stored | None:
        return self._once(path, lambda: self._store.read(path))

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        return self._once((prefix, start), lambda: self._store.entries(prefix, start=start))

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        raise TypeError("a glimpse would not see its own write")

    def delete(self, path: str, *, expect: int | None = None) -> None:
        raise TypeError("a glimpse would not see its own delete")


def asking_early(works: Sequence[Callable[[], T]], *questions: Callable[[], object]) -> list[T]:
    """Return the results of `works`. All goes at once, as each waits on the network."""
    calls: list[Callable[[], Any]] = [
        *works,
        *(partial(_quietly, question) for question in questions),
    ]
    return side_by_side(lambda call: call(), calls)[: len(works)]


def _quietly(question: Callable[[], object]) -> None:
    """A failure comes again when the answer is used."""
    with contextlib.suppress(TpuctlError, BadRecord):
        question()
