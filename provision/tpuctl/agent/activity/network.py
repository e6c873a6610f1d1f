"""Counts the bytes that users' TCP connections send and receive.

/proc has no such count: a process's own leaves out `send` and `recv`, and an interface's includes
the agent's polling. So the kernel is asked for each connection's, as `ss -i` does.
"""

import contextlib
import socket
import struct
import sys
from collections import Counter
from collections.abc import Collection, Iterator

from tpuctl.agent.activity.procfs import ProcFs

# See sock_diag(7), and struct tcp_info in linux/tcp.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP = 4, 20, 0x301
_ESTABLISHED, _INET_DIAG_INFO = 1, 2
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")
_CONNECTION = struct.Struct("=8x16s16s28xI")
_ATTRIBUTE = struct.Struct("=HH")
_BYTES_ACKED_AND_RECEIVED = struct.Struct("=120xQQ")


class Traffic:
    def __init__(self, proc: ProcFs, *, count_loopback: bool) -> None:
        self._proc, self._count_loopback = proc, count_loopback
        self._totals: dict[int, int] = {}
        self._owners: dict[int, int | None] = {}

    def since_last(self, pids: Collection[int]) -> Counter[int]:
        """The bytes that each of those processes has moved since the last call."""
        before, self._totals = self._totals, self._read() if pids else {}
        self._owners = {inode: pid for inode, pid in self._owners.items() if inode in self._totals}
        # Reading every open file costs most, so it is done only for new connections.
        if new := self._totals.keys() - self._owners.keys():
            held = {inode: pid for pid in pids for inode in self._proc.sockets(pid)}
            self._owners.update({inode: held.get(inode) for inode in new})
        moved = Counter[int]()
        for inode, total in self._totals.items():
            if (pid := self._owners[inode]) is not None:
                moved[pid] += total - before.get(inode, 0)
        return moved

    def _read(self) -> dict[int, int]:
        totals = {}
        # A kernel may lack the module for this.
        with contextlib.suppress(OSError, struct.error):
            for message in (*_connections(socket.AF_INET), *_connections(socket.AF_INET6)):
                local, remote, inode = _CONNECTION.unpack_from(message)
                if local != remote or self._count_loopback:
                    totals[inode] = _bytes_moved(message[_CONNECTION.size :])
        return totals


def _connections(family: int) -> Iterator[bytes]:
    if sys.platform != "linux":
        return
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _INET_DIAG_INFO, 1 << _ESTABLISHED)
    header = _HEADER.pack(_HEADER.size + _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(5.0)
        kernel.send(header + request)
        while data := kernel.recv(1 << 16):
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                yield data[_HEADER.size : length]
                data = data[_aligned(length) :]


def _bytes_moved(attributes: bytes) -> int:
    while attributes:
        length, kind = _ATTRIBUTE.unpack_from(attributes)
        if kind == _INET_DIAG_INFO:
            return sum(_BYTES_ACKED_AND_RECEIVED.unpack_from(attributes, _ATTRIBUTE.size))
        attributes = attributes[_aligned(length) :]
    return 0


def _aligned(length: int) -> int:
    return (length + 3) & ~3
