"""The files behind SSH logins: sshd's config, accounts, homes and logind's session files."""

import shlex
from dataclasses import dataclass
from pathlib import Path

LOGIN_SCRIPT = "run/ssh/login"
SESSIONS = "run/systemd/sessions"
_FIRST_UID = 1001


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    home: Path


def prepare(root: Path, port: int, path: str) -> None:
    """Write what sshd and a login shell read. `path` is the host's PATH."""
    for folder in ("etc/ssh", "etc/profile.d", "run/ssh", SESSIONS):
        (root / folder).mkdir(parents=True, exist_ok=True)
    etc = shlex.quote(str(root / "etc"))
    files = {
        "etc/ssh/sshd_config": f"Port {port}\n",
        "etc/profile": (
            f"export PATH={shlex.quote(path)}\n"
            f'for i in {etc}/profile.d/*.sh; do [ ! -r "$i" ] || . "$i"; done\n'
            "unset i\n"
        ),
        LOGIN_SCRIPT: (
            "set +o posix; unset ENV BASH_ENV; PS1=${PS1:+'$USER@simulated:\\w\\$ '}\n"
            f". {etc}/profile\n"
            "if [ -r ~/.bash_profile ]; then . ~/.bash_profile\n"
            "elif [ -r ~/.profile ]; then . ~/.profile; fi\n"
        ),
    }
    for name, text in files.items():
        (root / name).write_text(text, encoding="utf-8")


def find_or_create(root: Path, name: str) -> Account:
    """Find the account or make it, in the form that the `useradd` shim uses."""
    passwd = root / "etc/passwd"
    passwd.touch()
    rows = [line.split(":") for line in passwd.read_text().splitlines()]
    account = next((Account(name, int(r[2]), Path(r[5])) for r in rows if r[0] == name), None)
    if account is None:
        account = Account(
            name, 0 if name == "root" else _FIRST_UID + len(rows), root / "home" / name
        )
        with passwd.open("a") as file:
            file.write(f"{name}:x:{account.uid}:{account.uid}::{account.home}:/bin/bash\n")
    if not account.home.exists():
        account.home.mkdir(parents=True)
        # A `bash -l` of the user's own reads the real /etc/profile, which may take the shims off
        # the PATH, and then this.
        (account.home / ".bash_login").write_text(f". {shlex.quote(str(root / LOGIN_SCRIPT))}\n")
    return account


def write_session_file(root: Path, number: int, account: Account, peer: str) -> Path:
    keys = {
        "UID": account.uid,
        "USER": account.name,
        "ACTIVE": 1,
        "STATE": "active",
        "REMOTE": 1,
        "TYPE": "tty",
        "CLASS": "user",
        "REMOTE_HOST": peer,
        "SERVICE": "sshd",
    }
    draft = root / "run/ssh/session"
    lines = "".join(f"{key}={value}\n" for key, value in keys.items())
    draft.write_text(f"# This is private data. Do not parse.\n{lines}")
    return draft.replace(root / SESSIONS / str(number))
