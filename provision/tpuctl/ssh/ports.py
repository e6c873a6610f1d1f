"""The local ends of forwarded ports."""

import errno
import re
import socket
from dataclasses import dataclass

from tpuctl.errors import BadInput

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Port:
    local: int
    remote: int

    @classmethod
    def parse(cls, given: int | str) -> "Port":
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", str(given).strip())
        port = cls(int(match[1] or match[2]), int(match[2])) if match else None
        if port and port.local < 65536 and 0 < port.remote < 65536:
            return port
        raise BadInput(
            f"{given!r} is not a valid port.",
            cause="Use a number up to 65535, or LOCAL:REMOTE. tpuctl listens only on 127.0.0.1.",
            remedy="For example: 6006, 16006:6006, or 0:6006 for any free local port.",
        )


def listen(port: Port) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port.local))
    except OSError as error:
        causes = {
            errno.EADDRINUSE: "The port is in use on this computer, perhaps by an earlier forward. "
            f"`lsof -i :{port.local}` shows by which program.",
            errno.EACCES: "Ports below 1024 require root.",
        }
        raise BadInput(
            f"Cannot listen on port {port.local}.",
            cause=causes.get(error.errno or 0, f"{error.strerror}."),
            remedy=f"Choose another local port with LOCAL:{port.remote}, "
            f"or any free one with 0:{port.remote}.",
        ) from error
