"""OS Login's profiles: each principal's keys, and the one POSIX account that it gets."""

import re
import zlib
from dataclasses import dataclass, field

from tpuctl.sim.core.call import Json

_NAME_LENGTH = 32


@dataclass(frozen=True)
class ProfileKey:
    body: Json
    blob: bytes
    effective_at: float
    expires: float


@dataclass
class Profile:
    email: str
    keys: dict[str, ProfileKey] = field(default_factory=dict)
    """By fingerprint."""

    @property
    def id(self) -> str:
        return str(10**20 + zlib.crc32(self.email.encode()))

    @property
    def username(self) -> str:
        if self.email.endswith(".gserviceaccount.com"):
            return f"sa_{self.id}"
        return re.sub(r"[^a-z0-9]", "_", self.email.lower())[:_NAME_LENGTH]

    def accepts(self, blob: bytes, now: float) -> bool:
        keys = self.keys.values()
        return any(key.blob == blob and key.effective_at <= now < key.expires for key in keys)
