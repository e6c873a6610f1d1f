"""Stands in for `gcloud compute start-iap-tunnel --listen-on-stdin`, on the same wire."""

import argparse
import base64
import contextlib
import os
import socket
import sys
import threading
from urllib.parse import urlencode, urlsplit

from tpuctl.sim.iap import frames
from tpuctl.sim.iap.frames import Closed, Link

_TOKEN = "CLOUDSDK_AUTH_ACCESS_TOKEN"


def main() -> None:
    options = _parser().parse_args()
    try:
        link = _open(options)
        threading.Thread(target=_forward, args=(link,), daemon=True).start()
        while True:
            sys.stdout.buffer.write(link.receive())
            sys.stdout.buffer.flush()
    except (Closed, OSError) as error:
        if not (isinstance(error, Closed) and error.code == frames.NORMAL):
            sys.exit(f"ERROR: (gcloud.compute.start-iap-tunnel) Error while connecting [{error}].")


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


def _open(options: argparse.Namespace) -> Link:
    if _TOKEN not in os.environ:
        raise ConnectionError(f"{_TOKEN} is not set; `tpuctl sim env` prints it")
    url = urlsplit(options.url)
    query = {name: getattr(options, name) for name in ("project", "zone", "instance", "port")}
    lines = [
        f"GET /v4/connect?{urlencode(query | {'interface': 'nic0'})} HTTP/1.1",
        f"Host: {url.netloc}",
        f"Authorization: Bearer {os.environ[_TOKEN]}",
        "Connection: Upgrade",
        "Upgrade: websocket",
        f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
        f"Sec-WebSocket-Protocol: {frames.SUBPROTOCOL}",
        "Sec-WebSocket-Version: 13",
    ]
    peer = socket.create_connection((url.hostname, url.port or 80))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer.sendall("\r\n".join([*lines, "", ""]).encode())
    incoming = peer.makefile("rb")
    status = incoming.readline().decode().partition(" ")[2].strip()
    if not status.startswith("101"):
        raise ConnectionError(f"Handshake status {status}")
    while incoming.readline().strip():
        pass
    return Link(peer, incoming, client=True)


def _forward(link: Link) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, frames.MAX_DATA):
            link.send(frames.DATA, data)
        link.close(frames.NORMAL)


if __name__ == "__main__":
    main()
