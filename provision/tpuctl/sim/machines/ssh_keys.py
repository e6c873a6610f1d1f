"""Parses `ssh-keys` metadata, and encodes host keys."""

import base64
import json
import math
import struct
from datetime import datetime

HOST_KEY_TYPE = "ssh-ed25519"


def blob_of(text: str) -> bytes | None:
    """Decode `TYPE BASE64 [COMMENT]` to SSH's wire format. None if it is malformed."""
    try:
        kind, encoded, *_ = text.split()
        blob = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    return blob if blob.startswith(_string(kind.encode())) else None


def accepts(ssh_keys: str, user: str, blob: bytes, now: float) -> bool:
    """Whether an `ssh-keys` value has this key. The guest agent skips bad lines silently."""
    lines = (line.strip().partition(":") for line in ssh_keys.split("\n"))
    keys = (key for name, _, key in lines if name == user)
    return any(blob_of(key) == blob and now < _expiry(key) for key in keys)


def public_host_key(seed: bytes) -> str:
    """In base64, without its type."""
    # Imported late, since it would slow every start of the simulator.
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
    return base64.b64encode(_string(HOST_KEY_TYPE.encode()) + _string(key)).decode()


def _string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def _expiry(key: str) -> float:
    words = key.split(" ", 3)
    if len(words) < 3 or words[2] != "google-ssh":
        return math.inf
    try:
        moment = datetime.fromisoformat(json.loads(words[3])["expireOn"])
    except (LookupError, TypeError, ValueError):
        return -math.inf
    return moment.timestamp() if moment.tzinfo else -math.inf
