"""tpuctl's own SSH key. `up` needs it too, so nothing here imports asyncssh."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tpuctl.errors import SetupError
from tpuctl.private_files import write_privately


@dataclass(frozen=True)
class Identity:
    path: Path
    public: str
    """As in authorized_keys, without a comment."""


def identity(home: Path) -> Identity:
    """Create the key if it is missing or corrupt. Hosts are given a new one at the next login."""
    path = home / "ssh" / "id_ed25519"
    try:
        while not (public := _public_key(path)):
            _generate(path)
        # A copied home folder loses its modes, and ssh ignores a key that others can read.
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
    except OSError as error:
        raise SetupError(
            f"Cannot store an SSH key in {path.parent}.",
            cause=f"{error.strerror}.",
            remedy="Make that folder writable, or set TPUCTL_HOME to another folder.",
        ) from error
    return Identity(path, public)


def keys_for_new_machines(home: Path, owner: str) -> tuple[str, ...]:
    """Jobs need no SSH, so a read-only TPUCTL_HOME must not stop `up`."""
    try:
        return (f"{identity(home).public} {owner}",)
    except SetupError:
        return ()


def _public_key(path: Path) -> str | None:
    try:
        key = formats.load_ssh_private_key(path.read_bytes(), None).public_key()
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        # Renamed and not deleted, since it may be a key of the user's that only has a passphrase.
        with contextlib.suppress(FileNotFoundError):
            path.replace(path.with_suffix(".unreadable"))
        return None
    return key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def _generate(path: Path) -> None:
    private = Ed25519PrivateKey.generate().private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
    )
    # Two commands may start at once, and both must end up with the same key.
    write_privately(path, private, replace=False)
