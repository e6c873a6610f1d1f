"""Plays each machine as a tree of real processes in a folder, with its own metadata server."""

import contextlib
import importlib.metadata
import os
import secrets
import socket
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from tpuctl.sim.guest import Guest
from tpuctl.sim.hosts import disk, init, memory, tree
from tpuctl.sim.hosts.environment import host_environment
from tpuctl.sim.hosts.ssh import accounts
from tpuctl.sim.hosts.ssh.doors import Door, Doors
from tpuctl.sim.hosts.storage import StorageProxy, client_variables
from tpuctl.sim.server import HttpServer

_HALT_SECONDS = 30
# For a tpuctl that has no TensorFlow. It has wheels for every Python that tpuctl runs on.
_DEFAULT_TENSORFLOW = "2.20.0"


@dataclass(frozen=True)
class _Running:
    guest: Guest
    init: subprocess.Popen[bytes]
    mark: tree.Mark
    fittings: contextlib.ExitStack
    """Its servers, and the simulator's ends of what leads to its first process."""

    def cut_power(self) -> None:
        self.init.terminate()
        try:
            self.init.wait(_HALT_SECONDS)
        except subprocess.TimeoutExpired:
            self.init.kill()
            self.init.wait()
        if self.init.returncode != 0:
            # Something killed the host's first process, so its orphans have no common parent.
            tree.kill_marked(self.mark)
        # Only now, or a session's terminal would hang up and let its shell react.
        self.fittings.close()


class ProcessHosts:
    """Implements `Hosts`. It has `folder` to itself until `close`."""

    def __init__(self, folder: Path, *, memory_bytes: int | None = None) -> None:
        self.folder = folder.resolve()
        self._memory = memory.limit() if memory_bytes is None else memory_bytes
        self._claim: int | None = disk.claim(self.folder)
        self._running: dict[str, _Running] = {}
        self._doors = Doors()
        self._lock = threading.Lock()

    def refusal(self, count: int) -> str | None:
        # A copy instead of the lock, so that a create request never waits for a halt.
        playing = sum(1 for host in self._running.copy().values() if host.guest.chips)
        return memory.refusal(count, playing=playing, available=self._memory)

    def boot(self, guest: Guest) -> None:
        with self._lock:
            if self._claim is not None and guest.name not in self._running:
                self._running[guest.name] = self._power_on(guest, self._claim)

    def halt(self, guest: Guest, *, wipe: bool) -> None:
        with self._lock:
            if host := self._running.pop(guest.name, None):
                host.cut_power()
            if wipe and self._claim is not None:
                disk.wipe(self.folder / guest.name)

    def close(self) -> None:
        with self._lock:
            if self._claim is None:
                return
            for host in self._running.values():
                host.init.terminate()
            while self._running:
                self._running.popitem()[1].cut_power()
            self._doors.close()
            disk.sweep(self.folder)
            os.close(self._claim)
            self._claim = None

    def _power_on(self, guest: Guest, claim: int) -> _Running:
        root = self.folder / guest.name
        disk.prepare(root, chips=guest.chips, script=guest.attributes.get("startup-script", ""))
        mark = tree.Mark(init.BOOT_VARIABLE, secrets.token_hex(16))
        with contextlib.ExitStack() as fittings, contextlib.ExitStack() as inherited:
            metadata = fittings.enter_context(HttpServer(guest.metadata))
            environment = host_environment(os.environ, guest.environment, root, metadata.port)
            if storage := guest.environment.get("STORAGE_EMULATOR_HOST"):
                proxy = HttpServer(StorageProxy(storage, guest.metadata).handle)
                environment |= client_variables(fittings.enter_context(proxy).url)
            # Nobody writes to this pipe. The kernel closes it however the simulator ends.
            listening, lifeline = os.pipe()
            inherited.callback(os.close, listening)
            fittings.callback(os.close, lifeline)
            orders, obeying = socket.socketpair()
            inherited.enter_context(obeying)
            fittings.enter_context(orders)
            if guest.gate:
                listener = fittings.enter_context(self._doors.listen(guest.address))
                port = listener.getsockname()[1]
                accounts.prepare(root, port, environment["PATH"])
                guest.gate.listening(port)
                door = Door(root, guest.gate, listener, orders)
                self._doors.open(door)
                fittings.callback(self._doors.shut, door)
            with (root / disk.CONSOLE).open("ab") as console:
                process = subprocess.Popen(
                    init.command(claim, obeying.fileno(), _tensorflow_version()),
                    stdin=listening,
                    stdout=console,
                    stderr=console,
                    cwd=root,
                    env=environment | {mark.variable: mark.value},
                    pass_fds=[claim, obeying.fileno()],
                    start_new_session=True,
                )
            return _Running(guest, process, mark, fittings.pop_all())


def _tensorflow_version() -> str:
    """Hosts use tpuctl's own TensorFlow, so that stands for the image's."""
    for name in ("tensorflow", "tensorflow-cpu"):
        for found in importlib.metadata.distributions(name=name):
            return found.version
    return _DEFAULT_TENSORFLOW
