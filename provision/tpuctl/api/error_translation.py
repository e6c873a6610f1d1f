"""Keeps the protocol's own exceptions inside the library."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tpuctl.cluster.lookup import unreadable
from tpuctl.protocol.bucket.codec import BadRecord

P = ParamSpec("P")
T = TypeVar("T")


def readable(function: Callable[P, T]) -> Callable[P, T]:
    """Raise UnreadableRecord, with its remedy, for a damaged or newer record."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except BadRecord as error:
            raise unreadable(error) from error

    return wrapper
