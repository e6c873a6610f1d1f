"""This machine's SSH port and login sessions."""

import contextlib
import re
from pathlib import Path

from tpuctl.protocol.hosts import SSH_PORT

_SESSIONS = "run/systemd/sessions"


def ssh_port(root: Path) -> int:
    try:
        settings = (root / "etc/ssh/sshd_config").read_text(errors="replace")
    except OSError:
        return SSH_PORT
    port = re.search(r"^[ \t]*port[ \t=]+(\d+)", settings, re.IGNORECASE | re.MULTILINE)
    return int(port[1]) if port else SSH_PORT


def logged_in(root: Path) -> bool:
    """By logind's sessions, which unlike connections begin only after authentication."""
    try:
        # Beside each session is a pipe, NAME.ref, and reading that would block.
        files = [file for file in (root / _SESSIONS).iterdir() if "." not in file.name]
    except OSError:
        return False
    for file in files:
        with contextlib.suppress(OSError):
            lines = file.read_text(errors="replace").splitlines()
            # A session stays "closing" for as long as anything that it started, such as tmux, runs.
            if "SERVICE=sshd" in lines and "STATE=closing" not in lines:
                return True
    return False


def changed_at(root: Path) -> int:
    """Changes with each login and logout, however short the session."""
    try:
        return (root / _SESSIONS).stat().st_mtime_ns
    except OSError:
        return 0
