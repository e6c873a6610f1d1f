"""Hands a `systemctl` command line to the host's init process: SOCKET [ARGUMENT...]."""

import json
import socket
import sys


def main(address: str, *arguments: str) -> int:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            connection.sendall(json.dumps(arguments).encode() + b"\n")
            code, stdout, stderr = json.loads(connection.makefile("rb").readline())
    except (OSError, ValueError):
        code, stdout, stderr = 1, "", "Failed to connect to bus: the host is down.\n"
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    return int(code)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
