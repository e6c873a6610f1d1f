"""Carries connections from ports on this computer to ports on a host."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import asyncssh

from tpuctl.events import Event, OnEvent
from tpuctl.ssh import loop
from tpuctl.ssh.connect import BROKEN, Dialler
from tpuctl.ssh.ports import Port
from tpuctl.ssh.target import Gate, Target, Unreachable

_PAUSES = (1.0, 2.0, 4.0, 8.0, 15.0)
# Far more than a browser opens. A port that leads back to itself would open them without end.
_MAX_CONNECTIONS = 256

Find = Callable[[], tuple[Gate, Target]]


class Forwarding:
    """Open until it is closed. A lost connection is made again, to wherever the host now is."""

    def __init__(
        self, find: Find, listeners: Sequence[tuple[socket.socket, int]], on_event: OnEvent
    ) -> None:
        self.ports = tuple(Port(plug.getsockname()[1], remote) for plug, remote in listeners)
        """With the local port filled in, where 0 asked for any."""
        self._find, self._listeners, self._on_event = find, listeners, on_event
        self._connection: asyncssh.SSHClientConnection | None = None
        self._up, self._ready = asyncio.Event(), Future[None]()
        self._silent, self._carriers = set[int](), set[asyncio.Task[None]]()
        self._background = loop.Background(self._serve)
        try:
            self._ready.result()
        except BaseException:
            self.close()
            raise

    def wait(self) -> None:
        """Block until Ctrl-C. Raises if the host is lost and cannot be reached again."""
        self._background.wait()

    def close(self) -> None:
        self._background.stop()

    async def _serve(self, _: loop.Hand) -> None:
        servers = [
            await asyncio.start_server(partial(self._accept, remote), sock=plug)
            for plug, remote in self._listeners
        ]
        try:
            await self._stay_connected()
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)
            raise
        finally:
            for server in servers:
                server.close()

    async def _stay_connected(self) -> None:
        pauses = iter(tuple[float, ...]())
        while True:
            gate, target = await loop.blocking(self._find)
            try:
                async with Dialler(gate).link(target) as link:
                    self._connection, pauses = link.connection, iter(_PAUSES)
                    self._up.set()
                    if self._ready.done():
                        self._on_event(Event("ssh", f"connected to {target.title} again", "done"))
                    else:
                        self._on_event(Event("ssh", "", "over"))
                        self._ready.set_result(None)
                    await link.connection.wait_closed()
                self._up.clear()
                self._on_event(Event("ssh", f"lost {target.title}; connecting again"))
            except Unreachable:
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause)

    def _accept(self, port: int, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        if len(self._carriers) >= _MAX_CONNECTIONS:
            near.close()
            return
        # The loop itself holds only a weak reference to a task.
        self._carriers.add(task := asyncio.create_task(self._carry(port, reader, near)))
        task.add_done_callback(self._carriers.discard)

    async def _carry(
        self, port: int, reader: asyncio.StreamReader, near: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(near), contextlib.suppress(*BROKEN):
            await self._up.wait()
            assert self._connection
            try:
                answers, far = await self._connection.open_connection("localhost", port)
            except asyncssh.ChannelOpenError as error:
                # Once, since a browser keeps asking.
                if port not in self._silent:
                    self._silent.add(port)
                    warning = f"Nothing answers on the host's port {port} ({error.reason})."
                    self._on_event(Event("forward", warning, "warning"))
                return
            self._silent.discard(port)
            with contextlib.closing(far):
                await loop.together(loop.pump(reader, far), loop.pump(answers, near))
