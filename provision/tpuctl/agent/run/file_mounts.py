"""Copies a job's `file_mounts` to the host, from a bucket or from the job's code."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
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
        record = _Record(space.machine.state / "copies", target, placed)
        if copy.source.startswith("gs://"):
            origins = _download(bucket, copy.source, target, record, stopped)
        else:
            origins = dict.fromkeys(_copy(space.code / copy.source, target, record), copy.source)
        record.save(origins)
        placed |= origins
        if created.exists():
            space.machine.chown_to_user(created)
    return placed


class _Record:
    """What the last run on this host put at one target, and has not been changed since."""

    def __init__(self, folder: Path, target: Path, placed: Collection[Path]) -> None:
        """`placed` is what this run's other copies have put, perhaps in the same folder."""
        self._target = target
        self._file = folder / hashlib.sha256(os.fsencode(target)).hexdigest()[:24]
        rows = json.loads(self._file.read_text()) if self._file.exists() else []
        files = ((Path(name), origin, at) for name, origin, at in rows)
        self.origins = {
            file: origin
            for file, origin, at in files
            if file not in placed and os.path.lexists(file) and file.lstat().st_mtime_ns == at
        }

    def remove_all_but(self, wanted: Iterable[Path]) -> None:
        """Or the files of another source, and deleted ones, would be mixed in."""
        for path in self.origins.keys() - wanted:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                while (path := path.parent).is_relative_to(self._target):
                    path.rmdir()

    def save(self, origins: dict[Path, str]) -> None:
        rows = [(str(path), origin, path.lstat().st_mtime_ns) for path, origin in origins.items()]
        write_atomically(self._file, json.dumps(rows).encode())


def _copy(source: Path, target: Path, record: _Record) -> Iterable[Path]:
    is_folder = source.is_dir() and not source.is_symlink()
    found = source.rglob("*") if is_folder else filter(os.path.lexists, [source])
    files = {target / p.relative_to(source): p for p in found if p.is_symlink() or not p.is_dir()}
    record.remove_all_but(files)
    if not files:
        # An archive of code has no empty folders.
        target.mkdir(parents=True, exist_ok=True)
    for file, original in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        shutil.copy(original, file, follow_symlinks=False)
    return files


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

    wanted = list(_objects(bucket, path, target))
    if path and not wanted:
        raise OSError(f"there is nothing to copy at {url}")
    record.remove_all_but(file for _, file in wanted)
    if not wanted:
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
