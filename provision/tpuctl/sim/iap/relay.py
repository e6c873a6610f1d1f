"""Google's end of an IAP tunnel: checks access, then relays to a machine's SSH port.

Of the close codes, only 4003 is confirmed. Firewall rules and faults do not apply to tunnels.
"""

import contextlib
import socket
import threading
from functools import partial
from urllib.parse import parse_qsl

from websockets import http11
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed
from websockets.frames import Close
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.sync.connection import Connection

from tpuctl.sim.core.call import Caller
from tpuctl.sim.core.errors import ApiError, not_simulated
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER
from tpuctl.sim.iap import tunnel
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.wire import Request, Response

_UNREACHABLE = Close(4003, "failed to connect to backend")


def handle(fleet: Fleet, request: Request) -> Response:
    path, _, query = request.target.partition("?")
    try:
        if path != "/v4/connect":
            raise not_simulated("a way to resume a tunnel")
        caller = fleet.iam.authenticate(request.headers.get("authorization", ""))
    except ApiError as error:
        return error.response("iap")
    upgrade = http11.Request(request.target, Headers(request.headers))
    handshake = ServerProtocol(subprotocols=[tunnel.SUBPROTOCOL]).accept(upgrade)
    if handshake.status_code != 101:
        message = f"Expected a WebSocket that speaks {tunnel.SUBPROTOCOL}."
        return ApiError(400, message).response("iap")
    target = _target(fleet, caller, dict(parse_qsl(query)))
    serve = partial(_serve, target, fleet.cloud.random_hex(32))
    return Response(101, dict(handshake.headers.raw_items()), takeover=serve)


def _target(fleet: Fleet, caller: Caller, query: dict[str, str]) -> tuple[str, int] | Close:
    """The address to relay to, or the reason to close the tunnel."""
    ours = query.get("project") in (PROJECT, PROJECT_NUMBER)
    if not (ours and fleet.iam.allows(caller.email, "iap.tunnelInstances.accessViaIAP")):
        return Close(4033, "not authorized")
    machine = fleet.machines.get((query.get("zone", ""), query.get("instance", "")))
    if machine is None or query.get("interface") != "nic0":
        return Close(4047, "Failed to lookup instance")
    port = machine.agent.port
    # Any other port at that address would belong to the real computer.
    if not machine.powered or port is None or query.get("port") != str(port):
        return _UNREACHABLE
    return machine.address, port


def _serve(target: tuple[str, int] | Close, session: str, peer: socket.socket) -> None:
    with Connection(peer, ServerProtocol(state=State.OPEN)) as websocket:
        backend = target if isinstance(target, Close) else _connect(target)
        if isinstance(backend, Close):
            websocket.close(backend.code, backend.reason)
            return
        with contextlib.suppress(ConnectionClosed, OSError), backend:
            tunnel.send(websocket, tunnel.SESSION, session.encode())
            threading.Thread(target=_relay_replies, args=(backend, websocket), daemon=True).start()
            try:
                # gcloud buffers what it has sent until it is acknowledged.
                for data in tunnel.receive(websocket, acknowledge=True):
                    backend.sendall(data)
            finally:
                backend.shutdown(socket.SHUT_RDWR)


def _connect(address: tuple[str, int]) -> socket.socket | Close:
    try:
        backend = socket.create_connection(address)
    except OSError:
        return _UNREACHABLE
    backend.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return backend


def _relay_replies(backend: socket.socket, websocket: Connection) -> None:
    with contextlib.suppress(ConnectionClosed, OSError):
        while data := backend.recv(tunnel.MAX_DATA):
            tunnel.send(websocket, tunnel.DATA, data)
    websocket.close()
