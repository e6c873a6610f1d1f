"""Runs a program as a user would, and measures it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class Timed:
    seconds: float
    first_line_seconds: float
    megabytes: float
    """The peak of its largest process."""
    output: str
    """The start of what it printed."""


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
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Timed(ended - began, first - began, peak, output.decode(errors="replace"))


def medians(rounds: int, *rivals: Callable[[], float]) -> Sequence[float]:
    """Each has one try that is not counted, to fill its caches. Then they take turns."""
    tries = [[rival() for rival in rivals] for _ in range(rounds + 1)][1:]
    return [statistics.median(each) for each in zip(*tries, strict=True)]


def until(condition: Callable[[], object], seconds: float = 900) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.02)
