"""Copies a job's `file_mounts` to the host, from a bucket or from the job's code."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.disk import first_missing, write_atomically
from tpuctl.agent.run.workspace import Workspace
from tpuctl.protocol.bucket.store import Entry, Location
from tpuctl.protocol.snapshots.listings import is_safe_path


def place(space: Workspace, bucket: Bucket, stopped: Callable[[], bool]) -> dict[Path, str]:
    """Return each file, with what identifies its content."""
    placed: dict[Path, str] = {}
    for copy in space.request.copies:
        target = space.path(copy.path)
        created = first_missing(target)
        name = hashlib.sha256(os.fsencode(target)).hexdigest()[:24]
        record = _Record(space.machine.state / "copies" / name)
        if copy.source.startswith("gs://"):
            origins = _download(bucket, copy.source, target, record, stopped)
        else:
            origins = dict.fromkeys(_copy(space.code / copy.source, target), copy.source)
        placed |= origins
        record.replace(origins, keep=placed)
        if created.exists():
            space.machine.chown_to_user(created)
    return placed


class _Record:
    """What the last run on this host put at one target, and has not been changed since."""

    def __init__(self, file: Path) -> None:
        self._file = file
        rows = json.loads(file.read_text()) if file.exists() else []
        self.origins = {Path(name): origin for name, origin, at in rows if at == _mtime(Path(name))}

    def replace(self, origins: dict[Path, str], keep: dict[Path, str]) -> None:
        # Or the files of another source, and deleted ones, would be mixed in.
        for path in self.origins.keys() - keep.keys():
            path.unlink()
        rows = [(str(path), origin, _mtime(path)) for path, origin in origins.items()]
        write_atomically(self._file, json.dumps(rows).encode())


def _mtime(path: Path) -> int | None:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else None


def _copy(source: Path, target: Path) -> Iterator[Path]:
    if source.is_dir() and not source.is_symlink():
        target.mkdir(parents=True, exist_ok=True)
        for inner in source.iterdir():
            yield from _copy(inner, target / inner.name)
    elif source.exists() or source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(source, target, follow_symlinks=False)
        yield target
    else:
        # An archive of code has no empty folders.
        target.mkdir(parents=True, exist_ok=True)


def _download(
    ours: Bucket, url: str, target: Path, record: _Record, stopped: Callable[[], bool]
) -> dict[Path, str]:
    name, _, path = url.removeprefix("gs://").partition("/")
    bucket = replace(ours, location=Location(name))

    def fetch(pair: tuple[Entry, Path]) -> tuple[Path, str]:
        entry, file = pair
        origin = f"{name}/{entry.path}#{entry.generation}"
        if record.origins.get(file) != origin:
            if stopped():
                raise OSError(f"stopped while copying {url}")
            bucket.download(entry.path, file, entry.size)
        return file, origin

    if not (wanted := list(_objects(bucket, path, target))):
        if path:
            raise OSError(f"there is nothing to copy at {url}")
        target.mkdir(parents=True, exist_ok=True)
    return dict(bucket.map(fetch, wanted))


def _objects(bucket: Bucket, path: str, target: Path) -> Iterator[tuple[Entry, Path]]:
    """The object with this name, or else the objects in the folder with this name."""
    first = next(bucket.scan(path), None)
    if first and first.path == path:
        yield first, target
        return
    prefix = f"{path}/".lstrip("/")
    for entry in bucket.scan(prefix):
        # Skips folder placeholders, and names that would lead out of the target.
        if is_safe_path(name := entry.path.removeprefix(prefix)):
            yield entry, target / name
