"""Starts, finds and stops the background simulator. Every `--sim` command loads this module.

Files survive a crash and PIDs are reused, so liveness is shown by locks, which the kernel releases.
The daemon locks `daemon.lock` until it exits, and `daemon.json` while it serves.
"""

import contextlib
import fcntl
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpuctl.errors import BadInput, TpuctlError
from tpuctl.sim.hosts import disk
from tpuctl.sim.hosts.environment import allowed
from tpuctl.sim.latencies import Latencies

STATE_FILE = "daemon.json"
HOSTS_FOLDER = "hosts"
LOG_FILE = "daemon.log"
_LOCK_FILE = "daemon.lock"
_TIMEOUT_SECONDS = 60.0
_FOR_PYTHON = ("HOME", "PATH", "TMPDIR", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


class Unreachable(TpuctlError):
    """The simulator did not answer."""


class _Stopping(Unreachable):
    """The simulator answered that it is stopping."""


@dataclass(frozen=True)
class Connection:
    url: str
    pid: int
    token: str = field(repr=False)
    project: str
    environment: dict[str, str] = field(repr=False)
    """What `sim env` exports."""
    hosts_folder: Path

    def state(self) -> dict[str, Any]:
        return dict(self._request("state"))

    def history(self) -> list[dict[str, Any]]:
        return list(self._request("history"))

    def calls(self) -> dict[str, int]:
        """How often each API method has been called."""
        return dict(self._request("calls"))

    def preempt(self, node_name: str, *, notice: float = 0.0) -> None:
        self._request("preempt", node_name=node_name, notice=notice)

    def reboot(self, resource: str, worker: int = 0) -> None:
        self._request("reboot", resource_name=resource, worker=worker)

    def change_host_key(self, resource: str, worker: int = 0, *, publish: bool = True) -> None:
        self._request("change_host_key", resource_name=resource, worker=worker, publish=publish)

    def vanish(self, name: str) -> None:
        self._request("vanish", name=name)

    def inject(self, **fault_fields: object) -> None:
        self._request("inject", **fault_fields)

    def faults(self) -> list[dict[str, Any]]:
        """The injected faults, each with how often it has `fired`."""
        return list(self._request("faults"))

    def clear_faults(self) -> None:
        self._request("clear_faults")

    def _request(self, action: str, /, **arguments: object) -> Any:
        # http.client, unlike urllib, ignores proxy variables.
        http_connection = http.client.HTTPConnection(
            self.url.removeprefix("http://").rstrip("/"), timeout=30
        )
        try:
            headers = {"Authorization": f"Bearer {self.token}"}
            http_connection.request("POST", f"/_sim/{action}", json.dumps(arguments), headers)
            response = http_connection.getresponse()
            reply = json.loads(response.read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._no_answer(Unreachable, str(error)) from error
        finally:
            http_connection.close()
        if response.status == 200:
            return reply
        if not isinstance(reply, dict) or "problem" not in reply:
            raise self._no_answer(_Stopping if response.status == 503 else Unreachable, str(reply))
        kind = BadInput if response.status == 400 else TpuctlError
        raise kind(reply["problem"], cause=reply["cause"], remedy=reply["remedy"])

    def _no_answer(self, kind: type[Unreachable], detail: str) -> Unreachable:
        return kind(
            f"The simulator at {self.url} did not answer.",
            cause=f"The simulator has stopped or is not responding ({detail}).",
            remedy="Run `tpuctl sim stop`, then `tpuctl sim start`.",
        )


def find(folder: Path) -> Connection | None:
    try:
        with (folder / STATE_FILE).open() as state:
            if _try_lock(state.fileno(), fcntl.LOCK_SH):
                return None
            return Connection(**json.load(state), hosts_folder=folder.resolve() / HOSTS_FOLDER)
    except (FileNotFoundError, NotADirectoryError):
        return None


def start(
    folder: Path,
    *,
    latencies: Mapping[str, float] | None = None,
    transient: bool = False,
    parent: int | None = None,
) -> Connection:
    """Return the folder's simulator, starting one if none runs.

    A `transient` one exits when it has been empty and unused for a while, unless a later start
    asks for a lasting one. One started with a `parent` exits when that process has gone.
    """
    try:
        Latencies(latencies or {})
    except ValueError as error:
        raise BadInput(
            "Could not set the simulator's latencies.",
            cause=str(error),
            remedy="Use NAME=SECONDS, for example --latency nodes.create=20.",
        ) from error
    folder = folder.resolve()
    daemon: threading.Thread | None = None
    for _ in _attempts(folder, "start"):
        if connection := find(folder):
            try:
                connection._request("attach", latencies=dict(latencies or {}), transient=transient)
            except Unreachable as error:
                # One that is exiting is replaced by a new one. One that is stuck is an error.
                if not isinstance(error, _Stopping) and find(folder) == connection:
                    raise
                continue
            return connection
        if daemon is None:
            with _try_daemon_lock(folder) as lock:
                if lock is not None:
                    daemon = _launch(folder, lock, transient=transient, parent=parent)
        elif not daemon.is_alive():
            log_lines = (folder / LOG_FILE).read_text(errors="replace").strip().splitlines()
            raise TpuctlError(
                "Could not start the simulator.",
                cause=log_lines[-1]
                if log_lines
                else "The simulator process exited without any output.",
                remedy=f"See {folder / LOG_FILE}.",
            )
    raise AssertionError("_attempts ends only by raising")


def stop(folder: Path) -> bool:
    """Stop the simulator and wait until its hosts and their folders are gone. False if none."""
    if not (folder / _LOCK_FILE).exists():
        return False
    signaled = False
    for waited in _attempts(folder, "stop"):
        # The lock that `find` checks proves that the PID is still the daemon's.
        if (connection := find(folder)) and (not signaled or waited > _TIMEOUT_SECONDS / 6):
            with contextlib.suppress(ProcessLookupError):
                os.kill(connection.pid, signal.SIGKILL if signaled else signal.SIGTERM)
            signaled = True
        with _try_daemon_lock(folder) as lock:
            if lock is not None:
                (folder / STATE_FILE).unlink(missing_ok=True)
                os.close(disk.lock_folder(folder / HOSTS_FOLDER))
                break
    return signaled


def _launch(folder: Path, lock: int, *, transient: bool, parent: int | None) -> threading.Thread:
    """Start the daemon, which inherits the lock, and return a thread that ends when it does."""
    command = [sys.executable, "-P", "-m", "tpuctl.sim.daemon", str(folder)]
    command += ["--transient"] if transient else []
    command += [] if parent is None else [f"--parent={parent}"]
    needed = {name: os.environ[name] for name in _FOR_PYTHON if name in os.environ}
    with (folder / LOG_FILE).open("wb") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=allowed(os.environ) | needed,
            pass_fds=[lock],
            start_new_session=True,
        )
    # Without a waiter, it would linger as a zombie for as long as a long-lived caller runs.
    waiter = threading.Thread(target=process.wait, name="simulator-waiter", daemon=True)
    waiter.start()
    return waiter


@contextlib.contextmanager
def _try_daemon_lock(folder: Path) -> Iterator[int | None]:
    """Hold the daemon's lock and yield its descriptor, or yield None if it is taken."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise TpuctlError(
            f"Could not write the simulator's files to {folder}.",
            cause=f"{error.strerror}.",
            remedy="Set TPUCTL_HOME to a folder that you can write to.",
        ) from error
    try:
        yield lock if _try_lock(lock, fcntl.LOCK_EX) else None
    finally:
        os.close(lock)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _attempts(folder: Path, verb: str) -> Iterator[float]:
    began = time.monotonic()
    while (waited := time.monotonic() - began) < _TIMEOUT_SECONDS:
        yield waited
        time.sleep(0.01)
    raise TpuctlError(
        f"The simulator did not {verb} within {_TIMEOUT_SECONDS:.0f} seconds.",
        cause=f"Another process still has a lock on {folder / _LOCK_FILE}.",
        remedy=f"See {folder / LOG_FILE}, and stop that process.",
    )
