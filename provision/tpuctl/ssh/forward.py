"""Forwards ports on this computer to ports on a host."""

import asyncio
import contextlib
import errno
import re
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import asyncssh

from tpuctl.errors import BadInput, Unavailable
from tpuctl.events import Event, OnEvent
from tpuctl.ssh import event_loop
from tpuctl.ssh.connect import CONNECTION_ERRORS, Connector
from tpuctl.ssh.target import HostAccess, Target, Unreachable

_PAUSES = (1.0, 2.0, 4.0, 8.0, 15.0)
# Far more than a browser opens. A port that is forwarded to itself would open them without end.
_MAX_CONNECTIONS = 256

Find = Callable[[], tuple[HostAccess, Target]]


@dataclass(frozen=True)
class Port:
    local: int
    remote: int

    @classmethod
    def parse(cls, given: int | str) -> "Port":
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", str(given).strip())
        port = cls(int(match[1] or match[2]), int(match[2])) if match else None
        if port and port.local < 65536 and 0 < port.remote < 65536:
            return port
        raise BadInput(
            f"{given!r} is not a valid port.",
            cause="Use a number up to 65535, or LOCAL:REMOTE. tpuctl listens only on 127.0.0.1.",
            remedy="For example: 6006, 16006:6006, or 0:6006 for any free local port.",
        )


def listen(port: Port) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port.local))
    except OSError as error:
        causes = {
            errno.EADDRINUSE: "The port is in use on this computer, perhaps by an earlier forward. "
            f"`lsof -i :{port.local}` shows by which program.",
            errno.EACCES: "Ports below 1024 require root.",
        }
        raise BadInput(
            f"Cannot listen on port {port.local}.",
            cause=causes.get(error.errno or 0, f"{error.strerror}."),
            remedy=f"Choose another local port with LOCAL:{port.remote}, "
            f"or any free one with 0:{port.remote}.",
        ) from error


class Forwarding:
    """Open until it is closed. A lost connection is made again, to wherever the host now is."""

    def __init__(
        self, find: Find, listeners: Sequence[tuple[socket.socket, int]], on_event: OnEvent
    ) -> None:
        self.ports = tuple(Port(sock.getsockname()[1], remote) for sock, remote in listeners)
        """With the local port filled in, where 0 asked for any."""
        self.host = ""
        """Where they lead, as in "worker 0"."""
        self._find, self._listeners, self._on_event = find, listeners, on_event
        self._connection: asyncssh.SSHClientConnection | None = None
        self._up, self._ready = asyncio.Event(), Future[None]()
        self._warned_ports, self._relays = set[int](), set[asyncio.Task[None]]()
        self._background = event_loop.Background(self._serve)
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

    async def _serve(self, _: event_loop.CallInCaller) -> None:
        servers = [
            await asyncio.start_server(partial(self._accept, remote), sock=sock)
            for sock, remote in self._listeners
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
            try:
                access, target = await event_loop.blocking(self._find)
                self.host = target.title
                async with Connector(access).connect(target) as connected:
                    self._connection, pauses = connected.connection, iter(_PAUSES)
                    self._up.set()
                    if self._ready.done():
                        self._on_event(Event("ssh", f"reconnected to {target.title}", "done"))
                    else:
                        self._on_event(Event("ssh", "", "over"))
                        self._ready.set_result(None)
                    await connected.connection.wait_closed()
                self._up.clear()
                self._on_event(Event("ssh", f"connection lost; reconnecting to {target.title}"))
            except (Unreachable, Unavailable):
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause)

    def _accept(self, port: int, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        if len(self._relays) >= _MAX_CONNECTIONS:
            near.close()
            return
        # The loop itself holds only a weak reference to a task.
        self._relays.add(task := asyncio.create_task(self._relay(port, reader, near)))
        task.add_done_callback(self._relays.discard)

    async def _relay(
        self, port: int, reader: asyncio.StreamReader, near: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(near), contextlib.suppress(*CONNECTION_ERRORS):
            await self._up.wait()
            assert self._connection
            try:
                answers, far = await self._connection.open_connection("localhost", port)
            except asyncssh.ChannelOpenError as error:
                # Once, since a browser keeps asking.
                if port not in self._warned_ports:
                    self._warned_ports.add(port)
                    warning = f"Nothing is listening on port {port} of the host ({error.reason})."
                    self._on_event(Event("forward", warning, "warning"))
                return
            self._warned_ports.discard(port)
            with contextlib.closing(far):
                await event_loop.gather(
                    event_loop.pump(reader, far), event_loop.pump(answers, near)
                )
