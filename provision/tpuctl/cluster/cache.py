"""Remembers where clusters keep their records. It is only a shortcut, so damage is ignored."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from tpuctl.cluster.session import Session
from tpuctl.protocol.codec import BadRecord, decode, encode
from tpuctl.protocol.store import Location


@dataclass(frozen=True)
class Remembered:
    name: str
    owner: str
    location: Location


@dataclass(frozen=True)
class Cache:
    session: Session

    def all(self) -> list[Remembered]:
        found = []
        with contextlib.suppress(OSError):
            for file in sorted(self._folder.glob("*.json")):
                with contextlib.suppress(OSError, BadRecord):
                    found.append(decode(Remembered, file.read_bytes(), str(file)))
        return found

    def remember(self, name: str, owner: str, location: Location) -> None:
        file = self._file(location)
        draft = file.with_suffix(f".{os.getpid()}.tmp")
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(encode(Remembered(name, owner, location)))
            draft.replace(file)

    def forget(self, location: Location) -> None:
        with contextlib.suppress(OSError):
            self._file(location).unlink()

    @property
    def _folder(self) -> Path:
        return self.session.settings.home / "clusters" / self.session.cloud.project

    def _file(self, location: Location) -> Path:
        return self._folder / f"{hashlib.sha256(location.url().encode()).hexdigest()[:16]}.json"
