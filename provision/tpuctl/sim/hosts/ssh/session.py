"""One session channel: a command, a login shell or SFTP."""

import asyncio
import contextlib
import json
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from tpuctl.sim.hosts import logins
from tpuctl.sim.hosts.ssh import accounts
from tpuctl.sim.hosts.ssh.doors import Door
from tpuctl.sim.hosts.ssh.files import Files
from tpuctl.sim.hosts.ssh.streams import Streams

_SENDABLE = ("HUP", "INT", "KILL", "QUIT", "TERM", "USR1", "USR2")
_NAMEABLE = (*_SENDABLE, "ABRT", "ALRM", "FPE", "ILL", "PIPE", "SEGV")
_SFTP_VERSION = 3
_CHUNK = 65536


@dataclass(frozen=True)
class Login:
    door: Door
    home: Path
    environment: dict[str, str]


class Session(asyncssh.SSHServerProcess[bytes]):
    def __init__(self, login: Login) -> None:
        files = partial(Files, root=login.door.root, home=login.home)
        # `scp` in its old protocol is an ordinary command, as it is for OpenSSH.
        super().__init__(lambda _: self._begin(), files, _SFTP_VERSION, False)
        self.over = False
        self._login = login
        self._number = next(login.door.numbers)
        self._streams: Streams | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._lost = asyncio.Event()

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def break_received(self, msec: int) -> bool:
        return False

    def signal_received(self, name: str) -> None:  # type: ignore[override,unused-ignore]
        if name in _SENDABLE:
            self._signals.put_nowait(signal.Signals[f"SIG{name}"])

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._streams:
            self._streams.resize(width, height)

    def connection_lost(self, exc: Exception | None) -> None:
        self.over = True
        self._lost.set()
        super().connection_lost(exc)

    def _begin(self) -> None:
        self._login.door.run(self._run())

    async def _run(self) -> None:
        if self.over:
            return
        terminal = self.term_type is not None
        streams = self._streams = Streams.terminal(self.term_modes) if terminal else Streams.pipes()
        streams.resize(*self.term_size[:2])
        with contextlib.closing(streams), contextlib.suppress(OSError):
            request = self._request(os.ttyname(streams.theirs[0]) if terminal else None)
            with self._start(streams) as leash:
                main = asyncio.create_task(self._attend(streams, leash, request, terminal))
                ends = [main, asyncio.create_task(self._lost.wait())]
                chores = [
                    asyncio.create_task(work) for work in (self._feed(streams), self._relay())
                ]
                try:
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await _stop([*ends, *chores])
        self.close()

    def _request(self, tty: str | None) -> bytes:
        # Debian's and Ubuntu's AcceptEnv.
        sent = {k: v for k, v in self.env.items() if k == "LANG" or k.startswith("LC_")}
        environment = sent | self._login.environment
        if tty:
            environment |= {"TERM": self.term_type or "dumb", "SSH_TTY": tty}
        if self.command is not None:
            command = ["bash", "-c", self.command]
        else:
            # Only thus does a login shell read the host's profile in place of the real machine's.
            command = ["bash", "--noprofile", *["--posix"] * bool(tty), "-l"]
            script = self._login.door.root / accounts.LOGIN_SCRIPT
            environment["ENV" if tty else "BASH_ENV"] = str(script)
        return json.dumps({"command": command, "environment": environment}).encode() + b"\n"

    @contextlib.contextmanager
    def _start(self, streams: Streams) -> Iterator[socket.socket]:
        leash, far_end = socket.socketpair()
        with leash:
            with far_end:
                order = logins.ORDER.pack(self._number, logins.START)
                descriptors = [far_end.fileno(), *streams.theirs]
                socket.send_fds(self._login.door.orders, [order], descriptors)
            streams.hand_over()
            leash.setblocking(False)
            yield leash

    async def _attend(
        self, streams: Streams, leash: socket.socket, request: bytes, terminal: bool
    ) -> None:
        loop = asyncio.get_running_loop()
        outputs = [asyncio.create_task(self._drain(streams, n)) for n in streams.ours if n]
        try:
            with contextlib.suppress(ConnectionError):
                await loop.sock_sendall(leash, request)
            code = await loop.sock_recv(leash, 16)
            if not code:
                # The host has lost power, and so tells the client nothing.
                await self._lost.wait()
            # Without a terminal, a background process that holds the output keeps the session.
            if not terminal:
                await asyncio.wait(outputs)
        finally:
            await _stop(outputs)
        if terminal:
            for _ in range(_CHUNK // 1024):
                self.stdout.write(streams.read_now(1) or b"")
        self._report(int(code))

    def _report(self, code: int) -> None:
        self.over = True
        if code >= 0:
            self.exit(code)
            return
        names = (name for name in _NAMEABLE if signal.Signals[f"SIG{name}"] == -code)
        self.exit_with_signal(next(names, "SIG@openssh.com"))

    async def _drain(self, streams: Streams, stream: int) -> None:
        writer = self.stdout if stream == 1 else self.stderr
        while data := await streams.read(stream):
            writer.write(data)
            await writer.drain()

    async def _feed(self, streams: Streams) -> None:
        while data := await self.stdin.read(_CHUNK):
            await streams.write(data)
        streams.end_input()

    async def _relay(self) -> None:
        while True:
            order = logins.ORDER.pack(self._number, await self._signals.get())
            self._login.door.orders.sendall(order)


async def _stop(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
