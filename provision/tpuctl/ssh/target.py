"""A host to connect to, and what a connection needs to be told about it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tpuctl.errors import BadInput, TpuctlError
from tpuctl.ssh.identity import Identity

Workers = int | str | Iterable[int]
"""A number, several, or text such as "0,2-5" or "all"."""


class Unreachable(TpuctlError):
    """No SSH connection could be made, so nothing was begun on the host."""


class ConnectionLost(TpuctlError):
    """The connection ended in the middle of the work."""


class WrongHostKey(TpuctlError):
    """Whatever answered could not prove that it is the host."""


@dataclass(frozen=True)
class Target:
    worker: int
    title: str
    """As in "worker 2" or "the controller"."""
    address: str
    port: int
    through_iap: bool = False
    internal: bool = False
    problem: TpuctlError | None = None
    """Why there is no point in trying."""


@dataclass(frozen=True)
class Login:
    users: tuple[str, ...]
    """To be tried in this order."""
    patience: float | None = None
    """How long the key may take to arrive. None if the user is only remembered from before."""
    remedy: str = ""
    """For when the key is refused all the same."""


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)


class Gate(Protocol):
    """Answers for the cloud. Its methods may block, and are called from many threads."""

    identity: Identity

    def host_keys(self, target: Target, *, fresh: bool) -> tuple[str, ...]:
        """The keys that the host may show. With none, the first that it shows is believed."""

    def login(self, target: Target, *, fresh: bool) -> Login:
        """With `fresh`, nothing is taken from memory, and the key is added if it is missing."""

    def tunnel(self, target: Target) -> Program:
        """Speaks to the host's SSH port on its standard input and output."""

    def admitted(self, target: Target, user: str, host_key: str) -> None: ...

    def mismatch(self, target: Target) -> TpuctlError: ...

    def absence(self, target: Target) -> TpuctlError | None:
        """After a failure: whether Google now says that the machine has stopped."""


def chosen(workers: Workers, count: int) -> list[int]:
    """In order, and each only once."""
    if isinstance(workers, str):
        spans = _spans(workers, count)
    else:
        spans = [(n, n) for n in ([workers] if isinstance(workers, int) else workers)]
    outside = [n for span in spans for n in span if not 0 <= n < count]
    if outside or not spans:
        raise BadInput(
            f"There is no worker {outside[0]}." if outside else "No worker was chosen.",
            cause=f"The slice has workers 0 to {count - 1}."
            if count > 1
            else "The slice has only worker 0.",
            remedy="Choose among those with --worker.",
        )
    return sorted({n for first, last in spans for n in range(first, last + 1)})


def _spans(text: str, count: int) -> list[tuple[int, int]]:
    if text.strip().lower() == "all":
        return [(0, count - 1)]
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise BadInput(
                f"--worker cannot be {text!r}.",
                cause="It takes numbers and rising ranges with commas between them, or all.",
                remedy="Write it like --worker 0,2-5.",
            )
        spans.append((int(match[1]), int(match[2] or match[1])))
    return spans
