"""A real OpenSSH server on loopback, with its own keys and home, and a gate that leads to it."""

import contextlib
import os
import pwd
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tpuctl.ssh.identity import identity
from tpuctl.ssh.target import Login, Target, WrongHostKey

SSHD = Path("/usr/sbin/sshd")
USER = pwd.getpwuid(os.getuid()).pw_name

_CONFIG = """\
HostKey {folder}/host/ssh/id_ed25519
AuthorizedKeysFile {folder}/authorized_keys
StrictModes no
UsePAM no
PasswordAuthentication no
PermitUserRC no
SetEnv HOME={home}
Subsystem sftp internal-sftp -d {home}
"""


def _only_seems_root():
    """In a user namespace sshd would try to change user, and fail."""
    mapping = Path("/proc/self/uid_map")
    return os.getuid() == 0 and mapping.exists() and mapping.read_text().split()[2] == "1"


needs_sshd = pytest.mark.skipif(
    not SSHD.exists() or _only_seems_root(), reason="OpenSSH's server cannot run here"
)


class Sshd:
    """Each connection gets an `sshd -i`, as from inetd, so the port is ours from the start."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        self.work = self.home / "work"
        self.host_key = identity(folder / "host").public
        self.identity = identity(folder / "a laptop's 100% home")
        (folder / "authorized_keys").write_text(self.identity.public + "\n")
        (folder / "config").write_text(_CONFIG.format(folder=folder, home=self.home))
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.connections, self.to_drop = [], 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._servers, self._closing = self._listener.getsockname()[1], [], False
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def target(self, worker=0, **changes):
        place = {"address": "127.0.0.1", "port": self.port} | changes
        return Target(worker, f"worker {worker}", **place)

    def cut(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self.cut()
        for each in (self._listener, *self.connections):
            each.close()
        for server in self._servers:
            server.wait()

    def _serve(self):
        while not self._closing:
            connection, _ = self._listener.accept()
            self.connections.append(connection)
            if self._closing or self.to_drop:
                self.to_drop -= 1
                connection.close()
                continue
            command = [SSHD, "-i", "-f", self.folder / "config", "-E", self.folder / "log"]
            self._servers.append(subprocess.Popen(command, stdin=connection, stdout=connection))


class HostAccess:
    """Stands in for the cloud. `published` is what a fresh read of the host's keys gives."""

    def __init__(self, sshd):
        self.identity, self.program = sshd.identity, None
        self.pinned = self.published = (sshd.host_key,)
        self.fresh_reads, self.seen = 0, []

    def host_keys(self, target, *, fresh):
        self.fresh_reads += fresh
        return self.published if fresh else self.pinned

    def login(self, target, *, fresh):
        return Login((USER,), 0.0 if fresh else None, "Add the key.")

    def tunnel(self, target):
        return self.program

    def record_login(self, target, user, host_key):
        self.seen.append(host_key)

    def host_key_error(self, target):
        return WrongHostKey("Refused.", cause="Another key.", remedy="None.")

    def stopped_error(self, target):
        return None
