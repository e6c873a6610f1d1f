"""Google's end of a tunnel."""

import base64
import contextlib
import hashlib
import io
import socket
import threading
from functools import partial
from urllib.parse import parse_qsl

from tpuctl.sim.core.call import Caller
from tpuctl.sim.core.cloud import PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.iap import frames
from tpuctl.sim.iap.frames import Closed, Link
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.wire import Request, Response

PREFIX = "/v4/"
_HANDSHAKE_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_UNREACHABLE = (4003, "failed to connect to backend")
_FAREWELL_SECONDS = 5


def handle(fleet: Fleet, request: Request) -> Response:
    path, _, query = request.target.partition("?")
    headers = request.headers
    try:
        if path != f"{PREFIX}connect":
            raise not_simulated("a way to resume a tunnel")
        caller = fleet.iam.authenticate(headers.get("authorization", ""))
        key, protocol = headers.get("sec-websocket-key"), headers.get("sec-websocket-protocol")
        if not key or protocol != frames.SUBPROTOCOL:
            raise ApiError(400, f"Expected a WebSocket that speaks {frames.SUBPROTOCOL}.")
    except ApiError as error:
        return error.response("iap")
    proof = hashlib.sha1(f"{key}{_HANDSHAKE_SALT}".encode(), usedforsecurity=False).digest()
    accepted = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Accept": base64.b64encode(proof).decode(),
        "Sec-WebSocket-Protocol": frames.SUBPROTOCOL,
    }
    target = _target(fleet, caller, dict(parse_qsl(query)))
    return Response(101, accepted, takeover=partial(_serve, target, fleet.world.random_hex(32)))


def _target(fleet: Fleet, caller: Caller, query: dict[str, str]) -> tuple[str, int] | Closed:
    ours = query.get("project") in (PROJECT, PROJECT_NUMBER)
    if not (ours and fleet.iam.allows(caller.email, "iap.tunnelInstances.accessViaIAP")):
        return Closed(4033, "not authorized")
    machine = fleet.machines.get((query.get("zone", ""), query.get("instance", "")))
    if machine is None or query.get("interface") != "nic0":
        return Closed(4047, "Failed to lookup instance")
    port = machine.agent.port
    # Any other port at that address would be one of the real machine's.
    if not machine.powered or port is None or query.get("port") != str(port):
        return Closed(*_UNREACHABLE)
    return machine.address, port


def _serve(
    target: tuple[str, int] | Closed, session: str, peer: socket.socket, incoming: io.BufferedIOBase
) -> None:
    link = Link(peer, incoming, client=False)
    with contextlib.suppress(Closed, OSError):
        try:
            backend = _connect(target)
        except Closed as refusal:
            link.close(refusal.code, refusal.reason)
            # Hanging up on unread data would reset the connection, and lose the reason.
            peer.settimeout(_FAREWELL_SECONDS)
            while True:
                link.receive()
        with backend:
            link.send(frames.SESSION, session.encode())
            answering = threading.Thread(target=_answer, args=(backend, link), daemon=True)
            answering.start()
            try:
                while True:
                    backend.sendall(link.receive())
            finally:
                with contextlib.suppress(OSError):
                    backend.shutdown(socket.SHUT_RDWR)
                # A WebSocket answers a close frame with its own before it hangs up.
                answering.join(_FAREWELL_SECONDS)


def _connect(target: tuple[str, int] | Closed) -> socket.socket:
    if isinstance(target, Closed):
        raise target
    try:
        backend = socket.create_connection(target)
    except OSError:
        raise Closed(*_UNREACHABLE) from None
    backend.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return backend


def _answer(backend: socket.socket, link: Link) -> None:
    with contextlib.suppress(OSError):
        try:
            while data := backend.recv(frames.MAX_DATA):
                link.send(frames.DATA, data)
        finally:
            link.close(frames.NORMAL)
