"""SFTP to one host over several connections, since one TCP stream seldom fills a distant link."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

import asyncssh

from tpuctl.errors import TpuctlError
from tpuctl.ssh import event_loop
from tpuctl.ssh.connect import CONNECTION_ERRORS, Connected

T = TypeVar("T")

# Twice SSH's window, so that a connection has data to send while its files open and close.
_BYTES_IN_FLIGHT = 4 * 1024 * 1024
# Less would be sent before another login is over.
_BYTES_PER_CONNECTION = 4 * 1024 * 1024

Connect = Callable[[], contextlib.AbstractAsyncContextManager[Connected]]


class SftpPool:
    """It starts with one connection. Others join as they log in, and nothing waits for them."""

    def __init__(
        self,
        connection: asyncssh.SSHClientConnection,
        first: asyncssh.SFTPClient,
        connect: Connect,
        limit: int,
    ) -> None:
        self.connection, self.first, self._connect, self._limit = connection, first, connect, limit
        self._loads, self._room = {first: 0}, asyncio.Event()
        self.expected, self.copied, self._others = 0, 0, list[asyncio.Task[None]]()
        self._spares: dict[asyncssh.SFTPClient, asyncssh.SSHClientConnection] = {}

    def expect(self, size: int) -> None:
        """That many more bytes are to be copied, which may be worth more connections."""
        self.expected += size
        while len(self._others) < min(self._limit - 1, self.expected // _BYTES_PER_CONNECTION):
            self._others.append(asyncio.create_task(self._join()))

    async def run(self, size: int, work: Callable[[asyncssh.SFTPClient], Awaitable[T]]) -> T:
        """Copy that many bytes. If a spare connection drops, `work` is repeated on another."""
        while True:
            async with self._client(size) as client:
                with self.unless_dropped(client):
                    result = await work(client)
                    self.copied += size
                    return result

    @contextlib.contextmanager
    def unless_dropped(self, client: asyncssh.SFTPClient) -> Iterator[None]:
        """Suppresses the error of a spare connection that has dropped."""
        try:
            yield
        except CONNECTION_ERRORS:
            if not self._has_dropped(client):
                raise

    def _has_dropped(self, client: asyncssh.SFTPClient) -> bool:
        return client in self._spares and self._spares[client].is_closed()

    def _least_busy(self) -> asyncssh.SFTPClient:
        return min(self._loads, key=lambda client: (self._has_dropped(client), self._loads[client]))

    @contextlib.asynccontextmanager
    async def _client(self, size: int) -> AsyncIterator[asyncssh.SFTPClient]:
        """The least busy one, once it has room for that many bytes."""
        loads, size = self._loads, min(size, _BYTES_IN_FLIGHT // 2)
        while loads[client := self._least_busy()] + size > _BYTES_IN_FLIGHT:
            self._room.clear()
            await self._room.wait()
        loads[client] += size
        try:
            yield client
        finally:
            loads[client] -= size
            self._room.set()

    async def aclose(self) -> None:
        for task in self._others:
            task.cancel()
        await asyncio.gather(*self._others, return_exceptions=True)

    async def _join(self) -> None:
        # A host that refuses another connection only makes the copy slower.
        with contextlib.suppress(TpuctlError, *CONNECTION_ERRORS):
            async with self._connect() as connected:
                client = await connected.connection.start_sftp_client()
                self._loads[client], self._spares[client] = 0, connected.connection
                self._room.set()
                await connected.connection.wait_closed()


class SharedFile:
    """A remote file, which each connection opens when it first has a part of it to copy."""

    def __init__(self, pool: SftpPool, path: bytes, flags: int) -> None:
        self._pool, self._path, self._flags = pool, path, flags
        self._handles: dict[asyncssh.SFTPClient, asyncssh.SFTPClientFile] = {}
        self._opening: dict[asyncssh.SFTPClient, asyncio.Lock] = {}

    def add(self, client: asyncssh.SFTPClient, handle: asyncssh.SFTPClientFile) -> None:
        self._handles[client] = handle

    async def on(self, client: asyncssh.SFTPClient) -> asyncssh.SFTPClientFile:
        async with self._opening.setdefault(client, asyncio.Lock()):
            if client not in self._handles:
                self.add(client, await client.open(self._path, self._flags, encoding=None))
        return self._handles[client]

    async def close(self) -> None:
        async def close_on(client: asyncssh.SFTPClient) -> None:
            with self._pool.unless_dropped(client):
                await self._handles[client].close()

        await event_loop.gather(*map(close_on, self._handles))
