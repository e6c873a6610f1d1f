"""Starts and reaps child processes without threads or polling, so an idle host uses no CPU."""

import contextlib
import os
import select
import signal
from collections.abc import Mapping, Sequence


class Wakeup:
    """Sleeps until a child ends, a handled signal arrives, or a descriptor can be read."""

    def __init__(self) -> None:
        self._signals, sink = os.pipe()
        os.set_blocking(sink, False)
        signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def wait(self, *descriptors: int, timeout: float | None = None) -> list[int]:
        ready, _, _ = select.select([self._signals, *descriptors], [], [], timeout)
        if self._signals in ready:
            os.read(self._signals, 4096)
        return ready


def spawn(command: Sequence[str], environment: Mapping[str, str]) -> int:
    return os.posix_spawnp(
        command[0],
        list(command),
        environment,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        # A group of its own keeps a script's `kill 0` away from its supervisor.
        setpgroup=0,
        setsigmask=(),
        # Python, nohup and background shells each ignore some of these, and that is inherited.
        setsigdef=(signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGQUIT, signal.SIGXFSZ),
    )


def reap() -> dict[int, int]:
    """Collect every child that has ended, adopted ones too, as exit codes by pid."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def log(line: str) -> None:
    os.write(2, f"{line}\n".encode())
