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
            f"{given!r} is not a port.",
            cause="It takes a number up to 65535, or LOCAL:REMOTE. Only loopback is ever bound.",
            remedy="Write it like 6006 or 16006:6006. With 0:6006, a free port is picked.",
        )


def listen(port: Port) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port.local))
    except OSError as error:
        causes = {
            errno.EADDRINUSE: "A program on this computer has it, perhaps an earlier forward. "
            f"`lsof -i :{port.local}` names it.",
            errno.EACCES: "Ports below 1024 are for root.",
        }
        raise BadInput(
            f"Cannot listen on port {port.local}.",
            cause=causes.get(error.errno or 0, f"{error.strerror}."),
            remedy=f"Give another as LOCAL:{port.remote}, or 0:{port.remote} for any that is free.",
        ) from error
