"""The hosts' listening sockets. Until somebody knocks, a host's SSH server is nothing more."""

import asyncio
import contextlib
import itertools
import socket
import threading
import warnings
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tpuctl.sim.guest import LOOPBACK, Gate

_T = TypeVar("_T")


@dataclass(eq=False)
class Door:
    root: Path
    gate: Gate
    listener: socket.socket
    orders: socket.socket
    """To the host's first process: see `tpuctl.sim.hosts.logins`."""
    numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """It is cancelled when the host halts."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)


class Doors:
    def __init__(self) -> None:
        # Bound but never listening. It keeps other simulators, whose hosts have the same
        # addresses, off the port that ours share.
        self._reservation = socket.socket()
        self._reservation.bind((LOOPBACK, 0))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sshd", daemon=True)
        self._thread.start()

    def listen(self, address: str) -> socket.socket:
        port = 0 if address == LOOPBACK else self._reservation.getsockname()[1]
        listener = socket.create_server((address, port), backlog=128)
        listener.setblocking(False)
        return listener

    def open(self, door: Door) -> None:
        self._loop.call_soon_threadsafe(self._loop.add_reader, door.listener, _welcome, door)

    def shut(self, door: Door) -> None:
        """Return once its connections are gone, and nothing more will be written to its disk."""
        self._wait_for(_shut(door))

    def close(self) -> None:
        self._wait_for(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()

    def _wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _welcome(door: Door) -> None:
    with warnings.catch_warnings():
        # Importing asyncssh takes a third of a second, and warns about DSA.
        warnings.simplefilter("ignore")
        from tpuctl.sim.hosts.ssh.connection import serve
    with contextlib.suppress(BlockingIOError, ConnectionError):
        door.run(serve(door, door.listener.accept()[0]))


async def _shut(door: Door) -> None:
    asyncio.get_running_loop().remove_reader(door.listener)
    door.listener.close()
    while door.tasks:
        for task in door.tasks:
            task.cancel()
        await asyncio.wait(door.tasks)
