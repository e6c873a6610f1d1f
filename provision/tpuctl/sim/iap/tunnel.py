"""The relay's protocol: the messages that carry a TCP stream inside a WebSocket."""

import struct
from collections.abc import Iterator

from websockets.frames import CloseCode
from websockets.sync.connection import Connection
from websockets.typing import Subprotocol

SUBPROTOCOL = Subprotocol("relay.tunnel.cloudproxy.app")
MAX_DATA = 16384
SESSION, DATA, ACK = 1, 4, 7


def send(websocket: Connection, tag: int, data: bytes) -> None:
    websocket.send(struct.pack(">HI", tag, len(data)) + data)


def receive(websocket: Connection, *, acknowledge: bool) -> Iterator[bytes]:
    """Yield the data until the tunnel closes. An abnormal close raises ConnectionClosedError."""
    received = acknowledged = 0
    for message in websocket:
        if isinstance(message, str) or int.from_bytes(message[:2]) != DATA:
            continue
        data = message[6:]
        if not len(data) == int.from_bytes(message[2:6]) <= MAX_DATA:
            websocket.close(CloseCode.PROTOCOL_ERROR, "malformed data frame")
            continue
        received += len(data)
        if acknowledge and received - acknowledged >= 2 * MAX_DATA:
            acknowledged = received
            websocket.send(struct.pack(">HQ", ACK, received))
        yield data
