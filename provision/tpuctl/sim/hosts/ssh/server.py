"""Listens for SSH connections to every host. Nothing more is loaded until the first one."""

import asyncio
import contextlib
import socket
import threading
import warnings
from collections.abc import Coroutine
from typing import Any, TypeVar

from tpuctl.sim.guest import LOOPBACK
from tpuctl.sim.hosts.ssh.host import SshHost

_T = TypeVar("_T")


class SshServer:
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

    def add(self, host: SshHost) -> None:
        self._loop.call_soon_threadsafe(self._loop.add_reader, host.listener, _accept, host)

    def remove(self, host: SshHost) -> None:
        """Return once its connections are gone, and nothing more will be written to its disk."""
        self._wait_for(_disconnect(host))

    def close(self) -> None:
        self._wait_for(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()

    def _wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _accept(host: SshHost) -> None:
    with warnings.catch_warnings():
        # Importing asyncssh takes a third of a second, and warns about DSA.
        warnings.simplefilter("ignore")
        from tpuctl.sim.hosts.ssh.connection import serve
    with contextlib.suppress(BlockingIOError, ConnectionError):
        host.run(serve(host, host.listener.accept()[0]))


async def _disconnect(host: SshHost) -> None:
    asyncio.get_running_loop().remove_reader(host.listener)
    host.listener.close()
    while host.tasks:
        for task in host.tasks:
            task.cancel()
        await asyncio.wait(host.tasks)
