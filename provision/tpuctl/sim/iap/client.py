"""A replacement for `gcloud compute start-iap-tunnel --listen-on-stdin`.

The real gcloud tunnels only over TLS, which the simulator does not serve.
"""

import argparse
import contextlib
import os
import sys
import threading
from urllib.parse import urlencode, urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from tpuctl.sim.iap import tunnel

_TOKEN = "CLOUDSDK_AUTH_ACCESS_TOKEN"


def main() -> None:
    try:
        _run(_parser().parse_args())
    except (WebSocketException, OSError) as error:
        why = _describe(error)
        sys.exit(f"ERROR: (gcloud.compute.start-iap-tunnel) Error while connecting [{why}].")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="simulated gcloud", allow_abbrev=False)
    parser.add_argument("url")
    parser.add_argument("group", choices=["compute"])
    parser.add_argument("command", choices=["start-iap-tunnel"])
    parser.add_argument("instance")
    parser.add_argument("port", type=int)
    parser.add_argument("--listen-on-stdin", action="store_true", required=True)
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", required=True)
    parser.add_argument("--quiet", "-q", action="store_true")
    levels = ["debug", "info", "warning", "error", "critical", "none"]
    parser.add_argument("--verbosity", choices=levels)
    return parser


def _run(options: argparse.Namespace) -> None:
    if _TOKEN not in os.environ:
        raise ConnectionError(f"{_TOKEN} is not set; `tpuctl sim env` prints it")
    query = {name: getattr(options, name) for name in ("project", "zone", "instance", "port")}
    with connect(
        f"ws://{urlsplit(options.url).netloc}/v4/connect?{urlencode(query)}&interface=nic0",
        subprotocols=[tunnel.SUBPROTOCOL],
        additional_headers={"Authorization": f"Bearer {os.environ[_TOKEN]}"},
        proxy=None,
        open_timeout=None,
        ping_interval=None,
    ) as websocket:
        # Wait for the session ID: closing on an empty stdin first would hide a refusal.
        websocket.recv()
        threading.Thread(target=_forward_stdin, args=(websocket,), daemon=True).start()
        for data in tunnel.receive(websocket, acknowledge=False):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _forward_stdin(websocket: Connection) -> None:
    with contextlib.suppress(ConnectionClosed, OSError):
        while data := os.read(0, tunnel.MAX_DATA):
            tunnel.send(websocket, tunnel.DATA, data)
        websocket.close()


def _describe(error: Exception) -> str:
    """In gcloud's words."""
    if isinstance(error, InvalidStatus):
        return f"Handshake status {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, ConnectionClosed) and error.rcvd:
        return f"{error.rcvd.code}: {error.rcvd.reason!r}"
    return str(error)


if __name__ == "__main__":
    main()
