"""One running service. Its supervisor is a process, which stands in for the control group."""

import contextlib
import os
import resource
import signal
import time
import traceback
from pathlib import Path
from typing import NoReturn

from tpuctl.sim.hosts import children, process_tree
from tpuctl.sim.hosts.unit import Unit

_STOP_SECONDS = 5.0


class Service:
    """The handle that the host's init process keeps. Making one starts the service."""

    def __init__(self, root: Path, name: str, unit: Unit) -> None:
        self._state = root / f"run/{name}.state"
        self._marker = process_tree.Marker("INVOCATION_ID", os.urandom(16).hex())
        self._state.write_text("active")
        # Until the child has handlers of its own, SIGTERM would make it power the host off.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        self.pid: int | None = os.fork()
        if self.pid == 0:
            self._supervise(unit, root / f"var/log/{name.removesuffix('.service')}.log")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})

    @property
    def state(self) -> str:
        return self._state.read_text()

    def stop(self) -> None:
        if self.pid is not None:
            os.kill(self.pid, signal.SIGTERM)
            self.on_exit(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))

    def on_exit(self, code: int) -> None:
        self.pid = None
        if code != 0:
            process_tree.kill_marked(self._marker)
            self._state.write_text("failed")

    def _supervise(self, unit: Unit, log: Path) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
            os.dup2(output, 1)
            os.dup2(output, 2)
            # An inherited socket would keep `systemctl` waiting, and the lock the next simulator.
            for descriptor in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
                if descriptor > 2:
                    os.closerange(descriptor, descriptor + 1)
            _Supervisor(unit, self._marker, self._state).run()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


class _Supervisor:
    def __init__(self, unit: Unit, marker: process_tree.Marker, state: Path) -> None:
        self._unit = unit
        self._state = state
        self._environment = {**os.environ, **unit.environment, marker.variable: marker.value}
        self._tree = process_tree.ProcessTree(marker)
        self._wakeup = children.Wakeup()
        self._stopping = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        for kind, wanted in self._unit.limits.items():
            _raise_limit(kind, wanted)
        self._report(self._keep_running())

    def _keep_running(self) -> str:
        unit = self._unit
        starts: list[float] = []
        while not self._stopping:
            now = time.monotonic()
            starts = [start for start in starts if now - start < unit.start_interval]
            if len(starts) >= unit.start_burst > 0:
                children.log("systemd: start request repeated too quickly")
                return "failed"
            starts.append(now)
            self._report("active")
            code = self._run_once()
            if self._stopping:
                break
            children.log(f"systemd: main process exited, status {code}")
            if unit.restart == "no" or (unit.restart == "on-failure" and code == 0):
                return "failed" if code else "inactive"
            self._report("activating")
            resume = time.monotonic() + unit.restart_seconds
            while not self._stopping and (left := resume - time.monotonic()) > 0:
                self._wakeup.wait(timeout=left)
        return "inactive"

    def _run_once(self) -> int | None:
        try:
            main = children.spawn(self._unit.command, self._environment)
        except OSError as error:
            children.log(f"systemd: failed to execute {self._unit.command[0]}: {error.strerror}")
            return 203
        while (code := children.reap().get(main)) is None and not self._stopping:
            self._wakeup.wait()
        if code is None:
            if self._unit.kill_mode == "mixed":
                os.kill(main, signal.SIGTERM)
            else:
                self._tree.terminate(main)
            deadline = time.monotonic() + _STOP_SECONDS
            while main not in children.reap() and (left := deadline - time.monotonic()) > 0:
                self._wakeup.wait(timeout=left)
        self._tree.kill()
        children.reap()
        return code

    def _on_stop(self, *_: object) -> None:
        self._stopping = True

    def _report(self, state: str) -> None:
        draft = self._state.with_suffix(".new")
        draft.write_text(state)
        draft.replace(self._state)


def _raise_limit(kind: int, wanted: int) -> None:
    """Go as far as an ordinary user may."""
    _, hard = resource.getrlimit(kind)
    if hard != resource.RLIM_INFINITY and not 0 <= wanted <= hard:
        wanted = hard
    # macOS reports no hard limit on open files, yet refuses large values.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(kind, (wanted, hard))
