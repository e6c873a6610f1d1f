"""Uploads the output folder as the run goes."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.gleaning import Found
from tpuctl.agent.sync.snapshot import FOLDER, Stamp, snapshot, storable
from tpuctl.protocol.clock import Clock

# A file that keeps changing, such as an event log, need not go up at every change.
_AGAIN_SECONDS = 30.0


class OutputMirror:
    def __init__(
        self,
        bucket: Bucket,
        folder: Path,
        prefix: str,
        clock: Clock,
        glean: Callable[[], Found] = dict,
    ) -> None:
        """`glean` finds more files. The folder's own come first where names clash."""
        self._bucket, self._folder, self._prefix, self._clock = bucket, folder, prefix, clock
        self._sent: dict[str, tuple[Stamp, float, Path]] = {}
        self._glean, self._gleaned, self._gleaned_at = glean, Found(), clock.time()

    def sync(self, *, final: bool = False) -> None:
        if final or self._clock.time() > self._gleaned_at + _AGAIN_SECONDS:
            self._gleaned, self._gleaned_at = self._glean(), self._clock.time()
        own = {name: (self._folder / name, stamp) for name, stamp in snapshot(self._folder).items()}
        present = self._gleaned | own
        failure: OSError | None = None
        for name, (path, stamp) in (*own.items(), *self._gleaned.items()):
            sent, at, _ = self._sent.get(name, (FOLDER, 0.0, path))
            due = final or self._clock.time() > at + _AGAIN_SECONDS
            if path == present[name][0] and stamp not in (sent, FOLDER) and due:
                try:
                    self._bucket.upload(self._path(name), path)
                    self._sent[name] = (stamp, self._clock.time(), path)
                except FileNotFoundError:
                    continue
                except OSError as error:
                    # One file that cannot be read must not cost the others.
                    failure = error
        for name in self._sent.keys() - present.keys():
            # A file that has only fallen out of the limits keeps the copy that it has.
            if not os.path.lexists(self._sent[name][2]):
                self._bucket.delete(self._path(name))
                del self._sent[name]
        if failure:
            raise failure

    def _path(self, name: str) -> str:
        if not storable(name):
            name = f"renamed-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"
        return self._prefix + name
