"""Uploads the output folder as the run goes."""

import contextlib
import hashlib
import os
from pathlib import Path

from tpuctl.agent.bucket import Bucket
from tpuctl.agent.snapshot import FOLDER, Stamp, snapshot, storable
from tpuctl.protocol.clock import Clock

# A file that keeps changing, such as an event log, need not go up at every change.
_AGAIN_SECONDS = 30.0


class OutputMirror:
    def __init__(self, bucket: Bucket, folder: Path, prefix: str, clock: Clock) -> None:
        self._bucket, self._folder, self._prefix, self._clock = bucket, folder, prefix, clock
        self._sent: dict[str, tuple[Stamp, float]] = {}

    def sync(self, *, final: bool = False) -> None:
        present = snapshot(self._folder)
        for name, stamp in present.items():
            sent, at = self._sent.get(name, (FOLDER, 0.0))
            due = final or self._clock.time() > at + _AGAIN_SECONDS
            if stamp not in (sent, FOLDER) and due:
                with contextlib.suppress(FileNotFoundError):
                    self._bucket.upload(self._path(name), self._folder / name)
                    self._sent[name] = (stamp, self._clock.time())
        for name in self._sent.keys() - present.keys():
            self._bucket.delete(self._path(name))
            del self._sent[name]

    def _path(self, name: str) -> str:
        if not storable(name):
            name = f"renamed-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"
        return self._prefix + name
