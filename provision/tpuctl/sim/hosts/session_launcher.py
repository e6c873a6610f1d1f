"""Starts SSH sessions' processes as children of the host's init process, so they die with it.

The simulator sends requests over a socket. A start request carries four descriptors: a control
socket and the standard streams. The control socket delivers the command and returns its exit code.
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

REQUEST = struct.Struct("!IB")
"""A session's number, and a signal to send it or else START."""
START = 0

_CAUGHT_OR_IGNORED = (
    *(signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGXFSZ),
)


class SessionLauncher:
    def __init__(self, descriptor: int) -> None:
        # The inherited number may be too high for `select`.
        self.socket = socket.socket(fileno=os.dup(descriptor))
        os.close(descriptor)
        self._sessions: dict[int, tuple[int, int]] = {}
        """By pid: the session's number and its control socket."""

    def handle_request(self) -> bool:
        """Handle one request, or return False if the simulator has gone."""
        message, descriptors, _, _ = socket.recv_fds(self.socket, REQUEST.size, 4)
        if not message:
            return False
        number, action = REQUEST.unpack(message)
        if action == START:
            self._start(number, *descriptors)
        for pid, (session, _) in self._sessions.items():
            if session == number and action != START:
                _signal(pid, action)
        return True

    def on_exit(self, pid: int, code: int) -> None:
        if pid in self._sessions:
            _, control = self._sessions.pop(pid)
            with contextlib.suppress(OSError):
                os.write(control, b"%d" % code)
            os.close(control)

    def _start(self, number: int, control: int, *streams: int) -> None:
        for descriptor in (control, *streams):
            os.set_inheritable(descriptor, False)
        # Until the child has dropped our handlers, SIGTERM would make it power the host off.
        signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT_OR_IGNORED)
        if (pid := os.fork()) == 0:
            _exec(control, streams)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._sessions[pid] = number, control
        for descriptor in streams:
            os.close(descriptor)


def _exec(control: int, streams: tuple[int, ...]) -> NoReturn:
    try:
        os.setsid()
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        for number in _CAUGHT_OR_IGNORED:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with os.fdopen(control, "rb") as incoming:
            request = json.loads(incoming.readline())
        environment = os.environ | request["environment"]
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(environment["HOME"])
        os.execvpe(request["command"][0], request["command"], environment)
    except Exception as error:
        os.write(2, f"sshd: {error}\n".encode())
    finally:
        os._exit(1)


def _signal(pid: int, number: int) -> None:
    """OpenSSH signals the process group, which a child that is just starting does not lead yet."""
    with contextlib.suppress(OSError):
        (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, number)
