"""Caches the latest access token, as gcloud does: getting one can take longer than a command."""

import contextlib
import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl.private_files import write_privately
from tpuctl.protocol.bucket.codec import BadRecord, decode, encode
from tpuctl.protocol.clock import Clock

# Half of a new token's life. One that ends sooner is replaced when Google refuses it.
_MAX_AGE_SECONDS = 1800.0


@dataclass(frozen=True)
class CachedToken:
    token: str = field(repr=False)
    account: str | None
    project: str | None = None
    quota_project: str | None = None
    source: str = ""
    at: float = 0.0


class TokenCache:
    def __init__(self, home: Path, clock: Clock, source: object) -> None:
        """`source` is all that decides whose token it is. Only its digest is stored."""
        self._file, self._clock = home / "token.json", clock
        self._source = hashlib.sha256(ascii(source).encode()).hexdigest()

    def load(self) -> CachedToken | None:
        try:
            saved = decode(CachedToken, self._file.read_bytes(), str(self._file))
        except (OSError, BadRecord):
            return None
        fresh = 0 <= self._clock.time() - saved.at < _MAX_AGE_SECONDS
        return saved if fresh and saved.source == self._source else None

    def save(self, saved: CachedToken) -> str:
        """Return its token. A home that cannot be written only costs time."""
        with contextlib.suppress(OSError):
            stamped = replace(saved, source=self._source, at=self._clock.time())
            write_privately(self._file, encode(stamped))
        return saved.token
