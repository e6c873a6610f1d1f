"""Receives reports, through a named pipe, of how a command's Python and shell processes ended."""

import contextlib
import os
import pkgutil
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.host.disk import write_atomically
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.process.python_hook import PIPE_VARIABLE

_HOOKS = ("tpuctl_python_hook", "tpuctl_torch_hook")
# PYTHONPATH reaches the Pythons of conda and uv. The .pth file is for a job that replaces it.
_SITECUSTOMIZE = """\
import os, sys
if sys.version_info >= (3, 8):
    import tpuctl_python_hook, tpuctl_torch_hook
if sys.version_info >= (3, 5):
    from importlib import machinery, util
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    hidden = machinery.PathFinder.find_spec("sitecustomize", others)
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = util.module_from_spec(hidden)
        hidden.loader.exec_module(module)
"""
_PTH = f"""\
{{folder}}
import os; os.environ.get("{PIPE_VARIABLE}") and list(map(__import__, {_HOOKS}))
"""


@dataclass(frozen=True)
class PythonExit:
    """Sent when the program is over, which can be long before its process is."""

    code: int
    got_sigterm: bool
    newest_pid: int
    lineage: tuple[int, ...]
    """Its own id, its parent's, and so on."""
    message: str
    at: float

    @property
    def pid(self) -> int:
        return self.lineage[0]


@dataclass(frozen=True)
class BackgroundExit:
    """A command started with `&` that failed, and that its shell never waited for."""

    pid: int
    code: int
    age: float


class ExitReports:
    def __init__(self, folder: Path) -> None:
        """`folder` should be in memory. If nothing can be written there, there are no reports."""
        self.pythons: deque[PythonExit] = deque(maxlen=200)
        self.background: deque[BackgroundExit] = deque(maxlen=200)
        self.shell_got_sigterm = False
        self._folder, self._rest = folder, b""
        self._pipe: int | None = None
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            for hook in _HOOKS:
                source = pkgutil.get_data(__name__, f"{hook.removeprefix('tpuctl_')}.py")
                _write(folder / f"{hook}.py", source or b"")
            _write(folder / "sitecustomize.py", _SITECUSTOMIZE.encode())
            _write(folder / "bash_env", shell.FOR_SCRIPTS.encode())
            pipe = folder / "exits"
            pipe.unlink(missing_ok=True)
            os.mkfifo(pipe)
            pipe.chmod(0o666)
            self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)

    def hooked(self, environment: Mapping[str, str]) -> dict[str, str]:
        if self._pipe is None:
            return dict(environment)
        if venv := environment.get("VIRTUAL_ENV"):
            for packages in Path(venv).glob("lib/python3*/site-packages"):
                with contextlib.suppress(OSError):
                    _write(packages / "tpuctl-hook.pth", _PTH.format(folder=self._folder).encode())
        path = filter(None, (environment.get("PYTHONPATH"), str(self._folder)))
        return {
            **environment,
            "PYTHONPATH": ":".join(path),
            PIPE_VARIABLE: str(self._folder / "exits"),
        }

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if self._pipe is not None:
                *reports, self._rest = (self._rest + os.read(self._pipe, 1 << 16)).split(b"\0")
                for report in reports:
                    with contextlib.suppress(ValueError):
                        self._parse(*report.decode(errors="replace").split(" ", 5))

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def _parse(self, kind: str, *fields: str) -> None:
        if kind == "python":
            code, sigterm, newest, lineage, message = fields
            pids = tuple(map(int, lineage.split(",")))
            self.pythons.append(
                PythonExit(int(code), sigterm == "1", int(newest), pids, message, time.time())
            )
        elif kind == "background":
            pid, code, age = fields
            self.background.append(BackgroundExit(int(pid), int(code), int(age)))
        elif kind == "sigterm":
            self.shell_got_sigterm = True


def _write(file: Path, content: bytes) -> None:
    if not file.exists() or file.read_bytes() != content:
        write_atomically(file, content)
