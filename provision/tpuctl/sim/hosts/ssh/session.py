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

from tpuctl.sim.hosts import session_launcher
from tpuctl.sim.hosts.ssh import accounts
from tpuctl.sim.hosts.ssh.host import SshHost
from tpuctl.sim.hosts.ssh.sftp import SftpServer
from tpuctl.sim.hosts.ssh.streams import Streams

_ACCEPTED_SIGNALS = ("HUP", "INT", "KILL", "QUIT", "TERM", "USR1", "USR2")
_NAMED_SIGNALS = (*_ACCEPTED_SIGNALS, "ABRT", "ALRM", "FPE", "ILL", "PIPE", "SEGV")
_SFTP_VERSION = 3
_CHUNK = 65536


@dataclass(frozen=True)
class Login:
    host: SshHost
    home: Path
    environment: dict[str, str]


class Session(asyncssh.SSHServerProcess[bytes]):
    def __init__(self, login: Login) -> None:
        files = partial(SftpServer, root=login.host.root, home=login.home)
        # `scp` in its old protocol is an ordinary command, as it is for OpenSSH.
        super().__init__(lambda _: self._begin(), files, _SFTP_VERSION, False)
        self.over = False
        self._login = login
        self._number = next(login.host.session_ids)
        self._streams: Streams | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._lost = asyncio.Event()

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def break_received(self, msec: int) -> bool:
        return False

    def signal_received(self, name: str) -> None:  # type: ignore[override,unused-ignore]
        if name in _ACCEPTED_SIGNALS:
            self._signals.put_nowait(signal.Signals[f"SIG{name}"])

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._streams:
            self._streams.resize(width, height)

    def connection_lost(self, exc: Exception | None) -> None:
        self.over = True
        self._lost.set()
        super().connection_lost(exc)

    def _begin(self) -> None:
        self._login.host.run(self._run())

    async def _run(self) -> None:
        if self.over:
            return
        terminal = self.term_type is not None
        streams = self._streams = Streams.terminal(self.term_modes) if terminal else Streams.pipes()
        streams.resize(*self.term_size[:2])
        with contextlib.closing(streams), contextlib.suppress(OSError):
            request = self._request(os.ttyname(streams.theirs[0]) if terminal else None)
            with self._start(streams) as control:
                main = asyncio.create_task(self._wait_for_exit(streams, control, request, terminal))
                ends = [main, asyncio.create_task(self._lost.wait())]
                helpers = [
                    asyncio.create_task(work)
                    for work in (self._copy_input(streams), self._forward_signals())
                ]
                try:
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await _stop([*ends, *helpers])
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
            # This makes a login shell read the host's profile and not the real machine's.
            command = ["bash", "--noprofile", *["--posix"] * bool(tty), "-l"]
            script = self._login.host.root / accounts.LOGIN_SCRIPT
            environment["ENV" if tty else "BASH_ENV"] = str(script)
        return json.dumps({"command": command, "environment": environment}).encode() + b"\n"

    @contextlib.contextmanager
    def _start(self, streams: Streams) -> Iterator[socket.socket]:
        control, far_end = socket.socketpair()
        with control:
            with far_end:
                message = session_launcher.REQUEST.pack(self._number, session_launcher.START)
                descriptors = [far_end.fileno(), *streams.theirs]
                socket.send_fds(self._login.host.launcher, [message], descriptors)
            streams.close_theirs()
            control.setblocking(False)
            yield control

    async def _wait_for_exit(
        self, streams: Streams, control: socket.socket, request: bytes, terminal: bool
    ) -> None:
        loop = asyncio.get_running_loop()
        outputs = [asyncio.create_task(self._copy_output(streams, n)) for n in streams.ours if n]
        try:
            with contextlib.suppress(ConnectionError):
                await loop.sock_sendall(control, request)
            code = await loop.sock_recv(control, 16)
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
        names = (name for name in _NAMED_SIGNALS if signal.Signals[f"SIG{name}"] == -code)
        self.exit_with_signal(next(names, "SIG@openssh.com"))

    async def _copy_output(self, streams: Streams, stream: int) -> None:
        writer = self.stdout if stream == 1 else self.stderr
        while data := await streams.read(stream):
            writer.write(data)
            await writer.drain()

    async def _copy_input(self, streams: Streams) -> None:
        while data := await self.stdin.read(_CHUNK):
            await streams.write(data)
        streams.end_input()

    async def _forward_signals(self) -> None:
        while True:
            message = session_launcher.REQUEST.pack(self._number, await self._signals.get())
            self._login.host.launcher.sendall(message)


async def _stop(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
