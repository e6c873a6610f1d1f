"""Decides whether a host still has all that a job's `setup` did, so that it can be skipped."""

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tpuctl.agent.host.disk import write_atomically
from tpuctl.agent.run.code import folder as code
from tpuctl.agent.run.packages import versions
from tpuctl.agent.run.workspace import Workspace

# uv reuses its build of a folder until one of these changes, whatever happens to the code.
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class SetupCache:
    def __init__(self, space: Workspace) -> None:
        self._space, request = space, space.request
        # A setup may fetch a shard for its rank, which --worker and --slices change.
        self.key = f"{request.setup_key} {space.me.worker}/{space.me.config.hosts} {request.mounts}"
        self._mark = space.venv / "tpuctl-setup-key"
        self._files = space.venv / "tpuctl-setup-files"
        self._copies: Iterable[Path] = ()
        # Another setup may overwrite what this one left. A reboot empties /run, as it does /tmp.
        self._latest = space.machine.root / "run/tpuctl/latest-setup"
        self._uses_host = bool(request.setup and not request.image)

    def depend_on(self, copies: Mapping[Path, str]) -> None:
        """`copies` are the files of `file_mounts`, each with where it came from."""
        self._copies = copies
        self.key += hashlib.sha256(ascii(sorted(copies.items())).encode()).hexdigest()

    @property
    def is_valid(self) -> bool:
        key, *packages = _read(self._mark).split("\n")
        displaced = self._uses_host and _read(self._latest) != self._space.venv.name
        # A job may have replaced a package that the requirements pin.
        return key == self.key and not displaced and set(packages) <= self._packages()

    @property
    def has_environment(self) -> bool:
        """Whether a setup has succeeded in this virtual environment."""
        return self._mark.exists()

    def forget(self) -> None:
        self._mark.unlink(missing_ok=True)

    def reuse(self) -> bool:
        """If it is valid, put back what the setup left among the code, such as a clone."""
        if valid := self.is_valid:
            code.lay_under(self._files, self._space.code, self._space.owner())
        return valid

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        space = self._space
        self.forget()
        space.venv.mkdir(exist_ok=True)
        if self._uses_host:
            write_atomically(self._latest, space.venv.name.encode())
        shipped = set(space.code.rglob("*"))
        for path in shipped:
            if path.name in _BUILD_FILES:
                os.utime(path, follow_symlinks=False)
        before = self._replaced_by_next_attempt(shipped)
        yield
        mounted = space.machine.mounts_under(space.code)
        if mounted or self._replaced_by_next_attempt(shipped) != before:
            self._mark.write_text("run it every time")
            return
        self._keep_new_files(shipped)
        self._mark.write_text("\n".join([self.key, *self._packages()]))

    def _packages(self) -> set[str]:
        return {info.name for *_, info in versions.distributions(self._space.venv)}

    def _replaced_by_next_attempt(self, shipped: set[Path]) -> dict[Path, tuple[int, ...]]:
        space = self._space
        # A plain setup never looks at these, and they are being restored while it runs.
        folders = () if space.request.plain_setup else (space.outputs, space.checkpoints)
        saved = (path for folder in folders for path in folder.rglob("*"))
        return {path: _version(path) for path in (*shipped, *self._copies, *saved)}

    def _keep_new_files(self, shipped: set[Path]) -> None:
        def skip(folder: str, names: list[str]) -> list[str]:
            here = (Path(folder, name) for name in names)
            return [p.name for p in here if p in shipped and (p.is_symlink() or not p.is_dir())]

        shutil.rmtree(self._files, ignore_errors=True)
        shutil.copytree(self._space.code, self._files, symlinks=True, ignore=skip)
        # Or every run would go through the code's folders again, and bring back deleted ones.
        for folder, _, _ in os.walk(self._files, topdown=False):
            if self._space.code / os.path.relpath(folder, self._files) in shipped:
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()


def _read(file: Path) -> str:
    return file.read_text() if file.exists() else ""


def _version(path: Path) -> tuple[int, ...]:
    """Without the ctime, which also changes when a container's user is made the owner."""
    try:
        status = path.lstat()
    except OSError:
        return ()
    content = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
    return status.st_mode, *content
