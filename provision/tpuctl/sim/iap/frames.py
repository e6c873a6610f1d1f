"""WebSocket frames, and the relay's messages inside them."""

import io
import os
import socket
import struct
import threading

SUBPROTOCOL = "relay.tunnel.cloudproxy.app"
MAX_DATA = 16384
SESSION, DATA, ACK = 1, 4, 7
NORMAL = 1000

_FINAL, _BINARY, _CLOSE = 0x80, 2, 8
_MASKED, _SHORT_LENGTH = 0x80, 126


class Closed(Exception):
    def __init__(self, code: int = 1006, reason: str = "connection lost") -> None:
        super().__init__(f"{code}: {reason!r}")
        self.code = code
        self.reason = reason


class Link:
    """One end of a tunnel. One thread may receive while others send."""

    def __init__(self, peer: socket.socket, incoming: io.BufferedIOBase, *, client: bool) -> None:
        self._peer = peer
        self._incoming = incoming
        self._client = client
        self._sending = threading.Lock()
        self._received = self._acknowledged = 0

    def send(self, tag: int, data: bytes) -> None:
        self._write(_BINARY, struct.pack(">HI", tag, len(data)) + data)

    def close(self, code: int, reason: str = "") -> None:
        self._write(_CLOSE, struct.pack(">H", code) + reason.encode())

    def receive(self) -> bytes:
        """Return the next data, or raise Closed."""
        while True:
            message = self._message()
            if int.from_bytes(message[:2]) != DATA:
                continue
            data = message[6:]
            if not len(data) == int.from_bytes(message[2:6]) <= MAX_DATA:
                raise Closed(1002, "malformed data frame")
            self._received += len(data)
            # gcloud keeps what it sent until it is acknowledged. The relay keeps nothing.
            if not self._client and self._received - self._acknowledged >= 2 * MAX_DATA:
                self._acknowledged = self._received
                self._write(_BINARY, struct.pack(">HQ", ACK, self._received))
            return data

    def _message(self) -> bytes:
        first, second = self._read(2)
        size, masked = second & ~_MASKED, bool(second & _MASKED)
        if first not in (_FINAL | _BINARY, _FINAL | _CLOSE) or masked == self._client:
            raise Closed(1002, "unexpected frame")
        if size > _SHORT_LENGTH:
            raise Closed(1009, "frame too large")
        if size == _SHORT_LENGTH:
            size = int.from_bytes(self._read(2))
        mask = self._read(4) if masked else bytes(4)
        payload = _xor(self._read(size), mask)
        if first == _FINAL | _CLOSE:
            raise Closed(int.from_bytes(payload[:2]), payload[2:].decode(errors="replace"))
        return payload

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise Closed
        return data

    def _write(self, opcode: int, payload: bytes) -> None:
        size = len(payload)
        head = bytes([_FINAL | opcode, min(size, _SHORT_LENGTH) | _MASKED * self._client])
        if size >= _SHORT_LENGTH:
            head += size.to_bytes(2)
        if self._client:
            mask = os.urandom(4)
            payload = mask + _xor(payload, mask)
        with self._sending:
            self._peer.sendall(head + payload)


def _xor(data: bytes, mask: bytes) -> bytes:
    size = len(data)
    return (int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
