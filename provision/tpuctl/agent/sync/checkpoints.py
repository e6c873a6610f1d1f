"""Mirrors the checkpoint folder to the bucket, whole entries only, and restores it.

An entry is a file or folder directly inside. Each upload is a new version under a name of its
own, and counts once its manifest is there. The version before stays until then.
"""

import os
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.sync.open_files import open_under
from tpuctl.agent.sync.pinning import pinned
from tpuctl.agent.sync.snapshot import FOLDER, Stamp, snapshot, storable
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.codec import BadRecord, encode
from tpuctl.protocol.runs import CheckpointFile, CheckpointManifest
from tpuctl.protocol.store import load

QUIET_SECONDS = 2.0
_STREAMS = 8

# Covers x.tmp, tmp_x, .x, x~, x.partial, and Orbax's x.orbax-checkpoint-tmp-3.
_TEMPORARY = re.compile(r"^\.|~$|(^|[._-])(tmp|temp|partial|incomplete)([._-]|\d|$)|\.part$", re.I)

Contents = dict[str, Stamp]


@dataclass(frozen=True)
class _Copy:
    contents: Contents
    version: str
    at: float


class CheckpointMirror:
    def __init__(self, bucket: Bucket, folder: Path, run: int, clock: Clock) -> None:
        self._bucket, self._folder, self._run, self._clock = bucket, folder, run, clock
        self._stored: dict[str, _Copy] = {}
        self._watched: dict[str, tuple[Contents, float]] = {}
        self._whole: dict[str, Contents] = {}
        self._born: dict[str, float] = {}
        """How old each entry was when it was first seen, whatever has been written to it since."""
        self._obsolete: list[str] = []

    def restore(self, *, tidy: bool = False) -> list[str]:
        """Fill the empty folder with the newest copy of each entry, and return their names.

        With `tidy`, the next sync deletes what interrupted uploads left in the bucket.
        """
        listed = self._bucket.entries(paths.checkpoint_manifests(self._run))
        loaded = (load(self._bucket, CheckpointManifest, each.path) for each in listed)
        newest = {m.entry: m for m in sorted(filter(None, loaded), key=lambda m: m.at)}
        for manifest in newest.values():
            self._download(manifest)
        entries = self._entries()
        self._stored = {n: _Copy(entries[n], m.version, m.at) for n, m in newest.items()}
        self._born = {name: manifest.at for name, manifest in newest.items()}
        if tidy:
            prefix = paths.checkpoint_files(self._run)
            versions = {e.path[len(prefix) :].split("/")[0] for e in self._bucket.entries(prefix)}
            self._obsolete = sorted(versions - {m.version for m in newest.values()})
        return sorted(newest)

    def look(self) -> None:
        """Note which entries are whole. Only a look while the job lives can show that."""
        now, entries = self._clock.time(), self._entries()
        changed = {n: c for n, c in entries.items() if c != self._whole.get(n)}
        writing = self._being_written() if changed else set()
        watched = {}
        for name, contents in changed.items():
            before, since = self._watched.get(name, ({}, now))
            watched[name] = (contents, since if before == contents and name not in writing else now)
        self._watched = watched
        self._whole = {
            name: contents
            for name, contents in entries.items()
            if name not in watched or now - watched[name][1] >= QUIET_SECONDS
        }

    def sync(self, *, closed_since: float = float("inf")) -> None:
        """Upload what is whole. So is all that an ended job wrote after `closed_since`."""
        entries = self._entries()
        self._born = {name: _written(contents) for name, contents in entries.items()} | {
            name: at for name, at in self._born.items() if name in entries or name in self._stored
        }
        due = {
            name: contents
            for name, contents in entries.items()
            if not self._has(name, contents)
            and (self._whole.get(name) == contents or _written(contents) > closed_since)
        }
        if due:
            files = [path for contents in due.values() for path in _files_of(contents)]
            with pinned(self._folder, files) as pins:
                # The newest first, since a preemption may leave time for only one.
                for name in sorted(due, key=lambda name: _written(due[name]), reverse=True):
                    self._upload(name, due[name], pins)
        for name in self._stored.keys() - entries.keys():
            if self._superseded(name, entries):
                self._obsolete.append(self._stored.pop(name).version)
        while self._obsolete:
            self._discard(self._obsolete[0])
            del self._obsolete[0]

    def _has(self, name: str, contents: Contents) -> bool:
        return name in self._stored and self._stored[name].contents == contents

    def _superseded(self, pruned: str, entries: dict[str, Contents]) -> bool:
        """Whether what came after an entry that the job deleted is safe in the bucket.

        An older one, such as a config or a log that is never closed, has no say either way.
        """
        since = _written(self._stored[pruned].contents)
        safe = {name for name, contents in entries.items() if self._has(name, contents)}
        return any(_written(entries[name]) >= since for name in safe) and all(
            self._born[name] < self._born[pruned] for name in entries.keys() - safe
        )

    def _download(self, manifest: CheckpointManifest) -> None:
        files, prefix = [file.path for file in manifest.files], self._files(manifest.version)
        for name in manifest.folders:
            self._inside(name).mkdir(parents=True, exist_ok=True)
        _each(lambda path: self._bucket.download(prefix + path, self._inside(path)), files)
        # Many jobs take the file with the latest time for their latest checkpoint.
        for name in (*files, *manifest.folders):
            os.utime(self._inside(name), (manifest.at, manifest.at))

    def _upload(self, name: str, contents: Contents, pins: Path) -> None:
        version, files = secrets.token_hex(8), _files_of(contents)
        self._obsolete.append(version)
        try:
            _each(lambda path: self._bucket.upload(self._files(version) + path, pins / path), files)
        except OSError:
            if self._intact(name, contents, pins):
                raise
        if not self._intact(name, contents, pins):
            return
        before = self._stored.get(name)
        # The later copy must win a restore, even if it was given an earlier file's time.
        at = max(_written(contents), before.at + 0.001 if before else 0.0)
        sizes = tuple(CheckpointFile(path, size) for path, (size, _) in files.items())
        folders = tuple(path for path in contents if path not in files)
        manifest = CheckpointManifest(name, version, sizes, folders, at)
        self._bucket.write(self._manifest(version), encode(manifest))
        self._obsolete.remove(version)
        if before:
            self._obsolete.append(before.version)
        self._stored[name] = _Copy(contents, version, at)

    def _intact(self, name: str, contents: Contents, pins: Path) -> bool:
        """The job may delete or replace all of an entry, but to add to it shows it unfinished."""
        files, now = _files_of(contents).items(), self._entries().get(name, {})
        return files <= snapshot(pins).items() and (now == contents or not files & now.items())

    def _discard(self, version: str) -> None:
        self._bucket.delete(self._manifest(version))
        for entry in self._bucket.entries(self._files(version)):
            self._bucket.delete(entry.path)

    def _entries(self) -> dict[str, Contents]:
        entries: dict[str, Contents] = defaultdict(dict)
        for path, stamp in snapshot(self._folder).items():
            entries[path.partition("/")[0]][path] = stamp
        return {
            name: contents
            for name, contents in entries.items()
            if not _TEMPORARY.search(name)
            and all(map(storable, contents))
            and any(stamp != FOLDER for stamp in contents.values())
        }

    def _being_written(self) -> set[str]:
        folder = self._folder.resolve()
        return {f.path.relative_to(folder).parts[0] for f in open_under(folder) if f.writable}

    def _inside(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BadRecord(f"a checkpoint manifest names {name!r}, which is outside its folder")
        return self._folder / name

    def _manifest(self, version: str) -> str:
        return f"{paths.checkpoint_manifests(self._run)}{version}.json"

    def _files(self, version: str) -> str:
        return f"{paths.checkpoint_files(self._run)}{version}/"


def _files_of(contents: Contents) -> Contents:
    return {path: stamp for path, stamp in contents.items() if stamp != FOLDER}


def _written(contents: Contents) -> float:
    return max(nanoseconds for _, nanoseconds in contents.values()) / 1e9


def _each(transfer: Callable[[str], None], files: Iterable[str]) -> None:
    with ThreadPoolExecutor(_STREAMS) as pool:
        list(pool.map(transfer, files))
