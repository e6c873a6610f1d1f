"""This machine's SSH server, and who is logged in through it."""

import re
from pathlib import Path

from tpuctl.protocol.hosts import SSH_PORT


def ssh_port(root: Path) -> int:
    try:
        settings = (root / "etc/ssh/sshd_config").read_text(errors="replace")
    except OSError:
        return SSH_PORT
    port = re.search(r"^[ \t]*port[ \t=]+(\d+)", settings, re.IGNORECASE | re.MULTILINE)
    return int(port[1]) if port else SSH_PORT
