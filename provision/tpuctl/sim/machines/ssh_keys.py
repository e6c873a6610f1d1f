"""SSH keys as text. Nothing here loads a cryptography library, which would slow every boot."""

import base64
import hashlib
import json
import math
import struct
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

HOST_KEY_TYPE = "ssh-ed25519"

# The curve of RFC 8032, section 5.1.
_PRIME = 2**255 - 19
_D = -121665 * pow(121666, -1, _PRIME) % _PRIME
_BASE_X = 15112221349535400772501151409588531511454012693041857206046113283949847762202
_BASE_Y = 4 * pow(5, -1, _PRIME) % _PRIME
_Point = tuple[int, int, int, int]


class Entry(NamedTuple):
    user: str
    blob: bytes
    expires: float


def blob_of(text: str) -> bytes | None:
    """The wire form of `TYPE BASE64 [COMMENT]`, or None if that is not what it is."""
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
    """In base64, without its type. The arithmetic is not constant-time: it guards nothing real."""
    scalar = int.from_bytes(hashlib.sha512(seed).digest()[:32], "little") & (2**254 - 8) | 2**254
    total, power = (0, 1, 1, 0), (_BASE_X, _BASE_Y, 1, _BASE_X * _BASE_Y % _PRIME)
    for bit in range(255):
        if scalar >> bit & 1:
            total = _add(total, power)
        power = _add(power, power)
    inverse = pow(total[2], -1, _PRIME)
    x, y = total[0] * inverse % _PRIME, total[1] * inverse % _PRIME
    point = (y | (x & 1) << 255).to_bytes(32, "little")
    return base64.b64encode(_string(HOST_KEY_TYPE.encode()) + _string(point)).decode()


def _add(p: _Point, q: _Point) -> _Point:
    a, b = (p[1] - p[0]) * (q[1] - q[0]), (p[1] + p[0]) * (q[1] + q[0])
    c, d = 2 * p[3] * q[3] * _D, 2 * p[2] * q[2]
    e, f, g, h = (value % _PRIME for value in (b - a, d - c, d + c, b + a))
    return e * f % _PRIME, g * h % _PRIME, f * g % _PRIME, e * h % _PRIME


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
