"""Starts SSH sessions' processes as children of the host's first process, so they die with it.

The simulator sends orders over a socket. An order to start carries four descriptors: a leash,
and the standard streams. The command comes down the leash, and its exit code goes back up.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import termios
from typing import NoReturn

ORDER = struct.Struct("!IB")
"""A session's number, and a signal or else START."""
START = 0

_CAUGHT_OR_IGNORED = (
    *(signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGXFSZ),
)


class Logins:
    def __init__(self, descriptor: int) -> None:
        # The inherited number may be too high for `select`.
        self.orders = socket.socket(fileno=os.dup(descriptor))
        os.close(descriptor)
        self._sessions: dict[int, tuple[int, int]] = {}
        """By pid: the session's number and its leash."""

    def obey(self) -> bool:
        """Carry out one order, or return False if the simulator has gone."""
        order, descriptors, _, _ = socket.recv_fds(self.orders, ORDER.size, 4)
        if not order:
            return False
        number, action = ORDER.unpack(order)
        if action == START:
            self._start(number, *descriptors)
        for pid, (session, _) in self._sessions.items():
            if session == number and action != START:
                _signal(pid, action)
        return True

    def on_exit(self, pid: int, code: int) -> None:
        if pid in self._sessions:
            _, leash = self._sessions.pop(pid)
            with contextlib.suppress(OSError):
                os.write(leash, b"%d" % code)
            os.close(leash)

    def _start(self, number: int, leash: int, *streams: int) -> None:
        for descriptor in (leash, *streams):
            os.set_inheritable(descriptor, False)
        # Until the child has dropped our handlers, SIGTERM would make it power the host off.
        signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT_OR_IGNORED)
        if (pid := os.fork()) == 0:
            _become(leash, streams)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._sessions[pid] = number, leash
        for descriptor in streams:
            os.close(descriptor)


def _become(leash: int, streams: tuple[int, ...]) -> NoReturn:
    try:
        os.setsid()
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        for number in _CAUGHT_OR_IGNORED:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with os.fdopen(leash, "rb") as incoming:
            asked = json.loads(incoming.readline())
        environment = os.environ | asked["environment"]
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(environment["HOME"])
        os.execvpe(asked["command"][0], asked["command"], environment)
    except Exception as error:
        os.write(2, f"sshd: {error}\n".encode())
    finally:
        os._exit(1)


def _signal(pid: int, number: int) -> None:
    """OpenSSH signals the process group, which a child that is just starting does not lead yet."""
    with contextlib.suppress(OSError):
        (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)
