"""Parses `ssh-keys` metadata, and encodes host keys."""

import base64
import json
import math
import struct
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

HOST_KEY_TYPE = "ssh-ed25519"


class Entry(NamedTuple):
    user: str
    blob: bytes
    expires: float


def blob_of(text: str) -> bytes | None:
    """Decode `TYPE BASE64 [COMMENT]` to SSH's wire format. None if it is malformed."""
    try:
        kind, encoded, *_ = text.split()
        blob = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    return blob if blob.startswith(_string(kind.encode())) else None


def entries(ssh_keys: str) -> Iterator[Entry]:
    """The usable lines of an `ssh-keys` value. The guest agent skips the others silently."""
    for line in ssh_keys.split("\n"):
        user, _, key = line.strip().partition(":")
        if blob := blob_of(key):
            yield Entry(user, blob, _expiry(key))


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
