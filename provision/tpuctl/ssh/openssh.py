"""Command lines and config for the system's ssh, which interactive shells and editors use."""

import contextlib
import os
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuctl.errors import SetupError
from tpuctl.parallel import in_background
from tpuctl.private_files import write_privately
from tpuctl.ssh.target import HostAccess, SshCommand, Target

_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Alias:
    """One host as ssh knows it, whichever machine that is at the moment."""

    name: str
    folder: Path

    @property
    def known_hosts(self) -> Path:
        return self.folder / f"{self.name}.known_hosts"

    def trust(self, host_key: str) -> None:
        try:
            write_privately(self.known_hosts, f"{self.name} {host_key}\n".encode())
        except OSError as error:
            raise SetupError(
                f"Cannot write {self.known_hosts}.",
                cause=f"{error.strerror}.",
                remedy="Free some disk space, or set TPUCTL_HOME to a writable folder.",
            ) from error

    def options(self, user: str, key: Path) -> dict[str, str]:
        return {
            "User": user,
            "IdentityFile": _path(key),
            "IdentitiesOnly": "yes",
            "PreferredAuthentications": "publickey",
            "HostKeyAlias": self.name,
            "UserKnownHostsFile": _path(self.known_hosts),
            "StrictHostKeyChecking": "yes",
            "CheckHostIP": "no",
            "UpdateHostKeys": "no",
            # A preempted host does not close its connections.
            "ServerAliveInterval": "15",
        }


def program(environment: Mapping[str, str]) -> str:
    if found := shutil.which("ssh", path=environment.get("PATH")):
        return found
    raise SetupError(
        "Cannot start a shell.",
        cause="The ssh program is not on PATH.",
        remedy="Install OpenSSH's client. `tpuctl exec`, `cp` and `forward` work without it.",
    )


def command(
    environment: Mapping[str, str],
    options: Mapping[str, str],
    target: Target,
    tunnel: SshCommand | None,
    line: str | None,
    *,
    terminal: bool,
) -> SshCommand:
    options = {**options, "HostName": target.address, "Port": str(target.port)}
    # The user's own config is read too, and may set a command for every host.
    options |= {"RemoteCommand": "none", "LogLevel": "ERROR"}
    if tunnel:
        options["ProxyCommand"] = proxy_command(shlex.join(tunnel.argv))
    flags = (word for name, value in options.items() for word in ("-o", f"{name}={value}"))
    host = (options["HostKeyAlias"], line) if line else (options["HostKeyAlias"],)
    argv = (program(environment), *flags, "-t" if terminal else "-T", *host)
    return SshCommand(argv, tunnel.environment if tunnel else environment)


def block(names: Sequence[str], options: Mapping[str, str]) -> str:
    lines = (f"    {name} {value}\n" for name, value in options.items())
    return f"Host {' '.join(names)}\n{''.join(lines)}"


def proxy_command(line: str) -> str:
    return line.replace("%", "%%")


def relay(access: HostAccess, target: Target) -> None:
    """Join this process's standard input and output to the host's SSH port, until it closes."""
    if target.through_iap:
        access.tunnel(target).run()
        return
    with contextlib.suppress(OSError), socket.create_connection((target.address, target.port)) as s:
        s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def send() -> None:
            while data := os.read(0, _CHUNK_BYTES):
                s.sendall(data)
            s.shutdown(socket.SHUT_WR)

        in_background(send)
        while data := s.recv(_CHUNK_BYTES):
            while data:
                data = data[os.write(1, data) :]


def _path(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
