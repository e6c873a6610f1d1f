"""Mirrors the checkpoint folder to the bucket, whole entries only, and restores it.

An entry is a file or folder directly inside. Each upload is a new version under a name of its
own, and counts once its manifest is there. The version before stays until then.
"""

import re
import secrets
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.bucket import Bucket
from tpuctl.agent.open_files import open_under
from tpuctl.agent.snapshot import FOLDER, Stamp, snapshot, storable
from tpuctl.protocol import paths
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.codec import BadRecord, encode
from tpuctl.protocol.runs import CheckpointFile, CheckpointManifest
from tpuctl.protocol.store import load

QUIET_SECONDS = 2.0

# Covers x.tmp, tmp_x, .x, x~, x.partial, and Orbax's x.orbax-checkpoint-tmp-3.
_TEMPORARY = re.compile(r"^\.|~$|(^|[._-])(tmp|temp|partial|incomplete)([._-]|\d|$)|\.part$", re.I)

Contents = dict[str, Stamp]


@dataclass(frozen=True)
class _Copy:
    contents: Contents
    version: str


class CheckpointMirror:
    def __init__(self, bucket: Bucket, folder: Path, run: int, clock: Clock) -> None:
        self._bucket, self._folder, self._run, self._clock = bucket, folder, run, clock
        self._stored: dict[str, _Copy] = {}
        self._watched: dict[str, tuple[Contents, float]] = {}
        self._whole: dict[str, Contents] = {}
        self._obsolete: list[str] = []

    def restore(self) -> list[str]:
        """Fill the empty folder with the newest copy of each entry, and return their names."""
        newest: dict[str, CheckpointManifest] = {}
        for listed in self._bucket.entries(paths.checkpoint_manifests(self._run)):
            manifest = load(self._bucket, CheckpointManifest, listed.path)
            if manifest and manifest.at >= newest.get(manifest.entry, manifest).at:
                newest[manifest.entry] = manifest
        for manifest in newest.values():
            for name in manifest.folders:
                self._inside(name).mkdir(parents=True, exist_ok=True)
            for file in manifest.files:
                stored = self._files(manifest.version) + file.path
                self._bucket.download(stored, self._inside(file.path))
        entries = self._entries()
        self._stored = {n: _Copy(entries[n], manifest.version) for n, manifest in newest.items()}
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

    def sync(self, *, all_closed: bool = False) -> None:
        """Upload what is whole. With `all_closed` the job ended by itself, so everything is."""
        entries = self._entries()
        for name, contents in entries.items():
            stored = self._stored.get(name)
            whole = all_closed or self._whole.get(name) == contents
            if whole and (stored is None or stored.contents != contents):
                self._upload(name, contents)
        # What the job pruned goes only when its successors are safe in the bucket.
        if entries and all(
            n in self._stored and self._stored[n].contents == c for n, c in entries.items()
        ):
            for name in self._stored.keys() - entries.keys():
                self._obsolete.append(self._stored.pop(name).version)
        while self._obsolete:
            self._discard(self._obsolete[0])
            del self._obsolete[0]

    def _upload(self, name: str, contents: Contents) -> None:
        version = secrets.token_hex(8)
        files = tuple(
            CheckpointFile(p, stamp[0]) for p, stamp in contents.items() if stamp != FOLDER
        )
        folders = tuple(path for path, stamp in contents.items() if stamp == FOLDER)
        self._obsolete.append(version)
        try:
            for file in files:
                self._bucket.upload(self._files(version) + file.path, self._folder / file.path)
        except OSError:
            if self._entries().get(name) == contents:
                raise
        if self._entries().get(name) != contents:
            return
        manifest = CheckpointManifest(name, version, files, folders, self._clock.time())
        self._bucket.write(self._manifest(version), encode(manifest))
        self._obsolete.remove(version)
        if name in self._stored:
            self._obsolete.append(self._stored[name].version)
        self._stored[name] = _Copy(contents, version)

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
