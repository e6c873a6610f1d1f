"""A host's init process: boots it, serves `systemctl`, and kills all its processes at the end."""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

import psutil

from tpuctl.sim.hosts import children, disk, overrides, shim_installer
from tpuctl.sim.hosts.process_tree import Marker, ProcessTree
from tpuctl.sim.hosts.session_launcher import SessionLauncher
from tpuctl.sim.hosts.systemd import Systemd

BOOT_VARIABLE = "TPUCTL_SIM_BOOT"
_LIFELINE = 0
"""Standard input, a pipe that closes when the simulator dies."""
_SOCKET = "run/systemd.sock"
"""Relative, because a socket's path is limited to about a hundred bytes."""


def command(folder_lock: int, launcher: int, tensorflow_version: str) -> list[str]:
    """The command that starts init, in the host's folder.

    It holds the descriptor `folder_lock` until it exits, and reads session requests on `launcher`.
    """
    # Skipping `site` saves time and memory, and two folders hold all that is needed.
    imports = [str(Path(__file__).parents[3]), str(Path(psutil.__file__).parents[1])]
    program = f"import sys; sys.path += {imports!r}; from {__name__} import main; main()"
    python = shim_installer.describe_python()
    arguments = [str(folder_lock), str(launcher), tensorflow_version, *python]
    return [sys.executable, "-I", "-S", "-c", program, *arguments]


def main() -> NoReturn:
    folder_lock, launcher, tensorflow_version, python, packages = sys.argv[1:]
    os.set_inheritable(int(folder_lock), False)
    root = Path(os.environ["TPUCTL_ROOT"])
    _shorten_tmpdir(root)
    tree = ProcessTree(Marker(BOOT_VARIABLE, os.environ[BOOT_VARIABLE]))

    def power_off(*, wipe: bool) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        tree.kill()
        children.reap()
        if wipe:
            disk.wipe(root)
        os._exit(0)

    signal.signal(signal.SIGTERM, lambda *_: power_off(wipe=False))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        shim_installer.install(root, python, packages, control_socket=_SOCKET)
        overrides.write(root, tensorflow_version)
        _run(root, SessionLauncher(int(launcher)))
    except Exception:
        tree.kill()
        raise
    power_off(wipe=True)


def _shorten_tmpdir(root: Path) -> None:
    """multiprocessing binds sockets there, and a DataLoader hangs if their paths are too long.

    macOS has no /proc, so a job there may need `TMPDIR=/tmp` in its `envs`.
    """
    short = Path(f"/proc/{os.getpid()}/cwd/tmp")
    with contextlib.suppress(OSError):
        if short.samefile(root / "tmp"):
            os.environ["TMPDIR"] = str(short)


def _run(root: Path, launcher: SessionLauncher) -> None:
    """Return when the simulator has died."""
    wakeup = children.Wakeup()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_SOCKET)
    listener.listen()
    systemd = Systemd(root)
    systemd.boot()
    script: int | None = children.spawn(["bash", str(root / disk.STARTUP_SCRIPT)], os.environ)
    requests = launcher.socket.fileno()
    while _LIFELINE not in (ready := wakeup.wait(_LIFELINE, listener.fileno(), requests)):
        for pid, code in children.reap().items():
            if pid == script:
                children.log(f"startup-script exit status {code}")
                script = None
            systemd.on_exit(pid, code)
            launcher.on_exit(pid, code)
        if requests in ready and not launcher.handle_request():
            return
        if listener.fileno() in ready:
            _serve_systemctl(listener, systemd)


def _serve_systemctl(listener: socket.socket, systemd: Systemd) -> None:
    # The caller may die at any point: a service that restarts itself always does.
    with contextlib.suppress(ConnectionError, TimeoutError), listener.accept()[0] as caller:
        caller.settimeout(10)
        with caller.makefile("rb") as incoming:
            request = incoming.readline()
        if request.endswith(b"\n"):
            caller.sendall(json.dumps(systemd.systemctl(json.loads(request))).encode() + b"\n")
    systemd.run_queued()
