"""Runs a program as a user would, and measures it."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

TPUCTL = Path(sys.executable).with_name("tpuctl")

_CLOSED = "127.0.0.1:9"
# Google's clients, gcloud, TensorFlow and JAX would otherwise look for Google.
_OFFLINE = {
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": _CLOSED,
    "GCE_METADATA_IP": _CLOSED,
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

_SCALES = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as peak:
    peak.write(str(usage.ru_maxrss))
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Timed:
    seconds: float
    first_line_seconds: float
    cpu_seconds: float
    """Of its whole process tree."""
    output: str
    """The start of what it printed."""
    megabytes: float = math.nan
    """The peak of its largest process, if it was weighed."""


class User:
    """Someone with an empty home in `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        self.home, self.work = folder / "home", folder / "work"
        for each in (self.home / ".ssh", self.work):
            each.mkdir(parents=True)
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TPUCTL_HOME": str(self.home / "tpuctl"),
            **_OFFLINE,
            **(environment or {}),
        }

    def tpuctl(self, *words: object) -> Timed:
        return self.run(TPUCTL, *words)

    def gcloud(self, *words: object) -> Timed:
        return self.run("gcloud", *words)

    def run(self, *words: object) -> Timed:
        with tempfile.TemporaryFile() as errors:
            began = time.perf_counter()
            with subprocess.Popen(
                list(map(str, words)),
                cwd=self.work,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as process:
                assert process.stdout
                output, first = process.stdout.readline(), time.perf_counter()
                output += process.stdout.read(1 << 16)
                while process.stdout.read(1 << 20):
                    pass
                _, status, usage = os.wait4(process.pid, 0)
            ended = time.perf_counter()
            if status:
                errors.seek(0)
                raise RuntimeError(f"{words} failed:\n{errors.read().decode()[-3000:]}")
        cpu = usage.ru_utime + usage.ru_stime
        return Timed(ended - began, first - began, cpu, output.decode(errors="replace"))

    def weigh(self, *words: object) -> Timed:
        """Through a small parent, since a child's peak starts at the size of whatever forked it."""
        timed = self.run(sys.executable, "-S", "-c", _SCALES, self.home / "peak", *words)
        unit = 1 if sys.platform == "darwin" else 1024
        return replace(timed, megabytes=int((self.home / "peak").read_text()) * unit / 1e6)


def in_turn(rounds: int, *rivals: Callable[[], T]) -> list[Sequence[T]]:
    """Each has one try that is not counted, to fill its caches. Then they take turns."""
    tries = [[rival() for rival in rivals] for _ in range(rounds + 1)][1:]
    return list(zip(*tries, strict=True))


def medians(rounds: int, *rivals: Callable[[], float]) -> list[float]:
    return [statistics.median(each) for each in in_turn(rounds, *rivals)]


def until(condition: Callable[[], object], seconds: float = 900) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.02)
