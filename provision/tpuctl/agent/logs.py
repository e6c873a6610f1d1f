"""Sends a growing log file to the bucket, each byte once."""

from pathlib import Path

from tpuctl.protocol import paths
from tpuctl.protocol.store import Stale, Store

_CHUNK_BYTES = 1024 * 1024


class LogShipper:
    def __init__(self, store: Store, file: Path, run: int, attempt: int, worker: int) -> None:
        self._store, self._file, self._place = store, file, (run, attempt, worker)
        self._offset = 0
        self._pending = b""

    def resume(self) -> None:
        """Carry on from where an earlier agent stopped."""
        self._offset = sum(entry.size for entry in self._store.entries(paths.log(*self._place)))

    def ship(self) -> None:
        # Only what is there now, or a job that prints without pause would keep us here.
        end = self._file.stat().st_size
        while self._offset < end:
            # A retry must send the same bytes: the first try may have landed.
            if not self._pending:
                with self._file.open("rb") as log:
                    log.seek(self._offset)
                    self._pending = log.read(_CHUNK_BYTES)
            self._offset += self._store_chunk(paths.log_chunk(*self._place, self._offset))
            self._pending = b""

    def _store_chunk(self, path: str) -> int:
        try:
            self._store.write(path, self._pending, expect=0)
        except Stale:
            # An earlier agent's last write can land late, and be shorter than this one.
            if stored := self._store.read(path):
                return len(stored.data)
        return len(self._pending)
